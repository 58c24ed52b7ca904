"""Turns a model's options into its Source, refusing what cannot be kept exact."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import psycopg
from psycopg import sql

from darm_pg.db.connection import Connection, Database, Quoted, pin_settings, scalar
from darm_pg.errors import UsageError
from darm_pg.models.arguments import flag
from darm_pg.models.catalog import Relation, find_column, find_relation
from darm_pg.models.definition import current_view, use_search_path
from darm_pg.models.drafting import Draft, Named
from darm_pg.models.filters import Filter, resolve_filter
from darm_pg.models.model import Model
from darm_pg.models.settings import Settings
from darm_pg.models.source import Source, ValueType, View

_NAMING_ROWS = {
    *("table", "basket", "item", "items", "where", "header", "header_key", "header_where"),
    *("time", "segment", "value", "exclude"),
}


def resolve(database: Database, settings: Settings, before: Model | None = None) -> tuple[Settings, Source]:
    """The settings with every name in full, and their source. What is as it was `before` is not resolved again."""
    settings.check_source()
    with database.transaction(pinned=False) as conn:
        # Names and filters are read under the user's own search_path and date style.
        time_zone = before.source.time_zone if before else scalar(conn, "SHOW TimeZone")
        conn.execute("SELECT pg_catalog.set_config('TimeZone', %s, true)", [time_zone])
        labels = find_relation(conn, settings.labels, "--labels") if settings.labels else None
        if before and _is_unchanged(conn, settings, before):
            source = before.source
        else:
            settings, source = _resolved(conn, settings, before, time_zone)
        pin_settings(conn)
        settings = replace(settings, window=settings.window and _interval(conn, settings.window))
        if labels:
            key = find_column(conn, labels, settings.label_key or "", "--label-key")
            label = find_column(conn, labels, settings.label or "", "--label")
            settings = replace(settings, labels=labels.name, label_key=key.name, label=label.name)
    return settings, source


def session_search_path(conn: Connection) -> list[Quoted]:
    query = """SELECT pg_catalog.quote_ident(name) FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) name
               WHERE name !~ '^pg_'"""
    return [Quoted(name) for (name,) in conn.execute(query)]


def _is_unchanged(conn: Connection, settings: Settings, before: Model) -> bool:
    """Whether the options that choose the rows are the same, and so is all that they name."""
    source = before.source
    if any(difference.option in _NAMING_ROWS for difference in before.settings.differences(settings)):
        return False
    with conn.transaction(force_rollback=True):
        pin_settings(conn)
        try:
            is_unchanged = all(view.is_still(current_view(conn, view.view)) for view in source.views) and all(
                find_column(conn, find_relation(conn, table, ""), column.name, "") == column
                for table, columns in source.tracked
                for column in columns
            )
        except UsageError:
            is_unchanged = False
    return is_unchanged


def _resolved(conn: Connection, settings: Settings, before: Model | None, time_zone: str) -> tuple[Settings, Source]:
    search_path = list(dict.fromkeys([*session_search_path(conn), *(before.source.search_path if before else ())]))

    def named(table_option: str, filter_option: str) -> Named:
        relation = _source_relation(conn, getattr(settings, table_option), f"--{table_option}")
        text, option = getattr(settings, filter_option), flag(filter_option)
        if text and before and text == getattr(before.settings, filter_option):
            return Named(relation, _kept_filter(conn, relation, text, option, before.source))
        return Named(relation, resolve_filter(conn, relation, text, option, search_path) if text else None)

    table, header = named("table", "where"), named("header", "header_where") if settings.header else None
    pin_settings(conn)
    draft = Draft(conn, settings, table, header)
    source = draft.source(search_path, time_zone)
    excluded = tuple(sorted({_item_name(conn, name, source.item_type) for name in settings.exclude}))
    source = source._replace(excluded=excluded)
    if before and before.source.has_rows_of(as_before := source._replace(search_path=before.source.search_path)):
        is_still = len(source.views) == len(before.source.views) and all(
            map(View.is_still, before.source.views, source.views)
        )
        source = before.source if is_still else as_before
    names: dict[str, Any] = {
        "table": table.relation.name,
        "where": table.filter and table.filter.expression,
        "header": header and header.relation.name,
        "header_where": header and header.filter and header.filter.expression,
    }
    return replace(settings, **names, **draft.column_options, exclude=excluded), source


def _kept_filter(conn: Connection, relation: Relation, text: str, option: str, source: Source) -> Filter:
    """A stored filter is checked again, but not printed again: PostgreSQL might print it otherwise."""
    with conn.transaction(force_rollback=True):
        pin_settings(conn)
        use_search_path(conn, source.search_path)
        checked = resolve_filter(conn, relation, text, option, source.search_path)
    return checked._replace(expression=Quoted(text))


def _source_relation(conn: Connection, name: str, option: str) -> Relation:
    relation = find_relation(conn, name, option)
    if relation.kind == "m":
        raise UsageError(
            f"{relation.name} is a materialized view, whose changes no trigger can see. "
            "Make an ordinary view of the same query, and give --table that."
        )
    if relation.kind not in ("r", "p", "v"):
        raise UsageError(f"{relation.name} is not an ordinary or partitioned table. Copy its rows into one.")
    if relation.name.startswith(("darm.", "pg_catalog.")):
        raise UsageError(f"{relation.name} is an internal table. Give {option} one of your own.")
    return relation


def _item_name(conn: Connection, name: str, item_type: ValueType) -> str:
    try:
        return str(scalar(conn, sql.SQL("SELECT {}::{}::text").format(name, item_type.name)))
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
