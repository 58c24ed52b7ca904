"""publish and unpublish: frozen releases."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.owner import become_owner
from darm_pg.db.version import require_current
from darm_pg.errors import DarmError, UsageError
from darm_pg.hiding import schemas
from darm_pg.hiding.lattice import Lattice, Rule, Rules
from darm_pg.hiding.releases import Release, baskets_apart, load_release, save_release
from darm_pg.hiding.secrets import guarding, load_secrets, no_policies, spelled, warn
from darm_pg.hiding.withholding import Bound, Withheld, Withholding, withhold
from darm_pg.hiding.writing import write_release
from darm_pg.models.model import Model, load_model
from darm_pg.native import compiled, kernel_cache
from darm_pg.progress import step
from darm_pg.queries.subject import check_text, described
from darm_pg.results import storage

MIN_DISTANCE = 10


class TooClose(DarmError):
    """Comparing this release with the last one would show single baskets."""


@dataclass(frozen=True)
class Publication:
    release: int
    schema: str | None
    """None only in a dry run that named none."""
    baskets: int
    min_count: int
    """The frequent line."""
    itemsets: int
    rules: int
    sensitive_itemsets: int
    """Withheld because they are, or contain, a sensitive itemset."""
    lost_itemsets: int
    """Innocent, but withheld to stop an inference."""
    lost_rules: int
    _withholding: Withholding = field(repr=False, compare=False)
    _lost: Rules = field(repr=False, compare=False)

    def list_withheld(self) -> Iterator[Withheld]:
        return self._withholding.itemsets()

    def list_lost_rules(self) -> Iterator[Rule]:
        return self._withholding.lattice.spelled_rules(self._lost)

    def list_bounds(self) -> Iterator[Bound]:
        return self._withholding.bounds()


def publish(
    database: Database,
    model: str,
    audience: str,
    *,
    schema: str | None = None,
    grant: str | Sequence[str] = (),
    dry_run: bool = False,
    min_distance: int = MIN_DISTANCE,
    hide_nothing: bool = False,
) -> Publication:
    """Release the last run's itemsets and rules, less all that could give the audience's secrets away."""
    if not (isinstance(min_distance, int) and min_distance >= 0):
        raise UsageError(f"--min-distance is {min_distance!r}. Give a whole number of baskets, or 0 for no check.")
    roles = [check_text(role) for role in ([grant] if isinstance(grant, str) else grant)]
    kernel_cache.compile_worker_kernels()
    compiled.load("hiding")
    compiled.load("hiding_programs")
    counted, lattice, names = _last_run(database, model)

    def refuse(error: DarmError) -> None:
        if not dry_run:
            raise error
        warn(f"Without --dry-run this would be refused. {error}")

    with guarding(database, model, audience) as (conn, found):
        if found._replace(state=None) != counted._replace(state=None):
            raise DarmError(f"Model {model!r} was changed by another session meanwhile. Try again.")
        place = current = schemas.find_place(conn, found.id, audience)
        name = None if schema is None else schemas.schema_named(conn, check_text(schema))
        if name and not (current and current.schema == name):
            place = schemas.vacant_place(conn, found.id, audience, name)
        if not (place or dry_run):
            raise UsageError("Give --schema: a new schema, for this audience's tables alone.")
        for role in roles:
            schemas.check_reader(conn, found, audience, role)
        if not (secrets := load_secrets(conn, found, audience, names)) and not hide_nothing:
            refuse(UsageError(f"{no_policies(conn, found, audience)} To release everything, give --hide-nothing."))
        secrets.check_unknown_items(conn, found, names)
        if last := load_release(conn, found.id, audience):
            last = _respelled(conn, found, last, lattice.names)
            excluded = [*last.settings.exclude, *found.settings.exclude]
            excluded = list(spelled(conn, found, excluded, [*lattice.names, *last.lattice.names]))
            if 0 < (distance := baskets_apart(last, lattice, found.settings, excluded)) < min_distance:
                refuse(_too_close(last, distance, min_distance))

        step("Closing inferences")
        seen = last.lattice.values_for(lattice, last.released) if last else np.zeros(len(lattice), bool)
        withholding = withhold(lattice, secrets, found.settings.max_length, seen)
        number, now = last.number + 1 if last else 1, scalar(conn, "SELECT now()")
        release = Release(number, now, found.settings, lattice, withholding.released)
        if place and not dry_run:
            step("Writing the release")
            if place != current:
                if current:
                    schemas.drop_tables(conn, current)
                schemas.create_tables(conn, place)
            write_release(conn, place, release)
            save_release(conn, place, release)
            for role in roles:
                schemas.grant_reading(conn, place, role)
    return _report(release, place.schema if place else None, withholding)


def _last_run(database: Database, name: str) -> tuple[Model, Lattice, list[str]]:
    with database.transaction(snapshot=True) as conn:
        require_current(conn)
        become_owner(conn)
        with described(conn, name) as subject:
            model = load_model(conn, name)
        if not model.state:
            raise DarmError(f"Model {name!r} has not been built yet. Run `darm-pg run` first.")
        stored = storage.load(conn, model.id)
    for note in subject.notes:
        warn(note)
    return (
        model,
        Lattice.of(stored.tracked(model.state.baskets), stored.names, model.state.lines.frequent),
        stored.names,
    )


def _respelled(conn: Connection, model: Model, release: Release, names: list[str]) -> Release:
    """For comparing only. A rebuild can turn citext's 'tea' into 'Tea', which must not pass for changed baskets."""
    if model.source.item_type.form != "loose":
        return release
    present = set(names)
    respelled = [name if name in present else spelled(conn, model, [name], names)[0] for name in release.lattice.names]
    return replace(release, lattice=replace(release.lattice, names=respelled))


def _too_close(last: Release, distance: int, min_distance: int) -> TooClose:
    return TooClose(
        f"The counts may be only {distance} basket{'s' * (distance > 1)} away from release {last.number}, so comparing "
        f"the two could show what was in single baskets. Publish when they are {min_distance} or more apart, "
        "or accept the risk with --min-distance 0."
    )


def _report(release: Release, schema: str | None, withholding: Withholding) -> Publication:
    is_lost = withholding.innocent & ~release.released
    lost = release.all_rules.take(is_lost[release.all_rules.whole])
    return Publication(
        *(release.number, schema, release.lattice.baskets, release.lattice.line),
        *(release.itemset_count, len(release.rules.whole)),
        *(int(np.count_nonzero(~withholding.innocent)), int(np.count_nonzero(is_lost)), len(lost.whole)),
        *(withholding, lost),
    )


def restrict(conn: Connection, model: Model, audience: str) -> int:
    """Apply the policies to the audience's current release, at its own counts; return how many itemsets went."""
    place = schemas.find_place(conn, model.id, audience)
    if not place or not (old := load_release(conn, model.id, audience)):
        return 0
    secrets = load_secrets(conn, model, audience, old.lattice.names)
    withholding = withhold(old.lattice, secrets, old.settings.max_length, old.released, only_seen=True)
    new = replace(old, released=withholding.released)
    if removed := old.itemset_count - new.itemset_count:
        write_release(conn, place, new)
        save_release(conn, place, new)
    return removed


def unpublish(database: Database, model: str, audience: str) -> bool:
    """Drop the audience's release; return whether there was one. The next is still numbered and checked after it."""
    with guarding(database, model, audience) as (conn, found):
        if place := schemas.find_place(conn, found.id, audience):
            schemas.drop_tables(conn, place)
        statement = "UPDATE darm.release SET schema_name = NULL WHERE (model_id, audience) = (%s, %s)"
        if not conn.execute(statement, [found.id, audience]).rowcount:
            raise UsageError(f"Model {model!r} was never published to {audience!r}. darm.releases lists the audiences.")
    return place is not None
