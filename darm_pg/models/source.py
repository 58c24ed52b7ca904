"""Where a model's baskets come from: a few joined tables, and expressions over them.

A plain table is one such table, a header adds a second, and a view brings those that it reads. Every name and type
has been resolved in the catalog.
"""

from __future__ import annotations

from functools import cache
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from psycopg import sql

from darm_pg.db.connection import Quoted


class Column(NamedTuple):
    name: str
    type: Quoted
    base_type: Quoted
    """The type under any domains."""
    collation: Quoted | None


class TrackedTable(NamedTuple):
    """A table whose changes a model needs, and the columns of it that matter."""

    table: Quoted
    columns: tuple[Column, ...]


class ValueType(NamedTuple):
    """How values travel to the worker and when they are equal."""

    name: Quoted
    collation: Quoted | None = None
    equals: Quoted = Quoted("OPERATOR(pg_catalog.=)")
    """The type's equality operator, qualified."""
    form: Literal["integer", "exact", "loose"] = "exact"
    """Values of a loose type can be equal though spelled differently, so only PostgreSQL can compare them."""

    @property
    def declaration(self) -> Quoted:
        return Quoted(f"{self.name} COLLATE {self.collation}") if self.collation else self.name

    def cast(self, value: sql.Composable, *, array: bool = False) -> sql.Composed:
        wanted = self._replace(name=Quoted(f"{self.name}[]")) if array else self
        return sql.SQL("({})::{}").format(value, wanted.declaration)


BOOLEAN = ValueType(Quoted("boolean"))


class Reference(NamedTuple):
    alias: str
    column: str

    @property
    def sql(self) -> Quoted:
        return Quoted(f"{self.alias}.{sql.Identifier(self.column).as_string()}")


class Expression(NamedTuple):
    sql: Quoted
    reads: tuple[Reference, ...]
    type: ValueType
    """For an array, that of its elements."""
    is_array: bool = False
    can_fail: bool = False
    """Whether some row might make it raise an error, as a division or a cast can."""

    @property
    def aliases(self) -> set[str]:
        return {reference.alias for reference in self.reads}

    @property
    def column(self) -> Reference | None:
        """The column, if the expression is nothing more."""
        return self.reads[0] if self.reads and self.sql == self.reads[0].sql else None


class Link(NamedTuple):
    """An equality that joins a table to its parent. Both sides have the type in which they are compared."""

    own: Expression
    parent: Expression


class Table(NamedTuple):
    alias: str
    name: Quoted
    columns: tuple[Column, ...]
    filter: Quoted | None = None
    """A condition on its own columns alone."""
    links: tuple[Link, ...] = ()
    """Empty for the first table."""
    join: Literal["inner", "left", "exists"] = "inner"
    """With `exists`, as for a header, several matching rows count as one."""
    on: tuple[Expression, ...] = ()
    """What else a LEFT JOIN asks of a match."""

    @property
    def parent(self) -> str | None:
        return self.links[0].parent.reads[0].alias if self.links else None

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)


class View(NamedTuple):
    view: Quoted
    printed: tuple[str, ...]
    """Digests of its definition: as it is printed now, and then after each restore from a dump that changes that."""
    stored: str
    """One of its parsed form and the names in it, which outlasts other changes that only make it print differently."""

    def is_still(self, now: View | None) -> bool:
        return bool(now and now.view == self.view and (now.printed[0] in self.printed or now.stored == self.stored))


class Source(NamedTuple):
    tables: tuple[Table, ...]
    """A tree, with parents before their children and LEFT JOINs last."""
    keys: tuple[Expression, ...]
    """Empty if the item is an array, since each row is then a basket."""
    item: Expression
    time_zone: str
    conditions: tuple[Expression, ...] = ()
    """What the joined rows must pass."""
    time: Expression | None = None
    segment: Expression | None = None
    value: Expression | None = None
    excluded: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    """The signatures of the functions that the expressions call, other than PostgreSQL's own."""
    search_path: tuple[Quoted, ...] = ()
    """Where those functions' bodies look names up, as do IS DISTINCT FROM, NULLIF and CASE their operators."""
    views: tuple[View, ...] = ()
    """The view that the user named, and then those under it."""

    @property
    def name(self) -> Quoted:
        return self.views[0].view if self.views else self.tables[0].name

    @property
    def item_type(self) -> ValueType:
        return self.item.type

    @property
    def tracked(self) -> tuple[TrackedTable, ...]:
        columns: dict[Quoted, dict[Column, None]] = {}
        for table in self.tables:
            columns.setdefault(table.name, {}).update(dict.fromkeys(table.columns))
        return tuple(TrackedTable(table, tuple(used)) for table, used in columns.items())

    @property
    def fallible(self) -> list[Quoted]:
        """The filters and computed values, any of which can raise an error on a row."""
        values = [one for one in (*self.keys, self.item, self.time, self.segment, self.value) if one and one.can_fail]
        return [table.filter for table in self.tables if table.filter] + [
            one.sql for one in (*self.conditions, *values)
        ]

    def option_naming(self, table: str) -> str | None:
        return None if self.views else "--table" if table == self.name else "--header"

    def has_rows_of(self, other: Source) -> bool:
        """Whether the two differ at most in parts of their views that neither uses."""
        return self._replace(views=()) == other._replace(views=())

    def rooted_at(self, root: Table) -> tuple[Table, ...]:
        """The same tree, hanging from another table of an inner join."""
        by_alias = {table.alias: table for table in self.tables}
        path, child = [root._replace(links=())], root
        while child.parent:
            parent = by_alias[child.parent]
            path.append(parent._replace(links=tuple(Link(link.parent, link.own) for link in child.links)))
            child = parent
        return (*path, *(table for table in self.tables if all(table.alias != step.alias for step in path)))

    def in_segment(self, name: str) -> Source:
        """One segment's rows, as a source without segments."""
        assert self.segment
        own, reads, kind, *_ = self.segment
        test = sql.SQL("{} {} {}").format(kind.cast(own), kind.equals, kind.cast(sql.Literal(name)))
        condition = Expression(Quoted(test.as_string()), reads, BOOLEAN, can_fail=self.segment.can_fail)
        return self._replace(segment=None, conditions=(*self.conditions, condition))

    def to_json(self) -> Any:
        """The two types are repeated where the functions in sql/ look for them."""
        types = {"item_type": self.item.type, "segment_type": self.segment and self.segment.type}
        return _as_json(self) | {name: _as_json(value) for name, value in types.items()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Source:
        source: Source = _from_json(cls, data)
        return source


def _as_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _as_json(field) for name, field in value._asdict().items()}
    return [_as_json(element) for element in value] if isinstance(value, tuple) else value


_field_types = cache(get_type_hints)


def _from_json(kind: Any, data: Any) -> Any:
    if get_origin(kind) in (Union, UnionType):
        return None if data is None else _from_json(get_args(kind)[0], data)
    if isinstance(data, dict):
        return kind(**{name: _from_json(own, data[name]) for name, own in _field_types(kind).items() if name in data})
    if isinstance(data, list):
        return tuple(_from_json(get_args(kind)[0], element) for element in data)
    return Quoted(data) if kind is Quoted else data
