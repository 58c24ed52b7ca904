"""The SQL that gives the joined rows of one part of a source: all, some, or those that changed.

Their columns are key_0…, basket_0…, item, time, segment and value, as far as the part has them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from psycopg import sql

from darm_pg.db.connection import Quoted, joined
from darm_pg.models.source import Expression, Table
from darm_pg.models.window import Window
from darm_pg.reading.shape import Part
from darm_pg.reading.tables import Query, TableQueries, Weighted, all_of, equal, is_among, numbered, union

Test = Callable[[Query], Query]
"""Makes a condition on a value."""

# Beside a slice of a table, one of this size is cheaper to hash whole than to probe.
_SMALL_TABLE_ROWS = 200_000


class PartQueries:
    def __init__(self, part: Part, tables: Mapping[str, TableQueries]) -> None:
        self.part = part
        self._tables = {table.alias: tables[table.alias] for table in part.tables}
        self.root = self._tables[part.root.alias]
        self.top_tables = part.children(part.root)
        self.keys, self.basket = numbered("key", len(part.keys)), numbered("basket", len(part.basket))
        single = {"item": part.item, "time": part.time, "segment": part.segment, "value": part.value}
        self.columns = dict(zip(self.keys + self.basket, part.keys + part.basket, strict=True))
        self.columns |= {Quoted(name): one for name, one in single.items() if one}

    def joined(self, root_rows: Query, *, before: bool = False, is_slice: bool = False, also: str = "") -> Query:
        """These rows of the root, joined to the other tables as they are now, or as they were before."""
        part = self.part
        steps = [sql.SQL("{} AS ({})").format(self.root.alias, root_rows)]
        sources: list[Query] = [self.root.alias]
        for table in part.tables[1:]:
            own, parent = self._tables[table.alias], self._parent(table)
            if is_slice and own.feed.backlog.table_rows <= _SMALL_TABLE_ROWS:
                rows = own.present()
            else:
                values = parent.values([link.parent for link in table.links], sql.SQL("TABLE {}").format(parent.alias))
                rows = own.matching([link.own for link in table.links], values)
            steps.append(sql.SQL("{} AS ({})").format(own.alias, own.at_last_run(rows) if before else rows))
            on = all_of([*(equal(link.own, link.parent.sql) for link in table.links), *(one.sql for one in table.on)])
            sources.append(
                sql.SQL("LEFT JOIN {} ON {}" if table.join == "left" else "JOIN {} ON {}").format(own.alias, on)
            )
        columns = [sql.SQL("{} AS {}").format(one.sql, name) for name, one in self.columns.items()]
        required = [name for name in self.columns if name not in ("item", "time", "value")]
        # A condition may be what keeps an expression from failing, so it must be applied first.
        fence = " OFFSET 0" if any(one.can_fail for one in self.columns.values()) else ""
        return sql.SQL(
            """SELECT * FROM (WITH {steps} SELECT {columns} FROM {sources} WHERE {conditions}{fence}) joined
               WHERE {required}"""
        ).format(
            steps=joined(steps),
            columns=joined([*columns, *[Quoted(also)] * bool(also)]),
            sources=joined(sources, " "),
            conditions=all_of([one.sql for one in part.conditions]),
            fence=Quoted(fence),
            required=all_of([Quoted(f"{name} IS DISTINCT FROM NULL") for name in required + ["item"] * part.is_array]),
        )

    def changes(self) -> list[Weighted]:
        """What must be added to the present rows to give those of the last run."""
        changes = [one._replace(rows=self.joined(one.rows, before=True)) for one in self.root.logged()]
        if affected := self.affected(self.top_tables):
            changes += [Weighted(self.joined(affected, before=True), 1), Weighted(self.joined(affected), -1)]
        return changes

    def affected(self, children: Sequence[Table]) -> Query | None:
        """The present rows of the root that a changed row in these branches joins to, or did; each once."""
        found: list[Query] = []
        earlier: list[tuple[list[Expression], Query]] = []
        for child in children:
            if values := self._changed_links(child):
                sides = [link.parent for link in child.links]
                rows = self.root.matching(sides, values)
                for other, theirs in earlier:
                    rows = self.root.where(rows, other, sql.SQL("NOT {}").format(is_among(other, theirs)))
                found.append(rows)
                earlier.append((sides, values))
        return union(found) if found else None

    def _changed_links(self, table: Table) -> Query | None:
        """From the changed row that is nearest to the root, the way there leads through present rows alone."""
        own = self._tables[table.alias]
        rows = [one.rows for one in own.logged()]
        for child in self.part.children(table):
            if values := self._changed_links(child):
                rows.append(own.matching([link.parent for link in child.links], values))
        return own.values([link.own for link in table.links], union(rows)) if rows else None

    def where(self, name: str, test: Test) -> Query:
        """At least the present rows whose column passes a test that NULL fails, and with each all of its root's."""
        tested = self.columns[Quoted(name)]
        if own := self.home_of(tested):
            return self.joined(self._to_root(own.table, own.where(own.present(), [tested], test(tested.sql))))
        return selected(self.joined(self.root.present()), test(Quoted(name)))

    def with_keys(self, names: Sequence[Quoted], lists: Sequence[Query], scans: int = 1) -> list[Query]:
        """The present rows whose columns of these names are in one of the disjoint lists, in a few queries."""
        own, places = self._locator(names)
        sides = [self.columns[names[place]] for place in places]
        pieces = [(one, own.feed.present()) for one in lists]
        if own is self.root and not (places and own.is_indexed(sides)) and lists:
            ranges = own.feed.present(2**62, scans) if scans > 1 else own.feed.present()
            pieces = [(union(lists), ranges[start::scans]) for start in range(min(scans, len(ranges)))]
        queries = []
        for wanted, among in pieces:
            chosen = joined([Quoted(f"key_{place}") for place in places])
            values = sql.SQL("SELECT {} FROM ({}) one ({})").format(chosen, wanted, joined(numbered("key", len(names))))
            found = own.matching(sides, values, among) if places else own.passing(own.feed.union(among))
            rows = self.joined(self._to_root(own.table, found))
            is_exact = own is self.root and len(places) == len(names)
            queries.append(rows if is_exact else selected(rows, is_among(self.named(names), wanted)))
        return queries

    def named(self, names: Sequence[Quoted]) -> list[Expression]:
        """These columns of the joined rows, with their types."""
        return [self.columns[name]._replace(sql=Quoted(f"selected.{name}")) for name in names]

    def values(self, names: Sequence[Quoted], rows: Query) -> Query:
        casts = joined([one.type.cast(one.sql) for one in self.named(names)])
        return sql.SQL("SELECT {} FROM ({}) selected").format(casts, rows)

    def is_indexed(self, names: Sequence[Quoted]) -> bool:
        """Whether rows can be found by these columns without a scan of the root."""
        own, places = self._locator(names)
        if own is self.root:
            return bool(places) and own.is_indexed([self.columns[names[place]] for place in places])
        table = own.table
        while table.parent != self.root.alias:
            table = self._parent(table).table
        return self.root.is_indexed([link.parent for link in table.links])

    def within(self, window: Window | None) -> Query:
        return window.holds(Quoted("time")) if window and self.part.time else sql.SQL("true")

    def either(self, rows: Query, old: Window | None, new: Window | None) -> Query:
        """Those that lie in either window."""
        return selected(rows, sql.SQL("{} OR {}").format(self.within(old), self.within(new)))

    def crossing(self, old: Window | None, new: Window | None) -> list[Query]:
        """At least the present rows that entered or left the window."""
        return [self.where("time", crossing_test(old, new))] if self.part.time and old and new and old != new else []

    def home_of(self, expression: Expression) -> TableQueries | None:
        """The table whose own rows decide the expression wherever it is not NULL."""
        if len(expression.aliases) != 1 or (expression.can_fail and len(self._tables) > 1):
            return None
        own = self._tables[expression.reads[0].alias]
        return own if expression.column or own.table.join != "left" else None

    def _locator(self, names: Sequence[Quoted]) -> tuple[TableQueries, list[int]]:
        """The table by which to find rows, and the places of the columns that it decides. A segment says least."""
        homes = [self.home_of(self.columns[name]) for name in names]
        own = next((home for home, name in zip(homes, names, strict=True) if home and name != "segment"), self.root)
        return own, [place for place, home in enumerate(homes) if home is own]

    def _to_root(self, table: Table, rows: Query) -> Query:
        if table.alias == self.root.alias:
            return rows
        parent, values = self._parent(table), self._tables[table.alias].values([link.own for link in table.links], rows)
        return self._to_root(parent.table, parent.matching([link.parent for link in table.links], values))

    def _parent(self, table: Table) -> TableQueries:
        return self._tables[table.parent or ""]


def selected(rows: Query, *conditions: Query) -> Query:
    return sql.SQL("SELECT * FROM ({}) selected WHERE {}").format(rows, all_of(conditions))


def crossing_test(old: Window, new: Window) -> Test:
    # The two ranges are there for an index to use; either edge may have moved either way.
    test = """(({time}) BETWEEN least({starts}) AND greatest({starts})
               OR ({time}) BETWEEN least({ends}) AND greatest({ends})) AND ({was_in}) <> ({is_in})"""
    starts, ends = joined([old.edge(old.start), new.edge(new.start)]), joined([old.edge(old.end), new.edge(new.end)])
    return lambda time: sql.SQL(test).format(
        time=time, starts=starts, ends=ends, was_in=old.holds(time), is_in=new.holds(time)
    )
