"""All that a release takes from a model: one segment's frequent itemsets and labels, as of the last run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from darm_pg.db.connection import Connection, Database
from darm_pg.db.owner import become_owner
from darm_pg.db.version import require_current
from darm_pg.errors import DarmError
from darm_pg.hiding.lattice import Lattice
from darm_pg.hiding.secrets import warn
from darm_pg.mining.homes import Places
from darm_pg.models.model import Model, load_model
from darm_pg.queries.subject import described
from darm_pg.results import stored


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
            if model.settings.segment:
                raise DarmError(f"Model {name!r} has segments, and a release cannot be made of one yet.")
            _, items, published = stored.everything(conn, model)
            is_frequent = published.count >= (line := model.state.lines.frequent)
            itemsets, counts = published.itemsets.take(is_frequent), published.count[is_frequent].astype(np.int64)
            itemsets.items[:] = Places(items.id).of(itemsets.items)
            lattice = Lattice.of_itemsets(itemsets, counts, items.name, model.state.baskets, line)
            shown = _labels(conn, model, lattice.names) if subject.shows_labels(labels) else None
    for note in subject.notes:
        warn(note)
    return LastRun(model, None, lattice, items.name, shown)


def _labels(conn: Connection, model: Model, names: list[str]) -> list[str]:
    query = "SELECT item, label FROM darm.items WHERE model = %s AND frequent AND label IS NOT NULL"
    labels: dict[str, str] = dict(conn.execute(query, [model.name]).fetchall())
    return [labels.get(name, name) for name in names]
