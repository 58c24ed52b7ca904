"""A model's private state during a run. A process that stays up keeps it in memory for the next one."""

from __future__ import annotations

import random
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from psycopg import sql

from darm_pg.budget import working_bytes
from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import Database
from darm_pg.models.model import Model, Remembered
from darm_pg.reading.naming import Known
from darm_pg.results.names import Names
from darm_pg.results.private.basket_pages import BasketPages, Held
from darm_pg.results.private.home_pages import HomePage, HomePages

_SHARE_OF_MEMORY = 0.25
_BYTES_PER_NAME = 200


@dataclass
class _Memory:
    names: Names
    baskets: Held
    pages: dict[int, HomePage] = field(default_factory=dict)
    stamp: int | None = None
    size: int = 0


# For each client, by model id, with the model that ran last at the end.
_memories: WeakKeyDictionary[Database, dict[int, _Memory]] = WeakKeyDictionary()


class PrivateState:
    """Every write stores a new random stamp. Memory is used only while the stored stamp is its own, so
    another worker's run, a rollback and a restore all lead to reading afresh.
    """

    def __init__(self, snapshot: Snapshot, *, afresh: bool = False) -> None:
        model, self._database, self._conn = snapshot.model, snapshot.database, snapshot.conn
        self._model_id, self._others = model.id, _memories.setdefault(snapshot.database, {})
        memory = self._others.pop(model.id, None)
        is_current = bool(memory and model.state and memory.stamp == model.state.stamp and not afresh)
        self._memory = memory = memory if memory and is_current else _unread(model)
        self.names = memory.names
        self.homes = HomePages(snapshot.conn, model.id, memory.pages)
        self.baskets = BasketPages(snapshot.conn, model.id, memory.baskets)

    @property
    def spellings(self) -> Known:
        """Known items and segments keep their spelling, which only matters where a type allows several."""

        def stored(table: str) -> list[str]:
            query = sql.SQL("SELECT DISTINCT name FROM {} WHERE model_id = {} AND name IS NOT NULL")
            return [name for (name,) in self._conn.execute(query.format(sql.Identifier("darm", table), self._model_id))]

        return Known(lambda: stored("item"), lambda: stored("segment"))

    def stamped(self) -> int:
        """Call it when all is written, and store the stamp."""
        self._memory.stamp = stamp = random.SystemRandom().getrandbits(63)
        self.remember()
        return stamp

    def remember(self) -> None:
        memory = self._others[self._model_id] = self._memory
        memory.size = sum(len(page.data) for page in memory.pages.values()) + _BYTES_PER_NAME * len(memory.names)
        memory.size += memory.names.pages.size
        memory.size += sum(len(page.items) + 2 * len(page.sizes) for page in memory.baskets.pages.values())
        room = _SHARE_OF_MEMORY * working_bytes(self._database.memory)
        while sum(each.size for each in self._others.values()) > room:
            # Models run in turn, so dropping the one that waited longest would drop each just before its use.
            self._others.popitem()


def _unread(model: Model) -> _Memory:
    state = model.state
    return _Memory(
        Names(model), Held(state.remembered if state else Remembered(0, 0, False)), stamp=state.stamp if state else None
    )
