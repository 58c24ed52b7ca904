"""A model's homes, in pages. A run reads the pages that it touches, and adds to each a row of what changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from darm_pg.db.connection import Connection
from darm_pg.mining.homes import Homes, Places
from darm_pg.native.arrays import Int32s, Int64s
from darm_pg.results.private.records import Decoded, page_keys, whole_records

# What a row costs beyond its data, and how far even a small page may grow, in bytes.
_PER_ROW, _GROWTH = 200, 2000


class HomePage(NamedTuple):
    data: bytes = b""
    rows: int = 0
    first_row_bytes: int = 0

    def plus(self, records: bytes) -> HomePage:
        return HomePage(self.data + records, self.rows + 1, self.first_row_bytes or len(records))

    @property
    def is_overgrown(self) -> bool:
        """Compacting it costs no more than was spent on its later rows, and halves what a run must read."""
        return len(self.data) + _PER_ROW * self.rows > 2 * self.first_row_bytes + _GROWTH


class HomePages:
    def __init__(self, conn: Connection, model_id: int, held: dict[int, HomePage]) -> None:
        """`held` has the pages that are already in memory, and is kept up to date."""
        self._conn, self._model_id, self._held = conn, model_id, held

    def read(self, items: Int32s, segments: Int32s, *, trees: bool = True) -> Homes:
        decoded = self._decoded(page_keys(items, segments))
        return decoded.homes(decoded.slots_of(items, segments), trees=trees)

    def read_reaching(self, items: Int32s, segments: Int32s, moved: Int32s, lines: Int64s) -> Homes:
        """The homes of `items`, and in each `moved` segment those whose item has at least that line's count.

        No other home has an itemset or a bound that high.
        """
        found = self._conn.execute(
            """SELECT DISTINCT page FROM unnest(%s::bigint[], %s::bigint[]) moved (segment, line), LATERAL (
                   SELECT page FROM darm.home_page
                   WHERE model_id = %s AND page >= segment << 32 AND page < segment + 1 << 32 AND largest_count >= line
                   OFFSET 0) found""",
            [moved.tolist(), lines.tolist(), self._model_id],
        )
        decoded = self._decoded(np.append(page_keys(items, segments), np.fromiter((key for (key,) in found), np.int64)))
        slots = np.flatnonzero(decoded.counts)
        places = Places(moved).of(decoded.segments(slots))
        reaching = slots[(places >= 0) & (decoded.counts[slots] >= lines[places])]
        return decoded.homes(np.union1d(reaching, decoded.slots_of(items, segments)))

    def read_all(self, items: Int32s, segments: Int32s) -> Homes:
        """The homes of `items`, which may be new, and all others."""
        found = self._conn.execute("SELECT DISTINCT page FROM darm.home_page WHERE model_id = %s", [self._model_id])
        decoded = self._decoded(np.append(page_keys(items, segments), np.fromiter((key for (key,) in found), np.int64)))
        return decoded.homes(np.union1d(np.flatnonzero(decoded.counts), decoded.slots_of(items, segments)))

    def replace_all(self, homes: Homes) -> None:
        self._conn.execute("DELETE FROM darm.home_page WHERE model_id = %s", [self._model_id])
        records = whole_records(homes, homes.counts > 0)
        self._held.clear()
        self._held |= {key: HomePage().plus(data) for key, data in records.items()}
        self._insert(records, _largest_counts(homes))

    def add(self, homes: Homes, records: Iterable[dict[int, bytes]], pruned: Callable[[Homes], Homes]) -> None:
        """Add records of some of `homes`, which have been read. A page that is compacted is `pruned` on the way."""
        added: dict[int, bytes] = {}
        for some in records:
            added |= {key: added.get(key, b"") + data for key, data in some.items()}
        self._held |= {key: self._held[key].plus(data) for key, data in added.items()}
        largest = _largest_counts(homes)
        # A page whose touched homes are all erased may be empty now, and nothing would touch it again.
        if overgrown := [key for key in added if self._held[key].is_overgrown or not largest[key]]:
            decoded = self._decoded(np.array(overgrown))
            left = pruned(decoded.homes(np.flatnonzero(decoded.counts)))
            compacted = whole_records(left, np.ones(len(left), bool))
            self._conn.execute(
                "DELETE FROM darm.home_page WHERE model_id = %s AND page = ANY (%b::bigint[])",
                [self._model_id, overgrown],
            )
            for key in overgrown:
                del added[key]
                self._held[key] = HomePage().plus(compacted[key]) if key in compacted else HomePage()
            self._insert(compacted, _largest_counts(left))
        self._insert(added, largest)

    def _decoded(self, keys: Int64s) -> Decoded:
        keys = np.unique(keys)
        listed = keys.tolist()
        if missing := [key for key in listed if key not in self._held]:
            found = self._conn.execute(
                """SELECT page, string_agg(data, '' ORDER BY part), count(*), max(length(data)) FILTER (WHERE part = 1)
                   FROM darm.home_page WHERE model_id = %s AND page = ANY (%b::bigint[]) GROUP BY page""",
                [self._model_id, missing],
                binary=True,
            )
            self._held |= dict.fromkeys(missing, HomePage()) | {key: HomePage(*rest) for key, *rest in found.fetchall()}
        return Decoded(keys, [self._held[key].data for key in listed])

    def _insert(self, records: dict[int, bytes], largest: dict[int, int]) -> None:
        if not records:
            return
        with self._conn.cursor().copy("COPY darm.home_page FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int4", "int8", "int4", "int4", "bytea"])
            for key, data in records.items():
                copy.write_row((self._model_id, key, self._held[key].rows, largest[key], data))


def _largest_counts(homes: Homes) -> dict[int, int]:
    keys, pages = np.unique(page_keys(homes.items, homes.segments), return_inverse=True)
    counts = np.zeros(len(keys), np.int64)
    np.maximum.at(counts, pages, homes.counts)
    return dict(zip(keys.tolist(), counts.tolist(), strict=True))
