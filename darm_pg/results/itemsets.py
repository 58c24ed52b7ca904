"""darm.itemset_page: each published itemset's items, and the ids of its rules' sides. Counts are kept apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from darm_pg.db.connection import as_json
from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int64s, Integers, concatenated, offsets_of, spans, sparse_zeros
from darm_pg.results.counts import PAGE, CountPages
from darm_pg.results.names import Names
from darm_pg.results.sides import split_counts
from darm_pg.results.wire import batches, exchange, packed, unpacked

# The index on items takes new entries in a list, which every search reads. It is merged in at this size.
_PENDING_KB, _BULK_PENDING_KB = 256, 16384
# In reads of one page from the server.
_COST_OF_SEARCH, _COST_OF_CACHED_PAGE = 30, 0.04


@dataclass(frozen=True)
class Itemsets:
    places: Int64s
    items: Baskets
    """Item ids, in the order of their names."""
    sides: Baskets
    """For each of an itemset's splits, the id of its antecedent and then that of its consequent."""

    @classmethod
    def concatenate(cls, parts: Sequence[Itemsets]) -> Itemsets:
        if len(parts := [part for part in parts if len(part.places)]) == 1:
            return parts[0]
        return cls(
            concatenated([part.places for part in parts], np.int64),
            Baskets.concatenate([part.items for part in parts]),
            Baskets.concatenate([part.sides for part in parts]),
        )

    def take(self, chosen: Flags | Integers) -> Itemsets:
        if chosen.dtype == bool and chosen.all():
            return self
        return Itemsets(self.places[chosen], self.items.take(chosen), self.sides.take(chosen))

    def in_order(self) -> Itemsets:
        return self if (np.diff(self.places) > 0).all() else self.take(np.argsort(self.places, kind="stable"))


class ItemsetPages:
    """Reads and writes the pages of the segments that `counts` has."""

    def __init__(self, counts: CountPages, max_consequent: int | str) -> None:
        self._counts, self._conn, self._max_consequent = counts, counts.conn, max_consequent
        self._cache = counts.caches.itemsets

    def on(self, pages: Integers) -> Itemsets:
        """The stored itemsets of these pages, also those that are kept only for the history."""
        pages = self._counts.stored(pages)
        return self.at(spans(pages * PAGE, np.full(len(pages), PAGE)))

    def at(self, places: Integers) -> Itemsets:
        """The itemsets at these places of stored pages, in the same order. Empty slots are left out."""
        pages = self._counts.pages_of(places)
        row_of = np.empty(pages.max(initial=0) + 1, np.int64)
        row_of[pages] = self._rows(pages)
        slots, items = row_of[places // PAGE] * PAGE + places % PAGE, self._cache.column(0)
        is_used = items.offsets[slots + 1] > items.offsets[slots]
        slots = slots[is_used]
        return Itemsets(places[is_used].astype(np.int64), items.take(slots), self._cache.column(1).take(slots))

    def above(self, antecedents: Int64s) -> Int64s:
        """The places of the itemsets that have a split with one of these as its antecedent."""
        counts, rows = self._counts, self._counts.rows_of(antecedents)
        # Searching for each one can take longer than going through a whole segment.
        pages = counts.all_pages(np.unique(rows))
        costs = np.where(self._cache.rows(counts.cache_keys(pages)) < 0, 1, _COST_OF_CACHED_PAGE)
        whole_cost = np.bincount(counts.rows_of(pages * PAGE), costs, len(counts.bases))
        is_crowded = np.bincount(rows, minlength=len(counts.bases)) * _COST_OF_SEARCH > whole_cost
        pages = counts.all_pages(np.flatnonzero(is_crowded))
        if len(few := antecedents[~is_crowded[rows]]):
            pages = np.union1d(pages, self._search_above(self.at(few)))

        is_wanted, found = sparse_zeros(len(counts.after)), np.empty(len(pages) * PAGE, np.int64)
        is_wanted[antecedents] = 1
        cached, bases = self._rows(pages), counts.bases[counts.rows_of(pages * PAGE)]
        sides = self._cache.column(1)
        return found[
            : compiled.publishing.find_above(pages, cached, bases, sides.offsets, sides.items, is_wanted, found)
        ]

    def pages_with_any(self, items: Integers, size: int | None = None) -> Int64s:
        """The pages that name one of these items, and if there is a `size`, have an itemset of that size."""
        query = """SELECT * FROM darm.pages_holding(
                       ARRAY(SELECT darm.item_key(%(model)s, unnest(%(items)s))), false, %(size)s)"""
        return self._found(exchange(self._conn, query, model=self._counts.model_id, items=items, size=size))

    def save(self, added: Itemsets, erased_items: Integers, names: Names) -> None:
        """Put new itemsets in their places, and remove every itemset that holds an erased item."""
        pages = self._counts.pages_of(added.places)
        if len(erased_items):
            pages = np.union1d(pages, self.pages_with_any(erased_items))
        if not len(pages):
            return
        old = self.on(pages)
        goes = np.isin(old.places, added.places) | (old.items.sums(np.isin(old.items.items, erased_items)) > 0)
        itemsets = Itemsets.concatenate([old.take(~goes), added]).in_order()
        firsts = np.searchsorted(itemsets.places, np.append(pages, pages[-1] + 1) * PAGE)
        # Merging many entries into the index at once is quicker, so only the last page can set that off.
        for batch in (*batches(len(pages) - 1), slice(len(pages) - 1, len(pages))):
            limit = _PENDING_KB if batch.stop == len(pages) else _BULK_PENDING_KB
            self._conn.execute(f"SET LOCAL gin_pending_list_limit = {limit}")
            self._store(pages[batch], itemsets.take(np.arange(firsts[batch.start], firsts[batch.stop])), names)

    def _search_above(self, antecedents: Itemsets) -> Int64s:
        found = exchange(
            self._conn,
            """SELECT DISTINCT p.segment_id, p.page
               FROM unnest(%(ids)s, %(starts)s, %(sizes)s) wanted (id, start, size),
                    darm.pages_holding(
                        ARRAY(SELECT darm.item_key(%(model)s, unnest((%(items)s)[start + 1:start + size]))),
                        true, CASE WHEN %(is_narrow)s THEN size + 1 END, id) p""",
            model=self._counts.model_id,
            ids=self._counts.ids_of(antecedents.places),
            starts=antecedents.items.offsets[:-1],
            sizes=antecedents.items.sizes,
            items=antecedents.items.items,
            is_narrow=self._max_consequent == 1,
        )
        return self._found(found)

    def _rows(self, pages: Integers) -> Int64s:
        """These stored pages' rows in the cache, into which they are read if need be."""
        keys = self._counts.cache_keys(pages)
        missing = pages[self._cache.rows(keys) < 0]
        for batch in batches(len(missing)):
            self._fetch(missing[batch])
        return self._cache.rows(keys)

    def _found(self, keys: list[tuple[int, ...]]) -> Int64s:
        segments, pages = np.array(keys, np.int64).reshape(-1, 2).T
        is_ours = np.isin(segments, self._counts.segments.id)
        return self._counts.pages_of(self._counts.places(segments[is_ours], pages[is_ours] * PAGE))

    def _fetch(self, pages: Integers) -> None:
        ((sizes, members, sides, items, item_counts),) = exchange(
            self._conn,
            """SELECT string_agg(sizes, ''), string_agg(members, ''), string_agg(sides, ''), string_agg(items, ''),
                      string_agg(int4send(length(items) / 4), '')
               FROM unnest(%(segments)s, %(pages)s) wanted (segment, number), LATERAL (
                   SELECT sizes, members, sides, items FROM darm.itemset_page
                   WHERE (model_id, segment_id, page) = (%(model)s, segment, number) OFFSET 0) p""",
            **self._counts.keys(pages),
        )
        slots = unpacked(sizes, "u1")
        firsts = np.repeat(offsets_of(unpacked(item_counts))[:-1] - 1, slots.reshape(-1, PAGE).sum(axis=1))
        high, low = unpacked(members, "u1").reshape(-1, 2).T
        self._cache.put(
            self._counts.cache_keys(pages),
            Baskets(offsets_of(slots), unpacked(items)[firsts + (high - 128) * 128 + low]),
            Baskets(offsets_of(2 * split_counts(slots, self._max_consequent)), unpacked(sides)),
        )

    def _store(self, pages: Integers, itemsets: Itemsets, names: Names) -> None:
        slots = np.searchsorted(pages, itemsets.places // PAGE), itemsets.places % PAGE
        sizes, splits = np.zeros((2, len(pages), PAGE), np.int32)
        sizes[slots], splits[slots] = itemsets.items.sizes, itemsets.sides.sizes // 2
        member_ends, split_ends = offsets_of(sizes.sum(axis=1)), offsets_of(splits.sum(axis=1))
        if len(self._cache):  # A first build would only double its memory.
            self._cache.put(
                self._counts.cache_keys(pages),
                Baskets(offsets_of(sizes.ravel()), itemsets.items.items),
                Baskets(offsets_of(2 * splits.ravel()), itemsets.sides.items),
            )

        # Each page lists its own items once, and its itemsets' members are positions in that list.
        items, members = np.empty((2, member_ends[-1]), np.int32)
        item_ends, scratch = np.zeros_like(member_ends), sparse_zeros(itemsets.items.items.max(initial=0) + 1)
        compiled.publishing.list_page_items(member_ends, itemsets.items.items, scratch, item_ends, items, members)
        distinct, name_positions = np.unique(items[: item_ends[-1]], return_inverse=True)
        exchange(
            self._conn,
            """INSERT INTO darm.itemset_page
                   (model_id, segment_id, page, sizes, starts, split_starts, members, sides, items, item_keys, names)
               SELECT %(model)s, segment, page, substr(%(sizes)s, place::integer * 64 - 63, 64),
                      (%(starts)s)[place * 64 - 63:place * 64],
                      CASE WHEN split_end - split > member_end - member
                           THEN (%(split_starts)s)[place * 64 - 63:place * 64] END,
                      substr(%(members)s, 2 * member + 1, 2 * (member_end - member)),
                      substr(%(sides)s, 8 * split + 1, 8 * (split_end - split)),
                      substr(%(packed_items)s, 4 * item + 1, 4 * (item_end - item)),
                      ARRAY(SELECT darm.item_key(%(model)s, unnest((%(items)s)[item + 1:item_end]))),
                      ARRAY(SELECT %(names)s::jsonb ->> unnest((%(name_positions)s)[item + 1:item_end]))
               FROM unnest(%(segments)s, %(pages)s, %(member_ends)s, (%(member_ends)s)[2:], %(split_ends)s,
                           (%(split_ends)s)[2:], %(item_ends)s, (%(item_ends)s)[2:])
                    WITH ORDINALITY p (segment, page, member, member_end, split, split_end, item, item_end, place)
               WHERE page IS NOT NULL
               ON CONFLICT (model_id, segment_id, page) DO UPDATE
               SET (sizes, starts, split_starts, members, sides, items, item_keys, names)
                   = (excluded.sizes, excluded.starts, excluded.split_starts, excluded.members, excluded.sides,
                      excluded.items, excluded.item_keys, excluded.names)""",
            **self._counts.keys(pages),
            sizes=packed(sizes, "u1"),
            starts=sizes.cumsum(axis=1) - sizes,
            split_starts=(splits.cumsum(axis=1) - splits)[: len(pages) * (self._max_consequent != 1)],
            members=packed(np.column_stack([128 + members // 128, members % 128]), "u1"),
            sides=packed(itemsets.sides.items),
            items=items[: item_ends[-1]],
            packed_items=packed(items[: item_ends[-1]]),
            names=as_json(names.of_items(self._conn, distinct)),
            name_positions=name_positions,
            member_ends=member_ends,
            split_ends=split_ends,
            item_ends=item_ends,
        )
