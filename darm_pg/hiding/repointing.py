"""A policy names items. If a model took its items from elsewhere, the policy would silently protect nothing."""

from __future__ import annotations

import re

from darm_pg.db.connection import Connection, scalar
from darm_pg.errors import UsageError
from darm_pg.models.model import Model
from darm_pg.models.source import Source
from darm_pg.output import few

_ALL_EXIST = """
    SELECT bool_and(EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attname) = (to_regclass(t), c)))
    FROM unnest(%s::text[], %s::text[]) columns (t, c)"""


def refuse_other_items(conn: Connection, model: Model, new: Source) -> None:
    """Following a table or column that was renamed or retyped is in order."""
    query = "SELECT array_agg(DISTINCT audience) FROM darm.policy WHERE model_id = %s AND confidence_numerator IS NULL"
    old = model.source
    if _definition(old) == _definition(new) or not (audiences := scalar(conn, query, [model.id])):
        return
    tables, columns = ([pair[side] for pair in _columns(old)] for side in (0, 1))
    if old.item_type == new.item_type and scalar(conn, _ALL_EXIST, [tables, columns]) is False:
        return
    raise UsageError(
        f"Model {model.name!r} would get other items, so the policies for {few(audiences)} would no longer cover their "
        "secrets. Remove them with `darm-pg unhide --all`, alter the model, and hide the secrets again."
    )


def _columns(source: Source) -> list[tuple[str, str]]:
    tables = {table.alias: table.name for table in source.tables}
    return sorted((tables[alias], column) for alias, column in source.item.reads)


def _definition(source: Source) -> tuple[str, list[tuple[str, str]]]:
    """The item's expression without its aliases, which differ from one view to the next, and what it reads."""
    aliases = "|".join(map(re.escape, source.item.aliases))
    return re.sub(rf"\b({aliases})\.", "", source.item.sql), _columns(source)
