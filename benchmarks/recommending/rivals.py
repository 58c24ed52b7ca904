"""The simple recommenders that are hardest to beat. Each yields its settings, and scores for each matrix of carts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from scipy.linalg.lapack import spotrf, spotri
from scipy.sparse import csr_array, diags_array, vstack

Setting = tuple[float, ...]
Scored = Iterator[tuple[Setting, list[csr_array]]]
# EASE inverts a dense matrix with a row and a column per item, so it gets the commonest ones.
EASE_ITEMS = 8000


def _largest(matrix: csr_array, k: int) -> csr_array:
    """Each row's k largest entries."""
    kept = [
        start + np.argpartition(matrix.data[start:end], -k)[-k:] if end - start > k else np.arange(start, end)
        for start, end in pairwise(matrix.indptr.tolist())
    ]
    places, offsets = np.concatenate(kept), np.cumsum([0, *map(len, kept)], dtype=np.int32)
    return csr_array((matrix.data[places], matrix.indices[places], offsets), matrix.shape)


def _together(baskets: csr_array, carts: Sequence[csr_array], basket_weights: np.ndarray | None = None) -> csr_array:
    """How often two different items meet, in the rows that the carts will read."""
    wanted = diags_array((sum(cart.sum(axis=0) for cart in carts) > 0).astype(np.float32))
    weighted = baskets if basket_weights is None else diags_array(basket_weights) @ baskets
    together = (wanted @ baskets.T).tocsr() @ weighted
    together.data[together.indices == _by_row(together, np.arange(together.shape[0], dtype=np.int32))] = 0
    return together


def _by_row(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    return np.repeat(values, np.diff(matrix.indptr))


def _with(matrix: csr_array, data: np.ndarray) -> csr_array:
    return csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def _grouped(settings: Iterable[Setting], shared: int) -> dict[Setting, list[Setting]]:
    """By their first values, on which the costly step depends."""
    groups: dict[Setting, list[Setting]] = {}
    for setting in settings:
        groups.setdefault(setting[:shared], []).append(setting)
    return groups


def best_sellers(baskets: csr_array, carts: Sequence[csr_array], settings: Sequence[Setting]) -> Scored:
    """No scores: best-sellers fill every recommender's gaps."""
    yield (), [csr_array(cart.shape, dtype=np.float32) for cart in carts]


def cosine(baskets: csr_array, carts: Sequence[csr_array], settings: Sequence[Setting]) -> Scored:
    """Item neighbours by cosine with shrinkage. A share above 0.5 is the asymmetric cosine."""
    counts, together = baskets.sum(axis=0) + np.float32(1e-6), _together(baskets, carts)
    for (share, shrink), group in _grouped(settings, 2).items():
        norms = _by_row(together, counts**share) * (counts ** (1 - share))[together.indices]
        yield from _neighbours(_with(together, together.data / (norms + shrink)), carts, group)


def rp3beta(baskets: csr_array, carts: Sequence[csr_array], settings: Sequence[Setting]) -> Scored:
    """A walk from item to basket to item, each step to the power alpha, over popularity to the power beta."""
    counts = baskets.sum(axis=0) + np.float32(1e-6)
    for (alpha,), same_alpha in _grouped(settings, 1).items():
        walks = _together(baskets, carts, np.maximum(baskets.sum(axis=1), 1) ** -alpha)
        walks.data *= _by_row(walks, counts**-alpha)
        for (_, beta), group in _grouped(same_alpha, 2).items():
            yield from _neighbours(_with(walks, walks.data * (counts**-beta)[walks.indices]), carts, group)


def _neighbours(similarity: csr_array, carts: Sequence[csr_array], settings: Sequence[Setting]) -> Scored:
    """A setting's last value is the number of neighbours that an item keeps."""
    for setting in sorted(settings, reverse=True):
        similarity = _largest(similarity, int(setting[-1]))
        yield setting, [cart @ similarity for cart in carts]


def basket_knn(baskets: csr_array, carts: Sequence[csr_array], settings: Sequence[Setting]) -> Scored:
    """The items of the baskets that are nearest to the cart by cosine, with items weighted by IDF to some power."""
    baskets = baskets[baskets.sum(axis=1) > 1]
    idf = np.log1p(baskets.shape[0] / (1 + baskets.sum(axis=0)))
    for (idf_power,), group in _grouped(settings, 1).items():
        weighted = baskets @ diags_array(idf**idf_power)
        holders = (diags_array(weighted.sum(axis=1) ** -0.5) @ weighted).T.tocsr()
        most = int(max(k for _, k, _ in group))
        nearest = [
            vstack([_largest(cart[row : row + 500] @ holders, most) for row in range(0, cart.shape[0], 500)], "csr")
            for cart in carts
        ]
        for setting in sorted(group, reverse=True):
            _, k, power = setting
            nearest = [_largest(near, int(k)) for near in nearest]
            yield setting, [near.power(power) @ baskets for near in nearest]


def ease(baskets: csr_array, carts: Sequence[csr_array], settings: Sequence[Setting]) -> Scored:
    """Ridge regression of each item on the others (Steck 2019)."""
    head = np.argsort(-baskets.sum(axis=0), kind="stable")[:EASE_ITEMS].astype(np.int32)
    gram = (baskets[:, head].T @ baskets[:, head]).toarray(order="F")
    for (ridge,) in settings:
        inverse = gram.copy(order="F")
        inverse[np.diag_indices(len(head))] += ridge
        inverse = spotri(spotrf(inverse, overwrite_a=True)[0], overwrite_c=True)[0].T
        diagonal = inverse.diagonal().copy()
        inverse += inverse.T  # LAPACK fills one triangle. The diagonal only scores items that are in the cart.
        inverse /= -diagonal
        yield (ridge,), [_leaders(cart[:, head] @ inverse, head, cart.shape) for cart in carts]


def _leaders(scores: np.ndarray, items: np.ndarray, shape: tuple[int, int], k: int = 30) -> csr_array:
    best = np.argpartition(scores, -k)[:, -k:]
    data = np.take_along_axis(scores, best, 1).clip(0)
    return csr_array((data.ravel(), items[best].ravel(), np.arange(len(scores) + 1) * k), shape)


RIVALS: dict[str, tuple[Callable[..., Scored], list[Setting]]] = {
    "Best-sellers": (best_sellers, [()]),
    "Cosine": (cosine, list(product((0.5, 0.75, 0.9), (0, 20, 200), (20, 100, 500)))),
    "RP3β": (rp3beta, list(product((0.3, 0.6, 1.0), (0, 0.2, 0.4, 0.6), (20, 100, 500)))),
    "Basket kNN": (basket_knn, list(product((0, 2), (100, 500, 2000), (1, 3)))),
    "EASE": (ease, [(10,), (30,), (100,), (300,), (1000,), (3000,)]),
}
