"""publish and unpublish: frozen releases."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.errors import DarmError, UsageError
from darm_pg.hiding import schemas
from darm_pg.hiding.item_queries import ItemQuery
from darm_pg.hiding.last_run import LastRun, last_run
from darm_pg.hiding.lattice import Lattice, ListedRule, Rules
from darm_pg.hiding.releases import Release, baskets_apart, latest_involving, load_release, save_release
from darm_pg.hiding.respelling import respelled
from darm_pg.hiding.schemas import Address, check_reader
from darm_pg.hiding.secrets import check_policies, guarding, load_secrets, no_policies, warn
from darm_pg.hiding.withholding import Bound, Withheld, Withholding, withhold
from darm_pg.hiding.writing import write_release
from darm_pg.models.arguments import many, whole_number
from darm_pg.models.model import Model
from darm_pg.native import compiled, kernel_cache
from darm_pg.native.arrays import Flags
from darm_pg.output import few
from darm_pg.progress import step
from darm_pg.queries.naming import as_texts
from darm_pg.queries.subject import check_text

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
    segment: str | None
    involving: str | None
    _withholding: Withholding = field(repr=False, compare=False)
    _lost: Rules = field(repr=False, compare=False)

    def list_withheld(self) -> Iterator[Withheld]:
        return self._withholding.itemsets()

    def list_lost_rules(self) -> Iterator[ListedRule]:
        return self._withholding.lattice.listed(self._lost)

    def list_bounds(self) -> Iterator[Bound]:
        return self._withholding.bounds()


def publish(
    database: Database,
    model: str,
    audience: str,
    *,
    schema: str | None = None,
    grant: str | Iterable[str] = (),
    segment: object = None,
    involving: str | None = None,
    everything: bool = False,
    labels: bool | None = None,
    dry_run: bool = False,
    min_distance: int = MIN_DISTANCE,
    hide_nothing: bool = False,
) -> Publication:
    """Release the last run's itemsets and rules, less all that could give the audience's secrets away.

    Later releases keep to `involving`, until `everything` ends that.
    """
    min_distance, roles = whole_number(min_distance, "--min-distance"), [check_text(role) for role in many(grant)]
    if everything and involving is not None:
        raise UsageError("--involving narrows the release and --everything widens it. Give one of them.")
    query = None if involving is None else ItemQuery.written(database, involving)
    kernel_cache.compile_worker_kernels()
    compiled.load("hiding")
    compiled.load("hiding_programs")
    counted = last_run(database, model, segment, labels)
    lattice = counted.lattice

    def refuse(error: DarmError) -> None:
        if not dry_run:
            raise error
        warn(f"Without --dry-run this would be refused. {error}")

    with guarding(database, model, audience) as (conn, found):
        if found._replace(state=None) != counted.model._replace(state=None):
            raise DarmError(f"Model {model!r} was changed by another session meanwhile. Try again.")
        address = Address(found.id, audience, counted.segment)
        destination = current = schemas.find_destination(conn, address)
        name = None if schema is None else schemas.schema_named(conn, check_text(schema))
        if name and not (current and current.schema == name):
            destination = schemas.vacant_destination(conn, address, name)
        if not (destination or dry_run):
            raise UsageError("Give --schema: a new schema, for this release's tables alone.")
        for role in roles:
            check_reader(conn, found, audience, role)
        if not hide_nothing and (complaint := no_policies(conn, found, audience)):
            refuse(UsageError(f"{complaint} To hide nothing from it, give --hide-nothing."))
        secrets = load_secrets(conn, found, audience, counted.names)
        check_policies(conn, found, audience, secrets, counted.names)
        earlier = _comparable(conn, found, address, lattice.names)
        for other in earlier.values():
            if 0 < (distance := _distance(conn, found, other, lattice)) < min_distance:
                refuse(_too_close(other, distance, min_distance))
        last = earlier.get(address)
        if not (query or everything):
            query = last.involving if last else latest_involving(conn, address)

        step("Closing inferences")
        involved = _involved(conn, counted, query)
        seen = last.lattice.values_for(lattice, last.released) if last else np.zeros(len(lattice), bool)
        withholding = withhold(lattice, secrets, found.settings.max_length, involved, seen)
        number, now = last.number + 1 if last else 1, scalar(conn, "SELECT now()")
        release = Release(number, now, found.settings, lattice, withholding.released, query, involved, counted.labels)
        if destination and not dry_run:
            step("Writing the release")
            if destination != current:
                if current:
                    schemas.drop_tables(conn, current)
                schemas.create_tables(conn, destination)
            write_release(conn, destination, release)
            save_release(conn, destination, release)
            for role in roles:
                schemas.grant_reading(conn, destination, role)
    return _report(release, destination.schema if destination else None, address, withholding)


def _involved(conn: Connection, counted: LastRun, query: ItemQuery | None) -> Flags:
    if query is None:
        return np.ones(len(counted.lattice), bool)
    if not (items := query.items(conn, counted.model, counted.names, "--involving")):
        warn(f"--involving {query.text!r} returns none of the model's items, so the release is empty.")
    return counted.lattice.holding(items)


def _respelled(conn: Connection, model: Model, release: Release, names: list[str]) -> Release:
    """For comparing only. A rebuild can turn citext's 'tea' into 'Tea', which must not pass for changed baskets."""
    if model.source.item_type.form != "loose":
        return release
    names = list(respelled(conn, model, release.lattice.names, names).values())
    return replace(release, lattice=replace(release.lattice, names=names))


def _comparable(conn: Connection, model: Model, address: Address, names: list[str]) -> dict[Address, Release]:
    """The audience's releases that may count the same baskets: of this segment, or from before the model had it."""
    query = """SELECT model_id, audience, segment FROM darm.release WHERE model_id = %s AND audience = %s
               AND (segment IS NOT DISTINCT FROM %s OR settings ->> 'segment' IS DISTINCT FROM %s)"""
    found = map(Address._make, conn.execute(query, [*address, model.settings.segment]).fetchall())
    return {one: _respelled(conn, model, release, names) for one in found if (release := load_release(conn, one))}


def _distance(conn: Connection, model: Model, last: Release, lattice: Lattice) -> int:
    excluded = respelled(conn, model, [*last.settings.exclude, *model.settings.exclude], lattice.names)
    # The last release may have an item that this one lacks, under another spelling.
    older = respelled(conn, model, excluded, last.lattice.names)
    return baskets_apart(last, lattice, model.settings, [*excluded.values(), *older.values()])


def _too_close(last: Release, distance: int, min_distance: int) -> TooClose:
    return TooClose(
        f"The counts may be only {distance} basket{'s' * (distance > 1)} away from release {last.number}, so comparing "
        f"the two could show what was in single baskets. Publish when they are {min_distance} or more apart, "
        "or accept the risk with --min-distance 0."
    )


def _report(release: Release, schema: str | None, address: Address, withholding: Withholding) -> Publication:
    is_lost = withholding.withheld & withholding.innocent
    lost = release.all_rules.take(is_lost[release.all_rules.whole])
    return Publication(
        release=release.number,
        schema=schema,
        baskets=release.lattice.baskets,
        min_count=release.lattice.line,
        itemsets=release.itemset_count,
        rules=len(release.rules.whole),
        sensitive_itemsets=int(np.count_nonzero(withholding.withheld & ~is_lost)),
        lost_itemsets=int(np.count_nonzero(is_lost)),
        lost_rules=len(lost.whole),
        segment=address.segment,
        involving=release.involving.text if release.involving else None,
        _withholding=withholding,
        _lost=lost,
    )


def restrict(conn: Connection, model: Model, audience: str) -> int:
    """Apply the policies to the audience's current releases, at their own counts; return how many itemsets went."""
    removed = 0
    for address in schemas.addresses(conn, model.id, audience):
        if (destination := schemas.find_destination(conn, address)) and (old := load_release(conn, address)):
            secrets = load_secrets(conn, model, audience, old.lattice.names)
            kept = old.involved & old.released
            new = replace(
                old, released=withhold(old.lattice, secrets, old.settings.max_length, kept, old.released).released
            )
            if new.itemset_count < old.itemset_count:
                write_release(conn, destination, new)
                save_release(conn, destination, new)
                removed += old.itemset_count - new.itemset_count
    return removed


def unpublish(database: Database, model: str, audience: str, *, segment: object = None) -> bool:
    """Drop the audience's releases, or that of one segment; return whether there was any.

    The next is still numbered and checked after it.
    """
    with guarding(database, model, audience) as (conn, found):
        addresses, named = schemas.addresses(conn, found.id, audience), as_texts(conn, segment)
        if not (addresses := [address for address in addresses if not named or address.segment in named]):
            what = f"Model {model!r}" if segment is None else f"Segment {few(named)} of model {model!r}"
            raise UsageError(f"{what} was never published to {audience!r}. darm.releases lists the releases.")
        destinations = [schemas.find_destination(conn, address) for address in addresses]
        for destination in filter(None, destinations):
            schemas.drop_tables(conn, destination)
        for address in addresses:
            conn.execute(f"UPDATE darm.release SET schema_name = NULL WHERE {schemas.AT_ADDRESS}", address)
    return any(destinations)
