"""Items, itemsets, rules and changes to rules."""

from __future__ import annotations

from typing import Literal, Unpack, cast, get_args

from psycopg import sql

from darm_pg.db.connection import Database
from darm_pg.errors import UsageError
from darm_pg.models.arguments import many
from darm_pg.queries.conditions import column_name
from darm_pg.queries.results import Item, Itemset, Rows, Rule, RuleChange
from darm_pg.queries.selection import Filters, RuleFilters, Selection, Texts, View
from darm_pg.queries.subject import LOWER_IT, Subject, percent, reading

Kind = Literal["frequent", "semi-frequent", "closed", "maximal"]

SIGNIFICANCE_LEVEL = 0.05


def _why_no_rules(subject: Subject) -> str:
    threshold = f"--min-confidence {percent(subject.min_confidence)}"
    return subject.why_no_pairs() or f"No rule reaches the model's {threshold}. {LOWER_IT}"


def _why_no_itemsets(subject: Subject) -> str:
    band = f"--decrement {percent(subject.decrement)} under {subject.support_threshold()}"
    return subject.why_no_itemsets() or f"No itemset lies within the model's {band}."


def _why_no_changes(subject: Subject) -> str:
    thresholds = f"--min-confidence {percent(subject.min_confidence)} or {subject.support_threshold()}"
    return f"No rule has crossed the model's {thresholds} in the runs that it remembers."


_RULE_ORDER = ("lift", "confidence", "count", "antecedent", "consequent")
RULES = View("rules", "rule", Rule, _RULE_ORDER, _why_no_rules)
RULE_CHANGES = View("rule_changes", "change", RuleChange, ("runs_ago", "change", *_RULE_ORDER), _why_no_changes)


def items(database: Database, model: str) -> Rows[Item]:
    """Every item that occurs, the commonest first."""
    with reading(database, model) as subject:
        query = "SELECT item, label, count, support, frequent FROM darm.items WHERE model = %s ORDER BY 3 DESC, 1"
        found = [Item(*row) for row in subject.conn.execute(query, [model])]
        return Rows(Item, found, Item.__match_args__, subject.notes)


def itemsets(database: Database, model: str, *, kind: Kind = "frequent", **filters: Unpack[Filters]) -> Rows[Itemset]:
    """A model's itemsets, by default the commonest first."""
    with reading(database, model) as subject:
        return select_itemsets(subject, kind=kind, **filters).rows()


def rules(
    database: Database,
    model: str,
    *,
    measures: Texts = (),
    significant: bool = False,
    non_redundant: bool = False,
    **filters: Unpack[RuleFilters],
) -> Rows[Rule]:
    """A model's rules, by default the highest lift first. `measures` names further columns, or is "all"."""
    with reading(database, model) as subject:
        return select_rules(
            subject, measures=measures, significant=significant, non_redundant=non_redundant, **filters
        ).rows()


def rule_changes(database: Database, model: str, **filters: Unpack[RuleFilters]) -> Rows[RuleChange]:
    """The rules that appeared or vanished in the last ten runs that changed the counts, the latest first."""
    with reading(database, model) as subject:
        return select_rule_changes(subject, **filters).rows()


def select_itemsets(subject: Subject, *, kind: Kind, **filters: Unpack[Filters]) -> Selection[Itemset]:
    if kind not in get_args(Kind):
        raise UsageError(f"The kind is {kind!r}. Choose from: {', '.join(get_args(Kind))}.")
    name = f"{kind.replace('-', '_')}_itemsets"
    relation = f"darm.{name} r, (SELECT {subject.baskets or 0} AS baskets) n"
    view = View(name, f"{kind} itemset", Itemset, ("count", "size:asc", "items"), _why_no_itemsets, relation)
    return Selection(subject, view, view.fields, cast(RuleFilters, filters))


def select_rules(
    subject: Subject, *, measures: Texts, significant: bool, non_redundant: bool, **filters: Unpack[RuleFilters]
) -> Selection[Rule]:
    names = [part for text in many(measures) for part in text.split(",")]
    extra = [column_name(name, [*RULES.fields, "all"], "--measure") for name in names]
    columns = RULES.fields if "all" in extra else [*RULES.fields[: RULES.fields.index("lift") + 1], *extra]
    selection = Selection(subject, RULES, [*columns, "p_adjusted"] if significant else columns, filters)
    if significant:
        description = f"--significant (p_adjusted <= {SIGNIFICANCE_LEVEL})"
        selection.require(description, sql.SQL("p_adjusted <= {}").format(SIGNIFICANCE_LEVEL), "p_adjusted")
    if non_redundant:
        selection.require("--non-redundant", sql.SQL("NOT redundant"), "redundant")
    return selection


def select_rule_changes(subject: Subject, **filters: Unpack[RuleFilters]) -> Selection[RuleChange]:
    return Selection(subject, RULE_CHANGES, RULE_CHANGES.fields, filters)
