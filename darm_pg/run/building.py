"""A full build: mines every home from the table, under a new ranking."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from darm_pg.capture.snapshot import Snapshot
from darm_pg.errors import DarmError
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.homes import Homes
from darm_pg.mining.miner import Explosion, Goal
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.models.window import Window
from darm_pg.native import compiled
from darm_pg.progress import step
from darm_pg.reading.dataset import Dataset, read_dataset
from darm_pg.results import stored
from darm_pg.results.private.state import PrivateState
from darm_pg.results.segments import Segments
from darm_pg.run import policy
from darm_pg.run.costs import can_remember_all, wants_all_baskets
from darm_pg.run.publishing import publish_all
from darm_pg.run.refusal import refusal


def build(snapshot: Snapshot, private: PrivateState, window: Window | None) -> tuple[Homes, int]:
    """Mine, publish and store every home. Also return how many items shared the reserve's budget."""
    conn, model, settings = snapshot.conn, snapshot.model, snapshot.model.settings
    with read_dataset(snapshot, window, private.spellings) as dataset:
        items, values, segment_baskets = dataset.items, dataset.values, dataset.segment_baskets
        common_items = policy.common_items(settings, segment_baskets[items.segments], dataset.item_counts)
        goal = policy.goal(settings, segment_baskets[items.segments], common_items)
        try:
            tracked = _by_binary_search(dataset, goal) if settings.miner == "binary-search" else dataset.mine(goal)
        except Explosion:
            raise refusal(settings, dataset) from None
        remember = model.state and wants_all_baskets(model.state)
        remember = remember or policy.has_low_lines(goal.required(len(items.names)), tracked.item_counts)
        fits = can_remember_all(int(tracked.item_counts.sum()), snapshot.database)
        baskets = dataset.whole() if remember and fits else None
    del dataset

    step("Writing the results")
    old = stored.everything(conn, model)
    private.names.learn_all(old.items.id, old.items.segment, old.items.name)
    segment_ids = private.names.segment_ids(conn, items.segment_names)
    item_segments, ids = segment_ids[items.segments], np.empty(len(items.names), np.int32)
    # New items get neighbouring ids, and so share pages, if they are of one segment and about equally common.
    order = np.argsort(item_segments, kind="stable")
    ids[order] = private.names.item_ids(conn, item_segments[order], [items.names[rank] for rank in order.tolist()])
    segments = Segments.load(conn, model.id, np.append(segment_ids, old.segments.id))
    segments.baskets[:] = 0
    segments = segments.resized(segment_ids, segment_baskets, settings)

    if baskets:
        compiled.baskets.look_up(baskets.items, ids, baskets.items)
    private.baskets.replace_all(baskets)
    homes = Homes.mined(tracked, ids, item_segments, np.arange(len(ids)), private.baskets.stored.stop)
    homes = publish_all(snapshot, private.names, segments, old, homes, values)
    private.homes.replace_all(homes)
    return homes, common_items


def _by_binary_search(dataset: Dataset, goal: Goal) -> Tracked:
    """The search has one line, so it takes the segments in turn."""
    from darm_pg.mining import binary_search

    if (baskets := dataset.whole()) is None:
        raise DarmError(
            "--miner binary-search needs all baskets in memory at once, and they do not fit. "
            "Raise --memory, or use the default miner."
        )
    item_count, segments, segment_count = len(dataset.item_counts), dataset.items.segments, len(dataset.segment_baskets)
    baskets = baskets.take(baskets.sizes > 0)
    own_baskets = Baskets.grouping(segments[baskets.first_items], segment_count).to_lists()
    own_items, floors = Baskets.grouping(segments, segment_count).to_lists(), goal.floors(item_count)
    forests, bounds, room = [], np.zeros(item_count, np.int64), goal.limit
    places = np.zeros(item_count, np.int32)
    for positions, listed in zip(own_baskets, own_items, strict=True):
        if len(ranks := np.array(listed, np.int32)):
            places[ranks] = np.arange(len(ranks))
            (own := baskets.take(np.array(positions))).recode(places)
            *lower, floor = floors[ranks[0]].tolist()
            reserves = tuple((one, 1) for one in sorted(set(lower) - {floor}))
            found = binary_search.mine(own, len(ranks), Goal(floor, room, goal.max_length, reserves))
            forests.append(replace(found.forest, home=ranks[found.forest.home], item=ranks[found.forest.item]))
            bounds[ranks], room = found.bounds, room - found.count_reaching(floor)
    return Tracked(dataset.baskets, dataset.item_counts, bounds, Forest.merge(forests))
