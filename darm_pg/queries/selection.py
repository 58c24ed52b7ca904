"""One query on a listing: its filters, its order and its labels, and the reason if it finds nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import BinaryIO, Generic, NamedTuple, TypeAlias, TypedDict

from psycopg import sql

from darm_pg.db.connection import as_json, joined, scalar
from darm_pg.errors import UsageError
from darm_pg.models.arguments import Share, flag, many, whole_number
from darm_pg.output import FORMULA_STARTS, few
from darm_pg.queries import conditions, naming, ranking
from darm_pg.queries.conditions import NAMES
from darm_pg.queries.listings import Listing, Search
from darm_pg.queries.results import Row, Rows
from darm_pg.queries.subject import Subject

Texts: TypeAlias = str | Iterable[str]

_LONE_TEXTS = ("item_a", "item_b", "segment")
_NOT_MEASURES = (*NAMES, "segment", "change", "changed_at", "redundant")
_COSTLY = ("p_value", "p_adjusted", "redundant", "extra_value")
_BOUNDS = ("min_size", "max_size", "min_count", "min_support", "min_confidence", "min_lift")
_MOST_CANDIDATES = 1_000_000
_ITEM_OPTIONS = {"item": "--item", "any_item": "--any-item", "if_item": "--if", "then_item": "--then"}


class Filters(TypedDict, total=False):
    """What every query takes. An item is given as itself or by its label; those of `item` must all be present."""

    segment: object
    item: object
    any_item: object
    min_size: int | None
    max_size: int | None
    min_count: int | None
    min_support: Share | None
    having: Texts
    sort: Texts
    limit: int | None
    labels: bool | None


class RuleFilters(Filters, total=False):
    if_item: object
    then_item: object
    min_confidence: Share | None
    min_lift: Share | None


class _Filter(NamedTuple):
    """One option. It adds to the search, which an index may serve, or else it is a condition on a measure."""

    description: str
    search: Search = Search()
    measure: str = ""
    condition: sql.Composable | None = None


class Candidate(NamedTuple):
    """A rule or a pair, by its items' own names."""

    key: str
    segment: str | None
    left: list[str]
    right: list[str]


class Selection(Generic[Row]):
    def __init__(self, subject: Subject, listing: Listing[Row], columns: Sequence[str], filters: RuleFilters) -> None:
        self.subject, self._listing, self._columns = (
            subject,
            listing,
            set(columns).intersection(listing.fields) - {"segment"},
        )
        allowed = (RuleFilters if "lift" in listing.fields else Filters).__annotations__
        if unknown := sorted(filters.keys() - allowed.keys()):
            raise UsageError(f"There is no option {few(unknown[:1])}. The options are: {', '.join(allowed)}.")
        self.added: dict[str, sql.Composable] = {}
        """Columns that the listing's own query lacks, as expressions over its row `r`."""
        self._labels = subject.shows_labels(filters.get("labels"))
        self._limit = None if filters.get("limit") is None else whole_number(filters["limit"], "--limit")
        self._filters = [*self._segment_filters(filters.get("segment")), *self._item_filters(filters)]

        known = list(dict.fromkeys([*listing.fields, "size"]))
        measures = [name for name in known if name not in _NOT_MEASURES]
        bounds = {
            f"{flag(name)} {value}": f"{name[4:]} {'>=' if name.startswith('min') else '<='} {value}"
            for name in _BOUNDS
            if (value := filters.get(name)) is not None
        }
        for description, text in (bounds | {few([t]): t for t in map(str, many(filters.get("having")))}).items():
            measure, condition = conditions.comparison(text, measures, listing.precise)
            self._columns.add(measure)
            self.require(description, condition, measure)
        subject.note_lower_thresholds({name: filters.get(name) for name in listing.thresholds})

        self._order: dict[str, sql.Composable] = {}
        for text in [*many(filters.get("sort")), *listing.order, *["segment"] * bool(subject.segment_column)]:
            self._order.setdefault(*conditions.ordering(text, known))
        self._columns.update(self._order)

    @property
    def columns(self) -> list[str]:
        """Those asked for, and the measures that rows are filtered or sorted by. A segment comes first."""
        return sorted((name for name in self._listing.fields if name in self._columns), key="segment".__ne__)

    def require(self, description: str, condition: sql.Composable, measure: str = "") -> None:
        self._filters.append(_Filter(description, measure=measure, condition=condition))

    @property
    def key(self) -> sql.Composed:
        """A text that identifies the row `r`."""
        return sql.SQL("ROW({})::text").format(joined(self._identity))

    @property
    def _identity(self) -> list[sql.Composable]:
        segment = sql.Identifier("r", "segment") if self.subject.segment_column else sql.SQL("NULL::text")
        return [segment, *(sql.Identifier("r", name) for name in NAMES if name in self._listing.fields)]

    def candidates(self, awaiting: str | None = None) -> list[Candidate]:
        """The rows, in any order. If they depend on a column that is yet to be added, all that they could be."""
        values, filters = [self.key, *self._identity], self._filters
        if awaiting:
            self.added[awaiting] = sql.SQL("NULL::bigint")
        if is_open := awaiting in self._order or any(one.measure == awaiting for one in filters):
            filters = [one for one in filters if one.measure not in (awaiting, *_COSTLY)]
        query = sql.SQL("SELECT {} {}").format(joined(values), self._source(filters))
        query = query if is_open or self._limit is None else self._query(values)
        limited = sql.SQL("SELECT * FROM ({}) r LIMIT {}").format(query, _MOST_CANDIDATES + 1)
        if len(found := self.subject.conn.execute(limited, binary=True).fetchall()) > _MOST_CANDIDATES:
            raise UsageError(
                f"More than {_MOST_CANDIDATES:,} {self._listing.noun}s would have to be counted in the source. "
                "Narrow them with --max-size, --min-count, --item or --segment."
            )
        if not awaiting:
            self._explain(len(found))
        if "item_a" in self._listing.fields:
            return [Candidate(key, segment, [left], [right]) for key, segment, left, right in found]
        return list(starmap(Candidate, found))

    def rows(self) -> Rows[Row]:
        names = self._listing.fields
        read = names[: max(map(names.index, self.columns)) + 1]
        values = [sql.Identifier("r", name) if name in self._columns else sql.NULL for name in read]
        found = list(starmap(self._listing.row_type, self.subject.conn.execute(self._query(values), binary=True)))
        if self._labels:
            self._label(found)
        self._explain(len(found))
        return Rows(self._listing.row_type, found, self.columns, self.subject.notes)

    def export(self, file: BinaryIO, output_format: str) -> None:
        """Write CSV or JSON lines as the server prints them."""
        shown = naming.shown_names(self.subject, self._possible_items()) if self._labels else {}
        values = [
            sql.SQL("{} AS {}").format(_exported(name, bool(shown), output_format), sql.Identifier(name))
            for name in self.columns
        ]
        statement = sql.SQL(
            "COPY ({}) TO STDOUT (FORMAT csv, HEADER)"
            if output_format == "csv"
            # JSON escapes control characters, so with these as delimiter and quote COPY changes nothing.
            else r"COPY (SELECT row_to_json(line) FROM ({}) line) TO STDOUT (FORMAT csv, DELIMITER E'\1', QUOTE E'\2')"
        )
        query = sql.SQL("WITH shown (names) AS MATERIALIZED (SELECT {}::jsonb) {}").format(
            as_json(shown), self._query(values)
        )
        cursor = self.subject.conn.cursor()
        with cursor.copy(statement.format(query)) as copy:
            file.writelines(copy)
        self._explain(cursor.rowcount)

    def _segment_filters(self, given: object) -> list[_Filter]:
        if not (texts := naming.as_texts(self.subject.conn, given)):
            return []
        names = naming.segments(self.subject, texts)
        missing = "" if any(name is not None for name in names) else " (the model has no such segment)"
        return [_Filter(f"--segment {few(texts)}{missing}", Search(segments=names))]

    def _item_filters(self, filters: RuleFilters) -> list[_Filter]:
        given = {name: naming.as_texts(self.subject.conn, filters.get(name)) for name in _ITEM_OPTIONS}
        items, found = naming.resolve(self.subject, [text for texts in given.values() for text in texts]), []
        for name, texts in given.items():
            unknown = [text for text in texts if text not in items]
            if unknown and (name != "any_item" or unknown == texts):
                description = f"{_ITEM_OPTIONS[name]} {few(unknown)} (the model has no such item)"
            else:
                description = f"{_ITEM_OPTIONS[name]} {few(texts)}"
            if texts:
                found.append(_Filter(description, Search(**{f"{name}s": [items.get(text) for text in texts]})))
        return found

    def _query(self, values: Sequence[sql.Composable]) -> sql.Composed:
        source = None
        if self._limit:
            costly = [one for one in self._filters if one.measure in _COSTLY and one.measure not in self._order]
            others = [one for one in self._filters if one not in costly]
            # The best by lift can be found without reading every rule, unless a condition might reject them.
            by_lift = next(iter(self._order.values())) == conditions.ordering("lift", ["lift"])[1]
            can_skip = by_lift and not any(one.condition for one in others)
            source = ranking.first_rows(
                lambda depth: self._source(others, depth if can_skip else None),
                sorted(self._columns.union(one.measure for one in costly)),
                [one.condition for one in costly if one.condition],
                self._order,
                self._limit,
            )
        return sql.SQL("SELECT {} {} ORDER BY {} LIMIT {}").format(
            joined(values), source or self._source(self._filters), joined(list(self._order.values())), self._limit
        )

    def _source(self, filters: Sequence[_Filter], top: int | None = None) -> sql.Composed:
        parts = zip(Search(), *(one.search for one in filters), strict=True)
        search = Search(*([text for texts in part for text in texts] for part in parts))
        where = joined([sql.SQL("true"), *(one.condition for one in filters if one.condition)], " AND ")
        rows = self._listing.rows(self.subject, search, top)
        for name, value in self.added.items():
            rows = sql.SQL("SELECT *, {} AS {} FROM ({}) r").format(value, sql.Identifier(name), rows)
        return sql.SQL("FROM ({}) r WHERE {}").format(rows, where)

    def _label(self, rows: Sequence[Row]) -> None:
        cells = [(row, name, getattr(row, name)) for name in NAMES if name in self._columns for row in rows]
        shown = naming.shown_names(self.subject, {item for *_, items in cells for item in many(items)})
        for row, name, items in cells:
            setattr(row, name, shown.get(items, items) if isinstance(items, str) else [shown.get(i, i) for i in items])

    def _possible_items(self) -> set[str]:
        if self._limit is None:
            query = sql.SQL("SELECT item FROM darm.items WHERE model = {}").format(self.subject.name)
        else:
            query = self._query([sql.Identifier("r", name) for name in NAMES if name in self._columns])
        return {item for row in self.subject.conn.execute(query) for items in row for item in many(items)}

    def _explain(self, found: int) -> None:
        if not found and self._limit != 0:
            self.subject.notes.append(self._why_empty())

    def _why_empty(self) -> str:
        """Applies the filters one after another, to find the one that leaves nothing."""
        descriptions = [one.description for one in self._filters]
        for used in reversed(range(len(descriptions))):
            exists = sql.SQL("SELECT EXISTS (SELECT {})").format(self._source(self._filters[:used]))
            if scalar(self.subject.conn, exists):
                others = f" that passes {' and '.join(descriptions[:used])} also" if used else ""
                return f"No {self._listing.noun}{others} passes {descriptions[used]}."
        return self._listing.why_empty(self.subject)


def _exported(column: str, has_labels: bool, output_format: str) -> sql.Composable:
    value: sql.Composable = sql.Identifier("r", column)
    if has_labels and column in NAMES:
        lone = "coalesce((TABLE shown) ->> {0}, {0})"
        each = "ARRAY(SELECT coalesce((TABLE shown) ->> item, item) FROM unnest({0}) item)"
        value = sql.SQL(lone if column in _LONE_TEXTS else each).format(value)
    if output_format != "csv":
        return value
    if column in _LONE_TEXTS:  # An array's braces already keep a spreadsheet from running it as a formula.
        guarded = "CASE WHEN left({0}, 1) = ANY ({1}) THEN '''' || {0} ELSE {0} END"
        return sql.SQL(guarded).format(value, list(FORMULA_STARTS))
    return sql.SQL("{}::text").format(value)
