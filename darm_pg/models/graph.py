"""Arranges a view's tables in a tree whose edges are equalities, along which changes can be followed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import psycopg
from psycopg import sql

from darm_pg.db.connection import Connection, Quoted, joined, scalar
from darm_pg.errors import UsageError
from darm_pg.models import printed
from darm_pg.models.catalog import Relation, find_column, find_relation, has_unique_key, key_type
from darm_pg.models.definition import use_search_path
from darm_pg.models.filters import WHAT_WORKS, Changeable, as_predicate, probing
from darm_pg.models.flattening import Flattened, Joined, equated_columns
from darm_pg.models.source import BOOLEAN, Column, Expression, Link, Reference, Table, ValueType, View

_PROBE = Quoted("pg_temp.darm_columns")


class Graph(NamedTuple):
    tables: tuple[Table, ...]
    conditions: tuple[Expression, ...]
    columns: dict[str, Quoted]
    """The expression behind each wanted column of the view."""
    functions: list[str]
    search_path: tuple[Quoted, ...]
    views: tuple[View, ...]


def expression(text: str, value_type: ValueType = BOOLEAN, *, is_array: bool = False) -> Expression:
    return Expression(Quoted(text), printed.references(text), value_type, is_array)


def view_graph(
    conn: Connection,
    view: Relation,
    wanted: Sequence[str],
    where: Quoted | None,
    search_path: Sequence[Quoted],
    *,
    repeats_matter: bool,
) -> Graph:
    """The part of a view that the wanted columns need. The transaction must be pinned."""
    flat = Flattened(conn, view.name, list(search_path))
    columns = flat.filtered(view, where)
    outputs = [columns[name] for name in wanted]
    for table in reversed(flat.tables):
        if table.on is not None:
            _require_unique_key(flat, table)
            others = [text for other in flat.tables if other is not table for text in other.on or []]
            if not (repeats_matter or table.alias in _aliases(*outputs, *flat.conditions, *others)):
                flat.tables.remove(table)
    _make_required_joins_inner(flat)
    with probing(conn):
        tree = _Tree(flat, outputs)
        tables = tree.tables()
    own = {name: Quoted(tree.simplified(text)) for name, text in zip(wanted, outputs, strict=True)}
    conditions = tuple(map(expression, flat.conditions))
    return Graph(tables, conditions, own, tree.functions, tuple(flat.search_path), tuple(dict.fromkeys(flat.views)))


def _aliases(*texts: str) -> set[str]:
    return {reference.alias for text in texts for reference in printed.references(text)}


def _require_unique_key(flat: Flattened, table: Joined) -> None:
    if not has_unique_key(flat.conn, table.table.name, [reference.column for reference in equated_columns(table)]):
        flat.refuse(
            f"a LEFT JOIN to columns of {table.table.name} that are not a unique key",
            "Use an inner join, or give those columns a unique index.",
        )


def _make_required_joins_inner(flat: Flattened) -> None:
    """An equality on one of its columns is never true where a LEFT JOIN found no row."""
    for table in reversed(flat.tables):
        if table.on is not None and equated_columns(Joined(table.alias, table.table, flat.conditions)):
            flat.conditions += table.on
            table.on = None


class _Tree:
    """Takes from the view's conditions those that become filters and links."""

    def __init__(self, flat: Flattened, outputs: list[str]) -> None:
        self._flat, self._conn = flat, flat.conn
        self._joined = {table.alias: table for table in flat.tables}
        texts = [*outputs, *flat.conditions, *(text for table in flat.tables for text in table.on or [])]
        self._columns: dict[Reference, Column] = {}
        for text in texts:
            self._find_columns(text)
        if not self._columns:
            flat.refuse("only constants for the basket and the item", "Name columns that come from a table.")
        is_enum = "SELECT typtype = 'e' FROM pg_type WHERE oid = %s::regtype"
        self._enums = [one for one, column in self._columns.items() if scalar(self._conn, is_enum, [column.base_type])]
        definitions = [
            sql.SQL("c{} {}").format(place, ValueType(column.type, column.collation).declaration)
            for place, column in enumerate(self._columns.values())
        ]
        self._conn.execute(sql.SQL("CREATE TABLE {} (label text, {})").format(_PROBE, joined(definitions)))
        self.functions = [name for text in texts if not printed.as_reference(text) for name in self._called_by(text)]

    def tables(self) -> tuple[Table, ...]:
        first, *waiting = [table for table in self._flat.tables if table.on is None]
        placed = [self._table(first, self._flat.conditions, ())]
        while waiting:
            linked = ((table, self._take_links(table, placed, self._flat.conditions)) for table in waiting)
            table, links = next((pair for pair in linked if pair[1]), (waiting[0], ()))
            placed.append(self._child(table, self._flat.conditions, links))
            waiting.remove(table)
        for table in self._flat.tables:
            if table.on is not None:
                child = self._child(table, table.on, self._take_links(table, placed, table.on))
                placed.append(child._replace(join="left", on=tuple(map(expression, table.on))))
        return tuple(placed)

    def simplified(self, text: str) -> str:
        """Without a cast that changes no value, so that a column is seen to be one."""
        reference, cast = printed.cast_reference(text)
        own = reference and self._columns[reference].base_type
        is_same = cast in (None, own) or (own, cast) == ("character varying", "text")
        return reference.sql if reference and is_same else text

    def _find_columns(self, text: str) -> None:
        if "SELECT" in printed.tokens(text):
            self._flat.refuse("a subquery in a column or a condition", "Use a join, or a LEFT JOIN to a unique key.")
        if "OVER" in printed.tokens(text):
            self._flat.refuse("a window function", "Compute each column from the joined row alone.")
        for reference in printed.references(text):
            if reference.alias not in self._joined:
                self._flat.refuse(f"a whole row or a system column ({reference.column})", "Name ordinary columns.")
            table = self._joined[reference.alias].table
            self._columns[reference] = find_column(self._conn, table, reference.column, "--table")

    def _probed(self, text: str) -> Quoted:
        places = {reference: f"c{place}" for place, reference in enumerate(self._columns)}
        # An enum's text counts as immutable, since a run notices when a label of a column that it uses is renamed.
        for reference in self._enums:
            text = text.replace(f"({reference.sql})::text", "label")
        return Quoted(printed.substituted(text, places.get))

    def _called_by(self, text: str) -> list[str]:
        shown = printed.substituted(text, lambda reference: reference.column)
        try:
            with self._conn.transaction(force_rollback=True):
                use_search_path(self._conn, self._flat.search_path)
                functions = as_predicate(self._conn, _PROBE, Quoted(f"({self._probed(text)}) IS NULL")).functions
        except Changeable:
            self._flat.refuse(f"{' '.join(shown.split())}, whose value can change without a write", WHAT_WORKS)
        except psycopg.ProgrammingError as error:
            self._flat.refuse(f"{shown} ({error.diag.message_primary})", "Join with ON, and name each column's table.")
        return functions

    def _child(self, table: Joined, conditions: list[str], links: tuple[Link, ...]) -> Table:
        if not links:
            self._flat.refuse(
                f"a join to {table.table.name} that is not on equal columns",
                "Join it with = to one other table; further conditions of any kind may stand beside that.",
            )
        return self._table(table, conditions, links)

    def _table(self, table: Joined, conditions: list[str], links: tuple[Link, ...]) -> Table:
        own = [text for text in conditions if _aliases(text) <= {table.alias}]
        conditions[:] = [text for text in conditions if text not in own]
        columns = tuple(column for reference, column in self._columns.items() if reference.alias == table.alias)
        own_filter = Quoted(" AND ".join(f"({text})" for text in own)) if own else None
        return Table(table.alias, table.table.name, columns, own_filter, links)

    def _take_links(self, table: Joined, placed: list[Table], conditions: list[str]) -> tuple[Link, ...]:
        """The equalities between a table and the first placed one that has any."""
        for parent in placed:
            if links := {text: link for text in conditions if (link := self._link(text, table.alias, parent))}:
                conditions[:] = [text for text in conditions if text not in links]
                return tuple(links.values())
        return ()

    def _link(self, condition: str, alias: str, parent: Table) -> Link | None:
        if not (equality := printed.equality(condition)):
            return None
        sides = [self.simplified(side) for side in (equality.left, equality.right)]
        own, other = sorted(sides, key=lambda side: alias not in _aliases(side))
        if (_aliases(own), _aliases(other)) != ({alias}, {parent.alias}):
            return None
        if parent.join == "left" and not printed.cast_reference(other)[0]:
            return None  # It might have a value where the parent has no row.
        try:
            compared = key_type(self._conn, self._described(equality.left), self._described(equality.right))
        except UsageError:
            return None
        if equality.operator not in ("=", compared.equals) or "COLLATE" in printed.tokens(condition):
            return None
        return Link(
            *(expression(side, compared)._replace(can_fail=not printed.as_reference(side)) for side in (own, other))
        )

    def _described(self, text: str) -> Column:
        with self._conn.transaction(force_rollback=True):
            use_search_path(self._conn, self._flat.search_path)
            statement = sql.SQL("CREATE VIEW pg_temp.darm_side AS SELECT {} AS side FROM {}")
            self._conn.execute(statement.format(self._probed(text), _PROBE))
            use_search_path(self._conn, ())
            return find_column(self._conn, find_relation(self._conn, "pg_temp.darm_side", ""), "side", "")
