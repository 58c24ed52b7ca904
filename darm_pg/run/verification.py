"""Compares the public views with a recount from scratch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from darm_pg.capture.snapshot import Snapshot, in_snapshot
from darm_pg.db.connection import Database
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.miner import Explosion, Goal
from darm_pg.mining.netting import content_codes
from darm_pg.mining.values import Values
from darm_pg.models.settings import bounded_ratio
from darm_pg.native import kernel_cache
from darm_pg.native.arrays import Int64s, offsets_of
from darm_pg.reading.catalogue import Catalogue
from darm_pg.reading.dataset import read_dataset
from darm_pg.results.ids import Ids, sort_by_name

_EXAMPLES = 5
_REBUILD = "Run `darm-pg rebuild` to mine afresh."


@dataclass(frozen=True)
class Verification:
    model: str
    problems: list[str]
    baskets: int | None = None
    itemsets: int | None = None
    rules: int | None = None

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(database: Database, model: str) -> Verification:
    """Recount the table as it stood at the last run, changing nothing."""
    kernel_cache.compile_worker_kernels()
    return in_snapshot(database, model, _verify, lock="none")


def _verify(snapshot: Snapshot) -> Verification:
    model, state = snapshot.model, snapshot.model.state
    if snapshot.interruption or not state:
        problem = f"The results are stale and cannot be compared ({snapshot.interruption}). Run `darm-pg run` first."
        return Verification(model.name, [problem])
    catalogue = Catalogue(snapshot.conn, model.source.item_type)
    settings = model.settings
    try:
        with read_dataset(snapshot, state.window, at_last_run=True) as dataset:
            lines = settings.lines(dataset.baskets)
            tracked = dataset.mine(Goal(lines.semi_frequent, settings.max_itemsets, settings.max_length))
    except Inconsistent:
        return Verification(model.name, ["The log does not agree with the table: a change escaped capture.", _REBUILD])
    except Explosion:
        return Verification(model.name, ["A recount finds more itemsets than --max-itemsets allows.", _REBUILD])
    itemsets, counts = tracked.reaching(lines.semi_frequent)
    itemsets.recode(catalogue.codes_of_names(dataset.items.names))

    problems = []
    if tracked.baskets != state.baskets:
        problems.append(f"The model has {state.baskets:,} baskets, but a recount finds {tracked.baskets:,}.")
    frequent = counts >= lines.frequent
    for view, chosen in (("frequent_itemsets", frequent), ("semi_frequent_itemsets", ~frequent)):
        problems += _compare_itemsets(snapshot, catalogue, view, itemsets.take(chosen), counts[chosen])
    expected = _rule_totals(snapshot, catalogue, itemsets.take(frequent), counts[frequent])
    query = """SELECT count(*), coalesce(sum(count), 0),
                      coalesce(sum(antecedent_count), 0), coalesce(sum(consequent_count), 0)
               FROM darm.rules WHERE model = %s"""
    if (actual := snapshot.conn.execute(query, [model.name]).fetchall()[0]) != expected:
        problems.append(f"darm.rules has {actual[0]:,} rules; a recount gives {expected[0]:,}, or other counts.")
    return Verification(
        model.name, [*problems, _REBUILD] if problems else [], tracked.baskets, len(counts), expected[0]
    )


def _compare_itemsets(
    snapshot: Snapshot, catalogue: Catalogue, view: str, expected: Baskets, counts: Int64s
) -> list[str]:
    query = f"""SELECT string_agg(array_send(items), ''), string_agg(int8send(count), '')
                FROM darm.{view} WHERE model = %s"""
    ((sent, sent_counts),) = snapshot.conn.execute(query, [snapshot.model.name], binary=True).fetchall()
    names, sizes = Values.from_arrays(sent)
    positions, firsts = names.factorize(mostly_distinct=False)
    actual = Baskets(offsets_of(sizes), positions)
    actual.recode(catalogue.codes_of_names(names.take(firsts).texts()))

    codes = content_codes(expected, actual)
    size = len(expected) + len(actual)
    wanted = np.bincount(codes[0], counts, size).astype(np.int64)
    found = np.bincount(codes[1], np.frombuffer(sent_counts or b"", ">i8"), size).astype(np.int64)
    wrong = np.flatnonzero(wanted != found)
    problems = [f"darm.{view} differs from a recount in {len(wrong):,} itemsets."] if len(wrong) else []
    for code in wrong[:_EXAMPLES]:
        side, side_codes = (expected, codes[0]) if wanted[code] else (actual, codes[1])
        items = sorted(catalogue.names[item] for item in side.take(side_codes == code).to_lists()[0])
        problems.append(f"{items}: the view has {found[code] or 'no row'}, a recount {wanted[code] or 'no row'}.")
    return problems


def _rule_totals(snapshot: Snapshot, catalogue: Catalogue, itemsets: Baskets, counts: Int64s) -> tuple[int, ...]:
    """How many rules there are, and the sums of the counts of their wholes, antecedents and consequents."""
    settings, ids = snapshot.model.settings, Ids.empty()
    ids.add_items(len(sort_by_name(itemsets, catalogue.names)))
    itemset_ids = ids.assign(itemsets)
    count_of = np.zeros(len(ids.last), np.int64)
    count_of[itemset_ids] = counts
    antecedents, consequents = ids.rules(itemsets, settings.max_consequent)
    whole, left, right = (
        np.repeat(counts, antecedents.sizes),
        count_of[antecedents.items],
        count_of[consequents.items],
    )
    numerator, denominator = bounded_ratio(settings.min_confidence).as_integer_ratio()
    holds = whole * denominator >= numerator * left
    return (int(holds.sum()), *(int(side[holds].sum()) for side in (whole, left, right)))
