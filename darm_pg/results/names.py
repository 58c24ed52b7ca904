"""The ids of a model's segments and items. An item is a name within a segment."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from itertools import count, islice

import numpy as np

from darm_pg.db.connection import Connection, scalar
from darm_pg.models.model import Model
from darm_pg.native.arrays import Int32s, Integers
from darm_pg.results import items
from darm_pg.results.wire import exchange, unpacked


class Names:
    """Looks up only what it is asked for, and remembers it. Keep it for the next run only if this one commits.

    An unknown name gets an id at once, but is stored only if the run then gives it a count.
    """

    def __init__(self, model: Model) -> None:
        self._model_id = model.id
        self._segment_ids: dict[str | None, int] = {}
        self._segments: dict[int, str | None] = {}
        self._item_ids: dict[tuple[int, str], int] = {}
        self._items: dict[int, tuple[int, str]] = {}
        self._new_segments: set[int] = set()
        self._new_items: set[int] = set()
        self._knows_all = False

    def __len__(self) -> int:
        return len(self._items)

    def learn_all(self, ids: Integers, segments: Integers, names: Sequence[str]) -> None:
        """Take every stored item at once, so that none has to be looked up again."""
        self._learn_items(dict(zip(ids.tolist(), zip(segments.tolist(), names, strict=True), strict=True)))
        self._knows_all = True

    def segment_ids(self, conn: Connection, names: Sequence[str | None]) -> Int32s:
        """The one segment of a model without --segment is named None."""
        if wanted := [name for name in dict.fromkeys(names) if name not in self._segment_ids]:
            query = """SELECT s.id, s.name
                       FROM json_array_elements_text(%(names)s::json) wanted, darm.segment_named(%(model)s, wanted) s"""
            self._learn_segments(exchange(conn, query, model=self._model_id, names=as_json(wanted)))
            if new := [name for name in wanted if name not in self._segment_ids]:
                query = "SELECT id FROM darm.segment WHERE model_id = %s ORDER BY id DESC LIMIT 1"
                last = scalar(conn, query, [self._model_id])
                self._learn_segments(zip(count(max([-1 if last is None else last, *self._new_segments]) + 1), new))
                self._new_segments.update(self._segment_ids[name] for name in new)
        return np.array([self._segment_ids[name] for name in names], np.int32)

    def item_ids(self, conn: Connection, segments: Integers, names: Sequence[str]) -> Int32s:
        """New items get their ids in the order given."""
        keys = list(zip(segments.tolist(), names, strict=True))
        wanted = [key for key in dict.fromkeys(keys) if key not in self._item_ids]
        if asked := [key for key in wanted if not (self._knows_all or key[0] in self._new_segments)]:
            ((found,),) = exchange(
                conn,
                """SELECT string_agg(int4send(coalesce(
                              (SELECT id FROM darm.item_called(%(model)s, segment, name)), -1)), '' ORDER BY place)
                   FROM ROWS FROM (unnest(%(segments)s), json_array_elements_text(%(names)s::json))
                        WITH ORDINALITY wanted (segment, name, place)""",
                model=self._model_id,
                segments=np.array([segment for segment, _ in asked]),
                names=as_json([name for _, name in asked]),
            )
            self._learn_items({id_: key for id_, key in zip(unpacked(found).tolist(), asked, strict=True) if id_ >= 0})
        if new := [key for key in wanted if key not in self._item_ids]:
            vacant = items.vacant_ids(conn, self._model_id, len(new) + len(self._new_items)).tolist()
            ids = list(islice((id_ for id_ in vacant if id_ not in self._new_items), len(new)))
            self._learn_items(dict(zip(ids, new, strict=True)))
            self._new_items.update(ids)
        return np.fromiter(map(self._item_ids.__getitem__, keys), np.int32, len(keys))

    def of_segments(self, conn: Connection, ids: Integers) -> list[str | None]:
        if wanted := [id_ for id_ in ids.tolist() if id_ not in self._segments]:
            query = """SELECT wanted, (SELECT name FROM darm.segment WHERE (model_id, id) = (%(model)s, wanted))
                       FROM unnest(%(ids)s) wanted"""
            self._learn_segments(exchange(conn, query, model=self._model_id, ids=np.array(wanted)))
        return [self._segments[id_] for id_ in ids.tolist()]

    def of_items(self, conn: Connection, ids: Integers) -> list[str]:
        if wanted := [id_ for id_ in ids.tolist() if id_ not in self._items]:
            query = """SELECT i.* FROM unnest(%(ids)s) wanted, LATERAL (
                           SELECT id, segment_id, name FROM darm.item
                           WHERE (model_id, id) = (%(model)s, wanted) OFFSET 0) i"""
            found = exchange(conn, query, model=self._model_id, ids=np.array(wanted))
            self._learn_items({id_: (segment, name) for id_, segment, name in found})
        return [self._items[id_][1] for id_ in ids.tolist()]

    def segments_of_items(self, conn: Connection, ids: Integers) -> Int32s:
        self.of_items(conn, ids)
        return np.array([self._items[id_][0] for id_ in ids.tolist()], np.int32)

    def settle(self, conn: Connection, added: Integers, erased: Integers, segments: dict[int, bool]) -> None:
        """At the end of a run, store and erase items' names. `segments` says which of them now have a row."""
        if len(erased):
            # The row addresses leave the planner no choice but to look each id up.
            statement = """DELETE FROM darm.item WHERE ctid = ANY (ARRAY(
                               SELECT (SELECT ctid FROM darm.item WHERE (model_id, id) = (%(model)s, erased))
                               FROM unnest(%(ids)s) erased))"""
            exchange(conn, statement, model=self._model_id, ids=erased)
        if rows := [self._items[id_] for id_ in added.tolist()]:
            exchange(
                conn,
                """INSERT INTO darm.item (model_id, id, segment_id, name) SELECT %(model)s, *
                   FROM ROWS FROM (unnest(%(ids)s), unnest(%(segments)s), json_array_elements_text(%(names)s::json))""",
                model=self._model_id,
                ids=added,
                segments=np.array([segment for segment, _ in rows]),
                names=as_json([name for _, name in rows]),
            )
        for id_ in self._new_items.difference(added.tolist()).union(erased.tolist()) & self._items.keys():
            del self._item_ids[self._items.pop(id_)]
        for id_ in self._new_segments.union(segments) & self._segments.keys():
            if not segments.get(id_):
                del self._segment_ids[self._segments.pop(id_)]
        self._new_items, self._new_segments = set(), set()

    def _learn_segments(self, rows: Iterable[tuple[int, str | None]]) -> None:
        for id_, name in rows:
            self._segments[id_], self._segment_ids[name] = name, id_

    def _learn_items(self, keys: dict[int, tuple[int, str]]) -> None:
        self._items.update(keys)
        self._item_ids.update(zip(keys.values(), keys, strict=True))


def as_json(texts: Sequence[str | None]) -> str:
    """Many times quicker to write than a text[]. A SQL_ASCII database cannot read escapes for other characters."""
    return json.dumps(texts, ensure_ascii=False)
