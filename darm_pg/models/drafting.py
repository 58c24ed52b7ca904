"""Finds the columns that the options name, checks their types, and makes them expressions over a source's tables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from psycopg import sql

from darm_pg.db.connection import Connection, Quoted
from darm_pg.errors import UsageError
from darm_pg.models.catalog import (
    INTEGERS,
    Relation,
    column_named,
    column_names,
    element_type,
    find_column,
    key_type,
    value_type,
)
from darm_pg.models.failing import can_fail
from darm_pg.models.filters import Filter
from darm_pg.models.graph import Graph, expression, view_graph
from darm_pg.models.settings import Settings
from darm_pg.models.source import Column, Expression, Link, Reference, Source, Table, ValueType

_TIMES = ("timestamp with time zone", "timestamp without time zone", "date")
_NUMBERS = {*INTEGERS, "numeric", "real", "double precision", "money"}
_RESERVED = re.compile(r"darm_(weight|copy|copies|position)")
_TABLE, _HEADER = "t1", "t2"
JSON_TYPES = ("jsonb", "json")


class Named(NamedTuple):
    """What --table or --header names, with its filter."""

    relation: Relation
    filter: Filter | None


class _Chosen(NamedTuple):
    """A column of the table, or of the header."""

    alias: str
    column: Column


class Draft:
    """The transaction must be pinned."""

    def __init__(self, conn: Connection, settings: Settings, table: Named, header: Named | None) -> None:
        self._conn, self._settings = conn, settings
        self._named = {_TABLE: table} | ({_HEADER: header} if header else {})
        if header and "v" in (table.relation.kind, header.relation.kind):
            raise UsageError("--header joins two tables. With a view, put the join in the view that --table names.")
        self._keys = self._key(_TABLE, settings.basket, "--basket")
        self._header_keys = self._key(_HEADER, settings.header_key, "--header-key")
        self._item = self._column(_TABLE, settings.items or settings.item or "", self._item_option)
        self._time = self._column(_HEADER if header else _TABLE, settings.time, "--time") if settings.time else None
        self._segment = self._either_column(settings.segment, "--segment") if settings.segment else None
        self._value = self._column(_TABLE, settings.value, "--value") if settings.value else None
        if self._item in self._keys:
            raise UsageError(
                f"{self._item.column.name} is both the item and part of the basket key. Name different columns."
            )
        self._graph: Graph

    @property
    def column_options(self) -> dict[str, Any]:
        """The options that name columns, spelled as the catalog does."""
        single = {self._item_option[2:]: self._item, "time": self._time, "segment": self._segment, "value": self._value}
        return {option: chosen and chosen.column.name for option, chosen in single.items()} | {
            "basket": tuple(key.column.name for key in self._keys),
            "header_key": tuple(key.column.name for key in self._header_keys),
        }

    def source(self, search_path: Sequence[Quoted], time_zone: str) -> Source:
        pairs = zip(self._keys, self._header_keys or self._keys, strict=True)
        key_types = [key_type(self._conn, key.column, other.column) for key, other in pairs]
        graph = self._graph = self._tables(key_types, search_path)
        for column in (column for table in graph.tables for column in table.columns):
            if _RESERVED.fullmatch(column.name):
                raise UsageError(f"The column name {column.name} is reserved by darm-pg. Rename the column.")
        item = self._item_expression()
        filters = [named.filter for named in self._named.values() if named.filter]
        functions = sorted({*graph.functions, *(name for one in filters for name in one.functions)})
        return Source(
            graph.tables,
            () if item.is_array else tuple(map(self._expression, self._keys, key_types)),
            item,
            time_zone,
            graph.conditions,
            self._time and self._time_expression(self._time),
            self._segment and self._segment_expression(self._segment),
            self._value and self._value_expression(self._value),
            functions=tuple(functions),
            search_path=graph.search_path if functions else (),
            views=graph.views,
        )

    def _tables(self, key_types: list[ValueType], search_path: Sequence[Quoted]) -> Graph:
        others = filter(None, [self._item, self._time, self._segment, self._value])
        chosen, (relation, where) = [*self._keys, *self._header_keys, *others], self._named[_TABLE]
        if relation.kind == "v":
            names = list(dict.fromkeys(one.column.name for one in chosen))
            repeats_matter = bool(self._settings.items or self._value)
            condition = where.expression if where else None
            return view_graph(self._conn, relation, names, condition, search_path, repeats_matter=repeats_matter)
        tables = [self._table(alias, [one.column for one in chosen if one.alias == alias]) for alias in self._named]
        if self._header_keys:
            links = [
                Link(*(expression(_reference(side), compared) for side in (own, parent)))
                for own, parent, compared in zip(self._header_keys, self._keys, key_types, strict=True)
            ]
            tables[1] = tables[1]._replace(links=tuple(links), join="exists")
        return Graph(tuple(tables), (), {}, [], tuple(search_path), ())

    def _table(self, alias: str, columns: list[Column]) -> Table:
        relation, where = self._named[alias]
        filtered = [find_column(self._conn, relation, name, "--where") for name in where.columns] if where else []
        return Table(alias, relation.name, tuple(dict.fromkeys(columns + filtered)), where and where.expression)

    @property
    def _item_option(self) -> str:
        return "--items" if self._settings.items else "--item"

    def _column(self, alias: str, name: str, option: str) -> _Chosen:
        return _Chosen(alias, find_column(self._conn, self._named[alias].relation, name, option))

    def _either_column(self, name: str, option: str) -> _Chosen:
        having = (a for a, (table, _) in self._named.items() if column_named(column_names(self._conn, table), name))
        return self._column(next(having, _TABLE), name, option)

    def _key(self, alias: str, names: Sequence[str], option: str) -> list[_Chosen]:
        key = [self._column(alias, name, option) for name in names]
        if twice := next((part.column.name for part in key if key.count(part) > 1), None):
            table = self._named[alias].relation.name
            raise UsageError(f"The key of {table} names {twice} twice. Name each of its columns once.")
        return key

    def _expression(self, chosen: _Chosen, kind: ValueType, *, is_array: bool = False) -> Expression:
        text = self._graph.columns.get(chosen.column.name) or _reference(chosen)
        types = {Reference(t.alias, column.name): column.base_type for t in self._graph.tables for column in t.columns}
        return expression(text, kind, is_array=is_array)._replace(can_fail=can_fail(text, types))

    def _item_expression(self) -> Expression:
        column = self._item.column
        if self._settings.items and column.base_type in JSON_TYPES:
            whole = self._expression(self._item, ValueType(Quoted("text")), is_array=True)
            return whole._replace(sql=Quoted(json_elements(whole.sql).as_string()), can_fail=True)
        element = element_type(self._conn, column.base_type)
        if bool(element) != bool(self._settings.items):
            fix = "Use --items, without --basket." if element else "Use --basket and --item."
            raise UsageError(f"{self._item_option} is {column.name}, which has type {column.type}. {fix}")
        kind = value_type(self._conn, column, element or column.base_type)
        return self._expression(self._item, kind, is_array=bool(element))

    def _time_expression(self, time: _Chosen) -> Expression:
        name, declared, base_type, _ = time.column
        if base_type not in _TIMES:
            raise UsageError(f"--time is {name}, which has type {declared}. Name a date or timestamp column.")
        return self._expression(time, ValueType(base_type))

    def _segment_expression(self, segment: _Chosen) -> Expression:
        name, declared, base_type, _ = segment.column
        if element_type(self._conn, base_type):
            raise UsageError(f"--segment is {name}, which has type {declared}. Name a column that holds one value.")
        return self._expression(segment, value_type(self._conn, segment.column, base_type))

    def _value_expression(self, value: _Chosen) -> Expression:
        name, declared, base_type, _ = value.column
        element = element_type(self._conn, base_type) if self._settings.items else None
        if (element or base_type) not in _NUMBERS:
            raise UsageError(
                f"--value is {name}, which has type {declared}. "
                "Name a column of numbers or, with --items, an array that has a number for each item."
            )
        return self._expression(value, ValueType(Quoted("numeric")), is_array=bool(element))


def json_elements(array: sql.Composable) -> sql.Composable:
    """A JSON null is no basket, like a NULL array. Anything else but an array is an error."""
    return sql.SQL(
        "CASE WHEN jsonb_typeof(({0})::jsonb) <> 'null' THEN ARRAY(SELECT jsonb_array_elements_text(({0})::jsonb)) END"
    ).format(array)


def _reference(chosen: _Chosen) -> Quoted:
    return Reference(chosen.alias, chosen.column.name).sql
