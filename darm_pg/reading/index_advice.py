"""The indexes that would make a model's runs cheap."""

from __future__ import annotations

from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import scalar
from darm_pg.reading.queries import SideQueries


def missing_indexes(snapshot: Snapshot) -> list[str]:
    statements = []
    for survey in snapshot.surveys:
        root = next(table for table in survey.tables if table.is_root)
        for columns in filter(None, [survey.side.keys, survey.side.time and (survey.side.time,)]):
            indexed = SideQueries(snapshot, survey).indexed(columns)
            query = "SELECT string_agg(quote_ident(c), ', ') FROM unnest(%s::text[]) c"
            names = scalar(snapshot.conn, query, [list(columns)])
            lacking = [table for table in survey.members if table.oid not in indexed]
            statements += [f"CREATE INDEX CONCURRENTLY ON {table.name} ({names});" for table in lacking]
            if root.kind == "p" and lacking and not indexed:
                # It takes over the partitions' indexes without building any, and gives later partitions theirs.
                statements.append(f"CREATE INDEX ON {root.name} ({names});")
    return statements
