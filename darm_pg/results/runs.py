"""The record of each run, and the state that a successful one leaves."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from psycopg import sql
from psycopg.types.json import Jsonb

from darm_pg.db.connection import Connection
from darm_pg.errors import DarmError
from darm_pg.models.model import State

Mode = Literal["idle", "incremental", "refresh", "rebuild", "busy", "failed"]

RUN_FIELDS = (
    *("model", "mode", "reason", "baskets", "deleted", "inserted"),
    *("baskets_read", "frequent", "semi_frequent", "seconds"),
)
# Kept apart, so that frequent idle runs do not push out the ones that did something.
_RUNS_KEPT, _QUIET_RUNS_KEPT = 1000, 100


@dataclass(frozen=True)
class Explanation:
    classes: dict[str, int]
    """How many itemsets fell in each of the classes A to D; empty if no deletions were counted."""
    promoted: list[tuple[str, ...]]
    demoted: list[tuple[str, ...]]


@dataclass
class Run:
    """A row of darm.runs. `deleted` and `inserted` are None if a rebuild did not read the changes."""

    model: str
    mode: Mode
    reason: str
    baskets: int | None = None
    deleted: int | None = None
    inserted: int | None = None
    baskets_read: int | None = None
    frequent: int | None = None
    semi_frequent: int | None = None
    seconds: float = 0.0
    explanation: Explanation | None = None
    error: DarmError | None = field(default=None, repr=False)

    def row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RUN_FIELDS}


def record(conn: Connection, run: Run) -> None:
    conn.execute(
        """INSERT INTO darm.run (model_id, started_at, mode, reason, baskets, deleted, inserted, baskets_read,
                                 frequent, semi_frequent, seconds)
           SELECT id, clock_timestamp() - make_interval(secs => %(seconds)s), %(mode)s, %(reason)s, %(baskets)s,
                  %(deleted)s, %(inserted)s, %(baskets_read)s, %(frequent)s, %(semi_frequent)s, %(seconds)s
           FROM darm.model WHERE name = %(model)s""",
        run.row(),
    )


def pruning(model: str) -> sql.Composed:
    return sql.SQL(
        """DELETE FROM darm.run WHERE (model_id, id) IN (
               SELECT model_id, id FROM (
                   SELECT model_id, id, quiet,
                          row_number() OVER (PARTITION BY quiet, mode = 'busy' ORDER BY id DESC) AS age
                   FROM darm.run, LATERAL (SELECT mode IN ('idle', 'busy') AS quiet) q
                   WHERE model_id = (SELECT id FROM darm.model WHERE name = {})) aged
               WHERE age > CASE WHEN quiet THEN {} ELSE {} END)"""
    ).format(model, _QUIET_RUNS_KEPT, _RUNS_KEPT)


def save_state(conn: Connection, model_id: int, state: State, *, is_current: bool) -> None:
    """Unless the state `is_current`, it is no fresher than the one that it replaces."""
    columns = {
        "version": state.version,
        "baskets": state.baskets,
        "frequent_line": state.lines.frequent,
        "semi_frequent_line": state.lines.semi_frequent,
        "frequent": state.frequent,
        "semi_frequent": state.semi_frequent,
        "occurrences": state.occurrences,
        "largest_bound": state.largest_bound,
        "common_items": state.common_items,
        "reread": state.reread,
        "baskets_start": state.remembered.start,
        "baskets_stop": state.remembered.stop,
        "has_all_baskets": state.remembered.is_all,
        "stamp": state.stamp,
        "window_edges": state.window and list(state.window),
        "adopted": Jsonb(state.adopted),
    }
    names, values = ", ".join(columns), ", ".join(f"%({name})s" for name in columns)
    conn.execute(
        f"""INSERT INTO darm.model_state AS old (model_id, {names}, last_success_at) VALUES (%(id)s, {values}, now())
            ON CONFLICT (model_id) DO UPDATE
            SET ({names}) = ({values}),
                last_success_at = CASE WHEN %(is_current)s THEN now() ELSE old.last_success_at END""",
        columns | {"id": model_id, "is_current": is_current},
    )
