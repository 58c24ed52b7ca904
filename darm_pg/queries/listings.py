"""The four things that can be listed, and the SQL that gives each one's rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, Literal, NamedTuple

from psycopg import sql

from darm_pg.db.connection import joined
from darm_pg.queries.results import Itemset, Pair, Row, Rule, RuleChange
from darm_pg.queries.subject import LOWER_IT, Subject, percent

Kind = Literal["frequent", "semi-frequent", "closed", "maximal"]

_MEASURES = (
    *("support", "confidence", "lift", "leverage", "conviction", "jaccard", "cosine", "kulczynski", "imbalance"),
    *("certainty", "phi", "chi_squared", "zhang", "odds_ratio", "extra"),
)
_SUPPORT = ("min_count", "min_support")
_RULE_ORDER = ("lift", "confidence", "count", "antecedent", "consequent")


class Search(NamedTuple):
    """Which items a row must hold, and in which segments it may be. None is an item that the model lacks."""

    items: Sequence[str | None] = ()
    any_items: Sequence[str | None] = ()
    if_items: Sequence[str | None] = ()
    then_items: Sequence[str | None] = ()
    segments: Sequence[str | None] = ()


@dataclass(frozen=True)
class Listing(Generic[Row]):
    noun: str
    row_type: type[Row]
    order: tuple[str, ...]
    """The default order. It also breaks ties, so it ends in the columns that identify a row within its segment."""
    rows: Callable[[Subject, Search, int | None], sql.Composed]
    """A query for those that a search finds. Given a number, it may leave out all but that many by lift."""
    precise: Mapping[str, sql.Composable]
    why_empty: Callable[[Subject], str]
    thresholds: tuple[str, ...] = (*_SUPPORT, "min_confidence")
    """Those of the model's that apply to it."""

    @property
    def fields(self) -> list[str]:
        row_type: Any = self.row_type
        return [field.name for field in fields(row_type)]


def _query(text: str, subject: Subject, search: Search, *item_arrays: str, **parts: object) -> sql.Composed:
    """`{where}` is the model, the segments, and that each of `item_arrays` holds the items."""
    arrays = {name: sql.SQL("{}::text[]").format(list(texts)) for name, texts in search._asdict().items()}
    tests = [sql.SQL("model = {}").format(subject.name)]
    if search.segments:
        tests.append(sql.SQL("segment = ANY ({})").format(arrays["segments"]))
    for array in map(sql.SQL, item_arrays):
        if search.items:
            tests.append(sql.SQL("{} @> {}").format(array, arrays["items"]))
        if search.any_items:
            tests.append(sql.SQL("{} && {}").format(array, arrays["any_items"]))
    return sql.SQL(text).format(where=joined(tests, " AND "), **arrays, **parts)


def _precisely(arguments: str, names: Sequence[str] = _MEASURES) -> dict[str, sql.Composable]:
    query = sql.SQL("(SELECT p.{} FROM darm.precise_measures({}) p)")
    return {name: query.format(sql.Identifier(name), sql.SQL(arguments)) for name in names}


def _rules(subject: Subject, search: Search, top: int | None) -> sql.Composed:
    segment = search.segments[0] if len(search.segments) == 1 else None
    # The function takes one segment after another, which is slow for thousands of small ones.
    top = top if segment is not None or not subject.segment_column else None
    if not (top or any(search._replace(segments=()))):
        return _query("SELECT * FROM darm.rules WHERE {where}", subject, search)
    query = """SELECT * FROM darm.find_rules({model}, {items}, {any_items}, {if_items}, {then_items}, {segment}, {top})
               WHERE {where}"""
    return _query(query, subject, search, model=subject.name, segment=segment, top=top)


def _changes(subject: Subject, search: Search, top: int | None) -> sql.Composed:
    query = "SELECT * FROM darm.rule_changes WHERE {where} AND antecedent @> {if_items} AND consequent @> {then_items}"
    return _query(query, subject, search, "(antecedent || consequent)")


def _pairs(subject: Subject, search: Search, top: int | None) -> sql.Composed:
    """A pair is judged as the rule that --if or --then asks for, or else as the more confident of its two."""
    query = """
        SELECT model, segment, item_a, item_b, count, confidence_ab, confidence_ba, count_a, count_b, baskets,
               p_value, p_adjusted, 2 AS size, antecedent_count, consequent_count, measures.*
        FROM darm.pairs,
             LATERAL (SELECT CASE WHEN {if_items} <> '{{}}' THEN item_a = ANY ({if_items})
                                  WHEN {then_items} <> '{{}}' THEN item_b = ANY ({then_items})
                                  ELSE count_a <= count_b END AS is_ab) direction,
             LATERAL (SELECT CASE WHEN is_ab THEN count_a ELSE count_b END AS antecedent_count,
                             CASE WHEN is_ab THEN count_b ELSE count_a END AS consequent_count) sides,
             darm.measures(baskets, antecedent_count, consequent_count, count) measures
        WHERE {where} AND CASE WHEN is_ab THEN item_a ELSE item_b END = ALL ({if_items})
          AND CASE WHEN is_ab THEN item_b ELSE item_a END = ALL ({then_items})"""
    return _query(query, subject, search, "ARRAY[item_a, item_b]")


def _why_no_rules(subject: Subject) -> str:
    threshold = f"--min-confidence {percent(subject.min_confidence)}"
    return subject.why_no_pairs() or f"No rule reaches the model's {threshold}. {LOWER_IT}"


def _why_no_itemsets(subject: Subject) -> str:
    band = f"--decrement {percent(subject.decrement)} under {subject.support_threshold()}"
    return subject.why_no_itemsets() or f"No itemset lies within the model's {band}."


def _why_no_changes(subject: Subject) -> str:
    thresholds = f"--min-confidence {percent(subject.min_confidence)} or {subject.support_threshold()}"
    return f"No rule has crossed the model's {thresholds} in the runs that it remembers."


_OF_A_RULE = _precisely("r.baskets, r.antecedent_count, r.consequent_count, r.count")
_OF_A_PAIR = _OF_A_RULE | {
    "confidence_ab": _precisely("r.baskets, r.count_a, r.count_b, r.count")["confidence"],
    "confidence_ba": _precisely("r.baskets, r.count_b, r.count_a, r.count")["confidence"],
}
RULES = Listing("rule", Rule, _RULE_ORDER, _rules, _OF_A_RULE, _why_no_rules)
CHANGES = Listing("change", RuleChange, ("runs_ago", "change", *_RULE_ORDER), _changes, _OF_A_RULE, _why_no_changes)
PAIRS = Listing("pair", Pair, ("lift", "count", "item_a", "item_b"), _pairs, _OF_A_PAIR, _why_no_rules, _SUPPORT)


def itemsets(kind: Kind) -> Listing[Itemset]:
    def rows(subject: Subject, search: Search, top: int | None) -> sql.Composed:
        if kind in ("closed", "maximal"):
            view = sql.Identifier("darm", f"{kind}_itemsets")
            return _query("SELECT * FROM {view} WHERE {where}", subject, search, "items", view=view)
        # This is what the other two views read, and here whole pages that lack the items can be skipped.
        query = "SELECT * FROM darm.counted_itemset WHERE {where} AND count > 0 AND (count >= frequent_line) = {above}"
        return _query(query, subject, search, "page_names", "items", above=kind == "frequent")

    # The number of baskets, which is under 2^31, follows from the float without error.
    precise = _precisely("round(r.count / r.support)::bigint, r.count, r.count, r.count", ["support"])
    order = ("count", "size:asc", "items")
    return Listing(
        f"{kind} itemset", Itemset, order, rows, precise, _why_no_itemsets, _SUPPORT * (kind != "semi-frequent")
    )
