"""Which of a source's tables would tell a reader something of its baskets."""

from __future__ import annotations

from darm_pg.db.connection import Connection, Quoted
from darm_pg.models.catalog import has_unique_key
from darm_pg.models.source import Source


def telling_tables(conn: Connection, source: Source) -> list[Quoted]:
    """All but a header, and those that a line only looks something up in by a unique key, such as products."""
    origin = (source.keys[0] if source.keys else source.item).reads[:1]
    first = next((table for table in source.tables if origin and table.alias == origin[0].alias), source.tables[0])
    root, *others = source.rooted_at(first if first.join == "inner" else source.tables[0])
    return [root.name] + [
        table.name
        for table in others
        if table.join == "inner"
        and not has_unique_key(conn, table.name, [link.own.column.column for link in table.links if link.own.column])
    ]
