"""Fills a release's tables."""

from __future__ import annotations

import numpy as np
from psycopg import sql

from darm_pg.db.connection import Connection, joined
from darm_pg.hiding.copying import Field, TextArrays, copy_rows, numbers
from darm_pg.hiding.releases import Release
from darm_pg.hiding.schemas import MEASURES, Destination, empty_tables
from darm_pg.native.arrays import Int32s, Int64s
from darm_pg.results.wire import exchange

_RULES_AT_ONCE = 200_000


def write_release(conn: Connection, destination: Destination, release: Release) -> None:
    """Rows go in by size and name, so their order tells nothing."""
    empty_tables(conn, destination)
    lattice, n = release.lattice, release.lattice.baskets
    conn.execute(
        sql.SQL("INSERT INTO {} VALUES ({}, {}, {}, {}, darm.share({}), {})").format(
            *(destination.table("release"), release.number, release.published_at),
            *(n, lattice.line, str(release.settings.min_confidence), destination.address.segment),
        )
    )

    def named(nodes: Int32s | Int64s, items: str, labels: str) -> dict[str, Field]:
        itemsets = lattice.itemsets.take(nodes)
        shown = {items: lattice.names, labels: release.labels}
        return {column: TextArrays(itemsets, texts) for column, texts in shown.items() if texts}

    nodes = np.flatnonzero(release.released)[1:]
    copy_rows(
        conn,
        destination.table("frequent_itemsets"),
        len(nodes),
        **named(nodes, "items", "labels"),
        size=numbers(lattice.itemsets.sizes[nodes].astype(np.int32)),
        count=numbers(lattice.counts[nodes]),
        support=numbers(lattice.counts[nodes] / max(n, 1)),
    )
    for start in range(0, len(release.rules.whole), _RULES_AT_ONCE):
        whole, antecedent, consequent = (side[start : start + _RULES_AT_ONCE] for side in release.rules)
        z, x, y = lattice.counts[whole], lattice.counts[antecedent], lattice.counts[consequent]
        copy_rows(
            conn,
            destination.table("rules"),
            len(whole),
            **named(antecedent, "antecedent", "antecedent_labels"),
            **named(consequent, "consequent", "consequent_labels"),
            count=numbers(z),
            **_measures(conn, n, x, y, z),
        )


def _measures(conn: Connection, n: int, x: Int64s, y: Int64s, z: Int64s) -> dict[str, Field]:
    """From the server, so that they equal those of darm.rules."""
    columns = joined(
        [sql.SQL("string_agg(float8send(coalesce({}, 'NaN')), '')").format(sql.Identifier(m)) for m in MEASURES]
    )
    query = sql.SQL("SELECT {} FROM unnest(%(x)s, %(y)s, %(z)s) counts (x, y, z), darm.measures(%(n)s, x, y, z)")
    (sent,) = exchange(conn, query.format(columns).as_string(), n=n, x=x, y=y, z=z)
    return {name: numbers(np.frombuffer(data, ">f8")) for name, data in zip(MEASURES, sent, strict=True)}
