"""Matches the texts that users give to the names of items, by the equality of the items' type."""

from __future__ import annotations

from collections.abc import Collection

from darm_pg.db.connection import Connection
from darm_pg.models.model import Model


def respelled(conn: Connection, model: Model, texts: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Each text as `known` spells it, else as the model would. One that is no value of the type stays as it is.

    `known` may be older or newer than the model's own names, as those of a release or of a fresh read are.
    """
    names = _names(conn, model, texts)
    if names and model.source.item_type.form == "loose":
        names = _names(conn, model, [*names, *known])
        own = {names.get(name): name for name in known}
        names = {text: own.get(name, name) for text, name in names.items()}
    return {text: names.get(text, text) for text in texts}


def _names(conn: Connection, model: Model, texts: Collection[str]) -> dict[str, str]:
    query = "SELECT given, name FROM darm.spellings(%s, %b) WHERE name IS NOT NULL"
    return dict(conn.execute(query, [model.id, list(texts)], binary=True).fetchall()) if texts else {}
