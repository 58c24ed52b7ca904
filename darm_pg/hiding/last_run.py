"""All that a release takes from a model: one segment's frequent itemsets and labels, as of the last run."""

from __future__ import annotations

from typing import NamedTuple

from darm_pg.db.connection import Connection, Database
from darm_pg.db.owner import become_owner
from darm_pg.db.version import require_current
from darm_pg.errors import DarmError
from darm_pg.hiding.lattice import Lattice
from darm_pg.hiding.secrets import warn
from darm_pg.models.model import Model, load_model
from darm_pg.queries.subject import described
from darm_pg.results import storage


class LastRun(NamedTuple):
    model: Model
    segment: str | None
    lattice: Lattice
    names: list[str]
    """Every item, also the infrequent ones."""
    labels: list[str] | None
    """For each of the lattice's items, its label or else its name."""


def last_run(database: Database, name: str, segment: object, labels: bool | None) -> LastRun:
    with database.transaction(snapshot=True) as conn:
        require_current(conn)
        become_owner(conn)
        with described(conn, name) as subject:
            model = load_model(conn, name)
            if not model.state:
                raise DarmError(f"Model {name!r} has not been built yet. Run `darm-pg run` first.")
            stored = storage.load(conn, model.id)
            lattice = Lattice.of(stored.tracked(model.state.baskets), stored.names, model.state.lines.frequent)
            shown = _labels(conn, model, lattice.names) if subject.shows_labels(labels) else None
    for note in subject.notes:
        warn(note)
    return LastRun(model, None, lattice, stored.names, shown)


def _labels(conn: Connection, model: Model, names: list[str]) -> list[str]:
    query = "SELECT item, label FROM darm.items WHERE model = %s AND frequent AND label IS NOT NULL"
    labels: dict[str, str] = dict(conn.execute(query, [model.name]).fetchall())
    return [labels.get(name, name) for name in names]
