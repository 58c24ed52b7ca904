"""How rows travel: each column as one byte string, in the form that costs the server least.

The server pays for each value that it sends, so an integer key and item go as one value.
"""

from __future__ import annotations

from psycopg import sql

from darm_pg.db.connection import joined, trusted
from darm_pg.models.source import Source, ValueType

# Eight bytes if both fit in 31 bits. Else a flag, which says whether the item is NULL, and eight bytes each.
_PAIRS = r"""
    string_agg(CASE WHEN ({key} | {item}) >> 31 = 0 THEN int8send({key} * 4294967296 + {item})
                    ELSE coalesce('\xfe' || int8send({key}) || int8send({item}),
                                  '\xff' || int8send({key}) || int8send(0)) END, NULL)"""
# No text holds a zero byte, and no UTF-8 holds \xff.
_TEXTS = r"string_agg(coalesce(textsend({}), '\xff'), '\x00') || '\x00'"


def sends_pairs(source: Source) -> bool:
    return not source.is_array and [t.form for t in (*source.key_types, source.item_type)] == ["integer"] * 2


def sends_texts(key_type: ValueType) -> bool:
    return key_type.form == "loose" or key_type.name in ("text", "character varying", "bpchar")


def aggregates(source: Source, keys: tuple[str, ...], *, is_header: bool) -> sql.Composable:
    """A select list: the items and then each key column, or just the pairs."""
    item, has_integers = sql.Identifier(source.item), source.item_type.form == "integer"
    if is_header:
        items: sql.Composable = sql.SQL("NULL::bytea")
    elif sends_pairs(source):
        return sql.SQL(_PAIRS).format(key=_cast(sql.Identifier(keys[0]), "bigint"), item=_cast(item, "bigint"))
    elif source.is_array:
        element = source.item_type.name if has_integers else "text"
        items = sql.SQL("string_agg(array_send({}), NULL)").format(_cast(item, f"{element}[]"))
    else:
        items = _array(item, source.item_type.name) if has_integers else sql.SQL(_TEXTS).format(_cast(item, "text"))
    return joined([items, *map(_key_column, map(sql.Identifier, keys), source.key_types)])


def _key_column(key: sql.Identifier, key_type: ValueType) -> sql.Composable:
    if sends_texts(key_type):
        return sql.SQL(_TEXTS).format(_cast(key, f"{key_type.name}::text"))
    return _array(key, "bigint" if key_type.form == "integer" else key_type.name)


def _array(column: sql.Identifier, type_name: str) -> sql.Composable:
    return sql.SQL("array_send(array_agg({}))").format(_cast(column, type_name))


def _cast(column: sql.Identifier, type_name: str) -> sql.Composable:
    return sql.SQL("{}::{}").format(column, trusted(type_name))
