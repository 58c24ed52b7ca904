"""Writes baskets to a new table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from psycopg import sql

from darm_pg.db.connection import Connection, Quoted
from darm_pg.hiding.copying import copy_rows, numbers, texts
from darm_pg.mining.baskets import Baskets, inverse
from darm_pg.models.source import ValueType

_BASKETS_AT_ONCE = 100_000


def write_baskets(
    conn: Connection, table: Quoted, item_type: ValueType, baskets: Baskets, names: Sequence[str]
) -> None:
    """A new table whose keys are 1, 2, … in a random order. Within a basket, items are in order of name."""
    order = sorted(range(len(names)), key=names.__getitem__)
    places, column = inverse(np.array(order, np.int32), len(names)), texts([*(names[code] for code in order), None])
    shuffled = np.random.default_rng().permutation(len(baskets))
    conn.execute(sql.SQL("CREATE TABLE {} (basket integer NOT NULL, item text)").format(table))
    for start in range(0, len(baskets), _BASKETS_AT_ONCE):
        part = baskets.take(shuffled[start : start + _BASKETS_AT_ONCE])
        part.recode(places)
        # An empty basket gets a NULL item, so that it still counts.
        items = np.insert(part.items, part.offsets[:-1][part.sizes == 0], len(names))
        keys = np.repeat(np.arange(len(part), dtype=np.int32) + start + 1, np.maximum(part.sizes, 1))
        copy_rows(conn, table, len(items), basket=numbers(keys), item=column.take(items))
    statements = "ALTER TABLE {0} ALTER item TYPE {1} USING item::{2}; CREATE INDEX ON {0} (basket); ANALYZE {0}"
    conn.execute(sql.SQL(statements).format(table, item_type.declaration, item_type.name))
