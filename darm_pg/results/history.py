"""The last versions of a model's counts, as differences.

darm.change lists the rules that crossed in each version. darm.history has the counts that each version replaced,
from which those lists are made again when the confidence threshold is altered.
"""

from __future__ import annotations

import zlib
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darm_pg.db.connection import Connection
from darm_pg.models.model import Model
from darm_pg.native.arrays import Int32s, Int64s, Integers, offsets_of
from darm_pg.results import rules
from darm_pg.results.counts import CountPages
from darm_pg.results.itemsets import ItemsetPages
from darm_pg.results.rules import Crossings
from darm_pg.results.segments import Segments
from darm_pg.results.wire import exchange, packed, unpacked

REMEMBERED_VERSIONS = 10
# Compressing fewer counts would cost an ordinary run more than it saves.
_WORTH_COMPRESSING = 50_000
_COMPRESSED = bytes(4)  # No itemset has the id 0.


class Version(NamedTuple):
    number: int
    confidence: Fraction
    """The threshold by which the stored rules and changes were judged."""


def latest_version(conn: Connection, model_id: int) -> Version | None:
    row = conn.execute(
        """SELECT version, confidence_numerator, confidence_denominator FROM darm.version
           WHERE model_id = %s ORDER BY version DESC LIMIT 1""",
        [model_id],
    ).fetchone()
    return Version(row[0], Fraction(row[1], row[2])) if row else None


def add_version(conn: Connection, model_id: int, version: Version) -> None:
    exchange(
        conn,
        """WITH forgotten AS (DELETE FROM darm.version WHERE (model_id, version) = (%(model)s, %(forgotten)s)),
                counts AS (DELETE FROM darm.history WHERE (model_id, version) = (%(model)s, %(forgotten)s)),
                changes AS (DELETE FROM darm.change WHERE (model_id, version) = (%(model)s, %(forgotten)s))
           INSERT INTO darm.version (model_id, version, saved_at, confidence_numerator, confidence_denominator)
           VALUES (%(model)s, %(version)s, now(), %(numerator)s, %(denominator)s)""",
        model=model_id,
        version=version.number,
        forgotten=version.number - REMEMBERED_VERSIONS,
        numerator=version.confidence.numerator,
        denominator=version.confidence.denominator,
    )


def record_counts(counts: CountPages, before: Segments, changed: Int64s, version: int) -> None:
    """Keep what these places and their segments held. What a version has recorded already stays in front."""
    replaced = np.column_stack([counts.ids_of(changed), counts.before[changed]])
    parts = [_encoded(part) for part in np.split(replaced, np.searchsorted(changed, counts.bases[1:]))][: len(before)]
    ends = offsets_of(np.fromiter(map(len, parts), np.int64))
    exchange(
        counts.conn,
        """INSERT INTO darm.history AS old (model_id, version, segment_id, baskets, frequent_line, counts)
           SELECT %(model)s, %(version)s, segment, baskets, line, substr(%(counts)s, start + 1, length)
           FROM unnest(%(segments)s, %(baskets)s, %(lines)s, %(starts)s, %(lengths)s)
                s (segment, baskets, line, start, length)
           ON CONFLICT (model_id, version, segment_id) DO UPDATE SET counts = old.counts || excluded.counts""",
        model=counts.model_id,
        version=version,
        segments=before.id,
        baskets=before.baskets,
        lines=before.frequent_line,
        starts=ends[:-1],
        lengths=np.diff(ends),
        counts=b"".join(parts),
    )


def record_changes(counts: CountPages, before: Segments, crossings: Crossings, version: int) -> None:
    """Each rule is nine integers; darm.rule_changes names them."""
    if not len(crossings.place):
        return
    bases = counts.bases[counts.rows_of(crossings.place)]
    x, y, z = bases + crossings.antecedent, bases + crossings.consequent, crossings.place
    counts.read(counts.pages_of(y))
    columns: list[NDArray[Any]] = [crossings.antecedent, crossings.consequent, crossings.size, crossings.holds]
    columns += [counts.before[x], counts.after[x], counts.before[z], counts.after[z]]
    columns += [np.where(crossings.holds, counts.after[y], counts.before[y])]
    ends = np.append(np.searchsorted(z, counts.bases), len(z))
    exchange(
        counts.conn,
        """INSERT INTO darm.change
               (model_id, version, segment_id, baskets_before, baskets_after, line_before, line_after, rules)
           SELECT %(model)s, %(version)s, segment, baskets_before, baskets_after, line_before, line_after,
                  substr(%(rules)s, 36 * start + 1, 36 * length)
           FROM unnest(%(segments)s, %(baskets_before)s, %(baskets_after)s, %(lines_before)s, %(lines_after)s,
                       %(starts)s, %(lengths)s)
                s (segment, baskets_before, baskets_after, line_before, line_after, start, length)
           WHERE length > 0""",
        model=counts.model_id,
        version=version,
        segments=before.id,
        baskets_before=before.baskets,
        baskets_after=counts.segments.baskets,
        lines_before=before.frequent_line,
        lines_after=counts.segments.frequent_line,
        starts=ends[:-1],
        lengths=np.diff(ends),
        rules=packed(np.column_stack(columns)),
    )


def judge_again(conn: Connection, model: Model, confidence: Fraction) -> None:
    """Apply another threshold to the present counts, and then to each remembered version, going back."""
    for table in ("rule_page", "change"):
        conn.execute(f"DELETE FROM darm.{table} WHERE model_id = %s", [model.id])
    conn.execute(
        "UPDATE darm.version SET confidence_numerator = %s, confidence_denominator = %s WHERE model_id = %s",
        [*confidence.as_integer_ratio(), model.id],
    )
    counts = CountPages(conn, model.id, Segments.load(conn, model.id))
    counts.read(counts.all_pages())
    itemsets = ItemsetPages(counts, model.settings.max_consequent).on(counts.all_pages())
    counts.open_ranges(np.flatnonzero(counts.after))
    present, counts.before = counts.before, np.zeros_like(counts.before)
    rules.save(counts, rules.judge(counts, itemsets, counts.segments.frequent_line, confidence))
    counts.before = present
    counts.save()

    query = "SELECT segment_id, baskets, frequent_line, counts FROM darm.history WHERE (model_id, version) = (%s, %s)"
    versions = "SELECT version FROM darm.version WHERE model_id = %s ORDER BY version DESC"
    for (version,) in conn.execute(versions, [model.id]).fetchall():
        counts.after, before = counts.before.copy(), counts.segments.copy()
        for segment, baskets, line, replaced in conn.execute(query, [model.id, version], binary=True):
            row, (ids, old) = before.rows_of(segment), _decoded(replaced).T
            ids, firsts = np.unique(ids, return_index=True)
            counts.before[counts.bases[row] + ids] = old[firsts]
            before.baskets[row], before.frequent_line[row] = baskets, line
        record_changes(counts, before, rules.judge(counts, itemsets, before.frequent_line, confidence), version)
        counts.segments = before


def _encoded(replaced: Integers) -> bytes:
    """Rows of an id and a count. Many are compressed, as the bytes of their differences, plane by plane."""
    if len(replaced) < _WORTH_COMPRESSING:
        return packed(replaced)
    planes = np.diff(replaced, axis=0, prepend=0).astype(">i4").view(np.uint8).T
    return _COMPRESSED + zlib.compress(planes.tobytes(), 1)


def _decoded(data: bytes) -> Int32s:
    """What one or more calls of `_encoded` returned."""
    parts = [np.empty((0, 2), np.int32)]
    while data:
        if data.startswith(_COMPRESSED):
            stream = zlib.decompressobj()
            planes = np.frombuffer(stream.decompress(data[len(_COMPRESSED) :]), np.uint8).reshape(8, -1)
            parts.append(unpacked(planes.T.tobytes()).reshape(-1, 2).cumsum(axis=0, dtype=np.int32))
            data = stream.unused_data
        else:
            rows = unpacked(data[: len(data) // 8 * 8]).reshape(-1, 2)
            parts.append(rows[: np.flatnonzero(np.append(rows[:, 0], 0) == 0)[0]])
            data = data[8 * len(parts[-1]) :]
    return np.concatenate(parts)
