"""A model's lines in plain SQL over the user's own table, header or view. It shares no query with a run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import psycopg
from psycopg import sql

from darm_pg.capture.feed import Feed
from darm_pg.db.connection import Connection, Quoted, joined
from darm_pg.errors import UsageError
from darm_pg.models.catalog import Relation, column_named, column_names, find_column, find_relation
from darm_pg.models.definition import use_search_path
from darm_pg.models.drafting import JSON_TYPES, json_elements
from darm_pg.models.resolve import session_search_path
from darm_pg.models.settings import Settings
from darm_pg.models.source import Source, ValueType
from darm_pg.models.window import Window
from darm_pg.reading.undoing import relation_at_last_run

Query = sql.Composable

_OF_SMALL_BASKETS = """
    SELECT {columns} FROM (
        SELECT *, max(place) FILTER (WHERE item IS NOT NULL) OVER (PARTITION BY {basket}) AS size
        FROM (SELECT *, dense_rank() OVER (PARTITION BY {basket} ORDER BY typed_item) AS place
              FROM ({lines}) lines) ranked
    ) sized WHERE coalesce(size, 0) <= {most}"""


def basket_columns(source: Source) -> list[Quoted]:
    """The columns of `counted_lines` that together tell one basket from another."""
    return [Quoted("typed_segment"), *(Quoted(f"basket_{place}") for place in range(len(source.keys) or 1))]


def counted_lines(
    conn: Connection,
    settings: Settings,
    source: Source,
    window: Window | None,
    *,
    columns: Sequence[str] = (),
    conditions: Sequence[str] = (),
    feeds: Mapping[str, Feed] | None = None,
) -> Query:
    """A row for each line that counts: now or, given its feeds, at the model's last run.

    It has basket_0…, segment, item, time, value, and column_0… and condition_0… for those that are asked for. `item` is
    NULL where a line has none. It and `segment` are names; typed_item and typed_segment are the values, for comparing.

    For the rest of the transaction, which must be pinned, this sets the search_path and time zone that the SQL needs.
    """
    plain = _Plain(conn, settings, source)
    asked = {f"column_{place}": plain.column(name) for place, name in enumerate(columns)}
    search_path = list(source.search_path)
    if conditions:
        with conn.transaction(force_rollback=True):
            conn.execute("SET LOCAL search_path TO DEFAULT")
            search_path += session_search_path(conn)
    words = [word for condition in conditions for word in re.findall(r'"(?:[^"]|"")+"|[\w$]+', condition)]
    rows = plain.rows(window, feeds, [*columns, *words])
    use_search_path(conn, search_path)
    conn.execute("SELECT set_config('TimeZone', %s, true)", [source.time_zone])
    for place, condition in enumerate(conditions):
        plain.check(condition)
        asked[f"condition_{place}"] = sql.SQL("coalesce(({}\n), false)").format(Quoted(condition))
    return plain.lines(rows, asked)


class _Plain:
    def __init__(self, conn: Connection, settings: Settings, source: Source) -> None:
        self._conn, self._settings, self._source = conn, settings, source
        self._table = find_relation(conn, settings.table, "--table")
        self._header = find_relation(conn, settings.header, "--header") if settings.header else None
        self._alias = sql.Identifier(self._table.bare_name)
        is_namesake = self._header and self._header.bare_name == self._table.bare_name
        self._header_alias = sql.Identifier("header" if is_namesake or not self._header else self._header.bare_name)

    def column(self, name: str, *, of_header: bool = False) -> Query:
        """The table's column of this name, else the header's."""
        relation, alias = self._table, self._alias
        if self._header and (
            of_header
            or (
                not column_named(column_names(self._conn, relation), name)
                and column_named(column_names(self._conn, self._header), name)
            )
        ):
            relation, alias = self._header, self._header_alias
        column = find_column(self._conn, relation, name, "The column")
        return sql.SQL("{}.{}::{}").format(alias, sql.Identifier(column.name), column.base_type)

    def rows(self, window: Window | None, feeds: Mapping[str, Feed] | None, further: Sequence[str]) -> Query:
        """What follows FROM."""
        settings, source = self._settings, self._source

        def filtered(relation: Relation, alias: Query, where: str | None, numbered: bool) -> Query:
            rows: Query = relation.name
            if feeds is not None:
                rows = relation_at_last_run(self._conn, settings, source, relation, feeds, further) or rows
                where = where if rows is relation.name or relation.kind != "v" else None
            number = Quoted(", row_number() OVER () AS darm_position" if numbered else "")
            return sql.SQL("(SELECT *{0} FROM {1} {2} WHERE {3}) {2}").format(
                number, rows, alias, Quoted(where or "true")
            )

        numbered = source.item.is_array or bool(self._header and source.value)
        tables = filtered(self._table, self._alias, settings.where, numbered)
        if self._header:
            equalities = [
                sql.SQL("{} {} {}").format(
                    link.own.type.cast(self.column(key)),
                    link.own.type.equals,
                    link.own.type.cast(self.column(header_key, of_header=True)),
                )
                for key, header_key, link in zip(
                    settings.basket, settings.header_key, source.tables[1].links, strict=True
                )
            ]
            header = filtered(self._header, self._header_alias, settings.header_where, False)
            tables = sql.SQL("{} JOIN {} ON {}").format(tables, header, joined(equalities, " AND "))
        in_window = window.holds(self.column(settings.time, of_header=True)) if window and settings.time else None
        return sql.SQL("{} WHERE {}").format(tables, in_window or Quoted("true"))

    def check(self, condition: str) -> None:
        tables = [sql.SQL("{} {}").format(self._table.name, self._alias)]
        tables += [sql.SQL("{} {}").format(self._header.name, self._header_alias)] if self._header else []
        query = sql.SQL("SELECT FROM {} WHERE false AND ({}\n)").format(joined(tables), Quoted(condition))
        try:
            with self._conn.transaction(force_rollback=True):
                self._conn.execute(query, binary=True)  # The extended protocol takes one statement only.
        except (psycopg.ProgrammingError, psycopg.DataError) as error:
            if isinstance(error, psycopg.errors.InsufficientPrivilege):
                raise
            raise UsageError(
                f"{condition!r} is not a condition on {self._table.name}: {error.diag.message_primary}. "
                "Write one SQL expression over its columns."
            ) from None

    def lines(self, rows: Query, asked: dict[str, Query]) -> Query:
        settings, source = self._settings, self._source
        keys: list[Query] = [
            key.type.cast(self.column(name)) for key, name in zip(source.keys, settings.basket, strict=False)
        ]
        basket, segment_type = basket_columns(source), source.segment and source.segment.type
        segment = segment_type.cast(self.column(settings.segment or "")) if segment_type else Quoted("NULL::text")
        selected: dict[str, Query] = dict(zip(basket, [segment, *(keys or [Quoted("darm_position")])], strict=True))
        others = {
            "given_item": self._items() if source.item.is_array else self.column(settings.item or ""),
            "given_value": self._value(segment),
            "time": self.column(settings.time, of_header=True) if settings.time else Quoted("NULL::timestamp"),
        }
        required = [*basket[0 if segment_type else 1 :], *[Quoted("given_item")] * source.item.is_array]
        kept = joined([*basket, *map(Quoted, ["time", *asked])])
        lines: Query = sql.SQL(
            """SELECT {kept}, {segment} AS segment, typed_item, {item} AS item, value FROM (
                   SELECT {kept}, CASE WHEN {typed} {equals} ANY ({excluded}) THEN NULL ELSE {typed} END AS typed_item,
                          one.value::numeric AS value
                   FROM (SELECT {selected} FROM {rows} OFFSET 0) given {each} WHERE {required}
               ) typed"""
        ).format(
            kept=kept,
            segment=_name(Quoted("typed_segment"), segment_type),
            item=_name(Quoted("typed_item"), source.item_type),
            typed=source.item_type.cast(Quoted("one.item")),
            equals=source.item_type.equals,
            excluded=source.item_type.cast(sql.SQL("{}::text[]").format(list(source.excluded)), array=True),
            selected=joined(
                [sql.SQL("{} AS {}").format(v, Quoted(n)) for n, v in {**selected, **others, **asked}.items()]
            ),
            rows=rows,
            each=self._each_line(),
            required=joined([sql.SQL("{} IS DISTINCT FROM NULL").format(name) for name in required], " AND "),
        )
        if settings.max_basket_size:
            columns = joined([kept, Quoted("segment, typed_item, item, value")])
            most = settings.max_basket_size
            lines = sql.SQL(_OF_SMALL_BASKETS).format(columns=columns, basket=joined(basket), lines=lines, most=most)
        return lines

    def _items(self) -> Query:
        name = self._settings.items or ""
        is_json = find_column(self._conn, self._table, name, "--items").base_type in JSON_TYPES
        return json_elements(self.column(name)) if is_json else self.column(name)

    def _value(self, segment: Query) -> Query:
        if not self._settings.value:
            return Quoted("NULL::numeric")
        value = self.column(self._settings.value)
        once = sql.SQL("CASE WHEN row_number() OVER (PARTITION BY darm_position, {}) = 1 THEN {} END")
        return once.format(segment, value) if self._header else value

    def _each_line(self) -> Query:
        if not self._source.item.is_array:
            return Quoted(", LATERAL (SELECT given_item AS item, given_value AS value) one")
        if self._source.value and self._source.value.is_array:
            return Quoted("LEFT JOIN unnest(given_item, given_value) one (item, value) ON true")
        return Quoted("LEFT JOIN LATERAL (SELECT unnest(given_item) AS item, given_value AS value) one ON true")


def _name(value: Query, kind: ValueType | None) -> Query:
    """As a run spells it, which is in UTC."""
    if kind and kind.name == "timestamp with time zone":
        in_utc = r"regexp_replace(({} AT TIME ZONE 'UTC')::text, '(\d)( BC)?$', '\1+00\2')"
        return sql.SQL(in_utc).format(value)
    return sql.SQL('{}::text COLLATE "C"').format(value)
