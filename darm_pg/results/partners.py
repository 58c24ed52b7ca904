"""What darm.recommend reads: each item's commonest partners, and each segment's best-sellers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from darm_pg.db.connection import Connection, as_json
from darm_pg.native import compiled
from darm_pg.native.arrays import Int32s, distinct_ids, offsets_of, sparse_zeros
from darm_pg.results.leaders import Entries, Lists, NameOrder
from darm_pg.results.list_tables import BEST_SELLERS, PARTNERS, ListTable, parameters, parts
from darm_pg.results.wire import exchange

_SAVE_PARTNERS = """
    INSERT INTO darm.partner_list
        (model_id, item_id, segment_id, count, cutoff, name, partners, weights, members, counts)
    SELECT %(model)s, id, segment, count, cutoff, name,
           (%(partners)s)[first + 1:last], (%(weights)s)[first + 1:last],
           substr(%(members)s, 4 * start + 1, 4 * size), substr(%(counts)s, 4 * start + 1, 4 * size)
    FROM ROWS FROM (unnest(%(ids)s), unnest(%(cutoffs)s), unnest(%(starts)s), unnest(%(sizes)s), unnest(%(segments)s),
                    unnest(%(own_counts)s), json_array_elements_text(%(names)s::json),
                    unnest(%(firsts)s), unnest(%(lasts)s))
         list (id, cutoff, start, size, segment, count, name, first, last)
    ON CONFLICT (model_id, item_id) DO UPDATE SET (count, cutoff, partners, weights, members, counts)
        = (excluded.count, excluded.cutoff, excluded.partners, excluded.weights, excluded.members, excluded.counts)"""
_SAVE_BEST_SELLERS = """
    INSERT INTO darm.best_seller_list (model_id, model, segment_id, segment, baskets, cutoff, members, counts, names)
    SELECT %(model)s, %(model_name)s, id, name, baskets, cutoff,
           substr(%(members)s, 4 * start + 1, 4 * size), substr(%(counts)s, 4 * start + 1, 4 * size),
           ARRAY(SELECT %(item_names)s::jsonb ->> generate_series(start, start + size - 1))
    FROM ROWS FROM (unnest(%(ids)s), unnest(%(cutoffs)s), unnest(%(starts)s), unnest(%(sizes)s),
                    json_array_elements_text(%(names)s::json), unnest(%(baskets)s))
         list (id, cutoff, start, size, name, baskets)
    ON CONFLICT (model_id, segment_id) DO UPDATE SET (baskets, cutoff, members, counts, names)
        = (excluded.baskets, excluded.cutoff, excluded.members, excluded.counts, excluded.names)"""


class Segment(NamedTuple):
    id: int
    name: str | None
    baskets: int


class ListSource(Protocol):
    """A model's items and its frequent pairs, as they are after the change."""

    def names(self, items: Int32s) -> list[str]: ...

    def segments_of(self, items: Int32s) -> Int32s: ...

    def counts(self, items: Int32s) -> Int32s: ...

    def partners_of(self, items: Int32s) -> Entries: ...

    def items_of(self, segments: Int32s) -> Entries: ...


class ListChange(NamedTuple):
    segments: Sequence[Segment]
    """Those that changed in any way."""
    items: Entries
    """The new counts of items, each owned by its segment."""
    published_before: Int32s
    """Their old counts; 0 for those that were under the semi-frequent line, and so had no partners."""
    pairs: Entries
    """The new counts of pairs, both ways round; 0 for one that is not frequent."""


def weights(together: Int32s, owner_counts: Int32s, partner_counts: Int32s) -> Int32s:
    """What an item in the cart adds to a partner's score, in billionths, so that sums are exact in any order."""
    confidence = together / (owner_counts + 10.0)
    # The count rounded down to a power of two: only when that changes must other items' lists be weighed again.
    magnitude = np.ldexp(0.5, np.frexp(partner_counts)[1])
    return np.array(np.rint(confidence * confidence / np.sqrt(np.sqrt(magnitude)) * 1e9), np.int32)


def write(conn: Connection, model_id: int, model: str, change: ListChange, published: ListSource) -> None:
    """Rewrite the lists that the change affects, and no others."""
    if not change.segments:
        return
    writer = _Writer(conn, model_id, change, published)
    for lists, order in writer.updated(PARTNERS, writer.affected(), change.pairs, published.partners_of):
        writer.save_partners(lists, order)
    best_sellers = BEST_SELLERS.load(conn, model_id, np.array(sorted(s.id for s in change.segments), np.int32))
    for lists, _ in writer.updated(BEST_SELLERS, best_sellers, change.items, published.items_of):
        writer.save_best_sellers(lists, model)


class _Writer(NamedTuple):
    conn: Connection
    model_id: int
    change: ListChange
    published: ListSource

    def affected(self) -> Lists:
        """The partner lists of the items that changed, and of the partners of those whose magnitude did."""
        items, old, new = self.change.items.member, self.change.published_before, self.change.items.count
        owners = [self.change.pairs.owner, items[(old > 0) & (old != new)]]
        # Two counts have the same magnitude if they have the same highest bit.
        if len(reweighed := np.sort(items[(old > 0) & (new > 0) & (old ^ new > old & new)])):
            own = PARTNERS.load(self.conn, self.model_id, reweighed)
            owners.append(own.members)
            if own.cutoffs.any():
                owners.append(self.published.partners_of(reweighed[own.cutoffs > 0]).member)
        return PARTNERS.load(self.conn, self.model_id, distinct_ids(*owners), without_rows=items[old == 0])

    def updated(
        self, table: ListTable, old: Lists, changed: Entries, all_members: Callable[[Int32s], Entries]
    ) -> Iterator[tuple[Lists, NameOrder]]:
        """The lists to save, with the order of their members' names. Those that have become empty are deleted."""
        gone = self.change.items.member[self.change.items.count == 0]
        had_row = old.sizes > 0
        while True:
            mentioned = distinct_ids(old.members, changed.member)
            mentioned = mentioned[~np.isin(mentioned, gone)]
            order = NameOrder.of(mentioned, self.published.names(mentioned))
            new = old.merged(changed, order, table.stored)
            is_short = (new.cutoffs > 0) & (new.sizes < table.shown)
            table.delete(self.conn, self.model_id, new.owners[had_row & ~is_short & (new.sizes == 0)])
            yield new.take(~is_short & (new.sizes > 0)), order
            if not is_short.any():
                return
            # None of these can run short a second time.
            old, had_row = Lists.empty(new.owners[is_short]), had_row[is_short]
            changed = all_members(old.owners)

    def save_partners(self, lists: Lists, name_order: NameOrder) -> None:
        mentioned = distinct_ids(lists.owners, name_order.ids)
        count_of = sparse_zeros(mentioned.max(initial=0) + 1)
        count_of[mentioned] = self.published.counts(mentioned)
        for part in parts(lists):
            sizes, shown = part.leading(PARTNERS.shown)
            partners, together, offsets = part.members[shown], part.counts[shown], offsets_of(sizes)
            own_weights = weights(together, count_of[part.owners].repeat(sizes), count_of[partners])
            order = np.empty(len(shown), np.int64)
            compiled.lists.order_by_weight(offsets, own_weights, name_order.ranks[partners], order)
            part.members[shown], part.counts[shown] = (partners := partners[order]), together[order]
            exchange(
                self.conn,
                _SAVE_PARTNERS,
                **parameters(part),
                model=self.model_id,
                segments=self.published.segments_of(part.owners),
                own_counts=count_of[part.owners],
                names=as_json(self.published.names(part.owners)),
                firsts=offsets[:-1],
                lasts=offsets[1:],
                partners=partners,
                weights=own_weights[order],
            )

    def save_best_sellers(self, lists: Lists, model: str) -> None:
        segment_of = {segment.id: segment for segment in self.change.segments}
        for part in parts(lists):
            segments = [segment_of[id_] for id_ in part.owners.tolist()]
            exchange(
                self.conn,
                _SAVE_BEST_SELLERS,
                **parameters(part),
                model=self.model_id,
                model_name=model,
                names=as_json([segment.name for segment in segments]),
                baskets=np.array([segment.baskets for segment in segments]),
                item_names=as_json(self.published.names(part.members)),
            )
