"""The first rows of an order, without spelling out the items of all the others or testing them for redundancy.

A *try* sorts the rows by their numbers alone, and keeps only so many. The server computes costly columns as rows
leave that sort, so it does so only for those that are looked at. If the answer, or a tie with its last row, reaches
the last row kept, the next try keeps more.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

from psycopg import sql

from darm_pg.db.connection import joined
from darm_pg.queries.conditions import NAMES

_ALL = 10**18
# Keeping this many rows costs little more than keeping ten.
_MANY = 20_000

_TRY = sql.SQL(
    """{name} AS MATERIALIZED (
           SELECT * FROM (
               SELECT *, row_number() OVER (ORDER BY {numbers} ROWS UNBOUNDED PRECEDING) = {depth} AS is_last_kept
               FROM (SELECT {columns} {source} ORDER BY {numbers} LIMIT {depth}) r
           ) r
           WHERE is_last_kept OR ({costly}) ORDER BY {numbers} FETCH FIRST {limit} ROWS WITH TIES)"""
)


def first_rows(
    source: Callable[[int | None], sql.Composable],
    columns: Sequence[str],
    costly: Sequence[sql.Composable],
    order: Mapping[str, sql.Composable],
    limit: int,
) -> sql.Composed | None:
    """FROM and WHERE for rows among which are the first `limit` that pass the `costly` tests.

    `source` gives FROM and WHERE for the rest of the conditions, knowing how many rows will be kept.
    None if the order starts with items, which then have to be spelled out anyway.
    """
    if not (numbers := [order[name] for name in takewhile(lambda name: name not in NAMES, order)]):
        return None
    depths = [depth for depth in (limit * (50 if costly else 2) + 100, _MANY) if limit < depth <= _MANY]
    tries, branches, failed = [], [], [sql.SQL("true").format()]
    for number, depth in enumerate([*depths, _ALL]):
        name = sql.Identifier(f"try_{number}")
        tries.append(
            _TRY.format(
                name=name,
                columns=joined([sql.Identifier("r", column) for column in columns]),
                source=source(depth if depth < _MANY else None),
                numbers=joined(numbers),
                depth=depth,
                costly=joined([*costly, sql.SQL("true")], " AND "),
                limit=limit,
            )
        )
        fails = sql.SQL("EXISTS (SELECT FROM {} WHERE is_last_kept)").format(name)
        branch = sql.SQL("SELECT * FROM {} WHERE CASE WHEN {} THEN NOT {} END")
        branches.append(branch.format(name, joined(failed, " AND "), fails))
        failed.append(fails)
    return sql.SQL("FROM (WITH {} {}) r").format(joined(tries), joined(branches, " UNION ALL "))
