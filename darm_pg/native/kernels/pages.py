"""The stored form of homes. A page is a series of records, in which later ones amend earlier ones.

A record is a home's slot on the page, its FIELDS numbers, and what it says of the tree: NOTHING, PATCH, or
TREE plus the number of nodes. A tree or a patch follows, after its length in four bytes. All other numbers
take seven bits a byte, lowest first.

A tree has each node's depth, item, count and published id plus one. A patch has, for each changed node, the
number of nodes to skip and one of the four codes below.
"""

from __future__ import annotations

from darm_pg.native.arrays import Bytes, Int32s, Int64s
from darm_pg.native.kernels.common import cast_int, helper, kernel

SLOTS, FIELDS = 128, 5
NOTHING, PATCH, TREE = 0, 1, 2
ONE_LESS, ONE_MORE, NEW_COUNT, NEW_COUNT_AND_ID = 0, 1, 2, 3


@helper
def _put(data: Bytes, at: int, number: int) -> int:
    rest = cast_int(number)
    while rest >= 128:
        data[at] = rest & 127 | 128
        at, rest = at + 1, rest >> 7
    data[at] = rest
    return at + 1


@helper
def _get(data: Bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] >= 128:
        number |= (cast_int(data[at]) - 128) << shift
        at, shift = at + 1, shift + 7
    return number | cast_int(data[at]) << shift, at + 1


@helper
def _put_head(data: Bytes, at: int, slot: int, fields: Int64s, kind: int) -> int:
    at = _put(data, at, slot)
    for field in fields[:FIELDS]:
        at = _put(data, at, field)
    return _put(data, at, kind)


@helper
def _put_length(data: Bytes, at: int, end: int) -> None:
    for byte in range(4):
        data[at + byte] = (end - at - 4) >> 8 * byte & 255


@helper
def _get_head(data: Bytes, at: int, fields: Int64s) -> tuple[int, int, int]:
    """What the record says of the tree, and where its nodes start and end."""
    for field in range(FIELDS):
        fields[field], at = _get(data, at)
    kind, at = _get(data, at)
    if kind in (NOTHING, TREE):
        return kind, at, at
    length = 0
    for byte in range(4):
        length |= cast_int(data[at + byte]) << 8 * byte
    return kind, at + 4, at + 4 + length


@kernel
def put_trees(
    homes: Int64s,
    slots: Int32s,
    fields: Int64s,
    node_offsets: Int64s,
    depth: Int32s,
    item: Int32s,
    count: Int32s,
    published: Int32s,
    data: Bytes,
    ends: Int64s,
) -> int:
    at = 0
    for index, home in enumerate(homes):
        start, end = node_offsets[home], node_offsets[home + 1]
        at = head_end = _put_head(data, at, slots[home], fields[FIELDS * home :], TREE + end - start)
        if end > start:
            at += 4
            for node in range(start, end):
                at = _put(data, _put(data, at, depth[node]), item[node])
                at = _put(data, _put(data, at, count[node]), published[node] + 1)
            _put_length(data, head_end, at)
        ends[index] = at
    return at


@kernel
def put_patches(
    homes: Int64s,
    slots: Int32s,
    fields: Int64s,
    node_offsets: Int64s,
    changed_offsets: Int64s,
    changed: Int64s,
    old_count: Int32s,
    count: Int32s,
    old_published: Int32s,
    published: Int32s,
    data: Bytes,
    ends: Int64s,
) -> int:
    at = 0
    for index, home in enumerate(homes):
        nodes, following = changed[changed_offsets[home] : changed_offsets[home + 1]], node_offsets[home]
        at = head_end = _put_head(data, at, slots[home], fields[FIELDS * home :], PATCH if len(nodes) else NOTHING)
        if len(nodes):
            at += 4
            for node in nodes:
                step = count[node] - old_count[node]
                code = ONE_LESS if step == -1 else ONE_MORE if step == 1 else NEW_COUNT
                code = code if published[node] == old_published[node] else NEW_COUNT_AND_ID
                at, following = _put(data, at, (node - following) * 4 + code), node + 1
                if code >= NEW_COUNT:
                    at = _put(data, at, count[node])
                if code == NEW_COUNT_AND_ID:
                    at = _put(data, at, published[node] + 1)
            _put_length(data, head_end, at)
        ends[index] = at
    return at


@kernel
def get_heads(data: Bytes, page_offsets: Int64s, fields: Int64s, sizes: Int32s, tree_at: Int64s) -> int:
    """For each slot of each page: its latest fields, and its latest tree's size and place."""
    for page in range(len(page_offsets) - 1):
        at = page_offsets[page]
        while at < page_offsets[page + 1]:
            slot = page * SLOTS + data[at]
            kind, start, at = _get_head(data, at + 1, fields[FIELDS * slot :])
            if kind >= TREE:
                sizes[slot], tree_at[slot] = kind - TREE, start
    return 0


@kernel
def get_trees(
    data: Bytes,
    page_offsets: Int64s,
    tree_at: Int64s,
    first_node: Int64s,
    scratch: Int64s,
    depth: Int32s,
    item: Int32s,
    count: Int32s,
    published: Int32s,
) -> int:
    """Write each slot's nodes from its `first_node` on, unless that is -1."""
    for page in range(len(page_offsets) - 1):
        end = page_offsets[page]
        while end < page_offsets[page + 1]:
            slot = page * SLOTS + data[end]
            kind, at, end = _get_head(data, end + 1, scratch)
            node = first_node[slot]
            if node < 0 or at < tree_at[slot]:
                continue
            while kind >= TREE and at < end:
                depth[node] = data[at]
                item[node], at = _get(data, at + 1)
                count[node], at = _get(data, at)
                number, at = _get(data, at)
                published[node] = number - 1
                node += 1
            while at < end:
                number, at = _get(data, at)
                node, code = node + (number >> 2), number & 3
                if code < NEW_COUNT:
                    count[node] += 2 * code - 1
                else:
                    count[node], at = _get(data, at)
                if code == NEW_COUNT_AND_ID:
                    number, at = _get(data, at)
                    published[node] = number - 1
                node += 1
    return 0
