"""Which of a source's joins the server does, and which the worker does faster.

The largest table holds the lines. A branch of the tree that says which basket a line is in, such as orders, is read
by itself as the *heads*. Branches that only say what item a line is, such as products, are a *lookup* that is asked
once for each distinct value. Every other table is joined to the lines by the server.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from darm_pg.models.catalog import INTEGERS
from darm_pg.models.source import Expression, Source, Table, ValueType

# A lookup's values come back to the server as text, which must give the same value again.
_LOOKUP_TYPES = {*INTEGERS, "text", "character varying", "uuid"}


class Part(NamedTuple):
    """Some tables that the server joins, the first being their root, and what is sent of each joined row."""

    tables: tuple[Table, ...]
    conditions: tuple[Expression, ...] = ()
    keys: tuple[Expression, ...] = ()
    """The basket's key or, if there are heads, what links a line to its head."""
    basket: tuple[Expression, ...] = ()
    """In heads, the basket's key if it is not the link."""
    item: Expression | None = None
    """Where there is a lookup, the lines have the column that it goes by."""
    time: Expression | None = None
    segment: Expression | None = None
    value: Expression | None = None

    @property
    def root(self) -> Table:
        return self.tables[0]

    @property
    def is_array(self) -> bool:
        return bool(self.item and self.item.is_array)

    def table(self, alias: str) -> Table:
        return next(table for table in self.tables if table.alias == alias)

    def children(self, parent: Table) -> list[Table]:
        return [table for table in self.tables[1:] if table.parent == parent.alias]


class Shape(NamedTuple):
    lines: Part
    heads: Part | None
    lookup: Part | None
    """Its root stands for the distinct values of the lines' item."""

    @property
    def parts(self) -> list[Part]:
        """Those whose rows are sent."""
        return [self.lines, self.heads] if self.heads else [self.lines]

    @property
    def regrouped(self) -> Shape:
        """What the rows are like once each line has the basket of its head as its key."""
        assert self.heads
        lines = self.lines._replace(keys=self.heads.basket, segment=self.lines.segment or self.heads.segment)
        return Shape(lines, None, self.lookup)

    @property
    def named_lines(self) -> Part:
        """The lines with their real item, for finding them by it."""
        if not self.lookup:
            return self.lines
        tables = sorted(self.lines.tables + self.lookup.tables[1:], key=lambda table: table.join == "left")
        conditions = self.lines.conditions + self.lookup.conditions
        return self.lines._replace(tables=tuple(tables), conditions=conditions, item=self.lookup.item)


def shape_of(source: Source, table_rows: Mapping[str, int], most_lookup_rows: int) -> Shape:
    """`table_rows` is by table name. It affects speed, never results."""
    inner = [table for table in source.tables if table.join == "inner"]
    if source.item.is_array:
        inner = [table for table in inner if table.alias in source.item.aliases] or inner
    tables = source.rooted_at(max(inner, key=lambda table: table_rows[table.name]))
    lines = Part(tables, source.conditions, source.keys, (), source.item, source.time, source.segment, source.value)
    heads = None
    for child in sorted(lines.children(lines.root), key=lambda table: -table_rows[table.name]):
        if split := _without_heads(lines, child):
            lines, heads = split
            break
    if lines.segment and not heads:  # The segment is part of every key anyway, and need not be sent twice.
        lines = lines._replace(keys=tuple(key for key in lines.keys if key != lines.segment) or lines.keys)
    if (split := _without_lookup(lines)) and all(table_rows[t.name] <= most_lookup_rows for t in split[1].tables[1:]):
        return Shape(split[0], heads, split[1])
    return Shape(lines, heads, None)


def _branch(part: Part, top: Table) -> set[str]:
    return {top.alias}.union(*(_branch(part, child) for child in part.children(top)))


def _reading(aliases: set[str], expressions: Iterable[Expression | None]) -> tuple[Expression, ...]:
    return tuple(one for one in expressions if one and one.aliases & aliases)


def _can_fail(expressions: Iterable[Expression | None]) -> bool:
    """Such an expression must wait until every join has dropped the rows that the view does not have."""
    return any(one.can_fail for one in expressions if one)


def _cut(part: Part, aliases: set[str]) -> tuple[Part, Part]:
    """The part without these tables and the conditions on them, and what was cut off."""
    cut = Part(tuple(table for table in part.tables if table.alias in aliases), _reading(aliases, part.conditions))
    tables = tuple(table for table in part.tables if table.alias not in aliases)
    return part._replace(tables=tables, conditions=tuple(c for c in part.conditions if c not in cut.conditions)), cut


def _on(part: Part) -> list[Expression]:
    return [condition for table in part.tables for condition in table.on]


def _without_heads(whole: Part, top: Table) -> tuple[Part, Part] | None:
    aliases = _branch(whole, top)
    lines, heads = _cut(whole, aliases)
    own_sides = {side.sql: link.own for link in top.links for side in link}
    basket = tuple(own_sides.get(key.sql, key) for key in whole.keys)
    moved = _reading(aliases, [whole.time, whole.segment])
    if (
        top.join == "left"
        or (top.join == "inner" and _can_fail([*whole.keys, whole.item, whole.time, whole.segment, whole.value]))
        or _reading(aliases, [whole.item, whole.value, *_on(lines)])
        or any(one.aliases - aliases for one in (*basket, *moved, *heads.conditions, *_on(heads)))
    ):
        return None
    keys = tuple(link.own for link in top.links)
    time, segment = (one if one in moved else None for one in (whole.time, whole.segment))
    heads = heads._replace(keys=keys, basket=() if set(basket) == set(keys) else basket, time=time, segment=segment)
    return lines._replace(
        keys=tuple(link.parent for link in top.links),
        time=None if time else whole.time,
        segment=None if segment else whole.segment,
    ), heads


def _without_lookup(whole: Part) -> tuple[Part, Part] | None:
    assert whole.item
    branches = [_branch(whole, top) for top in whole.children(whole.root)]
    aliases = {alias for branch in branches if branch & whole.item.aliases for alias in branch}
    lines, lookup = _cut(whole, aliases)
    links = [link.parent for table in lookup.tables for link in table.links]
    needed = (whole.item, *links, *lookup.conditions, *_on(lookup))
    outside = {reference for one in needed for reference in one.reads if reference.alias not in aliases}
    others = [*whole.keys, whole.time, whole.segment, whole.value, *_on(lines)]
    if not aliases or whole.is_array or len(outside) != 1 or _reading(aliases, others) or _can_fail(others):
        return None
    (reference,) = outside
    column = whole.root.column(reference.column)
    if column.base_type not in _LOOKUP_TYPES:
        return None
    kind = ValueType(column.base_type, column.collation, form="integer" if column.base_type in INTEGERS else "exact")
    lookup = lookup._replace(tables=(whole.root._replace(filter=None), *lookup.tables), item=whole.item)
    return lines._replace(item=Expression(reference.sql, (reference,), kind)), lookup
