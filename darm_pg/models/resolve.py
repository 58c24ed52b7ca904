"""Turns a model's options into its Source, refusing what cannot be kept exact."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import psycopg
from psycopg import sql

from darm_pg.db.connection import Connection, Database, pin_settings, scalar, trusted
from darm_pg.errors import UsageError
from darm_pg.models.catalog import Table, element_type, find_column, find_table, key_type, value_type
from darm_pg.models.filters import Filter, resolve_filter
from darm_pg.models.settings import Settings
from darm_pg.models.source import Column, Side, Source, ValueType

TIME_TYPES = ("timestamp with time zone", "timestamp without time zone", "date")
_LOG_COLUMN = re.compile(r"darm_(table|rows|packed_\d+)")

_VIEW_RECIPE = (
    "is a view, and triggers cannot see what changes in it. Point --table at the table under it: put the "
    "view's conditions in --where, its join to an orders table in --header, --header-key and --header-where, "
    "and a date range in --window and --time. For anything else, keep the view's rows in a table of your own."
)


def resolve(database: Database, settings: Settings, before: Source | None = None) -> tuple[Settings, Source]:
    """The settings with every name in full, and their source. An earlier source lends its time zone."""
    settings.check_source()
    with database.transaction(pinned=False) as conn:
        # Names and filters are read under the user's own search_path, date style and time zone.
        time_zone = before.time_zone if before else scalar(conn, "SHOW TimeZone")
        conn.execute("SELECT set_config('TimeZone', %s, true)", [time_zone])
        table = _source_table(conn, settings.table, "--table")
        header = _source_table(conn, settings.header, "--header") if settings.header else None
        labels = find_table(conn, settings.labels, "--labels") if settings.labels else None
        line_filter = resolve_filter(conn, table, settings.where, "--where") if settings.where else None
        header_filter = None
        if header and settings.header_where:
            header_filter = resolve_filter(conn, header, settings.header_where, "--header-where")
        pin_settings(conn)

        item, item_type = _item(conn, table, settings)
        keys = [find_column(conn, table, name, "--basket") for name in settings.basket]
        header_keys = [find_column(conn, header, n, "--header-key") for n in settings.header_key if header]
        key_types = tuple(key_type(conn, *pair) for pair in zip(keys, header_keys or keys, strict=True))
        time = _time_column(conn, header or table, settings.time) if settings.time else None
        source = Source(
            _side(conn, table, keys, [item], line_filter, None if header else time),
            header and _side(conn, header, header_keys, [], header_filter, time),
            item.name,
            bool(settings.items),
            item_type,
            key_types,
            tuple(sorted({_spelled(conn, name, item_type) for name in settings.exclude})),
            time_zone,
        )
        settings = replace(
            settings,
            table=table.name,
            basket=source.lines.keys,
            item=settings.item and item.name,
            items=settings.items and item.name,
            where=source.lines.filter,
            header=header and header.name,
            header_key=tuple(key.name for key in header_keys),
            header_where=header_filter and header_filter.expression,
            window=settings.window and _interval(conn, settings.window),
            time=time and time.name,
            exclude=source.excluded,
        )
        if labels:
            key = find_column(conn, labels, settings.label_key or "", "--label-key")
            label = find_column(conn, labels, settings.label or "", "--label")
            settings = replace(settings, labels=labels.name, label_key=key.name, label=label.name)
    return settings, source


def _source_table(conn: Connection, name: str, option: str) -> Table:
    table = find_table(conn, name, option)
    if table.kind in ("v", "m"):
        raise UsageError(f"{table.name} {_VIEW_RECIPE}")
    if table.kind not in ("r", "p"):
        raise UsageError(f"{table.name} is not an ordinary or partitioned table. Copy its rows into one.")
    if table.name.startswith(("darm.", "pg_catalog.")):
        raise UsageError(f"{table.name} is an internal table. Give {option} one of your own.")
    return table


def _item(conn: Connection, table: Table, settings: Settings) -> tuple[Column, ValueType]:
    option = "--items" if settings.items else "--item"
    column = find_column(conn, table, settings.items or settings.item or "", option)
    element = element_type(conn, column.base_type)
    if bool(element) != bool(settings.items):
        fix = "Use --items, without --basket." if element else "Use --basket and --item."
        raise UsageError(f"{option} is {column.name}, which has type {column.type}. {fix}")
    if column.name in settings.basket:
        raise UsageError(f"{column.name} is both the item and part of the basket key. Name different columns.")
    return column, value_type(conn, column, element or column.base_type)


def _time_column(conn: Connection, table: Table, name: str) -> Column:
    column = find_column(conn, table, name, "--time")
    if column.base_type not in TIME_TYPES:
        raise UsageError(f"--time is {name}, which has type {column.type}. Name a date or timestamp column.")
    return column


def _side(
    conn: Connection,
    table: Table,
    keys: Sequence[Column],
    others: Sequence[Column],
    row_filter: Filter | None,
    time: Column | None,
) -> Side:
    filtered = [find_column(conn, table, name, "--where") for name in row_filter.columns] if row_filter else []
    columns = tuple(dict.fromkeys([*keys, *others, *([time] if time else []), *filtered]))
    for column in columns:
        if _LOG_COLUMN.fullmatch(column.name):
            raise UsageError(f"The column name {column.name} is reserved in the change tables. Rename the column.")
    for key in keys:
        if keys.count(key) > 1:
            raise UsageError(f"The key of {table.name} names {key.name} twice. Name each of its columns once.")
        if element_type(conn, key.base_type):
            raise UsageError(f"The key column {key.name} is an array. Name columns that hold one value each.")
    expression, functions = (row_filter.expression, tuple(row_filter.functions)) if row_filter else (None, ())
    return Side(table.name, columns, tuple(key.name for key in keys), expression, time and time.name, functions)


def _spelled(conn: Connection, name: str, item_type: ValueType) -> str:
    try:
        return str(scalar(conn, sql.SQL("SELECT {}::{}::text").format(name, trusted(item_type.name))))
    except psycopg.DataError:
        raise UsageError(f"--exclude is {name!r}, but items have type {item_type.name}. Give such a value.") from None


def _interval(conn: Connection, window: str) -> str:
    try:
        # A bare number would silently mean seconds.
        if not re.fullmatch(r"[\d\s.+@]*", window):
            query = "SELECT i::text FROM CAST(%s AS interval) i WHERE i > interval '0'"
            if interval := scalar(conn, query, [window]):
                return str(interval)
    except psycopg.DataError:
        pass
    raise UsageError(f"--window is {window!r}. Give a positive interval with its unit, such as '12 months'.")
