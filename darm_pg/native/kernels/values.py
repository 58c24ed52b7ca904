"""Kernels on byte strings: value i is data[starts[i]:][:lengths[i]], and a length of -1 is NULL."""

from __future__ import annotations

from darm_pg.native.arrays import Bytes, Flags, Int32s, Int64s
from darm_pg.native.kernels.common import cast_int, helper, kernel, read_int32, scrambled


@kernel
def split_arrays(data: Bytes, starts: Int64s, lengths: Int32s, sizes: Int32s) -> int:
    """Find the elements of consecutive arrays in PostgreSQL's binary form; return how many arrays."""
    at = arrays = element = 0
    while at < len(data):
        dimensions = read_int32(data, at)
        at += 12
        size = min(dimensions, 1)
        for _ in range(dimensions):
            size *= read_int32(data, at)
            at += 8
        for _ in range(size):
            length = read_int32(data, at)
            starts[element], lengths[element] = at + 4, length
            at += 4 + max(length, 0)
            element += 1
        sizes[arrays] = size
        arrays += 1
    return arrays


@helper
def _read_int64(data: Bytes, at: int) -> int:
    return read_int32(data, at) << 32 | read_int32(data, at + 4) & 0xFFFFFFFF


@kernel
def split_pairs(
    data: Bytes, table: Int32s, numbers: Int64s, keys: Int64s, run_sizes: Int32s, items: Int32s, totals: Int64s
) -> int:
    """Read the integer pairs of `reading.wire` into runs of one key, and each item's position in `numbers`.

    `totals` gets the numbers of runs, lines and distinct items. Returns 1 if `numbers` is too short.
    """
    at = runs = lines = distinct = run_size = previous = 0
    mask = len(table) - 1
    while at < len(data):
        pair = data[at:]
        if pair[0] < 128:
            key, number, at = read_int32(pair, 0), read_int32(pair, 4), at + 8
        else:
            key, number, at = _read_int64(pair, 1), _read_int64(pair, 9), at + 17
        is_new = (key != previous) | (lines == 0)
        runs, run_size, previous = runs + is_new, 1 if is_new else run_size + 1, key
        keys[runs - 1], run_sizes[runs - 1], items[lines] = key, run_size, -1
        if pair[0] != 255:
            slot = (number + scrambled(number >> 12)) & mask  # Neighbouring numbers never collide.
            while table[slot] >= 0 and numbers[table[slot]] != number:
                slot = (slot + 4099) & mask
            if table[slot] < 0:
                if distinct == len(numbers):
                    return 1
                table[slot], numbers[distinct] = distinct, number
                distinct += 1
            items[lines] = table[slot]
        lines += 1
    totals[0], totals[1], totals[2] = runs, lines, distinct
    return 0


@helper
def _equal(data: Bytes, starts: Int64s, lengths: Int32s, first: int, second: int) -> bool:
    if lengths[first] != lengths[second]:
        return False
    left, right = data[starts[first] :], data[starts[second] :]
    difference = 0
    for i in range(lengths[first]):
        difference |= left[i] ^ right[i]
    return difference == 0


@kernel
def mark_changes(data: Bytes, starts: Int64s, lengths: Int32s, changed: Flags) -> int:
    """Flag each value that differs from the one before it."""
    for i in range(1, len(starts)):
        changed[i] |= not _equal(data, starts, lengths, i - 1, i)
    return 0


@helper
def _hash(data: Bytes, start: int, length: int) -> int:
    value, folded = data[start:], 0
    for j in range(length):
        folded = (folded * 257 + cast_int(value[j]) + 1) & 0x3FFFFFFFFFFFFF
    return scrambled(folded)


@kernel
def hash_values(data: Bytes, starts: Int64s, lengths: Int32s, hashes: Int64s) -> int:
    """Hashes that say nothing of where `factorize` puts a value, or one bucket's values would collide there."""
    for i in range(len(starts)):
        hashes[i] = scrambled(_hash(data, starts[i], lengths[i]))
    return 0


@kernel
def factorize(data: Bytes, starts: Int64s, lengths: Int32s, table: Int32s, codes: Int32s, firsts: Int32s) -> int:
    """Number the distinct values as they appear; return how many, or -1 if `firsts` is too short."""
    distinct, mask = 0, len(table) - 1
    for i in range(len(starts)):
        if lengths[i] < 0:
            codes[i] = -1
            continue
        slot = _hash(data, starts[i], lengths[i]) & mask
        while table[slot] >= 0 and not _equal(data, starts, lengths, firsts[table[slot]], i):
            slot = (slot + 1) & mask
        if table[slot] < 0:
            if distinct == len(firsts):
                return -1
            table[slot], firsts[distinct] = distinct, i
            distinct += 1
        codes[i] = table[slot]
    return distinct


@kernel
def copy_values(data: Bytes, starts: Int64s, lengths: Int32s, target: Bytes, target_starts: Int64s) -> int:
    for i in range(len(starts)):
        source, destination = data[starts[i] :], target[target_starts[i] :]
        for j in range(lengths[i]):
            destination[j] = source[j]
    return 0


@helper
def _read_int16(data: Bytes, at: int) -> int:
    return ((cast_int(data[at]) << 8 | cast_int(data[at + 1])) ^ 0x8000) - 0x8000


@helper
def _is_unsummable(data: Bytes, at: int, limit: int) -> bool:
    """Whether a numeric is NaN or infinite, or has more than `limit` digits on one side of its point."""
    length, weight = _read_int16(data, at) & 0xFFFF, _read_int16(data, at + 2)
    return bool(data[at + 4] >= 0x80 or weight >= limit or weight - length + 1 < -limit)


@kernel
def measure_numbers(data: Bytes, limit: int, totals: Int64s) -> int:
    """Count consecutive numerics in PostgreSQL's binary form: length, weight, sign, scale, and digits to base 10,000.

    `totals` gets the lowest and the highest weight of a digit. An unsummable number is a 1 of the weight `limit`.
    """
    at = count = lowest = highest = 0
    while at < len(data):
        length, weight = _read_int16(data, at) & 0xFFFF, _read_int16(data, at + 2)
        if _is_unsummable(data, at, limit):
            highest = limit
        else:
            lowest, highest = min(lowest, weight - length + 1), max(highest, weight)
        at, count = at + 8 + 2 * length, count + 1
    totals[0], totals[1] = lowest, highest
    return count


@kernel
def split_numbers(data: Bytes, limit: int, lowest: int, width: int, digits: Int32s) -> int:
    """Give each numeric `width` signed digits, the first of which has the weight `lowest`."""
    at = start = 0
    while at < len(data):
        length, weight = _read_int16(data, at) & 0xFFFF, _read_int16(data, at + 2)
        if _is_unsummable(data, at, limit):
            digits[start + limit - lowest] = 1
        else:
            sign = -1 if data[at + 4] else 1
            for place in range(length):
                digits[start + weight - place - lowest] = sign * _read_int16(data, at + 8 + 2 * place)
        at, start = at + 8 + 2 * length, start + width
    return 0
