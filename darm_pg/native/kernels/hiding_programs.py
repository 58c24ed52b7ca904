"""Kernels that set up the linear program over a few items. hiding/linear_programs.py explains it.

A *cell* is a subset of those items, written as bits.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from darm_pg.native.arrays import Flags, Floats, Int32s, Int64s
from darm_pg.native.kernels.common import kernel

Int16s: TypeAlias = NDArray[np.int16]


@kernel
def find_cells(child_offsets: Int64s, last_items: Int32s, released: Flags, items: Int32s, nodes: Int32s) -> int:
    """Give each cell its node if that is released, and else -1. The items are in ascending order."""
    nodes[:] = -1
    nodes[0] = 0
    for bit in range(len(items)):
        for cell in range(1 << bit):
            if nodes[cell] < 0:
                continue
            low, end = child_offsets[nodes[cell]], child_offsets[nodes[cell] + 1]
            high = end
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if last_items[middle] < items[bit] else (low, middle)
            if low < end and last_items[low] == items[bit] and released[low]:
                nodes[cell | 1 << bit] = low
    return 0


@kernel
def eliminate(
    known: Int32s, unknown: Int32s, limits: Int64s, table: Int16s, starts: Int32s, columns: Int32s, values: Floats
) -> int:
    """Solve each `known` cell's equation for that cell, which leaves a sparse row over the `unknown` ones.

    `limits` comes in as each cell's released count, and `table` has a row for each cell. Returns the number of values.
    """
    width = len(unknown)
    for cell in known:
        row = table[cell * width : (cell + 1) * width]
        for column in range(width):
            row[column] = unknown[column] & cell == cell
    bit = 1
    while bit < len(limits):
        for cell in known:
            if cell & bit:
                limits[cell ^ bit] -= limits[cell]
                row, below = table[cell * width : (cell + 1) * width], table[(cell ^ bit) * width :]
                for column in range(width):
                    below[column] -= row[column]
        bit *= 2
    filled = 0
    for at in range(len(known)):
        starts[at], row = filled, table[known[at] * width : (known[at] + 1) * width]
        for column in range(width):
            columns[filled], values[filled] = column, row[column]
            filled += row[column] != 0
    return filled
