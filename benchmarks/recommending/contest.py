"""Splits a shop's baskets, draws the cases, and counts a recommender's hits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from benchmarks.baskets import Baskets
from benchmarks.recommending.rivals import RIVALS, Setting
from benchmarks.recommending.shops import matrix
from darm_pg.evaluating.cases import CART_SIZES, Case, draw_cases
from darm_pg.mining import baskets as mining
from darm_pg.reading.naming import Items

K = 10
VALIDATION_CASES, TEST_CASES = 3000, 6000


@dataclass
class Split:
    """The last tenth of some baskets as cases, and the others to learn from."""

    earlier: Baskets
    later: Baskets
    cases: list[Case]
    item_count: int

    @classmethod
    def of(cls, baskets: Baskets, item_count: int, case_count: int) -> Split:
        cut = baskets.size - baskets.size // 10
        later = baskets.part(cut, baskets.size)
        items = Items(list(map(str, range(item_count))), np.zeros(item_count, np.int32), [None])
        cases = draw_cases(mining.Baskets(*later), items, case_count, reuse=True)
        return cls(baskets.part(0, cut), later, cases, item_count)

    def hits(self, rival: str, settings: list[Setting]) -> dict[Setting, NDArray[np.bool_]]:
        """For each setting, a row for pages and one for carts: whether each hidden item is among the first K."""
        baskets = matrix(self.earlier, self.item_count)
        carts = [
            matrix(Baskets.of([map(int, case.cart(kind)) for case in self.cases]), self.item_count)
            for kind in CART_SIZES
        ]
        best_sellers = np.argsort(-baskets.sum(axis=0), kind="stable")
        return {
            setting: np.array([self._found(*both, best_sellers) for both in zip(scores, carts, strict=True)])
            for setting, scores in RIVALS[rival][0](baskets, carts, settings)
        }

    def _found(self, scores: csr_array, carts: csr_array, best_sellers: NDArray[np.intp]) -> list[bool]:
        """Ties go to the commoner item, and best-sellers fill what is left."""
        place, found = np.argsort(best_sellers), []
        fill = best_sellers[: K + CART_SIZES["cart"]].tolist()
        for row, case in enumerate(self.cases):
            span, cart = slice(*scores.indptr[row : row + 2]), carts.indices[slice(*carts.indptr[row : row + 2])]
            items, values = scores.indices[span], scores.data[span]
            least = np.partition(values, -len(fill))[-len(fill)] if len(values) > len(fill) else 0
            leading = (values >= least) & (values > 0)
            items, values = items[leading], values[leading]
            ranked = dict.fromkeys(items[np.lexsort((place[items], -values))].tolist() + fill)
            for item in cart.tolist():
                ranked.pop(item, None)
            found.append(int(case.hidden) in list(ranked)[:K])
        return found


def tuned_hits(rival: str, validation: Split, test: Split) -> tuple[list[Setting], NDArray[np.bool_]]:
    """The settings that do best in validation, one for pages and one for carts, and their hits in the test."""
    tried = validation.hits(rival, RIVALS[rival][1])
    best = [max(tried, key=lambda setting: tried[setting][row].sum()) for row in range(len(CART_SIZES))]
    hits = test.hits(rival, list(set(best)))
    return best, np.array([hits[setting][row] for row, setting in enumerate(best)])
