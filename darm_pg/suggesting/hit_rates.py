"""Hit rates at many lines at once. `suggest` cannot call darm.recommend, as it needs no schema and writes nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from darm_pg.evaluating.cases import CART_SIZES, Case, Kind
from darm_pg.evaluating.counts import Counts
from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.native.arrays import Int32s, offsets_of
from darm_pg.results.leaders import Entries, in_order, name_order, places
from darm_pg.results.partners import PARTNERS, weights

K = 10


class HitRates:
    def __init__(self, counts: Counts, cases: Sequence[Case]) -> None:
        segments, names, item_counts = counts.items
        segment_names = [segment.name for segment in counts.segments]
        self._case_count, self._item_count = len(cases), len(names)
        self._by_name = by_name = name_order(names)
        self._popularity = inverse(in_order(np.zeros_like(item_counts), item_counts, by_name), len(names))

        # A segment's best-sellers are one more list, with no weight, that each of its carts brings along.
        partners = _leading(counts.pairs, by_name, PARTNERS.shown)
        best_sellers = _leading(counts.all_items, by_name, K + CART_SIZES["cart"])
        self._entries = partners + Entries(best_sellers.owner + len(names), best_sellers.member, best_sellers.count)
        self._weights = np.zeros(len(self._entries.owner))
        own_counts = (item_counts[partners.owner], item_counts[partners.member])
        self._weights[: len(partners.owner)] = weights(partners.count, *own_counts)
        sizes = np.bincount(self._entries.owner, minlength=len(names) + len(segment_names))
        self._lists = Baskets(offsets_of(sizes), np.arange(len(self._weights), dtype=np.int32))

        owners = [*zip((segment_names[code] for code in segments.tolist()), names, strict=True)]
        code_of = {key: code for code, key in enumerate([*owners, *((name, None) for name in segment_names)])}
        self._hidden = np.array([code_of.get((case.segment, case.hidden), -1) for case in cases])
        self._carts = {
            kind: Baskets.from_lists(
                [code_of[case.segment, item] for item in (*case.cart(kind), None) if (case.segment, item) in code_of]
                for case in cases
            )
            for kind in CART_SIZES
        }

    def at(self, lines: Sequence[int], kind: Kind) -> list[float]:
        """The share of the cases whose hidden item is among K recommendations, if each line is the frequent one."""
        carts = self._carts[kind]
        case_of_item = np.repeat(np.arange(self._case_count), carts.sizes)
        evidence = self._lists.take(carts.items)
        keys = np.repeat(case_of_item, evidence.sizes) << 32 | self._entries.member[evidence.items]
        is_outside = ~np.isin(keys, case_of_item << 32 | carts.items)
        candidates, candidate_of = np.unique(keys[is_outside], return_inverse=True)
        case, item, used = candidates >> 32, candidates & 0xFFFFFFFF, evidence.items[is_outside]
        is_hidden = item == self._hidden[case]
        by_name, by_sales = (order[item] < order[self._hidden[case]] for order in (self._by_name, self._popularity))
        rates = []
        for line in lines:
            scores = np.bincount(candidate_of, self._weights[used] * (self._entries.count[used] >= line))
            to_beat = np.bincount(case, scores * is_hidden)[case]
            ahead = np.bincount(case, (scores > to_beat) | (scores == to_beat) & np.where(scores, by_name, by_sales))
            rates.append(int((ahead[case[is_hidden]] < K).sum()) / self._case_count)
        return rates


def _leading(entries: Entries, by_name: Int32s, length: int) -> Entries:
    entries = entries.take(in_order(entries.owner, entries.count, by_name[entries.member]))
    return entries.take(places(entries.owner) < length)
