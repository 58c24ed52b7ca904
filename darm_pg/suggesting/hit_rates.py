"""Hit rates at many lines at once. `suggest` cannot call darm.recommend, as it needs no schema and writes nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from darm_pg.evaluating.cases import CART_SIZES, Case, Kind
from darm_pg.evaluating.counts import PairCounts
from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.native.arrays import offsets_of
from darm_pg.results.leaders import Lists, NameOrder
from darm_pg.results.list_tables import PARTNERS
from darm_pg.results.partners import weights

K = 10


class HitRates:
    def __init__(self, counts: PairCounts, cases: Sequence[Case]) -> None:
        segments, names, item_counts = counts.items.segments, counts.items.names, counts.item_counts
        segment_names = [segment.name for segment in counts.segments]
        items, self._case_count = np.arange(len(names), dtype=np.int32), len(cases)
        order = NameOrder.of(items, names)
        self._by_name, self._popularity = order.ranks, inverse(np.lexsort((order.ranks, -item_counts)), len(names))

        # A segment's best-sellers are one more list, with no weight, that each of its carts brings along.
        partners = Lists.empty(items).merged(counts.pairs, order, PARTNERS.shown)
        best_sellers = Lists.empty(np.arange(len(segment_names), dtype=np.int32))
        best_sellers = best_sellers.merged(counts.all_items, order, K + CART_SIZES["cart"])
        own_weights = weights(partners.counts, item_counts.repeat(partners.sizes), item_counts[partners.members])
        self._members = np.append(partners.members, best_sellers.members)
        self._counts = np.append(partners.counts, best_sellers.counts)
        self._weights = np.append(own_weights, np.zeros(len(best_sellers.members)))
        offsets = offsets_of(np.append(partners.sizes, best_sellers.sizes))
        self._lists = Baskets(offsets, np.arange(offsets[-1], dtype=np.int32))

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
        keys = np.repeat(case_of_item, evidence.sizes) << 32 | self._members[evidence.items]
        is_outside = ~np.isin(keys, case_of_item << 32 | carts.items)
        candidates, candidate_of = np.unique(keys[is_outside], return_inverse=True)
        case, item, used = candidates >> 32, candidates & 0xFFFFFFFF, evidence.items[is_outside]
        is_hidden = item == self._hidden[case]
        by_name, by_sales = (order[item] < order[self._hidden[case]] for order in (self._by_name, self._popularity))
        rates = []
        for line in lines:
            scores = np.bincount(candidate_of, self._weights[used] * (self._counts[used] >= line))
            to_beat = np.bincount(case, scores * is_hidden)[case]
            ahead = np.bincount(case, (scores > to_beat) | (scores == to_beat) & np.where(scores, by_name, by_sales))
            rates.append(int((ahead[case[is_hidden]] < K).sum()) / self._case_count)
        return rates
