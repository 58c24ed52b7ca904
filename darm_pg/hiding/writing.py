"""Fills a release's tables."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from darm_pg.db.connection import Connection
from darm_pg.hiding.releases import Release
from darm_pg.hiding.schemas import Place, empty_tables
from darm_pg.native import compiled
from darm_pg.native.arrays import Bytes, Int64s
from darm_pg.results.copying import Arrays, copy_rows

_RULES_AT_ONCE = 200_000


class _Wide:
    """A column of bigint or of float8, in which NaN stands for NULL."""

    def __init__(self, values: NDArray[Any]) -> None:
        fields = np.empty(len(values), [("length", ">i4"), ("value", values.dtype.newbyteorder(">"))])
        fields["length"], fields["value"] = np.where(np.isnan(values), -1, 8), values
        self._data, self._sizes = fields.view(np.uint8), np.where(np.isnan(values), 4, 12).astype(np.int32)

    def sizes(self) -> Int64s:
        return self._sizes.astype(np.int64)

    def put(self, buffer: Bytes, cursors: Int64s, rows: slice) -> None:
        starts = 12 * np.arange(rows.start, rows.stop)
        compiled.values.copy_values(self._data, starts, self._sizes[rows], buffer, cursors)
        cursors += self._sizes[rows]


def write_release(conn: Connection, place: Place, release: Release) -> None:
    """Rows go in by size and name, so their order tells nothing. Measures are computed as darm.rules does."""
    empty_tables(conn, place)
    lattice, n = release.lattice, release.lattice.baskets
    conn.execute(
        sql.SQL("INSERT INTO {} VALUES ({}, {}, {}, {}, darm.share({}))").format(
            *(place.table("release"), release.number, release.published_at),
            *(n, lattice.line, str(release.settings.min_confidence)),
        )
    )
    nodes = np.flatnonzero(release.released)[1:]
    itemsets, counts = lattice.itemsets.take(nodes), lattice.counts[nodes]
    copy_rows(
        conn,
        place.table("frequent_itemsets"),
        len(nodes),
        items=Arrays(itemsets, lattice.names),
        size=itemsets.sizes,
        count=_Wide(counts),
        support=_Wide(counts / max(n, 1)),
    )
    for start in range(0, len(release.rules.whole), _RULES_AT_ONCE):
        whole, antecedent, consequent = (side[start : start + _RULES_AT_ONCE] for side in release.rules)
        z, x, y = lattice.counts[whole], lattice.counts[antecedent], lattice.counts[consequent]
        with np.errstate(divide="ignore", invalid="ignore"):
            conviction = x * (n - y) / (n * (x - z))
        copy_rows(
            conn,
            place.table("rules"),
            len(whole),
            antecedent=Arrays(lattice.itemsets.take(antecedent), lattice.names),
            consequent=Arrays(lattice.itemsets.take(consequent), lattice.names),
            count=_Wide(z),
            support=_Wide(z / n),
            confidence=_Wide(z / x),
            lift=_Wide(n * z / (x * y)),
            leverage=_Wide((n * z - x * y) / (n * n)),
            conviction=_Wide(conviction),
        )
