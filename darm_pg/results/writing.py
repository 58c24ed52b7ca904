"""Applies a run's difference to what is published. It reads and writes only the pages that the difference touches."""

from __future__ import annotations

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.errors import TooManyItemsets
from darm_pg.mining.baskets import Baskets
from darm_pg.models.model import Model
from darm_pg.models.settings import bounded_ratio
from darm_pg.native.arrays import Int32s, Int64s, concatenated, distinct_ids, offsets_of, sparse_zeros
from darm_pg.results import history, recommending, rules
from darm_pg.results.cache import PageCaches
from darm_pg.results.counts import CountPages
from darm_pg.results.difference import Difference, Entered
from darm_pg.results.history import REMEMBERED_VERSIONS, Version
from darm_pg.results.items import ItemPages
from darm_pg.results.itemsets import ItemsetPages, Itemsets
from darm_pg.results.names import Names
from darm_pg.results.segments import Segments
from darm_pg.results.sides import Family, spelled_sides, split_counts

RULES_PER_ALLOWED_ITEMSET = 10


def write(conn: Connection, model: Model, names: Names, difference: Difference) -> Int32s:
    """Return the ids of the itemsets that entered. A new version is made only if a frequent count could differ."""
    confidence = bounded_ratio(model.settings.min_confidence)
    latest = history.latest_version(conn, model.id)
    if latest and latest.confidence != confidence:
        history.judge_again(conn, model, confidence)
        names.pages = PageCaches()
    version = latest.number if latest else 0

    update = _Update(conn, model, names, difference)
    added, entered_ids = update.enter(version)
    counts, before = update.counts, update.before
    changed = counts.differing(before.frequent_line)
    if update.add_up(changed) or not latest:
        version += 1
        history.add_version(conn, model.id, Version(version, confidence))
    counts.low[changed[counts.after[changed] == 0]] = version + REMEMBERED_VERSIONS

    judged = added
    if latest:
        judged = Itemsets.concatenate([rules.affected(counts, update.pages, changed), added])
        rules.read_antecedents(counts, judged)
    crossings = rules.judge(counts, judged, before.frequent_line, confidence)
    rules.save(counts, crossings)
    if latest:
        history.record_counts(counts, before, changed, version)
        history.record_changes(counts, before, crossings, version)
    lists = recommending.ListUpdate(counts, update.pages, changed, added)
    update.save(added)
    lists.save(model, names, difference.items, update.published_item_counts)
    return entered_ids


class _Update:
    """The new counts, set in memory beside the old ones."""

    def __init__(self, conn: Connection, model: Model, names: Names, difference: Difference) -> None:
        self._conn, self._model, self._names, self._difference = conn, model, names, difference
        segments, items, changed, entered, _ = difference
        touched = [segments.id, *(distinct_ids(part.segment) for part in (items, changed, entered))]
        self.before = Segments.load(conn, model.id, concatenated(touched, np.int64))
        after = self.before.resized(segments.id, segments.baskets, model.settings)

        self._entered_items = distinct_ids(entered.itemsets.items)
        self._items = ItemPages(conn, model.id, np.append(items.id, self._entered_items))
        item_places, item_rows = self._items.places(items.id), after.rows_of(items.segment)
        self._old_item_counts = self._items.counts[item_places]
        self._items.counts[item_places] = items.count
        if items.value_change is not None:
            self._items.add_values(items.id, items.value_change)
        gained = np.sign(items.count) - np.sign(self._old_item_counts)
        after.items += np.bincount(item_rows, gained, len(after)).astype(np.int32)

        # An item at the semi-frequent line is also an itemset.
        singles = self._items.singles[item_places]
        self.published_item_counts = self._old_item_counts * (singles > 0)
        single_counts = np.where(items.count >= after.semi_frequent_line[item_rows], items.count, 0)
        self._items.singles[item_places[single_counts == 0]] = 0
        enters = (singles == 0) & (single_counts > 0)
        self._new_singles = items.id[enters]
        one_each = Baskets.from_rows(self._new_singles.astype(np.int32)[:, None])
        self._entering = Entered(
            np.append(items.segment[enters], entered.segment),
            Baskets.concatenate([one_each, entered.itemsets]),
            np.append(single_counts[enters], entered.count),
        )
        self._growth = np.bincount(after.rows_of(self._entering.segment), minlength=len(after))

        self.counts = CountPages(conn, model.id, after, self._growth, names.pages)
        self.pages = ItemsetPages(self.counts, model.settings.max_consequent)
        places = self.counts.places(
            np.append(items.segment[singles > 0], changed.segment), np.append(singles[singles > 0], changed.id)
        )
        self.counts.read(self.counts.pages_of(places))
        self.counts.after[places] = np.append(single_counts[singles > 0], changed.count)

    def enter(self, version: int) -> tuple[Itemsets, Int32s]:
        """Give the new itemsets their places. Also return the ids of those that the difference listed."""
        segments, itemsets, counts = self._entering
        if not len(itemsets):
            return Itemsets.concatenate([]), np.empty(0, np.int32)
        self._check_split_count(itemsets.sizes)
        # Itemsets of one size share pages, so that a search for pairs, say, reads few others.
        order = np.argsort(self.counts.segments.rows_of(segments) << 6 | itemsets.sizes, kind="stable")
        places = self.counts.allocate(self._growth, version)
        self.counts.after[places] = counts[order]
        self.counts.open_ranges(places)
        ids, ids_as_given = self.counts.ids_of(places).astype(np.int32), np.empty(len(places), np.int32)
        ids_as_given[order] = ids
        self._items.singles[self._items.places(self._new_singles)] = ids_as_given[: len(self._new_singles)]

        itemsets = itemsets.take(order)
        item_ids = self._sort_by_name(itemsets)
        family, single_ids = Family(itemsets), self._items.singles[self._items.places(item_ids)]
        max_consequent = self._model.settings.max_consequent
        sides = [
            self._side_ids(part, family, ids, item_ids, single_ids) for part in spelled_sides(itemsets, max_consequent)
        ]
        added = Itemsets(
            places,
            Baskets(itemsets.offsets, item_ids[itemsets.items]),
            Baskets(offsets_of(2 * split_counts(itemsets.sizes, max_consequent)), concatenated(sides, np.int32)),
        )
        return added, ids_as_given[len(self._new_singles) :]

    def add_up(self, changed: Int64s) -> bool:
        """Bring the segments' totals up to date; return whether more than the semi-frequent band has changed."""
        before, after, rows = self.before, self.counts.segments, self.counts.rows_of(changed)
        is_news = (before.baskets != after.baskets).any() or (before.frequent_line != after.frequent_line).any()
        for sign, segments, counts in ((-1, before, self.counts.before), (1, after, self.counts.after)):
            is_published = counts[changed] > 0
            is_frequent = is_published & (counts[changed] >= segments.frequent_line[rows])
            after.frequent += sign * np.bincount(rows[is_frequent], minlength=len(after))
            after.semi_frequent += sign * np.bincount(rows[is_published & ~is_frequent], minlength=len(after))
            is_news |= is_frequent.any()
        return bool(is_news or (self._old_item_counts != self._difference.items.count).any())

    def save(self, added: Itemsets) -> None:
        items, was_stored, segments = self._difference.items, self._old_item_counts > 0, self.counts.segments
        erased = items.id[was_stored & (items.count == 0)]
        self.pages.save(added, erased, self._names)
        self.counts.save()
        self._items.save()
        stay = segments.save(self._conn, self._model.id, self._names.of_segments(self._conn, segments.id))
        if gone := [segment for segment, stays in stay.items() if not stays]:
            self._names.pages.forget(np.array(gone))
        self._names.settle(self._conn, items.id[~was_stored & (items.count > 0)], erased, stay)

    def _sort_by_name(self, itemsets: Baskets) -> Int32s:
        """Recode itemsets to their items' ranks by name, in place; return each rank's item id."""
        used = np.union1d(self._entered_items, self._new_singles).astype(np.int32)
        names = self._names.of_items(self._conn, used)
        by_name = used[sorted(range(len(used)), key=names.__getitem__)]  # Code points sort as COLLATE "C" does.
        ranks = sparse_zeros(used[-1] + 1)
        ranks[by_name] = np.arange(len(used))
        itemsets.recode(ranks)
        return by_name

    def _side_ids(self, sides: Baskets, family: Family, ids: Int32s, item_ids: Int32s, single_ids: Int32s) -> Int32s:
        """A side is empty, a single item, another of the new itemsets, or one that was published before."""
        sizes, found = sides.sizes, np.zeros(len(sides), np.int32)
        found[sizes == 1] = single_ids[sides.items[sides.offsets[:-1][sizes == 1]]]
        longer = np.flatnonzero(sizes > 1)
        positions = family.positions(sides.take(longer))
        found[longer] = ids[positions]
        if len(older := longer[positions < 0]):
            assert self._difference.known
            (wanted := sides.take(older)).recode(item_ids)
            found[older] = self._difference.known(wanted)
        assert (found[sizes > 0] > 0).all(), "A published itemset's subsets are all published."
        return found

    def _check_split_count(self, new_sizes: Int64s) -> None:
        settings = self._model.settings
        if settings.max_consequent == 1:
            return
        splits = int(split_counts(new_sizes[new_sizes > 1], settings.max_consequent).sum())
        limit = RULES_PER_ALLOWED_ITEMSET * settings.max_itemsets
        # Counting exactly reads the whole model, so first see whether even the history's itemsets would fit.
        query = "SELECT coalesce(sum(length(sides)), 0) / 8 FROM darm.itemset_page WHERE model_id = %s"
        if splits + self._conn.execute(query, [self._model.id]).fetchall()[0][0] <= limit:
            return
        query = """SELECT size, count(*) FROM darm.counted_itemset
                   WHERE model_id = %s AND count > 0 AND size > 1 GROUP BY size"""
        sizes, stored = np.array(self._conn.execute(query, [self._model.id]).fetchall(), np.int64).reshape(-1, 2).T
        changed = self._difference.changed
        left = self.pages.at(self.counts.places(changed.segment, changed.id)[changed.count == 0])
        splits += int(split_counts(sizes, settings.max_consequent) @ stored) - len(left.sides.items) // 2
        if splits > limit:
            raise TooManyItemsets(
                f"--max-consequent {settings.max_consequent} makes {splits:,} candidate rules, and the limit is "
                f"{RULES_PER_ALLOWED_ITEMSET} times --max-itemsets ({settings.max_itemsets:,}). Lower --max-consequent "
                f"or --max-length, or allow them with --max-itemsets {-(-splits // RULES_PER_ALLOWED_ITEMSET)}."
            )
