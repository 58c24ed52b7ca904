"""Reads a model's baskets from its source, with the caller's rights, together with what an inquiry asks of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import psycopg
from psycopg import sql

from darm_pg.capture.feed import CapturedFeed, Feed
from darm_pg.capture.interruption import interruption
from darm_pg.capture.survey import survey
from darm_pg.db.connection import Quoted, joined, scalar
from darm_pg.errors import DarmError, UsageError
from darm_pg.mining.values import Values
from darm_pg.models.model import load_model
from darm_pg.models.settings import Settings
from darm_pg.models.source import Source
from darm_pg.models.window import Window
from darm_pg.native.arrays import Flags, Int64s, offsets_of
from darm_pg.queries.subject import Subject, check_text
from darm_pg.reading.plain import basket_columns, counted_lines
from darm_pg.reading.undoing import Unrecoverable

RUN_OR_LIVE = "Try again after `darm-pg run`, or give --live to count in the source as it is now."

_BASKETS = sql.SQL(
    """SELECT {basket}, {value} AS value, {memberships} AS memberships, array_send(array_agg(item)) AS items
       FROM ({lines}) lines GROUP BY {basket}, {value}"""
)
# Only PostgreSQL can tell which spellings of a loose type, such as citext, are the same item.
_RESPELLED = sql.SQL(
    """SELECT {kept}, wanted.name AS item
       FROM ({lines}) lines LEFT JOIN unnest({names}::text[]) wanted (name) ON typed_item {equals} {name}"""
)
_WITHOUT_OWNERS = sql.SQL("SELECT *, true AS is_first, 0 AS owner FROM ({baskets}) baskets")
# A basket whose lines have several values comes once for each, whole.
_BY_OWNER = sql.SQL(
    """SELECT *, CASE WHEN value IS DISTINCT FROM NULL THEN dense_rank() OVER (ORDER BY value) ELSE 0 END AS owner
       FROM (
           SELECT typed_segment, value, row_number() OVER basket = 1 AS is_first,
                  bit_or(memberships) OVER basket AS memberships, string_agg(items, '') OVER basket AS items
           FROM ({baskets}) parts WINDOW basket AS (PARTITION BY {basket})
       ) baskets"""
)
# Many baskets travel in one row, so that none becomes a Python object.
_PACKETS = sql.SQL(
    """COPY (
           SELECT string_agg(int4send(segment::integer) || int4send(is_first::integer) || int4send(owner::integer)
                             || int4send(memberships) || int4send(length(items)), ''), string_agg(items, '')
           FROM (SELECT *, {segment} AS segment, row_number() OVER ({order} ROWS UNBOUNDED PRECEDING) / 1000 AS packet
                 FROM ({rows}) baskets {join}) numbered
           GROUP BY packet ORDER BY packet
       ) TO STDOUT (FORMAT binary)"""
)
# The joins read all their rows, however few the planner expects. It also takes each basket's array for 8 kB, ten times
# too much, and would spill them to disk long before memory is full.
_SETTINGS = "SET LOCAL transaction_read_only = on; SET LOCAL enable_nestloop = off; SET LOCAL hash_mem_multiplier = 10"
_BYTES_AT_ONCE = 8 << 20


class BasketRows(NamedTuple):
    """A row for each basket and each value that the column has in it."""

    segments: Int64s
    """Places in the inquiry's segments, or −1."""
    is_first: Flags
    """Whether this is the first row of its basket."""
    owners: Int64s
    """The value's rank from 1, or 0 for NULL. No later batch has a lower rank."""
    memberships: Int64s
    """A bit for each condition that any of the basket's lines meets."""
    offsets: Int64s
    """Where each row's items start."""
    items: Values


class Inquiry(NamedTuple):
    names: Sequence[str]
    segments: Sequence[str | None]
    conditions: Sequence[str]
    column: str | None
    live: bool


@contextmanager
def source_baskets(subject: Subject, inquiry: Inquiry) -> Iterator[Iterator[BasketRows]]:
    conn = subject.conn
    query = "SELECT settings, source, window_edges FROM darm.counted_source WHERE model = %s"
    if not (row := conn.execute(query, [subject.name]).fetchone()):
        raise DarmError(f"Model {subject.name!r} has not been built yet. Run `darm-pg run` first.")
    settings, source, window = Settings().updated(row[0]), Source.from_json(row[1]), row[2] and Window(*row[2])
    with conn.transaction(force_rollback=True), _explained(source, inquiry):
        lines = counted_lines(
            *(conn, settings, source, window),
            columns=[] if inquiry.column is None else [check_text(inquiry.column)],
            conditions=[check_text(condition) for condition in inquiry.conditions],
            feeds=None if inquiry.live else _feeds(subject),
        )
        conn.execute(_SETTINGS)
        with conn.cursor().copy(_statement(source, lines, inquiry)) as copy:
            yield _batches(copy.rows())


def _batches(packets: Iterator[tuple[bytes, ...]]) -> Iterator[BasketRows]:
    for first in packets:
        heads, arrays = map(bytearray, first)
        while len(arrays) < _BYTES_AT_ONCE and (packet := next(packets, None)):
            heads += packet[0]
            arrays += packet[1]
        segments, is_first, owners, memberships, lengths = np.frombuffer(heads, ">i4").reshape(-1, 5).T.astype(np.int64)
        items, _ = Values.from_arrays(bytes(arrays))
        offsets = np.searchsorted(items.starts, offsets_of(lengths), "right")
        yield BasketRows(segments, is_first > 0, owners, memberships, offsets, items)


def _feeds(subject: Subject) -> dict[str, Feed] | None:
    """What it takes to undo the changes since the last run, if there are any."""
    conn = subject.conn
    if scalar(conn, "SELECT pending FROM darm.status WHERE model = %s", [subject.name]) == 0:
        return None
    if not scalar(conn, "SELECT has_table_privilege('darm.model', 'SELECT')"):
        raise DarmError(
            f"The source of model {subject.name!r} has changed since the last run, and only a worker may read what it "
            f"held then. {RUN_OR_LIVE}"
        )
    surveys = survey(conn, load_model(conn, subject.name))
    if reason := interruption(surveys):
        raise DarmError(f"What the source held at the last run is no longer known: {reason}. {RUN_OR_LIVE}")
    return {one.tracked.table: CapturedFeed(conn, one) for one in surveys}


@contextmanager
def _explained(source: Source, inquiry: Inquiry) -> Iterator[None]:
    try:
        yield
    except Unrecoverable as error:
        raise DarmError(f"{error} Or give --live to count in the source as it is now.") from None
    except psycopg.errors.InsufficientPrivilege as error:
        raise DarmError(
            f"This reads {source.name} with your own rights, and needs all its rows: {error.diag.message_primary}. "
            "Have its owner grant you SELECT, with no row security in the way."
        ) from None
    except psycopg.errors.UndefinedFunction as error:
        if inquiry.column is None:
            raise
        raise UsageError(
            f"--spread names {inquiry.column}, whose values cannot be compared: {error.diag.message_primary}."
        ) from None
    except psycopg.errors.ReadOnlySqlTransaction as error:
        raise UsageError(f"A condition must change nothing: {error.diag.message_primary}.") from None


def _statement(source: Source, lines: sql.Composable, inquiry: Inquiry) -> sql.Composed:
    basket, has_owners = joined(basket_columns(source)), inquiry.column is not None
    conditions = [sql.Identifier(f"condition_{place}") for place in range(len(inquiry.conditions))]
    if source.item_type.form == "loose":
        kept = joined([basket, *conditions, *[Quoted("column_0")] * has_owners])
        name, equals = source.item_type.cast(Quoted("wanted.name")), source.item_type.equals
        lines = _RESPELLED.format(kept=kept, lines=lines, names=list(inquiry.names), equals=equals, name=name)
    bits = [sql.SQL("(bool_or({})::integer << {})").format(name, place) for place, name in enumerate(conditions)]
    baskets = _BASKETS.format(
        basket=basket,
        value=Quoted("column_0" if has_owners else "NULL::integer"),
        memberships=joined(bits, " | ") if bits else 1,
        lines=lines,
    )
    join: sql.Composable = Quoted("")
    if source.segment:
        kind = source.segment.type
        join = sql.SQL("LEFT JOIN unnest({}::text[]) WITH ORDINALITY wanted (name, place) ON typed_segment {} {}")
        join = join.format(list(inquiry.segments), kind.equals, kind.cast(Quoted("wanted.name")))
    return _PACKETS.format(
        segment=Quoted("coalesce(place - 1, -1)" if source.segment else "0"),
        rows=(_BY_OWNER if has_owners else _WITHOUT_OWNERS).format(baskets=baskets, basket=basket),
        join=join,
        order=Quoted("ORDER BY value" if has_owners else ""),
    )
