"""One query on a view: its filters, its order and its labels, and the reason if it finds nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import starmap
from typing import Any, BinaryIO, Generic, TypeAlias, TypedDict

from psycopg import sql

from darm_pg.db.connection import joined, scalar, trusted
from darm_pg.errors import UsageError
from darm_pg.models.arguments import Share, flag, many, whole_number
from darm_pg.queries import conditions
from darm_pg.queries.results import Row, Rows
from darm_pg.queries.subject import Subject, check_text

Texts: TypeAlias = str | Sequence[str]

_ITEM_ARRAYS = ("items", "antecedent", "consequent")
_NOT_MEASURES = (*_ITEM_ARRAYS, "change", "changed_at", "redundant")
_COSTLY = ("p_value", "p_adjusted", "redundant")
_BOUNDS = ("min_size", "max_size", "min_count", "min_support", "min_confidence", "min_lift")


class Filters(TypedDict, total=False):
    """What every query takes. An item is given as itself or by its label; several must all be present."""

    item: object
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


@dataclass(frozen=True)
class View(Generic[Row]):
    name: str
    noun: str
    row_type: type[Row]
    order: tuple[str, ...]
    """The default order. It also breaks ties, so it ends in the columns that identify a row."""
    why_empty: Callable[[Subject], str]
    relation: str = ""
    """The view joined to what else the exact comparisons need."""

    @property
    def fields(self) -> list[str]:
        row_type: Any = self.row_type
        return [field.name for field in fields(row_type)]


class Selection(Generic[Row]):
    def __init__(self, subject: Subject, view: View[Row], columns: Sequence[str], filters: RuleFilters) -> None:
        self.subject, self._view, self._columns = subject, view, set(columns)
        has_sides = "antecedent" in view.fields
        allowed = (RuleFilters if has_sides else Filters).__annotations__
        if unknown := sorted(filters.keys() - allowed.keys()):
            raise UsageError(f"There is no option {unknown[0]!r}. The options are: {', '.join(allowed)}.")
        self._labels = subject.shows_labels(filters.get("labels"))
        self._limit = None if filters.get("limit") is None else whole_number(filters["limit"], "--limit")
        self._conditions: dict[str, sql.Composable] = {}
        self._costly: dict[str, str] = {}

        either = "(antecedent || consequent)" if has_sides else "items"
        for option, side, texts in (
            ("--item", either, filters.get("item")),
            ("--if", "antecedent", filters.get("if_item")),
            ("--then", "consequent", filters.get("then_item")),
        ):
            names = [check_text(str(text)) for text in many(texts)]
            named = subject.named(names)
            for text in names:
                items = named.get(text, [])
                missing = "" if items else " (the model has no such item)"
                self.require(f"{option} {text!r}{missing}", sql.SQL("{} && {}::text[]").format(trusted(side), items))

        known = list(dict.fromkeys([*view.fields, "size"]))
        measures = [name for name in known if name not in _NOT_MEASURES]
        bounds = {
            f"{flag(name)} {value}": f"{name[4:]} {'>=' if name.startswith('min') else '<='} {value}"
            for name in _BOUNDS
            if (value := filters.get(name)) is not None
        }
        for description, text in (bounds | {repr(text): text for text in many(filters.get("having"))}).items():
            measure, condition = conditions.comparison(text, measures)
            self._columns.add(measure)
            self.require(description, condition, measure)
        if view.name != "semi_frequent_itemsets":
            subject.note_lower_thresholds(filters)

        self._order: dict[str, sql.Composable] = {}
        for text in [*many(filters.get("sort")), *view.order]:
            self._order.setdefault(*conditions.ordering(text, known))
        self._columns.update(self._order)

    @property
    def columns(self) -> list[str]:
        """Those asked for, and the measures that rows are filtered or sorted by."""
        return [name for name in self._view.fields if name in self._columns]

    def require(self, description: str, condition: sql.Composable, measure: str = "") -> None:
        self._conditions[description] = condition
        if measure in _COSTLY:
            self._costly[description] = measure

    def rows(self) -> Rows[Row]:
        names = self._view.fields
        read = names[: names.index(self.columns[-1]) + 1]
        values = [self._value(name) if name in self._columns else sql.NULL for name in read]
        found = self.subject.conn.execute(self._query(values), binary=True).fetchall()
        self._explain(len(found))
        return Rows(self._view.row_type, starmap(self._view.row_type, found), self.columns, self.subject.notes)

    def export(self, file: BinaryIO, output_format: str) -> None:
        """Write CSV or JSON lines as the server prints them. No cell is a formula: items come inside braces."""
        values = [
            sql.SQL("{}{} AS {}").format(
                self._value(name), sql.SQL("::text" if output_format == "csv" else ""), sql.Identifier(name)
            )
            for name in self.columns
        ]
        statement = sql.SQL(
            "COPY ({}) TO STDOUT (FORMAT csv, HEADER)"
            if output_format == "csv"
            # JSON escapes control characters, so with these as delimiter and quote COPY changes nothing.
            else r"COPY (SELECT row_to_json(line) FROM ({}) line) TO STDOUT (FORMAT csv, DELIMITER E'\1', QUOTE E'\2')"
        )
        cursor = self.subject.conn.cursor()
        with cursor.copy(statement.format(self._query(values))) as copy:
            file.writelines(copy)
        self._explain(cursor.rowcount)

    def _value(self, column: str) -> sql.Composable:
        if not (self._labels and column in _ITEM_ARRAYS):
            return sql.Identifier("r", column)
        return labelled(self.subject.name, sql.Identifier("r", column))

    def _query(self, values: Sequence[sql.Composable]) -> sql.Composed:
        order, source = joined(list(self._order.values())), self._source(self._conditions.values())
        if self._limit and self._costly:
            # Sort first, so that costly tests stop at the limit. The inner LIMIT makes the planner put them off.
            source = sql.SQL("FROM (SELECT {} {} ORDER BY {} LIMIT 1e18) r WHERE {}").format(
                joined([sql.Identifier("r", name) for name in sorted(self._columns | set(self._costly.values()))]),
                self._source(test for name, test in self._conditions.items() if name not in self._costly),
                order,
                joined([self._conditions[name] for name in self._costly], " AND "),
            )
        return sql.SQL("SELECT {} {} ORDER BY {} LIMIT {}").format(joined(values), source, order, self._limit)

    def _source(self, required: Iterable[sql.Composable]) -> sql.Composed:
        relation = trusted(self._view.relation or f"darm.{self._view.name} r")
        where = joined([sql.SQL("model = {}").format(self.subject.name), *required], " AND ")
        return sql.SQL("FROM {} WHERE {}").format(relation, where)

    def _explain(self, found: int) -> None:
        if not found and self._limit != 0:
            self.subject.notes.append(self._why_empty())

    def _why_empty(self) -> str:
        """Applies the conditions one after another, to find the one that leaves nothing."""
        descriptions, required = list(self._conditions), list(self._conditions.values())
        for used in reversed(range(len(required))):
            if scalar(self.subject.conn, sql.SQL("SELECT EXISTS (SELECT {})").format(self._source(required[:used]))):
                others = f" that passes {' and '.join(descriptions[:used])} also" if used else ""
                return f"No {self._view.noun}{others} passes {descriptions[used]}."
        return self._view.why_empty(self.subject)


def labelled(model: str, items: sql.Composable) -> sql.Composed:
    """An array of items with each one's label in its place, where it has one."""
    return sql.SQL(
        """ARRAY(SELECT coalesce(
               (SELECT jsonb_object_agg(i.item, i.label) FROM darm.items i WHERE i.model = {}) ->> name, name)
           FROM unnest({}) name)"""
    ).format(model, items)
