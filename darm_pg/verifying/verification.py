"""Compares the public views with a recount, row by row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from darm_pg.capture.snapshot import Snapshot, in_snapshot
from darm_pg.db.connection import Database, joined, pin_settings
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.miner import Explosion
from darm_pg.native import kernel_cache
from darm_pg.native.arrays import Int64s, concatenated
from darm_pg.output import counted
from darm_pg.progress import step
from darm_pg.verifying.recount import Recount, recount
from darm_pg.verifying.spelling import Speller, column_batches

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
    """Recount the source as it stood at the last run, changing nothing."""
    kernel_cache.compile_worker_kernels()
    return in_snapshot(database, model, _verify, lock="none")


def _verify(snapshot: Snapshot) -> Verification:
    model, state = snapshot.model, snapshot.model.state
    if snapshot.interruption or not state:
        problem = f"The results are stale and cannot be compared ({snapshot.interruption}). Run `darm-pg run` first."
        return Verification(model.name, [problem])
    speller = Speller(snapshot.conn, model.source)
    try:
        expected = recount(snapshot, state.window, speller)
    except Explosion:
        return Verification(model.name, ["A recount finds more itemsets than --max-itemsets allows.", _REBUILD])
    pin_settings(snapshot.conn)
    step("Comparing the views")
    comparison = _Comparison(snapshot, speller, expected)
    batches = list(expected.rules(model.settings))
    antecedents, consequents, wholes = (concatenated([batch[i] for batch in batches], np.int64) for i in range(3))
    problems = [*comparison.of_baskets(), *comparison.of_items()]
    for view, chosen in (
        ("frequent_itemsets", expected.is_frequent),
        ("semi_frequent_itemsets", ~expected.is_frequent),
    ):
        places = np.flatnonzero(chosen)
        problems += comparison.of_view(view, {"items": places}, {"count": places})
    problems += comparison.of_view(
        "rules",
        {"antecedent": antecedents, "consequent": consequents},
        {"count": wholes, "antecedent_count": antecedents, "consequent_count": consequents},
    )
    totals = sum(expected.segment_baskets.values()), len(expected.itemsets), len(wholes)
    return Verification(model.name, [*problems, _REBUILD] if problems else [], *totals)


class _Comparison:
    def __init__(self, snapshot: Snapshot, speller: Speller, expected: Recount) -> None:
        self._conn, self._model, self._speller, self._expected = snapshot.conn, snapshot.model.name, speller, expected

    def of_baskets(self) -> Iterator[str]:
        ((total,),) = self._rows("status", "baskets")
        if total != (wanted := sum(self._expected.segment_baskets.values())):
            yield f"The model has {counted(total, 'basket')}, but a recount finds {wanted:,}."
        rows = [row for row in self._rows("segments", "segment", "baskets") if row[1]]
        codes = self._speller.segment_codes([segment for segment, _ in rows]).tolist()
        actual = [(code, baskets) for code, (_, baskets) in zip(codes, rows, strict=True)]
        names = self._speller.segment_names
        yield from _differences("segments", actual, self._expected.segment_baskets.items(), lambda c: repr(names[c]))

    def of_items(self) -> Iterator[str]:
        rows, expected = self._rows("items", "segment", "item", "count", "value"), self._expected
        keys = self._speller.keys([row[0] for row in rows], [row[1] for row in rows]).tolist()
        values = expected.values

        def described(key: int) -> str:
            return self._speller.describe(np.array([key]))

        counts = zip(expected.keys.tolist(), expected.item_counts.tolist(), strict=True)
        yield from _differences("items", zip(keys, (row[2] for row in rows), strict=True), counts, described)
        if values is not None:
            actual = zip(keys, (Fraction(row[3] or 0) for row in rows), strict=True)
            yield from _differences("items.value", actual, values.items(), described)

    def of_view(self, view: str, sets: dict[str, Int64s], counts: dict[str, Int64s]) -> Iterator[str]:
        """For each of the view's columns, the places of the itemsets whose items or counts it should hold."""
        actual_sets, actual_counts = self._read(view, list(sets), list(counts))
        actual = _sorted([*map(self._expected.places, actual_sets), *actual_counts])
        wanted = _sorted([*sets.values(), *(self._expected.counts[places] for places in counts.values())])
        if np.array_equal(actual, wanted):
            return

        def described(places: tuple[int, ...]) -> str:
            if min(places) < 0:
                return "Items that a recount does not find together often enough"
            each = self._expected.itemsets.take(np.array(places)).to_lists()
            return " ⇒ ".join(self._speller.describe(self._expected.keys[ranks]) for ranks in each)

        def pairs(rows: NDArray[Any]) -> Iterator[tuple[Any, Any]]:
            return ((tuple(row[: len(sets)]), " / ".join(map(str, row[len(sets) :]))) for row in rows.tolist())

        yield from _differences(view, pairs(actual), pairs(wanted), described)

    def _read(self, view: str, sets: list[str], counts: list[str]) -> tuple[list[Baskets], list[Int64s]]:
        """Items become ranks, and those that the recount lacks the rank after the last."""
        arrays = [sql.SQL("array_send({})").format(sql.Identifier(name)) for name in sets]
        query = self._select(view, [*arrays, *map(sql.Identifier, [*counts, "segment"])])
        keys = np.append(self._expected.keys, np.iinfo(np.int64).max)
        order = np.argsort(keys).astype(np.int32)
        set_parts: list[list[Baskets]] = [[] for _ in sets]
        count_parts: list[list[Int64s]] = [[] for _ in counts]
        for *columns, segments in column_batches(self._conn, query):
            for parts, column in zip(set_parts, columns, strict=False):
                part, own_keys = self._speller.sets(segments, column)
                ranks = order[np.searchsorted(keys, own_keys, sorter=order)]
                part.recode(np.where(keys[ranks] == own_keys, ranks, order[-1]))
                parts.append(part)
            for numbers, column in zip(count_parts, columns[len(sets) :], strict=True):
                numbers.append(np.array(column, np.int64))
        return list(map(Baskets.drain, set_parts)), [concatenated(parts, np.int64) for parts in count_parts]

    def _rows(self, view: str, *columns: str) -> list[tuple[Any, ...]]:
        return self._conn.execute(self._select(view, list(map(sql.Identifier, columns)))).fetchall()

    def _select(self, view: str, columns: Sequence[sql.Composable]) -> sql.Composed:
        query = sql.SQL("SELECT {} FROM {} WHERE model = {}")
        return query.format(joined(columns), sql.Identifier("darm", view), self._model)


def _sorted(columns: list[Int64s]) -> NDArray[np.int64]:
    """Rows in the order of their first two columns, which tell them apart."""
    return np.column_stack(columns)[np.argsort(columns[0] << 32 | columns[1])]


def _differences(view: str, actual: Any, wanted: Any, described: Callable[[Any], str]) -> Iterator[str]:
    """Both sides are pairs of a key and what is said of it."""
    found, right = Counter(actual), Counter(wanted)
    surplus, missing = dict((found - right).keys()), dict((right - found).keys())
    if keys := list(surplus | missing):
        yield f"darm.{view} differs from a recount in {counted(len(keys), 'row')}."
    for key in keys[:_EXAMPLES]:
        yield f"{described(key)}: the view has {surplus.get(key, 'no row')}, a recount {missing.get(key, 'no row')}."
