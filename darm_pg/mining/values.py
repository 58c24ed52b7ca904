"""Many values of one column, as the bytes that PostgreSQL sent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darm_pg.native import compiled
from darm_pg.native.arrays import Bytes, Flags, Int32s, Int64s, concatenated, hash_table, offsets_of


@dataclass(frozen=True)
class Values:
    """Value i is data[starts[i]:][:lengths[i]]; a length of -1 is NULL."""

    data: Bytes
    starts: Int64s
    lengths: Int32s

    @classmethod
    def from_arrays(cls, sent: bytes | None) -> tuple[Values, Int32s]:
        """The elements of consecutive `array_send` results, flattened, and each array's size."""
        data = np.frombuffer(sent or b"", np.uint8)
        # An element takes at least 4 bytes and an array 12; the pages that stay unused cost nothing.
        starts, lengths = np.empty(len(data) // 4, np.int64), np.empty(len(data) // 4, np.int32)
        sizes = np.empty(len(data) // 12, np.int32)
        sizes = sizes[: compiled.values.split_arrays(data, starts, lengths, sizes)].copy()
        return cls(data, starts[: sizes.sum()], lengths[: sizes.sum()]), sizes

    @classmethod
    def from_terminated(cls, sent: bytes | None) -> Values:
        """Texts that each end in a zero byte. The byte 255 stands for NULL."""
        data = np.frombuffer(sent or b"", np.uint8)
        ends = np.flatnonzero(data == 0)
        starts = np.append(0, ends + 1)[:-1]
        return cls(data, starts, np.where(data[starts] == 255, -1, ends - starts).astype(np.int32))

    @classmethod
    def from_integers(cls, integers: Int64s) -> Values:
        """As PostgreSQL would send them as bigint."""
        return cls.from_segments(np.arange(len(integers) + 1), integers.astype(">i8"))

    @classmethod
    def from_segments(cls, offsets: Int64s, array: NDArray[Any]) -> Values:
        """Each segment of an array as one value."""
        starts = offsets * array.itemsize
        return cls(array.view(np.uint8), starts[:-1], np.diff(starts).astype(np.int32))

    @classmethod
    def concatenate(cls, parts: Sequence[Values]) -> Values:
        shifts = offsets_of(np.array([len(part.data) for part in parts], np.int64))
        return cls(
            concatenated([part.data for part in parts], np.uint8),
            concatenated([part.starts + shift for part, shift in zip(parts, shifts, strict=False)], np.int64),
            concatenated([part.lengths for part in parts], np.int32),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, positions: NDArray[Any]) -> Values:
        """A compact copy of some values, none of them NULL."""
        lengths = self.lengths[positions]
        offsets = offsets_of(lengths)
        data = np.empty(offsets[-1], np.uint8)
        compiled.values.copy_values(self.data, self.starts[positions], lengths, data, offsets)
        return Values(data, offsets[:-1], lengths)

    def mark_changes(self, changed: Flags) -> None:
        compiled.values.mark_changes(self.data, self.starts, self.lengths, changed)

    def factorize(self, *, mostly_distinct: bool = True) -> tuple[Int32s, Int32s]:
        """A code for each value, -1 for NULL, and where each code first occurs."""
        codes = np.empty(len(self), np.int32)
        capacity = len(self) if mostly_distinct else 4096
        while True:
            firsts = np.empty(capacity, np.int32)
            table = hash_table(capacity)
            distinct = compiled.values.factorize(self.data, self.starts, self.lengths, table, codes, firsts)
            if distinct >= 0:
                return codes, firsts[:distinct]
            capacity *= 8

    def hashes(self) -> Int64s:
        hashes = np.empty(len(self), np.int64)
        compiled.values.hash_values(self.data, self.starts, self.lengths, hashes)
        return hashes

    def fixed_order(self) -> Int64s:
        """An order of distinct values that depends on them alone, and not on the order that they are in."""
        hashes = self.hashes()
        order = np.argsort(hashes)
        is_tied = np.diff(hashes[order]) == 0
        tied = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
        order[tied] = sorted(order[tied], key=lambda i: (hashes[i], self.take(np.array([i])).data.tobytes()))
        return order

    def texts(self, *, integers: bool = False) -> list[str]:
        if integers and len(self):
            digits = self.take(np.arange(len(self))).data  # All have the width of their type.
            return list(map(str, digits.view(f">i{self.lengths[0]}").tolist()))
        data, ends = self.data.tobytes(), self.starts + self.lengths
        return [data[start:end].decode() for start, end in zip(self.starts.tolist(), ends.tolist(), strict=True)]
