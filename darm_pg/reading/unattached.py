"""Reads a source that has no model, for a role that can do no more than select from it."""

from __future__ import annotations

from typing import Any

from darm_pg.capture.snapshot import Snapshot, lock_tables
from darm_pg.capture.survey import Survey, SurveyedTable
from darm_pg.db.connection import Connection, Database
from darm_pg.mining.baskets import Baskets
from darm_pg.models.model import Model
from darm_pg.models.settings import Settings
from darm_pg.models.source import Side, Source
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
        snapshot = Snapshot(database, conn, model, [_survey(conn, side) for side in source.sides])
        with read_dataset(snapshot, Catalogue(conn, source), window_at(conn, settings, source, now)) as dataset:
            return dataset.sample(), dataset.baskets, len(dataset.item_counts)


def _survey(conn: Connection, side: Side) -> Survey:
    # darm.members() would do, but the schema need not exist yet.
    members = conn.execute(
        """WITH RECURSIVE member (oid) AS (
               SELECT %s::regclass::oid
               UNION SELECT inhrelid FROM pg_inherits JOIN member ON inhparent = member.oid WHERE NOT inhdetachpending)
           SELECT oid, oid::regclass::text, relkind::text FROM member JOIN pg_class USING (oid)""",
        [side.table],
    )
    unknown: dict[str, Any] = dict.fromkeys(SurveyedTable._fields)
    tables = [
        SurveyedTable(**unknown)._replace(oid=oid, name=name, kind=kind, is_member=True) for oid, name, kind in members
    ]
    unknown = dict.fromkeys(Survey._fields)
    return Survey(**unknown)._replace(side=side, tables=tables, adopted={})
