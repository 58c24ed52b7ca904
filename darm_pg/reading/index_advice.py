"""The indexes that would make a model's runs cheap."""

from __future__ import annotations

from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import scalar


def missing_indexes(snapshot: Snapshot) -> list[str]:
    statements = []
    for side in snapshot.model.source.sides:
        feed = snapshot.feeds[side.table]
        for columns in filter(None, [side.keys, side.time and (side.time,)]):
            indexed = feed.indexed(columns)
            query = "SELECT string_agg(quote_ident(c), ', ') FROM unnest(%s::text[]) c"
            names = scalar(snapshot.conn, query, [list(columns)])
            lacking = [table for table in feed.members if table.oid not in indexed]
            statements += [f"CREATE INDEX CONCURRENTLY ON {table.name} ({names});" for table in lacking]
            if feed.root.kind == "p" and lacking and not indexed:
                # It takes over the partitions' indexes without building any, and gives later partitions theirs.
                statements.append(f"CREATE INDEX ON {feed.root.name} ({names});")
    return statements
