"""The SQL that finds rows of one of a source's tables, and follows them along the links.

Plans are spelled out rather than left to estimates: probes where there is an index, else one scan against a hash.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from psycopg import sql

from darm_pg.capture.feed import Feed, FeedRows
from darm_pg.db.connection import Quoted, joined
from darm_pg.models.source import Expression, Table

Query = sql.Composable

# Rows are equal if their text is. Some types have no equality, and others one that a filter need not respect.
_NETTED = """
    SELECT {columns} FROM (
        SELECT *, sum(darm_weight) OVER equal AS darm_copies, row_number() OVER equal AS darm_copy
        FROM ({weighted}) weighted
        WINDOW equal AS (PARTITION BY ROW({columns})::text COLLATE "C")
    ) netted WHERE darm_copy <= darm_copies"""


class Weighted(NamedTuple):
    """Rows, and how often each is added to the present ones to give those of the last run."""

    rows: Query
    weight: int


def all_of(conditions: Sequence[Query]) -> Query:
    return joined([sql.SQL("({})").format(one) for one in conditions], " AND ") if conditions else sql.SQL("true")


def union(queries: Sequence[Query]) -> Query:
    return joined([sql.SQL("({})").format(query) for query in queries], " UNION ALL ")


def numbered(prefix: str, count: int) -> list[Quoted]:
    return [Quoted(f"{prefix}_{place}") for place in range(count)]


def is_among(sides: Sequence[Expression], wanted: Query) -> Query:
    """A condition: `wanted` has a row with the values of these expressions."""
    names = joined(numbered("key", len(sides)))
    return sql.SQL("EXISTS (SELECT FROM ({}) wanted ({}) WHERE {})").format(wanted, names, _equal_to_wanted(sides))


def _equal_to_wanted(sides: Sequence[Expression]) -> Query:
    names = numbered("wanted.key", len(sides))
    return all_of([equal(side, name) for side, name in zip(sides, names, strict=True)])


def equal(side: Expression, other: Query) -> Query:
    return sql.SQL("{} {} {}").format(side.type.cast(side.sql), side.type.equals, side.type.cast(other))


class TableQueries:
    """Every query gives the table's columns, for rows that pass its filter."""

    def __init__(self, table: Table, feed: Feed) -> None:
        self.table, self.feed, self.alias = table, feed, Quoted(table.alias)

    @property
    def has_changed(self) -> bool:
        return bool(self.feed.deleted() or self.feed.inserted())

    def passing(self, relation: Query, *conditions: Query) -> Query:
        tests = [*conditions, *filter(None, [self.table.filter])]
        return sql.SQL("SELECT * FROM {} {} WHERE {}").format(relation, self.alias, all_of(tests))

    def values(self, expressions: Sequence[Expression], rows: Query) -> Query:
        casts = joined([one.type.cast(one.sql) for one in expressions])
        return sql.SQL("SELECT {} FROM ({}) {}").format(casts, rows, self.alias)

    def present(self) -> Query:
        return self.passing(self.feed.union(self.feed.present()))

    def where(self, rows: Query, tested: Sequence[Expression], condition: Query) -> Query:
        # The filter may be what keeps an expression from failing, so it must be applied first.
        fence = Quoted(" OFFSET 0" if any(one.can_fail for one in tested) else "")
        return sql.SQL("SELECT * FROM ({}{}) {} WHERE {}").format(rows, fence, self.alias, condition)

    def logged(self) -> list[Weighted]:
        signed = ((self.feed.deleted(), 1), (self.feed.inserted(), -1))
        return [Weighted(self.passing(self.feed.union(parts)), weight) for parts, weight in signed if parts]

    def at_last_run(self, present: Query) -> Query:
        """Some of the present rows, with the changes undone. Deleted rows come back whether wanted or not."""
        if not self.has_changed:
            return present
        weighted = [
            sql.SQL("SELECT *, {} AS darm_weight FROM ({}) one").format(weight, rows)
            for rows, weight in [Weighted(present, 1), *self.logged()]
        ]
        columns = joined([sql.Identifier(column.name) for column in self.feed.columns])
        return sql.SQL(_NETTED).format(columns=columns, weighted=union(weighted))

    def matching(self, sides: Sequence[Expression], wanted: Query, among: Sequence[FeedRows] | None = None) -> Query:
        """The present rows whose values of these expressions are a row of `wanted`."""
        indexed, places = self.index_for(sides)
        among = self.feed.present() if among is None else among
        probed = [rows for rows in among if rows.member in indexed]
        scanned = [rows for rows in among if rows.member not in indexed]
        test, found = is_among(sides, sql.SQL("TABLE listed")), []
        if probed:
            rows = self._probes(probed, sides, places)
            found.append(rows if len(places) == len(sides) else self.where(rows, sides, test))
        if scanned or not probed:
            found.append(self.where(self.passing(self.feed.union(scanned)), sides, test))
        names = joined(numbered("key", len(sides)))
        return sql.SQL("WITH listed ({}) AS MATERIALIZED ({}) {}").format(names, wanted, union(found))

    def index_for(self, sides: Sequence[Expression]) -> tuple[set[int], list[int]]:
        """The members with an index for as many of the expressions as any has one for, and the places of those."""
        usable = [place for place, side in enumerate(sides) if self._is_comparable(side)]
        for places in [usable, *([usable[1:], *([one] for one in reversed(usable))] if len(usable) > 1 else [])]:
            if places and (members := self.feed.indexed([sides[place].reads[0].column for place in places])):
                return members, places
        return set(), []

    def is_indexed(self, sides: Sequence[Expression]) -> bool:
        return len(self.index_for(sides)[0]) == len(self.feed.members)

    def _is_comparable(self, side: Expression) -> bool:
        """No index serves a column that must be converted to the other side's type, such as integer to numeric."""
        if not side.column:
            return False
        types = {self.table.column(side.column.column).base_type, side.type.name}
        return len(types) == 1 or side.type.form == "integer" or types == {"text", "character varying"}

    def _probes(self, members: list[FeedRows], sides: Sequence[Expression], places: list[int]) -> Query:
        # The column is left as it is, and in its own collation, so that its index can be used.
        columns = [self.table.column(sides[place].reads[0].column) for place in places]
        tests = [
            sql.SQL("{}{} {}").format(
                sides[place].sql,
                Quoted(f" COLLATE {column.collation}" if column.collation else ""),
                sides[place].type.equals,
            )
            for place, column in zip(places, columns, strict=True)
        ]
        names = [Quoted(f"key_{place}") for place in places]
        relation = self.feed.union(members)
        if len(places) == 1:  # One index scan for all values is quicker.
            is_listed = sql.SQL("{} ANY (ARRAY(SELECT DISTINCT {} FROM listed))").format(*tests, *names)
            return self.passing(relation, is_listed)
        found = self.passing(relation, *(sql.SQL("{} wanted.{}").format(*p) for p in zip(tests, names, strict=True)))
        probes = "SELECT found.* FROM (SELECT DISTINCT {} FROM listed) wanted, LATERAL ({} OFFSET 0) found"
        return sql.SQL(probes).format(joined(names), found)
