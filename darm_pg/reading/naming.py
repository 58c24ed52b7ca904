"""Gives codes to the items and segments that are read, asking the lookup for the items if there is one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from psycopg import sql

from darm_pg.budget import BASE_BYTES, working_bytes
from darm_pg.db.connection import Quoted
from darm_pg.errors import DarmError
from darm_pg.mining.baskets import Baskets
from darm_pg.native.arrays import Int32s, Int64s
from darm_pg.reading import wire
from darm_pg.reading.assembly import Terms
from darm_pg.reading.catalogue import Catalogue, Distinct
from darm_pg.reading.fetching import run_query
from darm_pg.reading.parts import PartQueries
from darm_pg.reading.queries import SourceQueries, array_text
from darm_pg.reading.rows import Codes, Spellings, named_values

# For more values than this, hashing a small table beats probing it.
_MANY_VALUES = 20_000


class Known(NamedTuple):
    """A model's own spellings, which items and segments keep if their type allows several, as citext does."""

    items: Callable[[], Iterable[str]] = tuple
    segments: Callable[[], Iterable[str]] = tuple


NONE_KNOWN = Known()


@dataclass(frozen=True)
class Items:
    """By code. An item is a name within a segment."""

    names: list[str]
    segments: Int32s
    segment_names: list[str | None]
    """By the segment's code. A model without segments has one, whose name is None."""


class Naming:
    def __init__(self, queries: SourceQueries, known: Known) -> None:
        self._queries, conn, source = queries, queries.snapshot.conn, queries.snapshot.model.source
        self.names = Catalogue(conn, source.item_type, known.items, source.excluded)
        self.segments = Catalogue(conn, source.segment.type, known.segments) if source.segment else None
        self._asked = Distinct()
        """The values that the lookup goes by."""

    def codes(self, spellings: Spellings) -> Codes:
        items = (self._asked if self._queries.lookup else self.names).codes(spellings.items)
        self._check_memory()
        return Codes(items, self.segments.codes(spellings.segments) if self.segments else np.empty(0, np.int32))

    def terms(self, *, before: bool = False) -> Terms:
        """Call it within `reading`, once all rows have their codes. With `before`, old baskets can be formed too."""
        queries, lookups = self._queries, []
        if queries.lookup:
            if before and queries.has_lookup_changed:
                lookups.append(self._looked_up(queries.lookup, before=True))
            lookups.append(self._looked_up(queries.lookup, before=False))
        most, segments = queries.snapshot.model.settings.max_basket_size, len(self._segment_names)
        return Terms(queries.shape.lines.is_array, most, len(self.names.names), segments, tuple(lookups))

    def items(self, pairs: Int64s) -> Items:
        """`pairs` are as in `Assembly`."""
        segments, codes = np.divmod(pairs, max(1, len(self.names.names)))
        names = self.names.names
        return Items(list(map(names.__getitem__, codes.tolist())), segments.astype(np.int32), self._segment_names)

    @property
    def _segment_names(self) -> list[str | None]:
        return list(self.segments.names) if self.segments else [None]

    def _looked_up(self, lookup: PartQueries, *, before: bool) -> Baskets:
        sent, item = self._queries.shape.lines.item, lookup.columns[Quoted("item")]
        assert sent
        values = self._asked.values.texts(integers=sent.type.form == "integer")
        asked = sql.SQL(
            "SELECT * FROM unnest(array_append({}, NULL)) WITH ORDINALITY AS asked ({}, darm_position)"
        ).format(sent.type.cast(sql.Literal(array_text(values)), array=True), sql.Identifier(sent.reads[0].column))
        rows = lookup.joined(asked, before=before, is_slice=len(values) > _MANY_VALUES, also="darm_position")
        query = sql.SQL("SELECT string_agg(int4send(darm_position::integer - 1), NULL), {} FROM ({}) selected")
        conn = self._queries.snapshot.conn
        ((places, found),) = run_query(conn, query.format(wire.named_values(Quoted("item"), item.type), rows))
        positions, spellings = named_values(found, item.type)
        codes = np.append(self.names.codes(spellings), np.int32(-1))[positions]
        self._check_memory()
        by_value = Baskets.grouping(np.frombuffer(places or b"", ">i4").astype(np.int32), len(values) + 1)
        return Baskets(by_value.offsets, codes[by_value.items])

    def _check_memory(self) -> None:
        if (size := self.names.size) > working_bytes(self._queries.snapshot.database.memory):
            raise DarmError(
                f"The names of the items alone need over {size / 1e6:,.0f} MB. Give more than --memory "
                f"{(2 * size + BASE_BYTES) // 10**6}MB, or mine a view with fewer or shorter items."
            )
