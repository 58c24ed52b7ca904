"""Reads a source that has no model, for a role that can do no more than select from it."""

from __future__ import annotations

from darm_pg.capture.feed import Feed
from darm_pg.capture.snapshot import Snapshot, lock_tables
from darm_pg.db.connection import Database
from darm_pg.mining.baskets import Baskets
from darm_pg.models.model import Model
from darm_pg.models.settings import Settings
from darm_pg.models.source import Source
from darm_pg.models.window import Instant, window_at
from darm_pg.reading.catalogue import Catalogue
from darm_pg.reading.dataset import read_dataset


def read_source(
    database: Database, settings: Settings, source: Source, now: Instant = None
) -> tuple[Baskets, int, int]:
    """The ranked baskets, or a sample of them that fits in memory; and how many baskets and items there are in all."""
    with database.transaction(snapshot=True) as conn:
        lock_tables(conn, [side.table for side in source.sides], only=False)
        model = Model(0, "", settings, source, (), None)
        feeds = {str(tracked.table): Feed.unattached(conn, tracked) for tracked in source.tracked}
        snapshot = Snapshot(database, conn, model, feeds, [])
        with read_dataset(snapshot, Catalogue(conn, source), window_at(conn, settings, source, now)) as dataset:
            return dataset.sample(), dataset.baskets, len(dataset.item_counts)
