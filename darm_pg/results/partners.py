"""What darm.recommend reads: each item's commonest partners, and each segment's best-sellers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.mining.baskets import inverse
from darm_pg.native.arrays import Int32s
from darm_pg.results.leaders import Entries, Length, Lists, in_order, merged, name_order, places
from darm_pg.results.list_tables import BEST_SELLER_LISTS, PARTNER_LISTS, parts
from darm_pg.results.names import as_json
from darm_pg.results.wire import exchange

PARTNERS = Length(shown=50, stored=80)
# Enough for the largest cart and the largest k of sql/35_recommend.sql together.
BEST_SELLERS = Length(shown=2000, stored=2200)


_SAVE_PARTNERS = """
    INSERT INTO darm.partner_list
        (model_id, item_id, segment_id, count, cutoff, name, partners, counts, weights, spare_partners, spare_counts)
    SELECT %(model)s, id, segment, count, cutoff, name,
           (%(members)s)[first:middle], (%(counts)s)[first:middle], (%(weights)s)[first:middle],
           (%(members)s)[middle + 1:last], (%(counts)s)[middle + 1:last]
    FROM ROWS FROM (unnest(%(ids)s), unnest(%(segments)s), unnest(%(own_counts)s), unnest(%(cutoffs)s),
                    json_array_elements_text(%(names)s::json),
                    unnest(%(firsts)s), unnest(%(middles)s), unnest(%(lasts)s))
         list (id, segment, count, cutoff, name, first, middle, last)
    ON CONFLICT (model_id, item_id) DO UPDATE
    SET (count, cutoff, partners, counts, weights, spare_partners, spare_counts)
        = (excluded.count, excluded.cutoff, excluded.partners, excluded.counts, excluded.weights,
           excluded.spare_partners, excluded.spare_counts)"""
_SAVE_BEST_SELLERS = """
    INSERT INTO darm.best_seller_list
        (model_id, model, segment_id, segment, baskets, cutoff, item_ids, counts, names)
    SELECT %(model)s, %(model_name)s, id, name, baskets, cutoff, (%(members)s)[first:last],
           (%(counts)s)[first:last], ARRAY(SELECT %(item_names)s::jsonb ->> generate_series(first - 1, last - 1))
    FROM ROWS FROM (unnest(%(ids)s), json_array_elements_text(%(names)s::json), unnest(%(baskets)s),
                    unnest(%(cutoffs)s), unnest(%(firsts)s), unnest(%(lasts)s))
         list (id, name, baskets, cutoff, first, last)
    ON CONFLICT (model_id, segment_id) DO UPDATE SET (baskets, cutoff, item_ids, counts, names)
        = (excluded.baskets, excluded.cutoff, excluded.item_ids, excluded.counts, excluded.names)"""


class Segment(NamedTuple):
    id: int
    name: str | None
    baskets: int


class Described(NamedTuple):
    """Facts about some items, in the order in which they were asked for."""

    segments: Int32s
    names: list[str]
    counts: Int32s


class Published(Protocol):
    """A model's items and its frequent pairs, as they are after the change."""

    def describe(self, items: Int32s) -> Described: ...

    def partners_of(self, items: Int32s) -> Entries: ...

    def items_of(self, segments: Int32s) -> Entries: ...


class Change(NamedTuple):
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


def write(conn: Connection, model_id: int, model: str, change: Change, published: Published) -> None:
    """Rewrite the lists that the change affects, and no others."""
    if change.segments:
        _write_partners(conn, model_id, change, published)
        _write_best_sellers(conn, model_id, model, change, published)


def _write_partners(conn: Connection, model_id: int, change: Change, published: Published) -> None:
    stored = _affected(conn, model_id, change, published)
    draft = merged(stored, change.pairs, PARTNERS, published.partners_of)
    catalogue = _Catalogue(published, draft.lists.entries.owner, draft.lists.entries.member)
    lists = draft.cut(catalogue.by_name, PARTNERS.stored)
    PARTNER_LISTS.delete_emptied(conn, model_id, stored, lists)
    for part in parts(lists):
        owners, partners = catalogue.code[part.ids], catalogue.code[part.members]
        rows = np.arange(len(owners)).repeat(part.lasts - part.firsts + 1)
        own_weights = weights(part.counts, catalogue.counts[owners][rows], catalogue.counts[partners])
        order = in_order(2 * rows + (places(rows) >= PARTNERS.shown), own_weights, catalogue.by_name[part.members])
        exchange(
            conn,
            _SAVE_PARTNERS,
            **part._replace(members=part.members[order], counts=part.counts[order])._asdict(),
            weights=own_weights[order],
            middles=np.minimum(part.lasts, part.firsts + PARTNERS.shown - 1),
            model=model_id,
            segments=catalogue.segments[owners],
            own_counts=catalogue.counts[owners],
            names=catalogue.names_as_json(owners),
        )


def _affected(conn: Connection, model_id: int, change: Change, published: Published) -> Lists:
    """The lists of the items that changed, and of the partners of those whose magnitude did."""
    items, old, new = change.items.member, change.published_before, change.items.count
    owners = [change.pairs.owner, items[(old > 0) & (old != new)]]
    # Two counts have the same magnitude if they have the same highest bit.
    if len(reweighed := _distinct(items[(old > 0) & (new > 0) & (old ^ new > old & new)])):
        own = PARTNER_LISTS.load(conn, model_id, reweighed)
        owners.append(own.entries.member)
        if own.cutoffs.any():
            owners.append(published.partners_of(reweighed[own.cutoffs > 0]).member)
    return PARTNER_LISTS.load(conn, model_id, _distinct(*owners), without_rows=items[old == 0])


def _write_best_sellers(conn: Connection, model_id: int, model: str, change: Change, published: Published) -> None:
    segment_of = {segment.id: segment for segment in change.segments}
    stored = BEST_SELLER_LISTS.load(conn, model_id, np.array(sorted(segment_of), np.int32))
    draft = merged(stored, change.items, BEST_SELLERS, published.items_of)
    catalogue = _Catalogue(published, draft.lists.entries.member)
    lists = draft.cut(catalogue.by_name, BEST_SELLERS.stored)
    BEST_SELLER_LISTS.delete_emptied(conn, model_id, stored, lists)
    for part in parts(lists):
        segments = [segment_of[id_] for id_ in part.ids.tolist()]
        exchange(
            conn,
            _SAVE_BEST_SELLERS,
            **part._asdict(),
            model=model_id,
            model_name=model,
            names=as_json([segment.name for segment in segments]),
            baskets=np.array([segment.baskets for segment in segments]),
            item_names=catalogue.names_as_json(catalogue.code[part.members]),
        )


class _Catalogue:
    """The items that some lists mention. `code` leads from an item's id to its place in the other fields."""

    def __init__(self, published: Published, *mentioned: Int32s) -> None:
        ids = _distinct(*mentioned)
        self.segments, self.names, self.counts = published.describe(ids)
        self.code = inverse(ids, ids.max(initial=-1) + 1)
        self.by_name = name_order(self.names)[self.code]

    def names_as_json(self, codes: Int32s) -> str:
        return as_json([self.names[code] for code in codes.tolist()])


def _distinct(*ids: Int32s) -> Int32s:
    return np.flatnonzero(np.bincount(np.concatenate(ids))).astype(np.int32)
