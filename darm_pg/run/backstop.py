"""A periodic recount, for changes that leave no trace at all, such as log rows deleted by hand."""

from __future__ import annotations

from darm_pg.db.connection import Connection, scalar
from darm_pg.models.model import Model

_WEEK_SECONDS = 7 * 24 * 3600
# So that a model which seldom runs still spends little of its time on recounts.
RUNS_BETWEEN = 100


def recount_due(conn: Connection, model: Model) -> str | None:
    """A reason to rebuild, for the first run in each week of the model's life. If it fails, a week passes."""
    is_due = scalar(
        conn,
        """SELECT CASE WHEN floor(extract(epoch FROM now() - m.created_at) / %(week)s)
                          > floor(extract(epoch FROM s.last_success_at - m.created_at) / %(week)s) THEN (
               SELECT count(*) = %(runs)s AND bool_and(mode NOT IN ('rebuild', 'failed'))
               FROM (SELECT mode FROM darm.run WHERE model_id = m.id AND mode <> 'busy'
                     ORDER BY id DESC LIMIT %(runs)s) latest) END
           FROM darm.model m JOIN darm.model_state s ON s.model_id = m.id WHERE m.id = %(model)s""",
        {"week": _WEEK_SECONDS, "runs": RUNS_BETWEEN, "model": model.id},
    )
    return "the weekly recount" if is_due else None
