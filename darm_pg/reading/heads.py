"""Says which basket each run of lines is in: by its own key, or by joining it to its heads."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.errors import DarmError
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.counting import Inconsistent
from darm_pg.mining.values import Values
from darm_pg.models.settings import MAX_BASKETS
from darm_pg.native.arrays import Int32s
from darm_pg.reading.catalogue import combined, key_codes
from darm_pg.reading.rows import Rows
from darm_pg.reading.shape import Part, Shape


class Keyed(NamedTuple):
    lines: Rows
    """Without their keys."""
    keys: Int32s
    """For each run, a code for its basket's key."""
    key_count: int
    examples: Int32s | None = None
    """For each run, a head that has that key, if it is not the link."""


def keyed(conn: Connection | None, shape: Shape, parts: list[Rows]) -> Keyed:
    """`parts` has the lines and the heads, with their segments as codes. It is emptied, to free their memory."""
    lines = parts.pop(0)
    if len(lines.sizes) > MAX_BASKETS:
        raise DarmError(f"The source has over {MAX_BASKETS:,} baskets. Narrow it with --where or --window.")
    kinds = [key.type for key in shape.lines.keys]
    if shape.heads is None:
        codes, count = key_codes(conn, kinds, lines.keys) if kinds else (np.empty(0, np.int32), 0)
        return Keyed(replace(lines, keys=()), codes, count)
    heads = parts.pop()
    links, link_count = key_codes(conn, kinds, list(map(Values.concatenate, zip(lines.keys, heads.keys, strict=False))))
    line_links, head_links = np.split(links, [len(lines.sizes)])
    return _joined(conn, shape.heads, Keyed(replace(lines, keys=()), line_links, link_count), heads, head_links)


def _joined(conn: Connection | None, part: Part, linked: Keyed, heads: Rows, head_links: Int32s) -> Keyed:
    lines, links, link_count, _ = linked
    if not (part.basket or part.segment):
        before, after = _netted(part, heads, head_links, link_count)
        return linked._replace(
            lines=replace(lines, before=lines.before * before[links], after=lines.after * after[links])
        )

    baskets, basket_count = head_links, link_count
    if part.basket:
        baskets, basket_count = key_codes(conn, [key.type for key in part.basket], heads.keys[len(part.keys) :])
    kinds, firsts = combined([head_links, baskets, *([] if heads.segments is None else [heads.segments])])
    before, after = _netted(part, heads, kinds, len(firsts))
    matches = Baskets.grouping(head_links[firsts], link_count).take(links)
    if (matches.sizes != 1).any():
        (lines,) = lines.takes([np.repeat(np.arange(len(links)), matches.sizes)])
    examples = firsts[matches.items]
    segments = lines.segments if heads.segments is None else heads.segments[examples]
    weights = lines.before * before[matches.items], lines.after * after[matches.items]
    return Keyed(
        replace(lines, before=weights[0], after=weights[1], segments=segments),
        baskets[examples],
        basket_count,
        examples,
    )


def _netted(part: Part, heads: Rows, kinds: Int32s, count: int) -> list[Int32s]:
    """How many heads of each kind there were, and are."""
    totals = [np.bincount(kinds, weights, count).astype(np.int32) for weights in (heads.before, heads.after)]
    if any(total.min(initial=0) < 0 for total in totals):
        raise Inconsistent
    return [np.minimum(total, 1) for total in totals] if part.root.join == "exists" else totals
