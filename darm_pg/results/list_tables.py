"""What darm.partner_list and darm.best_seller_list have in common: a row for each list that is not empty."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.native.arrays import Int32s, Int64s, even_ranges, offsets_of
from darm_pg.results.leaders import Entries, Lists
from darm_pg.results.wire import elements, exchange, unpacked

_ENTRIES_PER_STATEMENT = 200_000

_LISTS = """
    SELECT string_agg(int4send(id) || int4send(cutoff) || int4send(cardinality({counts})), ''),
           string_agg(darm.elements_send({members}), ''), string_agg(darm.elements_send({counts}), '')
    FROM unnest(%(ids)s) id, LATERAL (SELECT * FROM {table} WHERE (model_id, {key}) = (%(model)s, id) OFFSET 0) list"""
_DELETE = """
    DELETE FROM {table} WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM {table} WHERE (model_id, {key}) = (%(model)s, id)) FROM unnest(%(ids)s) id))"""


class ListTable(NamedTuple):
    table: str
    key: str
    members: str
    counts: str

    def load(self, conn: Connection, model_id: int, owners: Int32s, without_rows: Int32s | None = None) -> Lists:
        """`without_rows` are known to have empty lists, which spares looking for them."""
        ids = owners if without_rows is None else owners[~np.isin(owners, without_rows)]
        ((heads, members, counts),) = exchange(conn, _LISTS.format_map(self._asdict()), model=model_id, ids=ids)
        found, found_cutoffs, sizes = unpacked(heads).reshape(-1, 3).T
        cutoffs = np.zeros(len(owners), np.int32)
        cutoffs[np.searchsorted(owners, found)] = found_cutoffs
        return Lists(owners, cutoffs, Entries(found.repeat(sizes), elements(members), elements(counts)))

    def delete_emptied(self, conn: Connection, model_id: int, before: Lists, after: Lists) -> None:
        if len(emptied := after.owners[(before.sizes > 0) & (after.sizes == 0)]):
            exchange(conn, _DELETE.format_map(self._asdict()), model=model_id, ids=emptied)


PARTNER_LISTS = ListTable("darm.partner_list", "item_id", "partners || spare_partners", "counts || spare_counts")
BEST_SELLER_LISTS = ListTable("darm.best_seller_list", "segment_id", "item_ids", "counts")


class Part(NamedTuple):
    """Some lists, as one statement's parameters. Each list is `[first:last]` of the last two arrays, in SQL's terms."""

    ids: Int32s
    cutoffs: Int32s
    firsts: Int64s
    lasts: Int64s
    members: Int32s
    counts: Int32s


def parts(lists: Lists) -> Iterator[Part]:
    """Of the lists that are not empty. Their entries must be in order."""
    sizes = lists.sizes
    ids, cutoffs, offsets = lists.owners[sizes > 0], lists.cutoffs[sizes > 0], offsets_of(sizes[sizes > 0])
    for start, end in even_ranges(offsets, 1 + offsets[-1] // _ENTRIES_PER_STATEMENT):
        own, ends = slice(offsets[start], offsets[end]), offsets[start : end + 1] - offsets[start]
        members, counts = lists.entries.member[own], lists.entries.count[own]
        yield Part(ids[start:end], cutoffs[start:end], ends[:-1] + 1, ends[1:], members, counts)
