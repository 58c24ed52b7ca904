"""All that a release takes from a model: one segment's frequent itemsets and labels, as of the last run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.owner import become_owner
from darm_pg.db.version import require_current
from darm_pg.errors import DarmError, UsageError
from darm_pg.hiding.lattice import Lattice
from darm_pg.hiding.secrets import warn
from darm_pg.mining.homes import Places
from darm_pg.models.model import Model, load_model
from darm_pg.output import few
from darm_pg.queries import naming
from darm_pg.queries.subject import Subject, described
from darm_pg.results import stored


class LastRun(NamedTuple):
    model: Model
    segment: str | None
    lattice: Lattice
    names: list[str]
    """Every item of the segment, also the infrequent ones."""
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
            chosen = one_segment(subject, segment)
            lattice, names = _frequent(conn, model, chosen)
            shown = None
            if subject.shows_labels(labels):
                found = naming.labels_of(subject, lattice.names)
                shown = [found.get(item, item) for item in lattice.names]
    for note in subject.notes:
        warn(note)
    return LastRun(model, chosen, lattice, names, shown)


def one_segment(subject: Subject, given: object) -> str | None:
    """The name of the segment to share, or None if the model has no segments."""
    texts = naming.as_texts(subject.conn, given)
    if subject.segment_column and len(texts) != 1:
        raise UsageError(
            f"Model {subject.name!r} has a segment for each {subject.segment_column}, and they are shared one at a "
            "time. Give one with --segment."
        )
    if (names := naming.segments(subject, texts)) == [None]:
        raise UsageError(
            f"Model {subject.name!r} had no segment {few(texts)} at its last run. darm.segments lists them."
        )
    return next(iter(names), None)


def _frequent(conn: Connection, model: Model, segment: str | None) -> tuple[Lattice, list[str]]:
    segment_id = scalar(conn, "SELECT id FROM darm.segment_named(%s, %s)", [model.id, segment])
    segments, items, published = stored.everything(conn, model, segment_id or 0)
    baskets, line = int(segments.baskets[0]), int(segments.frequent_line[0])
    is_frequent = published.count >= line
    itemsets, counts = published.itemsets.take(is_frequent), published.count[is_frequent].astype(np.int64)
    itemsets.items[:] = Places(items.id).of(itemsets.items)
    return Lattice.of(itemsets, counts, items.name, baskets, line), items.name
