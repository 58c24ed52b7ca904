"""Reads a source that has no model, for a role that can do no more than select from it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from darm_pg.capture.feed import Feed
from darm_pg.capture.snapshot import Snapshot, lock_tables
from darm_pg.db.connection import Database
from darm_pg.db.liveness import guard
from darm_pg.models.model import Model
from darm_pg.models.settings import Settings
from darm_pg.models.source import Source
from darm_pg.models.window import Instant, Window, window_at
from darm_pg.reading.dataset import Dataset, read_dataset


@contextmanager
def unattached(
    database: Database, settings: Settings, source: Source, now: Window | Instant = None
) -> Iterator[Dataset]:
    """The source's baskets as they are now, in the given window or in the one that ends at `now`."""
    with database.transaction(snapshot=True) as conn:
        lock_tables(conn, [tracked.table for tracked in source.tracked], only=False)
        guard(conn)
        feeds = {str(tracked.table): Feed.unattached(conn, tracked) for tracked in source.tracked}
        snapshot = Snapshot(database, conn, Model(0, "", settings, source, (), None), feeds, [])
        window = now if isinstance(now, Window) else window_at(conn, settings, source, now)
        with read_dataset(snapshot, window) as dataset:
            yield dataset
