"""darm.segment: each segment's number of baskets, its lines and its totals."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from psycopg import sql

from darm_pg.db.connection import Connection, as_json, joined
from darm_pg.models.settings import Settings
from darm_pg.native.arrays import Int32s, Int64s, Integers
from darm_pg.results import PAGE_TABLES
from darm_pg.results.wire import exchange, unpacked

_ROWS = """SELECT string_agg(int4send(id) || int4send(baskets::integer) || int4send(frequent_line::integer)
                             || int4send(semi_frequent_line::integer) || int4send(items) || int4send(frequent)
                             || int4send(semi_frequent) || int4send(pages), '' ORDER BY id)"""


@dataclass
class Segments:
    """Rows of darm.segment, in the order of their ids."""

    id: Int32s
    baskets: Int32s
    frequent_line: Int32s
    semi_frequent_line: Int32s
    items: Int32s
    frequent: Int32s
    semi_frequent: Int32s
    pages: Int32s

    @classmethod
    def load(cls, conn: Connection, model_id: int, ids: Integers | None = None) -> Segments:
        """By default all. A segment that is not stored yet is all zeros."""
        if ids is None:
            ((data,),) = exchange(conn, f"{_ROWS} FROM darm.segment WHERE model_id = %(model)s", model=model_id)
        else:
            ids = np.unique(ids)
            query = f"""{_ROWS} FROM unnest(%(ids)s) wanted, LATERAL (
                            SELECT * FROM darm.segment WHERE (model_id, id) = (%(model)s, wanted) OFFSET 0) s"""
            ((data,),) = exchange(conn, query, model=model_id, ids=ids)
        stored = unpacked(data).reshape(-1, len(fields(cls))).T
        ids = stored[0] if ids is None else ids
        columns = np.zeros((len(stored), len(ids)), np.int32)
        columns[:, np.searchsorted(ids, stored[0])] = stored
        columns[0] = ids
        return cls(*columns)

    def __len__(self) -> int:
        return len(self.id)

    def rows_of(self, ids: Integers) -> Int64s:
        return np.searchsorted(self.id, ids)

    def copy(self) -> Segments:
        return Segments(*(column.copy() for column in vars(self).values()))

    def resized(self, ids: Integers, baskets: Integers, settings: Settings) -> Segments:
        """A copy with new numbers of baskets for some, and the lines that follow."""
        new = self.copy()
        new.baskets[self.rows_of(ids)] = baskets
        distinct, which = np.unique(new.baskets, return_inverse=True)
        lines = [settings.lines(size) for size in distinct.tolist()]
        new.frequent_line[:] = np.array([line.frequent for line in lines])[which]
        new.semi_frequent_line[:] = np.array([line.semi_frequent for line in lines])[which]
        return new

    def save(self, conn: Connection, model_id: int, names: list[str | None]) -> dict[int, bool]:
        """Return whether each has a row. A named segment without baskets is removed, with its history."""
        stays = (self.baskets > 0) | np.array([name is None for name in names], bool)
        exchange(
            conn,
            """INSERT INTO darm.segment (model_id, id, baskets, frequent_line, semi_frequent_line,
                                         items, frequent, semi_frequent, pages, name)
               SELECT %(model)s, * FROM ROWS FROM (
                   unnest(%(id)s), unnest(%(baskets)s), unnest(%(frequent_line)s), unnest(%(semi_frequent_line)s),
                   unnest(%(items)s), unnest(%(frequent)s), unnest(%(semi_frequent)s), unnest(%(pages)s),
                   json_array_elements_text(%(names)s::json))
               ON CONFLICT (model_id, id) DO UPDATE
               SET (baskets, frequent_line, semi_frequent_line, items, frequent, semi_frequent, pages)
                   = (excluded.baskets, excluded.frequent_line, excluded.semi_frequent_line,
                      excluded.items, excluded.frequent, excluded.semi_frequent, excluded.pages)""",
            model=model_id,
            names=as_json([name for name, kept in zip(names, stays, strict=True) if kept]),
            **{name: column[stays] for name, column in vars(self).items()},
        )
        if gone := self.id[~stays].tolist():
            delete = sql.SQL("DELETE FROM {} WHERE model_id = {} AND {} = ANY ({}::integer[])")
            keys = {"segment": "id"} | dict.fromkeys(PAGE_TABLES, "segment_id")
            statements = [
                delete.format(sql.Identifier("darm", table), model_id, sql.Identifier(key), gone)
                for table, key in keys.items()
            ]
            conn.execute(joined(statements, ";"))
        return dict(zip(self.id.tolist(), stays.tolist(), strict=True))


class Totals(NamedTuple):
    baskets: int
    frequent: int
    semi_frequent: int


def totals(conn: Connection, model_id: int) -> Totals:
    query = "SELECT sum(baskets), sum(frequent), sum(semi_frequent) FROM darm.segment WHERE model_id = %s"
    return Totals(*(int(total or 0) for total in conn.execute(query, [model_id]).fetchall()[0]))
