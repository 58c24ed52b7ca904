"""A model as it is stored: its settings, and its state after the last good run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from psycopg import sql

from darm_pg.db.connection import Connection
from darm_pg.db.version import require_current
from darm_pg.errors import UsageError
from darm_pg.models.settings import Lines, Settings
from darm_pg.models.source import Source
from darm_pg.models.window import Window


class UnknownModel(UsageError):
    """No model has this name."""


class Remembered(NamedTuple):
    """The positions of the baskets that the worker has stored."""

    start: int
    stop: int
    is_all: bool
    """Whether they are all of the model's baskets, and not just recent ones."""


class State(NamedTuple):
    version: int
    baskets: int
    lines: Lines
    frequent: int
    semi_frequent: int
    occurrences: int
    """The sum of the baskets' sizes."""
    largest_bound: int
    """The largest bound that any home has had on being mined, since the last full build."""
    common_items: int
    """How many items shared the reserve's budget at the last full build."""
    reread: int
    """What refreshes from the table have cost since the last full build, in the units of run/costs.py."""
    remembered: Remembered
    stamp: int | None
    """Random, and new with each write of the worker's private state. None if there is no such state."""
    window: Window | None
    adopted: dict[str, Any]
    """For each feed, the fingerprints of the tables whose rows the counts include."""


class Model(NamedTuple):
    id: int
    name: str
    settings: Settings
    source: Source
    feeds: tuple[int, ...]
    """One for each tracked table."""
    state: State | None
    """None until the first build."""


def lock_table(model_id: int) -> sql.Identifier:
    """An empty table to lock: unlike an advisory lock, LOCK does not fix the transaction's snapshot."""
    return sql.Identifier("darm", f"lock_{model_id}")


def model_names(conn: Connection, chosen: Sequence[str] = ()) -> list[str]:
    """The chosen models, which must exist; by default all."""
    require_current(conn)
    names = [name for (name,) in conn.execute("SELECT model FROM darm.models ORDER BY model")]
    for name in chosen:
        if name not in names:
            raise unknown_model(name, names)
    return list(dict.fromkeys(chosen)) or names


def find_model(conn: Connection, name: str) -> Model:
    """Like `load_model`, after checking the schema's version."""
    require_current(conn)
    return load_model(conn, name)


def load_model(conn: Connection, name: str) -> Model:
    row = conn.execute(
        """SELECT m.id, m.settings, m.source, m.feeds, s.version, s.baskets, s.frequent_line,
                  s.semi_frequent_line, s.frequent, s.semi_frequent, s.occurrences, s.largest_bound,
                  s.common_items, s.reread, s.baskets_start, s.baskets_stop, s.has_all_baskets, s.stamp,
                  s.window_edges, s.adopted
           FROM darm.model m LEFT JOIN darm.model_state s ON s.model_id = m.id WHERE m.name = %s""",
        [name],
    ).fetchone()
    if row is None:
        raise unknown_model(name, model_names(conn))
    model_id, settings, source, feeds, version, baskets, line, semi_line, *rest = row
    state = None
    if version is not None:
        *totals, start, stop, is_all, stamp, edges, adopted = rest
        lines, window = Lines(line, semi_line), edges and Window(*edges)
        state = State._make([version, baskets, lines, *totals, Remembered(start, stop, is_all), stamp, window, adopted])
    return Model(model_id, name, Settings().updated(settings), Source.from_json(source), tuple(feeds), state)


def unknown_model(name: str, names: list[str]) -> UnknownModel:
    known = (
        f"The models are: {', '.join(names[:10])}{', ...' * (len(names) > 10)}."
        if names
        else "Start with `darm-pg create`."
    )
    return UnknownModel(f"There is no model named {name!r}. {known}")
