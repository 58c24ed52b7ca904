"""Exact decimal numbers in arrays, for the sums of --value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darm_pg.native import compiled
from darm_pg.reading.wire import BadRow

MOST_DIGITS = 100
"""On either side of the point."""
# The digit of this weight counts the numbers that are past that limit. They matter only if their lines count.
_UNSUMMABLE = MOST_DIGITS // 4


@dataclass(frozen=True)
class Amounts:
    """Number i is the sum of digits[i, j] × 10,000 ^ (lowest + j). A sum's digits are not carried."""

    digits: NDArray[Any]
    lowest: int = 0

    @classmethod
    def from_numerics(cls, sent: bytes | None) -> Amounts:
        data, totals = np.frombuffer(sent or b"", np.uint8), np.zeros(2, np.int64)
        count = compiled.values.measure_numbers(data, _UNSUMMABLE, totals)
        lowest, highest = totals.tolist()
        digits = np.zeros((count, highest - lowest + 1), np.int32)
        compiled.values.split_numbers(data, _UNSUMMABLE, lowest, digits.shape[1], digits.ravel())
        return cls(digits.astype(np.int16), lowest)

    @classmethod
    def concatenate(cls, parts: Sequence[Amounts]) -> Amounts:
        lowest = min((part.lowest for part in parts), default=0)
        end = max((part.lowest + part.digits.shape[1] for part in parts), default=1)
        margins = [(part.lowest - lowest, end - part.lowest - part.digits.shape[1]) for part in parts]
        padded = [np.pad(p.digits, [(0, 0), m]) if any(m) else p.digits for p, m in zip(parts, margins, strict=True)]
        return cls(np.concatenate([np.empty((0, end - lowest), np.int16), *padded]), lowest)

    def take(self, positions: NDArray[Any]) -> Amounts:
        return Amounts(self.digits.take(positions, axis=0), self.lowest)

    def summed(self, groups: NDArray[Any], group_count: int, weights: NDArray[Any] | int = 1) -> Amounts:
        """Each group's weighted sum. Floats hold these whole numbers exactly up to 900 billion lines."""
        groups, factors = groups.astype(np.intp, copy=False), np.asarray(weights, np.float64)
        columns = [np.bincount(groups, column * factors, group_count) for column in self.digits.T]
        return Amounts(np.column_stack(columns).astype(np.int64), self.lowest)

    def decimals(self) -> list[Decimal]:
        if self.digits[:, _UNSUMMABLE - self.lowest :].any():
            raise BadRow(
                f"A row's --value is NaN or infinite, or has over {MOST_DIGITS} digits on one side of its point, so "
                "it cannot be summed. Correct the row, leave it out with --where, or round the value in a view."
            )
        powers = np.array([10_000**place for place in range(self.digits.shape[1])], object)
        return [Decimal(f"{whole}E{4 * self.lowest}") for whole in self.digits.astype(object) @ powers]
