"""Loads the tracked itemsets, and writes back the counts and those rows that crossed a line."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from darm_pg.db.connection import Connection, joined
from darm_pg.errors import TooManyItemsets
from darm_pg.mining.baskets import Baskets
from darm_pg.mining.tracked import Forest, Tracked
from darm_pg.mining.values import Values
from darm_pg.models.model import Model
from darm_pg.models.settings import Settings
from darm_pg.native.arrays import Int32s
from darm_pg.results import RESULT_TABLES
from darm_pg.results.copying import Arrays, copy_rows
from darm_pg.results.ids import Ids, rule_counts, sort_by_name

PAGE_SIZE = 256
REMEMBERED_VERSIONS = 10
RULES_PER_ALLOWED_ITEMSET = 10

_ARRAY_NAMES = (
    "item_ids",
    "item_counts",
    "bounds",
    "home",
    "depth",
    "item",
    "count",
    "parent",
    "last",
    "seen",
)


@dataclass(frozen=True)
class Stored:
    names: list[str]
    """By rank."""
    arrays: dict[str, Int32s]

    def tracked(self, baskets: int) -> Tracked:
        counts, bounds = (self.arrays[name].astype(np.int64) for name in ("item_counts", "bounds"))
        return Tracked(baskets, counts, bounds, Forest(*(self.arrays[name] for name in Forest.__match_args__)))


def load(conn: Connection, model_id: int) -> Stored:
    arrays = dict.fromkeys(_ARRAY_NAMES, np.empty(0, np.int32))
    for name, data in conn.execute(
        "SELECT name, data FROM darm.model_array WHERE model_id = %s", [model_id], binary=True
    ):
        arrays[name] = np.frombuffer(data, "<i4").astype(np.int32, copy=False)
    query = "SELECT string_agg(int4send(id), ''), array_send(array_agg(name)) FROM darm.item WHERE model_id = %s"
    ((ids, names),) = conn.execute(query, [model_id], binary=True).fetchall()
    name_of = dict(zip(np.frombuffer(ids or b"", ">i4").tolist(), Values.from_arrays(names)[0].texts(), strict=True))
    return Stored([name_of[item_id] for item_id in arrays["item_ids"].tolist()], arrays)


def clear(conn: Connection, model_id: int) -> Stored:
    """Remove a model's results and history. DELETE, since readers would see a TRUNCATE early."""
    delete = sql.SQL("DELETE FROM {} WHERE model_id = {}")
    conn.execute(joined([delete.format(sql.Identifier("darm", table), model_id) for table in RESULT_TABLES], ";"))
    return Stored([], dict.fromkeys(_ARRAY_NAMES, np.empty(0, np.int32)))


def save(conn: Connection, model: Model, version: int, stored: Stored, tracked: Tracked, names: list[str]) -> int:
    """Write a new version of the results over `stored`; return how many itemset rows that took."""
    lines = model.settings.lines(tracked.baskets)
    itemsets, counts = tracked.reaching(lines.semi_frequent)
    _check_rule_count(itemsets, model.settings)
    ids = Ids(*(stored.arrays[name] for name in ("parent", "last", "seen")))
    item_ids, gone_items = _save_items(conn, model.id, ids, stored, names)

    order = sort_by_name(itemsets, names)
    id_of_place = item_ids[order]
    itemset_ids = ids.assign(Baskets(itemsets.offsets, id_of_place[itemsets.items]))
    is_new = ids.seen[itemset_ids] < 0
    ids.seen[itemset_ids] = version
    new, new_ids = itemsets.take(is_new), itemset_ids[is_new]
    antecedents, consequents = ids.rules(Baskets(new.offsets, id_of_place[new.items]), model.settings.max_consequent)
    copy_rows(
        conn,
        sql.Identifier("darm", "itemset"),
        len(new),
        model_id=model.id,
        id=new_ids,
        since=version,
        parent=ids.parent[new_ids],
        last_item=ids.last[new_ids],
        items=Arrays(new, [names[rank] for rank in order.tolist()]),
        antecedents=Arrays(antecedents),
        consequents=Arrays(consequents),
    )
    _delete(conn, "itemset", model.id, ids.release(gone_items, version - REMEMBERED_VERSIONS))

    count_of_id = np.zeros(-(-len(ids.last) // PAGE_SIZE) * PAGE_SIZE, np.int32)
    count_of_id[item_ids], count_of_id[itemset_ids] = tracked.item_counts, counts
    _save_counts(conn, model.id, version, count_of_id, tracked.baskets, lines.frequent)
    arrays: dict[str, NDArray[Any]] = {
        "item_ids": item_ids,
        "item_counts": tracked.item_counts,
        "bounds": tracked.bounds,
    }
    arrays |= vars(tracked.forest) | {"parent": ids.parent, "last": ids.last, "seen": ids.seen}
    _save_arrays(conn, model.id, stored, arrays)
    return len(new)


def _check_rule_count(itemsets: Baskets, settings: Settings) -> None:
    if settings.max_consequent == 1:
        return
    rules = int(rule_counts(itemsets, settings.max_consequent).sum())
    if rules > RULES_PER_ALLOWED_ITEMSET * settings.max_itemsets:
        raise TooManyItemsets(
            f"--max-consequent {settings.max_consequent} makes {rules:,} candidate rules, and the limit is "
            f"{RULES_PER_ALLOWED_ITEMSET} times --max-itemsets ({settings.max_itemsets:,}). Lower --max-consequent "
            f"or --max-length, or allow them with --max-itemsets {-(-rules // RULES_PER_ALLOWED_ITEMSET)}."
        )


def _save_items(conn: Connection, model_id: int, ids: Ids, stored: Stored, names: list[str]) -> tuple[Int32s, Int32s]:
    """Each item's id by rank, and the ids of the items that no longer occur."""
    known = dict(zip(stored.names, stored.arrays["item_ids"].tolist(), strict=True))
    item_ids = np.array([known.pop(name, -1) for name in names], np.int32)
    gone = np.array(list(known.values()), np.int32)
    _delete(conn, "item", model_id, gone)
    if len(new := np.flatnonzero(item_ids < 0)):
        item_ids[new] = ids.add_items(len(new))
        conn.execute(
            "INSERT INTO darm.item SELECT %s, * FROM unnest(%s::integer[], %b::text[])",
            [model_id, _array_text(item_ids[new]), [names[rank] for rank in new.tolist()]],
        )
    return item_ids, gone


def _delete(conn: Connection, table: str, model_id: int, ids: NDArray[Any]) -> None:
    if len(ids):
        statement = sql.SQL("DELETE FROM {} WHERE model_id = %s AND id = ANY (%s::integer[])")
        conn.execute(statement.format(sql.Identifier("darm", table)), [model_id, _array_text(ids)])


def _array_text(numbers: NDArray[Any]) -> str:
    return "{" + str(numbers.tolist())[1:-1] + "}"


def _save_counts(conn: Connection, model_id: int, version: int, counts: Int32s, baskets: int, line: int) -> None:
    statements = sql.SQL(
        """WITH old AS (DELETE FROM darm.count_page WHERE model_id = {model} RETURNING page, counts)
           INSERT INTO darm.count_history SELECT {model}, {version} - 1, page, counts FROM old;
           DELETE FROM darm.count_history WHERE model_id = {model} AND version < {oldest};
           DELETE FROM darm.version WHERE model_id = {model} AND version < {oldest};
           INSERT INTO darm.version VALUES ({model}, {version}, now(), {baskets}, {line})"""
    )
    oldest = version - REMEMBERED_VERSIONS
    conn.execute(statements.format(model=model_id, version=version, oldest=oldest, baskets=baskets, line=line))
    pages = Baskets(np.arange(0, len(counts) + 1, PAGE_SIZE), counts)
    table = sql.Identifier("darm", "count_page")
    copy_rows(conn, table, len(pages), model_id=model_id, page=np.arange(len(pages)), counts=Arrays(pages))


def _save_arrays(conn: Connection, model_id: int, stored: Stored, arrays: dict[str, NDArray[Any]]) -> None:
    conn.cursor().executemany(
        """INSERT INTO darm.model_array VALUES (%s, %s, %b)
           ON CONFLICT (model_id, name) DO UPDATE SET data = excluded.data""",
        [
            (model_id, name, array.astype("<i4").tobytes())
            for name, array in arrays.items()
            if not np.array_equal(array, stored.arrays[name])
        ],
    )
