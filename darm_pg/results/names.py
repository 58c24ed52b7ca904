"""The ids of a model's segments and items. An item is a name within a segment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count, repeat

import numpy as np

from darm_pg.db.connection import Connection, as_json, scalar
from darm_pg.models.model import Model
from darm_pg.native.arrays import Int32s, Integers
from darm_pg.results import items
from darm_pg.results.cache import PageCaches
from darm_pg.results.wire import exchange, unpacked

_LOOK_UP = """
    SELECT string_agg(int4send(place::integer - 1) || int4send(id), '')
    FROM ROWS FROM (unnest(%(segments)s), json_array_elements_text(%(names)s::json))
         WITH ORDINALITY wanted (segment, name, place), darm.item_called(%(model)s, segment, wanted.name)"""
_SCAN = """
    SELECT string_agg(int4send(place::integer - 1) || int4send(id), '')
    FROM ROWS FROM (unnest(%(segments)s), json_array_elements_text(%(names)s::json))
         WITH ORDINALITY wanted (segment, name, place)
    JOIN (SELECT id, segment_id, name FROM darm.item WHERE model_id = %(model)s) item
         ON (item.segment_id, item.name) = (wanted.segment, wanted.name COLLATE "C")"""
_OTHER_JOINS = "SET LOCAL enable_nestloop TO {0}; SET LOCAL enable_mergejoin TO {0}"
_FEWEST_WORTH_A_SCAN, _SCANNED_PER_LOOK_UP = 1000, 25


class Names:
    """Looks up only what it is asked for, and remembers it. Keep it for the next run only if this one commits.

    An unknown name gets an id at once, but is stored only if the run then gives it a count.
    """

    def __init__(self, model: Model) -> None:
        self._model_id = model.id
        self._segment_ids: dict[str | None, int] = {}
        self._segments: dict[int, str | None] = {}
        self._item_ids: defaultdict[int, dict[str, int]] = defaultdict(dict)
        self._items: dict[int, str] = {}
        self._item_segments: dict[int, int] = {}
        self._new_segments: set[int] = set()
        self._new_items: set[int] = set()
        self._knows_all = False
        self.pages = PageCaches()
        """The writer keeps these here, since they stay valid exactly as long as the names do."""

    def __len__(self) -> int:
        return len(self._items)

    def learn_all(self, ids: Integers, segments: Integers, names: Sequence[str]) -> None:
        """Take every stored item at once, so that none has to be looked up again."""
        self._learn_items(ids.tolist(), segments.tolist(), names)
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
        """The items must all differ. New ones get their ids in the order given."""
        of_segment = map(self._item_ids.__getitem__, segments.tolist())
        ids = np.fromiter(map(dict.get, of_segment, names, repeat(-1)), np.int32, len(names))
        asked = np.flatnonzero((ids < 0) & ~np.isin(segments, list(self._new_segments)))
        if len(asked) and not self._knows_all:
            places, stored = self._stored_ids(conn, segments[asked], [names[place] for place in asked.tolist()])
            ids[found := asked[places]] = stored
            self._learn_items(stored.tolist(), segments[found].tolist(), [names[place] for place in found.tolist()])
        if len(new := np.flatnonzero(ids < 0)):
            vacant = items.vacant_ids(conn, self._model_id, len(new) + len(self._new_items))
            ids[new] = vacant[~np.isin(vacant, list(self._new_items))][: len(new)]
            self._learn_items(ids[new].tolist(), segments[new].tolist(), [names[place] for place in new.tolist()])
            self._new_items.update(ids[new].tolist())
        return ids

    def of_segments(self, conn: Connection, ids: Integers) -> list[str | None]:
        if wanted := [id_ for id_ in ids.tolist() if id_ not in self._segments]:
            query = """SELECT wanted, (SELECT name FROM darm.segment WHERE (model_id, id) = (%(model)s, wanted))
                       FROM unnest(%(ids)s) wanted"""
            self._learn_segments(exchange(conn, query, model=self._model_id, ids=np.array(wanted)))
        return [self._segments[id_] for id_ in ids.tolist()]

    def of_items(self, conn: Connection, ids: Integers) -> list[str]:
        with suppress(KeyError):
            return list(map(self._items.__getitem__, ids.tolist()))
        if wanted := [id_ for id_ in ids.tolist() if id_ not in self._items]:
            query = """SELECT i.* FROM unnest(%(ids)s) wanted, LATERAL (
                           SELECT id, segment_id, name FROM darm.item
                           WHERE (model_id, id) = (%(model)s, wanted) OFFSET 0) i"""
            if found := exchange(conn, query, model=self._model_id, ids=np.array(wanted)):
                self._learn_items(*zip(*found, strict=True))
        return [self._items[id_] for id_ in ids.tolist()]

    def segments_of_items(self, conn: Connection, ids: Integers) -> Int32s:
        self.of_items(conn, ids)
        return np.fromiter(map(self._item_segments.__getitem__, ids.tolist()), np.int32, len(ids))

    def settle(self, conn: Connection, added: Integers, erased: Integers, segments: dict[int, bool]) -> None:
        """At the end of a run, store and erase items' names. `segments` says which of them now have a row."""
        if len(erased):
            # The row addresses leave the planner no choice but to look each id up.
            statement = """DELETE FROM darm.item WHERE ctid = ANY (ARRAY(
                               SELECT (SELECT ctid FROM darm.item WHERE (model_id, id) = (%(model)s, erased))
                               FROM unnest(%(ids)s) erased))"""
            exchange(conn, statement, model=self._model_id, ids=erased)
        if len(added):
            exchange(
                conn,
                """INSERT INTO darm.item (model_id, id, segment_id, name)
                   SELECT %(model)s, unnest(%(ids)s), unnest(%(segments)s),
                          json_array_elements_text(%(names)s::json)""",
                model=self._model_id,
                ids=added,
                segments=self.segments_of_items(conn, added),
                names=as_json(self.of_items(conn, added)),
            )
        for id_ in self._new_items.difference(added.tolist()).union(erased.tolist()) & self._items.keys():
            del self._item_ids[self._item_segments.pop(id_)][self._items.pop(id_)]
        for id_ in self._new_segments.union(segments) & self._segments.keys():
            if not segments.get(id_):
                del self._segment_ids[self._segments.pop(id_)]
        self._new_items, self._new_segments = set(), set()

    def _learn_segments(self, rows: Iterable[tuple[int, str | None]]) -> None:
        for id_, name in rows:
            self._segments[id_], self._segment_ids[name] = name, id_

    def _learn_items(self, ids: Sequence[int], segments: Sequence[int], names: Sequence[str]) -> None:
        self._items.update(zip(ids, names, strict=True))
        self._item_segments.update(zip(ids, segments, strict=True))
        for id_, segment, name in zip(ids, segments, names, strict=True):
            self._item_ids[segment][name] = id_

    def _stored_ids(self, conn: Connection, segments: Integers, names: Sequence[str]) -> Int32s:
        """Two rows: the places of the names that are stored, and their ids."""
        query = "SELECT id FROM darm.item WHERE model_id = %s ORDER BY id DESC LIMIT 1"
        is_many = len(names) >= _FEWEST_WORTH_A_SCAN
        is_many = is_many and len(names) * _SCANNED_PER_LOOK_UP > (scalar(conn, query, [self._model_id]) or 0)
        parameters = {"model": self._model_id, "segments": segments, "names": as_json(names)}
        if is_many:
            conn.execute(_OTHER_JOINS.format("off"))  # One pass against a hash of the wanted names.
            ((found,),) = exchange(conn, _SCAN, **parameters)
            conn.execute(_OTHER_JOINS.format("DEFAULT"))
        else:
            ((found,),) = exchange(conn, _LOOK_UP, **parameters)
        return unpacked(found).reshape(-1, 2).T
