"""Divides a source into its earlier and its later baskets."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import timedelta

from psycopg import sql

from darm_pg.db.connection import Connection, Database, Quoted, joined
from darm_pg.errors import DarmError, UsageError
from darm_pg.evaluating.cases import Case, draw_cases
from darm_pg.evaluating.counts import PairCounts
from darm_pg.models.arguments import Share, share
from darm_pg.models.settings import Settings
from darm_pg.models.source import BOOLEAN, Column, Expression, Reference, Source, ValueType
from darm_pg.models.window import Window, window_at
from darm_pg.reading.plain import basket_columns, counted_lines
from darm_pg.reading.unattached import unattached

DEFAULT_HOLDOUT = "10%"

_ADDRESS = Column("ctid", Quoted("tid"), Quoted("tid"), None)
_FIRST_HELD = """
    WITH place ({columns}) AS ({places})
    SELECT {as_text} FROM (
        SELECT * FROM place ORDER BY {descending}
        OFFSET (SELECT greatest(1, div(count(*) * {numerator}::numeric, {denominator})) - 1 FROM place) LIMIT 1
    ) first"""


class TooFewBaskets(DarmError):
    """There is nothing to learn from, or nothing to test on."""


@dataclass(frozen=True)
class Holdout:
    database: Database
    settings: Settings
    window: Window | None
    earlier: Source
    later: Source
    boundary: str

    @classmethod
    def of(
        cls, database: Database, settings: Settings, source: Source, window: Window | None, holdout: Share | timedelta
    ) -> Holdout:
        """Baskets are in order of their time; without one, of their key; and without that, of their table's rows."""
        order, title = source.keys, ", ".join(settings.basket)
        if source.time:
            order, title = (source.time,), settings.time or ""
        with database.transaction() as conn:
            if not re.fullmatch(r"[-+\d./e%\s]*", str(holdout)):
                first = [_start_of_interval(conn, settings, source, window, holdout)]
            elif order:
                first = _first_held(conn, _places_of_baskets(conn, settings, source, window), len(order), holdout)
            else:
                source, address, places = _with_row_addresses(source)
                order, title, first = (address,), "row", _first_held(conn, places, 1, holdout)
        place = joined([part.type.cast(part.sql) for part in order])
        edge = joined([part.type.cast(sql.Literal(text)) for part, text in zip(order, first, strict=True)])
        reads = tuple(reference for part in order for reference in part.reads)

        def side(operator: str) -> Source:
            test = sql.SQL("({}) {} ({})").format(place, Quoted(operator), edge).as_string()
            return source._replace(conditions=(*source.conditions, Expression(Quoted(test), reads, BOOLEAN)))

        return cls(database, settings, window, side("<"), side(">="), f"with {title} >= {', '.join(first)}")

    def cases(self, count: int, *, reuse: bool = False) -> tuple[int, list[Case]]:
        """How many later baskets there are, and cases from them. Large baskets need recommendations too."""
        settings = replace(self.settings, max_basket_size=None)
        with unattached(self.database, settings, self.later, self.window) as dataset:
            if cases := draw_cases(dataset.sample(), dataset.items, count, reuse=reuse):
                return dataset.baskets, cases
        raise TooFewBaskets(f"No basket {self.boundary} holds two items, so there is nothing to test on.")

    def counts(self, settings: Settings) -> PairCounts:
        with unattached(self.database, settings, self.earlier, self.window) as dataset:
            if len(dataset.item_counts):
                return PairCounts.mined(dataset, settings)
        raise TooFewBaskets(f"All the items are in baskets {self.boundary}, so there is nothing to learn from.")


def _places_of_baskets(conn: Connection, settings: Settings, source: Source, window: Window | None) -> sql.Composed:
    lines = counted_lines(conn, replace(settings, max_basket_size=None), source, window)
    segment, *key = basket_columns(source)
    place = sql.SQL("min(time)") if source.time else joined(key)
    return sql.SQL("SELECT {} FROM ({}) line GROUP BY {}").format(place, lines, joined([segment, *key]))


def _with_row_addresses(source: Source) -> tuple[Source, Expression, sql.Composed]:
    """The source with the address of each row of arrays as a further column, that column, and a query for it."""
    own = next((table for table in source.tables if table.alias in source.item.aliases), source.tables[0])
    tables = tuple(t._replace(columns=(*t.columns, _ADDRESS)) if t is own else t for t in source.tables)
    reference = Reference(own.alias, _ADDRESS.name)
    address = Expression(reference.sql, (reference,), ValueType(_ADDRESS.type))
    return source._replace(tables=tables), address, sql.SQL("SELECT ctid FROM {}").format(own.name)


def _first_held(conn: Connection, places: sql.Composed, width: int, holdout: Share | timedelta) -> list[str]:
    """Where the last share of these places begins."""
    held = share(str(holdout), "--holdout", zero=False, one=False)
    columns = [sql.Identifier(f"part_{number}") for number in range(width)]
    query = sql.SQL(_FIRST_HELD).format(
        places=places,
        columns=joined(columns),
        descending=joined([sql.SQL("{} DESC").format(column) for column in columns]),
        as_text=joined([sql.SQL("{}::text").format(column) for column in columns]),
        numerator=held.numerator,
        denominator=held.denominator,
    )
    if (first := conn.execute(query).fetchone()) is None:
        raise TooFewBaskets("There are no baskets to hold out.")
    return list(first)


def _start_of_interval(
    conn: Connection, settings: Settings, source: Source, window: Window | None, interval: Share | timedelta
) -> str:
    if not window:
        raise UsageError(
            f"--holdout is {str(interval)!r}, but only a model with --window and --time can hold out an interval. "
            "Give a share, such as 10%."
        )
    try:
        last = window_at(conn, settings.updated({"window": interval}), source, window.end)
    except UsageError:
        raise UsageError(
            f"--holdout is {str(interval)!r}. Give a share like 10%, or an interval like '7 days'."
        ) from None
    assert last
    return last.start
