"""What darm.partner_list and darm.best_seller_list have in common: a row for each list that is not empty."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.native.arrays import Int32s, even_ranges, offsets_of
from darm_pg.results.leaders import Lists
from darm_pg.results.wire import exchange, packed, unpacked

_ENTRIES_PER_STATEMENT = 100_000

_LISTS = """
    SELECT string_agg(int4send(id) || int4send(cutoff) || int4send(length(counts) / 4), ''),
           string_agg(members, ''), string_agg(counts, '')
    FROM unnest(%(ids)s) id, LATERAL (
        SELECT cutoff, members, counts FROM {table} WHERE (model_id, {key}) = (%(model)s, id) OFFSET 0) list"""
_DELETE = """
    DELETE FROM {table} WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM {table} WHERE (model_id, {key}) = (%(model)s, id)) FROM unnest(%(ids)s) id))"""


class ListTable(NamedTuple):
    table: str
    key: str
    shown: int
    """A list that has fewer members than this, and has left some out, must be read afresh."""
    stored: int

    def load(self, conn: Connection, model_id: int, owners: Int32s, without_rows: Int32s | None = None) -> Lists:
        """The owners are in ascending order. `without_rows` are known to have empty lists, and are not looked for."""
        ids = owners if without_rows is None else owners[~np.isin(owners, without_rows)]
        ((heads, members, counts),) = exchange(conn, _LISTS.format_map(self._asdict()), model=model_id, ids=ids)
        found, *facts = unpacked(heads).reshape(-1, 3).T
        cutoffs, sizes = columns = np.zeros((2, len(owners)), np.int32)
        columns[:, np.searchsorted(owners, found)] = facts
        return Lists(owners, cutoffs, offsets_of(sizes), unpacked(members), unpacked(counts))

    def delete(self, conn: Connection, model_id: int, owners: Int32s) -> None:
        if len(owners):
            exchange(conn, _DELETE.format_map(self._asdict()), model=model_id, ids=owners)


PARTNERS = ListTable("darm.partner_list", "item_id", shown=30, stored=50)
# Enough for the largest cart and the largest k of sql/35_recommend.sql together.
BEST_SELLERS = ListTable("darm.best_seller_list", "segment_id", shown=2000, stored=2200)


def parts(lists: Lists) -> Iterator[Lists]:
    """As many as one statement should take."""
    return (lists.part(*own) for own in even_ranges(lists.offsets, 1 + lists.offsets[-1] // _ENTRIES_PER_STATEMENT))


def parameters(lists: Lists) -> dict[str, Any]:
    """A statement cuts each list's members and counts out of two long strings."""
    return {
        "ids": lists.owners,
        "cutoffs": lists.cutoffs,
        "starts": lists.offsets[:-1],
        "sizes": lists.sizes,
        "members": packed(lists.members),
        "counts": packed(lists.counts),
    }
