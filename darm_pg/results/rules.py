"""darm.rule_page: which splits are rules. Deciding that here spares every query the splits that are not."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from darm_pg.native import compiled
from darm_pg.native.arrays import Flags, Int32s, Int64s
from darm_pg.results.counts import PAGE, CountPages
from darm_pg.results.itemsets import ItemsetPages, Itemsets, any_of
from darm_pg.results.sides import consequent_widths
from darm_pg.results.wire import batches, elements, exchange, unpacked

# One search of the index costs about as much as reading this many pages.
_PAGES_PER_SEARCH = 10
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
    rows = counts.rows_of(strayed)
    is_crowded = np.bincount(rows, minlength=len(counts.bases)) * _PAGES_PER_SEARCH >= counts.segments.pages
    searched = counts.all_pages(np.flatnonzero(is_crowded))
    pages.on(np.union1d(searched, counts.pages_of(changed)))
    if len(few := strayed[~is_crowded[rows]]):
        searched = np.union1d(searched, pages.pages_above(pages.at(few)))
    near = pages.on(searched)
    antecedents = _antecedent_places(counts, near)
    above = near.places[any_of(np.isin(antecedents, strayed, kind="table"), near.sides.offsets // 2)]
    counts.read(counts.pages_of(above))
    return pages.at(np.append(changed, above[counts.before[above] > 0]))


def read_antecedents(counts: CountPages, itemsets: Itemsets) -> None:
    counts.read(counts.pages_of(_antecedent_places(counts, itemsets)))


def judge(counts: CountPages, itemsets: Itemsets, lines_before: Int32s, confidence: Fraction) -> Crossings:
    """Compare each split's verdict under the old and the new counts, and narrow its antecedent's range."""
    itemsets = itemsets.in_order()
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
    return Crossings(
        places,
        sizes,
        consequent_widths(sizes, crossed - firsts),
        sides.items[2 * crossed],
        sides.items[2 * crossed + 1],
        verdicts[crossed] == _HOLDS,
    )


def save(counts: CountPages, crossings: Crossings) -> None:
    all_pages = counts.pages_of(crossings.place)
    for batch in batches(len(all_pages)):
        pages = all_pages[batch]
        start, end = np.searchsorted(crossings.place, [pages[0] * PAGE, (pages[-1] + 1) * PAGE])
        new, old = crossings.take(slice(start, end)), _stored(counts, counts.stored(pages))
        if len(old.place):
            stays = ~np.isin(old.place << 31 | old.antecedent, (new.place << 31 | new.antecedent)[~new.holds])
            columns: Any = zip(old.take(stays), new.take(new.holds), strict=True)
            both = Crossings._make(map(np.concatenate, columns))
            new = both.take(np.argsort(both.place, kind="stable"))
        ends = np.searchsorted(new.place, np.append(pages, pages[-1] + 1) * PAGE)
        distinct = np.unique(new.place // PAGE << 31 | new.consequent)
        distinct_ends = np.searchsorted(distinct >> 31, np.append(pages, pages[-1] + 1))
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
            wholes=new.width << 13 | new.size << 7 | new.place % PAGE + 1,
            antecedents=new.antecedent,
            consequents=new.consequent,
        )


def _stored(counts: CountPages, pages: Int64s) -> Crossings:
    query = """SELECT string_agg(int4send(coalesce(cardinality(wholes), 0)), ''),
                      string_agg(darm.elements_send(wholes), ''),
                      string_agg(darm.elements_send(antecedents), ''), string_agg(darm.elements_send(consequents), '')
               FROM unnest(%(segments)s, %(pages)s) wanted (segment, number) LEFT JOIN LATERAL (
                   SELECT * FROM darm.rule_page
                   WHERE (model_id, segment_id, page) = (%(model)s, segment, number) OFFSET 0) p ON true"""
    ((per_page, *columns),) = exchange(counts.conn, query, **counts.keys(pages)) if len(pages) else [(None,) * 4]
    wholes, antecedents, consequents = map(elements, columns)
    places = np.repeat(pages * PAGE, unpacked(per_page)) + (wholes & 127) - 1
    sizes, widths = wholes.astype(np.int64) >> 7 & 63, wholes.astype(np.int64) >> 13
    return Crossings(places, sizes, widths, antecedents, consequents, np.ones(len(places), bool))


def _antecedent_places(counts: CountPages, itemsets: Itemsets) -> Int64s:
    bases = counts.bases[counts.rows_of(itemsets.places)]
    return np.repeat(bases, itemsets.sides.sizes // 2) + itemsets.sides.items[::2]
