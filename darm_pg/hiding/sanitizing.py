"""sanitize: a copy of the baskets from which the sensitive rules cannot be mined."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from psycopg import sql

from darm_pg.budget import BASE_BYTES, working_bytes
from darm_pg.capture.snapshot import Snapshot, in_snapshot
from darm_pg.db.connection import Database
from darm_pg.errors import DarmError, TooManyItemsets, UsageError
from darm_pg.hiding.basket_table import write_baskets
from darm_pg.hiding.last_run import one_segment
from darm_pg.hiding.lattice import Lattice, ListedRule, Rules, places_in
from darm_pg.hiding.removals import BYTES_PER_WATCHED_LINE, INNOCENT_LINES, TooManyLines, thinned
from darm_pg.hiding.secrets import Secrets, check_policies, guarding, load_secrets, no_policies
from darm_pg.loading.target import Target
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.miner import Explosion, Goal, mine
from darm_pg.mining.occurrences import counts_in
from darm_pg.models.arguments import Share, share
from darm_pg.models.model import Model
from darm_pg.models.settings import Settings
from darm_pg.models.window import Instant, window_at
from darm_pg.native import kernel_cache
from darm_pg.native.arrays import Flags, Int64s
from darm_pg.progress import step
from darm_pg.queries.subject import check_text, described
from darm_pg.reading.dataset import read_dataset

MARGIN = "10%"
_BYTES_PER_LINE, _BYTES_PER_BASKET = 64, 32
_MOST_LINES = 2**31 - 1
_SIZE = """SELECT (SELECT coalesce(sum(baskets), 0)::bigint FROM darm.segments
                   WHERE model = %(model)s AND segment IS NOT DISTINCT FROM %(segment)s),
                  (SELECT coalesce(sum(count), 0)::bigint FROM darm.items
                   WHERE model = %(model)s AND segment IS NOT DISTINCT FROM %(segment)s)"""


@dataclass(frozen=True)
class Sanitized:
    table: str
    baskets: int
    min_count: int
    """The frequent line."""
    ceiling: int
    """No sensitive itemset is in more baskets of the copy."""
    sensitive_itemsets: int
    """Those frequent in the source that are, or contain, a sensitive itemset."""
    hiding_failures: int
    lost_itemsets: int
    lost_rules: int
    """Innocent rules that the source has and the copy lacks."""
    ghost_rules: int
    """Rules that only the copy has."""
    removed_items: int
    changed_baskets: int
    share_changed: float
    """Of all the items in all the baskets."""
    _lost: tuple[Lattice, Rules] = field(repr=False, compare=False)
    _ghosts: tuple[Lattice, Rules] = field(repr=False, compare=False)

    def list_lost_rules(self) -> Iterator[ListedRule]:
        return Lattice.listed(*self._lost)

    def list_ghost_rules(self) -> Iterator[ListedRule]:
        return Lattice.listed(*self._ghosts)


def sanitize(
    database: Database,
    model: str,
    audience: str,
    *,
    into: str,
    segment: object = None,
    margin: Share = MARGIN,
    now: Instant = None,
) -> Sanitized:
    """Copy the model's baskets, as they are now, to a new table in which nothing sensitive is frequent."""
    kept_share = 1 - share(margin, "--margin")
    with database.transaction(pinned=False) as conn:
        table = Target.resolve(conn, check_text(into), append=False, option="--into").name
        with conn.transaction(force_rollback=True):  # Find a missing schema or privilege before the work, not after.
            conn.execute(sql.SQL("CREATE TABLE {} ()").format(table))
    with guarding(database, model, audience) as (conn, found):
        if complaint := no_policies(conn, found, audience):
            raise UsageError(complaint)
        with described(conn, model) as subject:
            chosen = one_segment(subject, segment)
        _check_memory(database, *conn.execute(_SIZE, {"model": model, "segment": chosen}).fetchall()[0])
    kernel_cache.compile_worker_kernels()
    found, baskets, names = in_snapshot(database, model, lambda snapshot: _read(snapshot, chosen, now), lock="none")
    with guarding(database, model, audience) as (conn, _):
        secrets = load_secrets(conn, found, audience, names)
        check_policies(conn, found, audience, secrets, names)

    step("Choosing the items to remove")
    settings = found.settings
    before = _mined(baskets, names, settings)
    ceiling = max(1, math.ceil(settings.line(len(baskets)) * kept_share)) - 1
    spare = working_bytes(database.memory) - _bytes_for(len(baskets), len(baskets.items))
    try:
        most_lines = min(spare // BYTES_PER_WATCHED_LINE, _MOST_LINES)
        copy, sensitive = _hidden(baskets, names, settings, before, secrets, ceiling, most_lines)
    except TooManyLines as error:
        raise _too_large(len(baskets), len(baskets.items), error.lines) from None

    step("Checking and writing the copy")
    after = _mined(copy, names, settings)
    if failures := int(secrets.seeds(after).sum() + (counts_in(copy, len(names), sensitive) > ceiling).sum()):
        raise DarmError(f"The copy failed its own check, so {table} was not created. Please report this fault.")
    with guarding(database, model, audience) as (conn, _):
        if load_secrets(conn, found, audience, names) != secrets:
            raise DarmError(f"What {audience!r} must not see was changed by another session meanwhile. Try again.")
        conn.execute("RESET ROLE")  # The table is the caller's.
        write_baskets(conn, table, found.source.item_type, copy, names)

    is_innocent = before.roots(secrets.seeds(before)) < 0
    counts_after = after.values_for(before, after.counts)
    lost = _rules_missing(before, counts_after, settings, is_innocent)
    ghosts = _rules_missing(after, before.values_for(after, before.counts), settings, np.ones(len(after), bool))
    removed = len(baskets.items) - len(copy.items)
    return Sanitized(
        *(str(table), len(baskets), before.line, ceiling, int(np.count_nonzero(~is_innocent)), failures),
        *(int(np.count_nonzero((is_innocent & (counts_after == 0))[1:])), len(lost.whole), len(ghosts.whole)),
        *(removed, int(np.count_nonzero(baskets.sizes != copy.sizes)), removed / max(1, len(baskets.items))),
        *((before, lost), (after, ghosts)),
    )


def _bytes_for(baskets: int, lines: int) -> int:
    return baskets * _BYTES_PER_BASKET + lines * _BYTES_PER_LINE


def _check_memory(database: Database, baskets: int, lines: int) -> None:
    if lines > _MOST_LINES or _bytes_for(baskets, lines) > working_bytes(database.memory):
        raise _too_large(baskets, lines, 0)


def _too_large(baskets: int, lines: int, sensitive_lines: int) -> DarmError:
    held, fixes = f"all {lines:,} line items", "narrow the model with --where or --window"
    if sensitive_lines:
        held += f", and {sensitive_lines:,} more for the occurrences of sensitive itemsets,"
        fixes = f"hide fewer itemsets, or {fixes}"
    if max(lines, sensitive_lines) > _MOST_LINES:
        return DarmError(f"Sanitizing holds {held} in memory, and the limit is {_MOST_LINES:,}. You can {fixes}.")
    needed = BASE_BYTES + _bytes_for(baskets, lines) + (sensitive_lines + INNOCENT_LINES) * BYTES_PER_WATCHED_LINE
    return DarmError(
        f"Sanitizing holds {held} in memory. Allow that with --memory {math.ceil(needed / 10**6)}MB, or {fixes}."
    )


def _read(snapshot: Snapshot, segment: str | None, now: Instant) -> tuple[Model, Baskets, list[str]]:
    model = snapshot.model
    if (segment is None) != (model.source.segment is None):
        raise DarmError(f"Model {model.name!r} was changed by another session meanwhile. Try again.")
    if segment is not None:
        snapshot = snapshot._replace(model=model._replace(source=model.source.in_segment(segment)))
    with read_dataset(snapshot, window_at(snapshot.conn, model.settings, model.source, now)) as dataset:
        # Again, since the source may have grown since the last run.
        _check_memory(snapshot.database, dataset.baskets, int(dataset.item_counts.sum()))
        if (baskets := dataset.whole()) is None:
            raise DarmError("Sanitizing needs all baskets in one Dask worker. Connect without a cluster.")
    return model, baskets, dataset.items.names


def _mined(baskets: Baskets, names: list[str], settings: Settings) -> Lattice:
    line = settings.lines(len(baskets)).frequent
    try:
        tracked = mine(baskets, len(names), Goal(line, settings.max_itemsets, settings.max_length))
    except Explosion:
        raise TooManyItemsets(
            f"More than {settings.max_itemsets:,} itemsets (--max-itemsets) are frequent now. "
            "`darm-pg run` says which settings would fit."
        ) from None
    return Lattice.of(*tracked.reaching(line), names, len(baskets), line)


def _hidden(
    baskets: Baskets,
    names: list[str],
    settings: Settings,
    lattice: Lattice,
    secrets: Secrets,
    ceiling: int,
    most_lines: int,
) -> tuple[Baskets, Baskets]:
    """The baskets without their secrets, and the itemsets that were brought down to the ceiling."""
    hidden: list[Baskets] = []
    named = secrets.coded(names)
    while True:
        roots = lattice.roots(secrets.seeds(lattice))
        is_minimal, is_innocent = roots == np.arange(len(roots)), (roots < 0) & (lattice.itemsets.sizes > 0)
        if hidden and not is_minimal.any():
            return baskets, Baskets.concatenate(hidden)
        itemsets = Baskets(lattice.itemsets.offsets, places_in(names, lattice.names)[lattice.itemsets.items])
        # A named itemset may be within the margin, or longer than --max-length, and so not in the lattice.
        hidden.append(Baskets.concatenate([itemsets.take(is_minimal), named.take(lattice.find(named, names) < 0)]))
        innocent, counts = itemsets.take(is_innocent), lattice.counts[is_innocent]
        baskets = thinned(baskets, len(names), hidden[-1], ceiling, innocent, counts, lattice.line, most_lines)
        if secrets.confidence is None:
            return baskets, hidden[0]
        # Removals thin out antecedents too, which can lift further rules to the sensitive confidence.
        lattice = _mined(baskets, names, settings)


def _rules_missing(lattice: Lattice, other_counts: Int64s, settings: Settings, considered: Flags) -> Rules:
    """The rules on the considered nodes that do not hold under other counts, which are 0 where infrequent."""
    rules = lattice.rules(settings.max_consequent, settings.min_confidence)
    holds = (other_counts[rules.whole] > 0) & rules.reach(other_counts, settings.min_confidence)
    return rules.take(considered[rules.whole] & ~holds)
