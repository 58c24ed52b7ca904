"""Columns of text, bigint and float8 for `copy_rows`, which may hold NULLs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darm_pg.native import compiled
from darm_pg.native.arrays import Bytes, Int32s, Int64s, offsets_of

_NULL = b"\xff" * 4


@dataclass(frozen=True)
class Encoded:
    """Each row's value in COPY's binary form, which starts with its length."""

    data: Bytes
    starts: Int64s
    lengths: Int32s

    def take(self, rows: NDArray[Any]) -> Encoded:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def sizes(self) -> Int64s:
        return self.lengths.astype(np.int64)

    def put(self, buffer: Bytes, cursors: Int64s, rows: slice) -> None:
        compiled.values.copy_values(self.data, self.starts[rows], self.lengths[rows], buffer, cursors)
        cursors += self.lengths[rows]


def texts(values: Sequence[str | None]) -> Encoded:
    encoded = [_NULL if value is None else len(data := value.encode()).to_bytes(4) + data for value in values]
    lengths = np.fromiter(map(len, encoded), np.int32)
    return Encoded(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(lengths)[:-1], lengths)


def numbers(values: NDArray[Any]) -> Encoded:
    """Of 64 bits each. NaN stands for NULL."""
    fields = np.empty(len(values), [("length", ">i4"), ("value", values.dtype.newbyteorder(">"))])
    fields["length"], fields["value"] = np.where(np.isnan(values), -1, 8), values
    lengths = np.where(np.isnan(values), 4, 12).astype(np.int32)
    return Encoded(fields.view(np.uint8), 12 * np.arange(len(values)), lengths)
