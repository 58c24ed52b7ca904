"""Writes baskets to a new table, and reads them back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from psycopg import sql

from darm_pg.db.connection import Connection, scalar, trusted
from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.mining.values import Values
from darm_pg.models.source import ValueType
from darm_pg.native import compiled
from darm_pg.native.arrays import concatenated, even_ranges, offsets_of

_LINES_AT_ONCE, _PAGES_AT_ONCE = 200_000, 2_000
_COPY_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})


def write_baskets(conn: Connection, table: str, item_type: ValueType, baskets: Baskets, names: Sequence[str]) -> None:
    """A new table whose keys are 1, 2, … in a random order. Within a basket, items are in order of name."""
    order = sorted(range(len(names)), key=names.__getitem__)
    baskets = baskets.take(np.random.default_rng().permutation(len(baskets)))
    baskets.recode(inverse(np.array(order, np.int32), len(names)))
    endings = [f"\t{names[code].translate(_COPY_ESCAPES)}\n".encode() for code in order] + [b"\t\\N\n"]
    lengths = np.fromiter(map(len, endings), np.int32)
    ending_starts, ending_data = offsets_of(lengths), np.frombuffer(b"".join(endings), np.uint8)
    # An empty basket gets the last ending, a NULL item, so that it still counts.
    lines = np.insert(baskets.items, baskets.offsets[:-1][baskets.sizes == 0], len(names))
    sizes, width = np.maximum(baskets.sizes, 1), len(str(len(baskets)))
    offsets = offsets_of(sizes)

    collation = f" COLLATE {item_type.collation}" if item_type.collation else ""
    conn.execute(trusted(f"CREATE TABLE {table} (basket integer NOT NULL, item {item_type.name}{collation})"))
    with conn.cursor().copy(trusted(f"COPY {table} FROM STDIN (FREEZE)")) as copy:
        for start, end in even_ranges(offsets, 1 + len(lines) // _LINES_AT_ONCE):
            digits = np.arange(start + 1, end + 1)[:, None] // 10 ** np.arange(width)[::-1] % 10 + ord("0")
            keys = np.repeat(width * np.arange(end - start), sizes[start:end])
            items = lines[offsets[start] : offsets[end]]
            rows = offsets_of(width + lengths[items])
            buffer, widths = np.empty(rows[-1], np.uint8), np.full(len(items), width, np.int32)
            compiled.values.copy_values(digits.astype(np.uint8).ravel(), keys, widths, buffer, rows)
            compiled.values.copy_values(ending_data, ending_starts[items], lengths[items], buffer, rows + width)
            copy.write(buffer.data)
    conn.execute(trusted(f"CREATE INDEX ON {table} (basket); ANALYZE {table}"))


def read_baskets(conn: Connection, table: str, names: Sequence[str]) -> Baskets:
    """What such a table holds, with items as places in `names`."""
    query = sql.SQL(
        "SELECT string_agg(int4send(basket), ''), array_send(array_agg(item::text)) FROM {} "
        "WHERE ctid >= {} AND ctid < {}"
    )
    places = dict(zip(names, range(len(names)), strict=True))
    pages = scalar(conn, "SELECT pg_relation_size(%s) / current_setting('block_size')::integer", [table])
    keys, items = [], []
    for page in range(0, pages, _PAGES_AT_ONCE):
        part = query.format(trusted(table), f"({page},0)", f"({page + _PAGES_AT_ONCE},0)")
        ((sent_keys, sent_items),) = conn.execute(part, binary=True).fetchall()
        spellings = Values.from_arrays(sent_items)[0]
        codes, firsts = spellings.factorize(mostly_distinct=False)
        keys.append(np.frombuffer(sent_keys or b"", ">i4") - 1)
        items.append(np.array([*(places[name] for name in spellings.take(firsts).texts()), -1], np.int32)[codes])
    all_keys, all_items = concatenated(keys, np.int32), concatenated(items, np.int32)
    rows = Baskets.grouping(all_keys, all_keys.max(initial=-1) + 1)
    rows = rows.take(rows.sizes > 0)
    lines = all_items[rows.items]
    return Baskets(offsets_of(lines >= 0)[rows.offsets], lines[lines >= 0])
