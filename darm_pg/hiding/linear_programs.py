"""The most that the released counts of a few items prove of a secret among them, as a linear program.

Ten items sort the baskets into 1,024 cells, by which of the ten they hold; a cell is written as bits. An itemset's
count is the sum of the cells that contain it. The program fills the cells so that each released count comes out
right, with as few baskets as possible in those that contain the secret. Such a filling is an *alibi*: for all that
those counts show, the secret could be that rare.

HiGHS works in floats, so its word is never taken. Only an alibi that holds in exact arithmetic gives a bound.
"""

from __future__ import annotations

import math
import threading
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darm_pg.errors import DarmError
from darm_pg.hiding.lattice import Lattice
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Floats, Int32s, Int64s

BigIntegers: TypeAlias = NDArray[np.object_]

# Presolving and scaling take longer than solving. With one thread each, several programs can be solved at once.
_OPTIONS = {"output_flag": False, "presolve": "off", "simplex_scale_strategy": 0, "threads": 1}
_NOISE = 1e-7
_BITS_PER_ROUND = 28
_solvers = threading.local()


class Proof(NamedTuple):
    bound: Fraction
    """The secret's count in the alibi. If none could be confirmed it is N, as though everything were proved."""
    nodes: Int32s
    """The released itemsets that the bound rests on."""
    choices: int
    """How many it could have used."""


class _Optimum(NamedTuple):
    prices: Floats
    """For each row, how the value moves with its limit."""
    filled: Int64s
    """The columns that may be above zero. They solve `equations @ x = limits`, the rows that are tight."""
    equations: Int64s
    limits: Int64s


def best_proof(lattice: Lattice, released: Flags, items: Int32s, secret: list[int]) -> Proof:
    """`items` is in ascending order, and includes those of the secret."""
    nodes = np.empty(1 << len(items), np.int32)
    compiled.hiding_programs.find_cells(*lattice.tree, released, items, nodes)
    known, unknown = (np.flatnonzero(chosen).astype(np.int32) for chosen in (nodes >= 0, nodes < 0))
    secret_cell = (1 << np.searchsorted(items, secret)).sum()
    counts = lattice.counts[nodes]
    optimum = _minimized(known, unknown, counts, unknown & secret_cell == secret_cell)

    # Fill the unknown cells. The released counts then fix the others, and no cell may be negative.
    numerators, scale = _solved_exactly(optimum.equations, optimum.limits)
    fits = max(scale * lattice.baskets, int(np.abs(numerators).max(initial=0))) * len(nodes) ** 2 < 2**63
    cells = np.zeros(len(nodes), np.int64 if fits else object)
    cells[unknown[optimum.filled]] = numerators
    sums = _superset_sums(cells, 1)
    others = _superset_sums(np.where(nodes >= 0, counts.astype(cells.dtype) * scale - sums, 0), -1)
    if min(cells.min(), others.min()) < 0:
        return Proof(Fraction(lattice.baskets), nodes[known[1:]], len(known))

    prices = np.zeros(len(nodes))
    if optimum.prices.any():  # From a price for each row to one for each count; reversed, supersets are subsets.
        prices[known] = optimum.prices
        prices = _superset_sums(prices[::-1], -1)[::-1]
    used = known[1:][np.abs(prices[known[1:]]) > _NOISE]
    if sums[secret_cell] and not len(used):  # The prices are floats too. There must be something to withhold.
        used = known[1:]
    return Proof(Fraction(int(sums[secret_cell]), scale), nodes[used], len(known))


def _minimized(known: Int32s, unknown: Int32s, counts: Int64s, costs: Flags) -> _Optimum:
    """Only the unknown cells are variables, and a row keeps each known one from falling below zero.

    The solver thus starts with all of them empty, which on sparse data is a few steps from the end.
    """
    import highspy

    if not (highs := getattr(_solvers, "highs", None)):
        highs = _solvers.highs = highspy.Highs()
        for option, value in _OPTIONS.items():
            highs.setOptionValue(option, value)
    height, width, limits = len(known), len(unknown), counts.copy()
    table, starts = np.empty((len(counts), width), np.int16), np.empty(height, np.int32)
    columns, values = np.empty(height * width + 1, np.int32), np.empty(height * width + 1)
    size = compiled.hiding_programs.eliminate(known, unknown, limits, table.ravel(), starts, columns, values)
    highs.passModel(
        *(width, height, size, highspy.MatrixFormat.kRowwise, highspy.ObjSense.kMinimize, 0.0, costs.astype(float)),
        *(np.zeros(width), np.full(width, np.inf), np.full(height, -np.inf), limits[known].astype(float)),
        *(starts, columns[:size], values[:size], np.zeros(width, np.int32)),
    )
    highs.run()
    if (status := highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
        raise DarmError(
            f"HiGHS could not solve one of the audit's programs ({status.name}), so nothing was changed. "
            "Please report this fault."
        )
    basis = highs.getBasicVariables()[1]  # Row r stands in it as −1 − r.
    filled, tight = basis[basis >= 0], np.delete(known, -1 - basis[basis < 0])
    prices = np.array(highs.getSolution().row_dual) if highs.getObjectiveValue() > _NOISE else np.zeros(height)
    return _Optimum(prices, filled, table[tight][:, filled].astype(np.int64), limits[tight])


def _solved_exactly(equations: Int64s, limits: Int64s) -> tuple[Int64s | BigIntegers, int]:
    """Numerators and their denominator. Each exact residual gives more digits, and a continued fraction ends it."""
    inverse = np.linalg.inv(equations)
    digits = np.rint(inverse @ limits).astype(np.int64)
    if not (residual := limits - equations @ digits).any():
        return digits, 1
    size = math.ceil(np.linalg.slogdet(equations).logabsdet / math.log(2)) + 1  # In bits, of any denominator.
    fixed, unit = digits.astype(object), 1
    while unit.bit_length() < 2 * size + _BITS_PER_ROUND:
        residual <<= _BITS_PER_ROUND
        digits = np.rint(inverse @ residual).astype(np.int64)
        residual -= equations @ digits
        fixed, unit = (fixed << _BITS_PER_ROUND) + digits, unit << _BITS_PER_ROUND
    scale = 1
    for value in fixed:
        if (value * scale + (slack := scale << 8)) % unit > 2 * slack:
            scale *= Fraction(value * scale, unit).limit_denominator(1 << size).denominator
    return (fixed * scale + unit // 2) // unit, scale


def _superset_sums(cells: NDArray[Any], sign: int) -> NDArray[Any]:
    """For each cell, the sum over those that contain it; with sign −1, the inverse of that."""
    result = cells.copy()
    for bit in range(len(cells).bit_length() - 1):
        halves = result.reshape(-1, 2, 1 << bit)
        (np.add if sign > 0 else np.subtract)(halves[:, 0], halves[:, 1], out=halves[:, 0])
    return result
