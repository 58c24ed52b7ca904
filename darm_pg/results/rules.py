"""darm.rule_page: which splits are rules. Deciding that here spares every query the splits that are not."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from darm_pg.mining.baskets import Baskets
from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s, Integers, offsets_of
from darm_pg.results.counts import PAGE, CountPages
from darm_pg.results.itemsets import ItemsetPages, Itemsets
from darm_pg.results.sides import consequent_widths
from darm_pg.results.wire import batches, elements, exchange, unpacked

_HELD, _HOLDS = 1, 2


class Crossings(NamedTuple):
    """Rules that have come to hold or ceased to, in the order of their itemsets' places."""

    place: Int64s
    size: Int64s
    width: Int64s
    """How many items the consequent has."""
    antecedent: Int32s
    consequent: Int32s
    holds: Flags

    def take(self, chosen: Any) -> Crossings:
        return Crossings._make(np.asarray(column)[chosen] for column in self)


def affected(counts: CountPages, pages: ItemsetPages, changed: Int64s) -> Itemsets:
    """The stored itemsets whose rules may have crossed: the changed ones, and those above one that left its range."""
    changed = changed[counts.before[changed] > 0]
    after = counts.after[changed]
    strayed = changed[(after > 0) & ((after < counts.low[changed]) | (after > counts.high[changed]))]
    if not len(strayed):
        return pages.at(changed)
    counts.open_ranges(strayed)
    above = pages.above(strayed)
    counts.read(counts.pages_of(above))
    return pages.at(np.union1d(changed, above[counts.before[above] > 0]))


def read_antecedents(counts: CountPages, itemsets: Itemsets) -> None:
    bases = np.repeat(counts.bases[counts.rows_of(itemsets.places)], itemsets.sides.sizes // 2)
    counts.read(counts.pages_of(bases + itemsets.sides.items[::2]))


def judge(counts: CountPages, itemsets: Itemsets, lines_before: Int32s, confidence: Fraction) -> Crossings:
    """Compare each split's verdict under the old and the new counts, and narrow its antecedent's range."""
    rows, sides = counts.rows_of(itemsets.places), itemsets.sides
    verdicts = np.empty(len(sides.items) // 2, np.uint8)
    compiled.publishing.judge_splits(
        itemsets.places, counts.bases[rows], sides.offsets, sides.items,
        counts.before, lines_before[rows], counts.after, counts.segments.frequent_line[rows],
        confidence.numerator, confidence.denominator, counts.low, counts.high, verdicts,
    )  # fmt: skip
    crossed = np.flatnonzero((verdicts == _HELD) | (verdicts == _HOLDS))
    per_itemset = np.diff(np.searchsorted(crossed, sides.offsets // 2))
    places, sizes, firsts = (
        np.repeat(column, per_itemset) for column in (itemsets.places, itemsets.items.sizes, sides.offsets[:-1] // 2)
    )
    crossings = Crossings(
        places,
        sizes,
        consequent_widths(sizes, crossed - firsts),
        sides.items[2 * crossed],
        sides.items[2 * crossed + 1],
        verdicts[crossed] == _HOLDS,
    )
    return crossings.take(np.argsort(places, kind="stable"))


def save(counts: CountPages, crossings: Crossings) -> None:
    all_pages = counts.pages_of(crossings.place)
    for batch in batches(len(all_pages)):
        pages = all_pages[batch]
        start, end = np.searchsorted(crossings.place, [pages[0] * PAGE, (pages[-1] + 1) * PAGE])
        new = crossings.take(slice(start, end))
        page_of, rules = _stored(counts, counts.stored(pages))
        # An itemset's place and an antecedent identify a rule.
        keys = (page_of * PAGE + (rules[:, 0] & 127) - 1) << 31 | rules[:, 1]
        ceased = np.append(np.sort((new.place << 31 | new.antecedent)[~new.holds]), np.iinfo(np.int64).max)
        stays, new = ceased[np.searchsorted(ceased, keys)] != keys, new.take(new.holds)
        added = np.column_stack(
            [new.width << 13 | new.size << 7 | new.place % PAGE + 1, new.antecedent, new.consequent]
        )
        page_of = np.append(page_of[stays], new.place // PAGE)
        order = np.argsort(page_of, kind="stable")
        _store(counts, pages, page_of[order], np.concatenate([rules[stays], added], dtype=np.int32)[order])


def _stored(counts: CountPages, pages: Integers) -> tuple[Int64s, Int32s]:
    """Each rule's page, and a row of its whole, its antecedent and its consequent."""
    cache, keys = counts.caches.rules, counts.cache_keys(pages)
    if (is_missing := cache.rows(keys) < 0).any():
        ((per_page, *columns),) = exchange(
            counts.conn,
            """SELECT string_agg(int4send(coalesce(cardinality(wholes), 0)), ''),
                      string_agg(darm.elements_send(wholes), ''),
                      string_agg(darm.elements_send(antecedents), ''), string_agg(darm.elements_send(consequents), '')
               FROM unnest(%(segments)s, %(pages)s) wanted (segment, number) LEFT JOIN LATERAL (
                   SELECT * FROM darm.rule_page
                   WHERE (model_id, segment_id, page) = (%(model)s, segment, number) OFFSET 0) p ON true""",
            **counts.keys(pages[is_missing]),
        )
        rules = np.column_stack([elements(column) for column in columns])
        cache.put(keys[is_missing], Baskets(offsets_of(3 * unpacked(per_page)), rules.ravel()))
    found = cache.column(0).take(cache.rows(keys))
    return np.repeat(pages, found.sizes // 3).astype(np.int64), found.items.reshape(-1, 3)


def _store(counts: CountPages, pages: Int64s, page_of: Int64s, rules: Int32s) -> None:
    edges = np.append(pages, pages[-1] + 1)
    ends, distinct = np.searchsorted(page_of, edges), np.unique(page_of << 31 | rules[:, 2])
    distinct_ends = np.searchsorted(distinct >> 31, edges)
    counts.caches.rules.put(counts.cache_keys(pages), Baskets(3 * ends, rules.ravel()))
    exchange(
        counts.conn,
        """INSERT INTO darm.rule_page
               (model_id, segment_id, page, distinct_consequents, wholes, antecedents, consequents)
           SELECT %(model)s, segment, page, (%(distinct)s)[first + 1:last], (%(wholes)s)[start + 1:stop],
                  (%(antecedents)s)[start + 1:stop], (%(consequents)s)[start + 1:stop]
           FROM unnest(%(segments)s, %(pages)s, %(starts)s, %(stops)s, %(firsts)s, %(lasts)s)
                p (segment, page, start, stop, first, last)
           ON CONFLICT (model_id, segment_id, page) DO UPDATE
           SET (distinct_consequents, wholes, antecedents, consequents)
               = (excluded.distinct_consequents, excluded.wholes, excluded.antecedents, excluded.consequents)""",
        **counts.keys(pages),
        starts=ends[:-1],
        stops=ends[1:],
        firsts=distinct_ends[:-1],
        lasts=distinct_ends[1:],
        distinct=distinct % 2**31,
        wholes=rules[:, 0],
        antecedents=rules[:, 1],
        consequents=rules[:, 2],
    )
