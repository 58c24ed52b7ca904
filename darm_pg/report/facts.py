"""What the page says, read from the public views in one snapshot.

An item is written once, in `items`, and elsewhere by its place there. The page derives each measure from the counts.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from itertools import count
from typing import Any, NamedTuple

from psycopg.rows import namedtuple_row

from darm_pg.errors import DarmError
from darm_pg.managing import health
from darm_pg.progress import step
from darm_pg.queries.subject import Subject, percent

_MAX_ITEMS = 1_000_000
_ANY_LENGTH = 2**15
_ROWS_PER_CHANGE = 10  # A change takes as much room as this many pairs.

_STATUS = ("last_success_at", "last_error", "pending", "capture", "problems", "warnings", "window_start", "window_end")

_CHOSEN = "model = %(model)s AND (%(segment)s::text IS NULL OR segment = %(segment)s)"
_MODEL = "SELECT source_table, segment, value, now() FROM darm.models WHERE model = %(model)s"
_SEGMENTS = f"SELECT segment, baskets, min_count FROM darm.segments WHERE {_CHOSEN} ORDER BY baskets DESC, segment"
_ITEMS = f"SELECT segment, item, label, count, value::float8 FROM darm.items WHERE {_CHOSEN} LIMIT {_MAX_ITEMS + 1}"
_PAIRS = f"SELECT segment, item_a, item_b, count, extra FROM darm.pairs WHERE {_CHOSEN}"
_SIZES = f"SELECT size, count(*) FROM darm.frequent_itemsets WHERE {_CHOSEN} AND size > 2 GROUP BY 1 ORDER BY 1"
_LARGER = f"""
    SELECT segment, antecedent, consequent, antecedent_count, consequent_count, count, extra
    FROM darm.rules WHERE {_CHOSEN} AND size BETWEEN 3 AND %(longest)s"""
_CHANGES = f"""
    SELECT segment, change, runs_ago, changed_at, antecedent, consequent, count_before, count_after,
           antecedent_count_before, antecedent_count_after, coalesce(line_before, line_after) AS line_before, line_after
    FROM darm.rule_changes WHERE {_CHOSEN} AND size <= %(longest)s
    ORDER BY size > 2, runs_ago,
             abs(coalesce(count_after, line_after - 1) - coalesce(count_before, line_before - 1)) DESC,
             confidence DESC, antecedent, consequent"""


class _Finding(NamedTuple):
    extra: float
    segment: str | None
    items: list[str]
    row: list[Any]
    """As the page takes it."""


@dataclass
class _Segment:
    name: str | None
    baskets: int
    line: int
    items: list[tuple[int, int, float | None]] = field(default_factory=list)
    findings: dict[str, list[Any]] = field(default_factory=lambda: {"pairs": [], "larger": [], "changes": []})
    totals: Counter[str] = field(default_factory=lambda: Counter(changes=0))
    left_out: dict[str, Counter[int]] = field(default_factory=lambda: {"pairs": Counter(), "larger": Counter()})
    """For each item, how many of its findings the page has no room for."""


class Facts:
    def __init__(self, subject: Subject, limit: int, segment: str | None) -> None:
        self._subject, self._limit = subject, limit
        self._parameters: dict[str, Any] = {"model": subject.name, "segment": segment}
        self._places: dict[str, int] = defaultdict(count().__next__)
        self._labels: dict[str, str | None] = {}
        self._segments = {name: _Segment(name, baskets, line) for name, baskets, line in self._rows(_SEGMENTS)}

    def gather(self, spread: str | None, live: bool) -> dict[str, Any]:
        subject = self._subject
        [status] = health.read_statuses(subject.conn, [subject.name])
        [(source, segment_column, value_column, now)] = self._rows(_MODEL)
        step("Reading the items")
        self._read_items()
        step("Reading pairs and larger combinations")
        sizes = dict(self._rows(_SIZES))
        self._parameters["longest"] = _longest(sizes, self._limit)
        findings = self._read_findings()
        if spread is not None:
            from darm_pg.queries.recounting import spreads  # Imported here, since it needs NumPy.

            counts = spreads(subject, spread, [(finding.segment, finding.items) for finding in findings], live=live)
            for finding, customers in zip(findings, counts, strict=True):
                finding.row.append(customers)
        step("Comparing the latest runs")
        self._read_changes()
        # A page for one segment gives away no figure of the others.
        runs = health.read_runs(subject.conn, [subject.name]) if self._parameters["segment"] is None else []
        thresholds = {
            "--min-support": subject.min_support and percent(subject.min_support),
            "--min-count": subject.min_count,
            "--min-confidence": percent(subject.min_confidence),
        }
        return {
            "model": subject.name,
            "written_at": now,
            "source": source,
            "segment_column": segment_column,
            "value_column": value_column,
            "spread_column": spread,
            "thresholds": " ".join(f"{option} {value}" for option, value in thresholds.items() if value),
            "min_confidence": percent(subject.min_confidence),
            "max_length": subject.max_length,
            "longest": self._parameters["longest"],
            "longest_in_model": max(sizes, default=0),
            "status": {name: getattr(status, name) for name in _STATUS},
            "runs": [asdict(run) for run in runs if run.mode not in ("idle", "busy")],
            "notes": subject.notes,
            "items": list(self._places),
            "labels": list(map(self._labels.get, self._places)),
            "segments": list(map(vars, self._segments.values())),
        }

    def _rows(self, query: str) -> list[Any]:
        return self._subject.conn.execute(query, self._parameters, binary=True).fetchall()

    def _read_items(self) -> None:
        if len(rows := self._rows(_ITEMS)) > _MAX_ITEMS:
            raise DarmError(
                f"Model {self._subject.name!r} has over {_MAX_ITEMS:,} items, counting those of each segment, which "
                "is more than a page can hold. Write a page for one --segment, or mine categories instead."
            )
        for segment, item, label, baskets, value in rows:
            self._segments[segment].items.append((self._places[item], baskets, value))
            self._labels[item] = label

    def _read_findings(self) -> list[_Finding]:
        """Returns those that the page has room for."""
        place = self._places.__getitem__
        pairs = [
            _Finding(extra, segment, [a, b], [place(a), place(b), z]) for segment, a, b, z, extra in self._rows(_PAIRS)
        ]
        larger = [
            _Finding(extra, segment, left + right, [list(map(place, left)), list(map(place, right)), x, y, z])
            for segment, left, right, x, y, z, extra in self._rows(_LARGER)
        ]
        kept = []
        for kind, findings in (("pairs", pairs), ("larger", larger)):
            ranked = _ranked(findings, self._limit)
            kept += ranked[: self._limit]
            for finding in ranked[: self._limit]:
                self._segments[finding.segment].findings[kind].append(finding.row)
            for finding in ranked[self._limit :]:
                self._segments[finding.segment].left_out[kind].update(map(place, finding.items))
            for segment, total in Counter(finding.segment for finding in findings).items():
                self._segments[segment].totals[kind] = total
        return kept

    def _read_changes(self) -> None:
        """An itemset that crosses the line takes several rules with it. The most confident stands for them all."""
        seen = set()
        cursor: Any = self._subject.conn.cursor(row_factory=namedtuple_row)
        for row in cursor.execute(_CHANGES, self._parameters):
            key = row.segment, row.runs_ago, row.change, frozenset(row.antecedent + row.consequent)
            if key in seen or not (segment := self._segments.get(row.segment)):
                continue
            seen.add(key)
            segment.totals["changes"] += 1
            if (len(seen) - 1) * _ROWS_PER_CHANGE < self._limit:
                segment.findings["changes"].append(self._change(row))

    def _change(self, row: Any) -> dict[str, Any]:
        return {
            "left": [self._places[item] for item in row.antecedent],
            "right": [self._places[item] for item in row.consequent],
            "appeared": row.change == "appeared",
            "at": row.changed_at,
            "before": {"count": row.count_before, "left_count": row.antecedent_count_before, "line": row.line_before},
            "after": {"count": row.count_after, "left_count": row.antecedent_count_after, "line": row.line_after},
        }


def _longest(itemsets_by_size: dict[int, int], limit: int) -> int:
    """The most items in a rule on the page. One customer's weekly list alone can give millions of longer rules."""
    rules = 0
    for size, itemsets in itemsets_by_size.items():
        rules += size * itemsets
        if rules > limit:
            return max(size - 1, 3)
    return _ANY_LENGTH


def _ranked(findings: list[_Finding], limit: int) -> list[_Finding]:
    """Half of the room goes to the strongest, and the rest to each item's best, so that rare items have some too."""
    if len(findings) <= limit:
        return findings
    seen: Counter[tuple[str | None, str]] = Counter()
    turns = []
    for position, finding in enumerate(findings := sorted(findings, reverse=True)):
        keys = [(finding.segment, item) for item in finding.items]
        turns.append(min(map(seen.__getitem__, keys)) if 2 * position >= limit else -1)
        seen.update(keys)
    return [findings[position] for position in sorted(range(len(turns)), key=turns.__getitem__)]
