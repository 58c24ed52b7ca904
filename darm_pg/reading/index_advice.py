"""The indexes that would make a model's runs cheap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import Quoted, scalar
from darm_pg.models.source import Expression
from darm_pg.reading.queries import SourceQueries


def missing_indexes(snapshot: Snapshot, *, for_refreshes: bool = False) -> list[str]:
    """A refresh looks lines up by their item. Few models need many, so that index is advised only once one is due."""
    queries = SourceQueries(snapshot)
    lines = queries.shape.lines
    searches = _searches(queries) if not for_refreshes else [[lines.item]] if lines.item and not lines.is_array else []
    segment = queries.lines.columns[Quoted("segment")].column if "segment" in queries.key else None
    statements = []
    for searched in searches:
        if not (references := [one.column for one in searched if one.column]):
            continue
        table = queries.tables[references[0].alias]
        columns = list(dict.fromkeys(one.column for one in references if one.alias == table.alias))
        feed, indexed = table.feed, table.feed.indexed(columns)
        query = "SELECT string_agg(quote_ident(c), ', ') FROM unnest(%s::text[]) c"
        names = scalar(snapshot.conn, query, [columns])
        if segment and segment.alias == table.alias and searched == queries.shape.lines.keys:
            indexed = indexed | table.feed.indexed([segment.column, *columns])
        lacking = [member for member in feed.members if member.oid not in indexed]
        statements += [f"CREATE INDEX CONCURRENTLY ON {member.name} ({names});" for member in lacking]
        if feed.root.kind == "p" and lacking and not indexed:
            # It takes over the partitions' indexes without building any, and gives later partitions theirs.
            statements.append(f"CREATE INDEX ON {feed.root.name} ({names});")
    return list(dict.fromkeys(statements))


def _searches(queries: SourceQueries) -> Iterator[Sequence[Expression]]:
    """What runs look rows up by: the basket's key, the time, and both ends of each join."""
    for part in queries.shape.parts:
        yield from (part.keys, part.basket, [part.time] if part.time else [])
    for table in queries.snapshot.model.source.tables:
        yield from ([link.parent for link in table.links], [link.own for link in table.links])
