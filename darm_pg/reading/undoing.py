"""A table or a view as it was at a model's last run, in plain SQL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from psycopg import sql

from darm_pg.capture.feed import Feed
from darm_pg.db.connection import Connection, Quoted, joined
from darm_pg.errors import DarmError
from darm_pg.models.catalog import Relation, column_named, column_names, find_column
from darm_pg.models.drafting import JSON_TYPES
from darm_pg.models.graph import view_graph
from darm_pg.models.settings import Settings
from darm_pg.models.source import Source, Table

Query = sql.Composable

# Of equal rows, the youngest are taken for those that were inserted.
_WITHOUT_INSERTED = """(
    WITH inserted AS (SELECT {image} AS image, count(*) AS copies FROM {inserted} one GROUP BY 1),
         ever AS NOT MATERIALIZED (SELECT *, {image} AS darm_copy FROM ({ever}) one)
    SELECT {columns} FROM ever WHERE NOT EXISTS (SELECT FROM inserted WHERE inserted.image = ever.darm_copy)
    UNION ALL
    SELECT {columns} FROM (
        SELECT ever.*,
               row_number() OVER (PARTITION BY darm_copy ORDER BY darm_position) - inserted.copies AS darm_copies
        FROM ever JOIN inserted ON inserted.image = ever.darm_copy) numbered
    WHERE darm_copies > 0)"""


class Unrecoverable(DarmError):
    """A column is wanted of rows that are gone, and the logs do not have it."""


def relation_at_last_run(
    conn: Connection,
    settings: Settings,
    source: Source,
    relation: Relation,
    feeds: Mapping[str, Feed],
    further: Sequence[str],
) -> Query | None:
    """None if it has not changed. It has the model's columns, and those among `further` that are its own.

    A view's rows have passed --where already.
    """
    names = column_names(conn, relation)
    further = list(dict.fromkeys(filter(None, (column_named(names, name) for name in further))))
    if relation.kind != "v":
        return _table(feeds.get(relation.name), further)
    if not any(feed.deleted() or feed.inserted() for feed in feeds.values()):
        return None
    named = [*settings.basket, settings.item or settings.items, settings.time, settings.segment, settings.value]
    given = [*source.keys, source.item, source.time, source.segment, source.value]
    tables, conditions = source.tables, source.conditions
    columns: dict[str, Query] = {name: one.sql for name, one in zip(named, given, strict=True) if name and one}
    if set(further) - set(columns):
        wanted, where = list(dict.fromkeys([*columns, *further])), Quoted(settings.where) if settings.where else None
        graph = view_graph(conn, relation, wanted, where, source.search_path, repeats_matter=True)
        tables, conditions, columns = graph.tables, graph.conditions, dict(graph.columns)
    elif settings.items and find_column(conn, relation, settings.items, "--items").base_type in JSON_TYPES:
        columns[settings.items] = sql.SQL("to_jsonb({})").format(source.item.sql)
    return sql.SQL("(SELECT {} FROM {} WHERE {})").format(
        joined([sql.SQL("{} AS {}").format(value, sql.Identifier(name)) for name, value in columns.items()]),
        joined([_joined(table, feeds.get(table.name)) for table in tables], " "),
        _all([one.sql for one in conditions]),
    )


def _joined(table: Table, feed: Feed | None) -> Query:
    rows = sql.SQL("(SELECT * FROM {0} {1} WHERE {2}) {1}").format(
        _table(feed, [column.name for column in table.columns]) or table.name,
        Quoted(table.alias),
        table.filter or Quoted("true"),
    )
    links = [
        sql.SQL("{} {} {}").format(own.type.cast(own.sql), own.type.equals, own.type.cast(parent.sql))
        for own, parent in table.links
    ]
    join = sql.SQL("LEFT JOIN {} ON {}" if table.join == "left" else "JOIN {} ON {}")
    return join.format(rows, _all([*links, *(one.sql for one in table.on)])) if links else rows


def _all(conditions: Sequence[Query]) -> Query:
    return joined([sql.SQL("({})").format(one) for one in conditions or [Quoted("true")]], " AND ")


def _table(feed: Feed | None, wanted: Sequence[str]) -> Query | None:
    if not (feed and (feed.deleted() or feed.inserted())):
        return None
    logged = [column.name for column in feed.columns]
    others = [name for name in wanted if name not in logged]
    if others and feed.deleted():
        raise Unrecoverable(
            f"Rows of {feed.table} were updated or deleted since the model's last run, and their {others[0]} is not "
            "logged, since the model does not use it. Run `darm-pg run`, and try again."
        )
    typed = [sql.SQL("{0}::{1} AS {0}").format(sql.Identifier(one.name), one.base_type) for one in feed.columns]
    ever = [
        sql.SQL("SELECT {}, age(xmin) AS darm_position FROM ONLY {}").format(
            joined([*typed, *map(sql.Identifier, others)]), member.name
        )
        for member in feed.members
    ]
    if not others:
        ever.append(sql.SQL("SELECT *, 0 AS darm_position FROM {} deleted").format(feed.union(feed.deleted())))
    return sql.SQL(_WITHOUT_INSERTED).format(
        image=sql.SQL('ROW({})::text COLLATE "C"').format(joined(list(map(sql.Identifier, logged)))),
        inserted=feed.union(feed.inserted()),
        ever=joined(ever, " UNION ALL "),
        columns=joined(list(map(sql.Identifier, logged + others))),
    )
