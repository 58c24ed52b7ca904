"""The owner's record of an audience's last release, and how far apart two releases are."""

from __future__ import annotations

import io
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
from psycopg.types.json import Jsonb

from darm_pg.db.connection import Connection, scalar
from darm_pg.hiding.item_queries import ItemQuery
from darm_pg.hiding.lattice import Lattice, Rules
from darm_pg.hiding.schemas import AT_ADDRESS, Address, Destination
from darm_pg.mining.baskets import Baskets
from darm_pg.models.settings import Settings
from darm_pg.native.arrays import Flags, offsets_of


@dataclass(frozen=True)
class Release:
    number: int
    published_at: datetime
    settings: Settings
    lattice: Lattice
    """What was withheld too, so that a later policy can be applied to the same counts."""
    released: Flags
    involving: ItemQuery | None
    involved: Flags
    """The nodes with an item that `involving` returned, or all of them."""
    labels: list[str] | None

    @cached_property
    def all_rules(self) -> Rules:
        rules = self.lattice.rules(self.settings.max_consequent, self.settings.min_confidence)
        return rules.take(self.involved[rules.whole])

    @cached_property
    def rules(self) -> Rules:
        return self.all_rules.take(self.released[self.all_rules.whole])

    @property
    def itemset_count(self) -> int:
        return int(np.count_nonzero(self.released[1:]))


def load_release(conn: Connection, address: Address) -> Release | None:
    query = (
        f"SELECT number, published_at, settings, names, arrays, involving, labels FROM darm.release WHERE {AT_ADDRESS}"
    )
    if not (row := conn.execute(query, address, binary=True).fetchone()):
        return None
    number, published_at, settings, names, packed, involving, labels = row
    with np.load(io.BytesIO(packed)) as arrays:
        itemsets = Baskets(offsets_of(arrays["sizes"]), arrays["items"].astype(np.int32))
        lattice = Lattice(names, itemsets, arrays["counts"].astype(np.int64), int(arrays["line"]))
        involved = arrays["involved"] if involving else np.ones(len(lattice), bool)
        return Release(
            *(number, published_at, Settings().updated(settings), lattice, arrays["released"]),
            *(involving and ItemQuery(**involving), involved, labels),
        )


def latest_involving(conn: Connection, address: Address) -> ItemQuery | None:
    """The audience's most recent query in any segment, so that a further segment does not widen what it sees."""
    query = """SELECT involving FROM darm.release WHERE (model_id, audience) = (%s, %s) AND involving IS NOT NULL
               ORDER BY published_at DESC LIMIT 1"""
    found = scalar(conn, query, [address.model_id, address.audience])
    return ItemQuery(**found) if found else None


def save_release(conn: Connection, destination: Destination, release: Release) -> None:
    lattice, packed = release.lattice, io.BytesIO()
    np.savez(
        packed,
        sizes=lattice.itemsets.sizes.astype(np.uint8),
        items=lattice.itemsets.items.astype(np.min_scalar_type(len(lattice.names))),
        counts=lattice.counts.astype(np.int32),
        line=lattice.line,
        released=release.released,
        involved=release.involved,
    )
    conn.execute(f"DELETE FROM darm.release WHERE {AT_ADDRESS}", destination.address)
    conn.execute(
        """INSERT INTO darm.release (model_id, audience, segment, schema_name, made_schema, number, published_at,
                                     settings, baskets, itemsets, rules, involving, labels, names, arrays)
           VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %b, %b, %b)""",
        [
            *(*destination.address, destination.schema, destination.made_schema, release.number, release.published_at),
            *(Jsonb(release.settings.to_json()), lattice.baskets, release.itemset_count, len(release.rules.whole)),
            *(release.involving and release.involving.to_json(), release.labels, lattice.names, packed.getbuffer()),
        ],
    )


def baskets_apart(old: Release, lattice: Lattice, settings: Settings, excluded: list[str]) -> int:
    """How many baskets the counts prove to have been deleted or inserted; a changed basket is one of each.

    The log of runs could only overstate this, since it also counts what was deleted and then put back.
    """
    both = (old.settings, settings)
    return _largest_fall(old.lattice, lattice, both, excluded) + _largest_fall(lattice, old.lattice, both, excluded)


def _largest_fall(first: Lattice, second: Lattice, settings: tuple[Settings, Settings], excluded: list[str]) -> int:
    nodes = second.find(first.itemsets, first.names)
    falls = first.counts - np.where(nodes >= 0, second.counts[nodes], second.line - 1)
    for one in settings:  # What a setting leaves out has not become infrequent.
        if one.max_length:
            falls[first.itemsets.sizes > one.max_length] = 0
    if excluded:
        falls[first.holding(excluded)] = 0
    return int(falls.max(initial=0))
