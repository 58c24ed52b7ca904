"""Segments, items, itemsets, rules, pairs and changes to rules."""

from __future__ import annotations

from typing import Unpack, cast, get_args

from psycopg import sql

from darm_pg.db.connection import Database
from darm_pg.errors import UsageError
from darm_pg.models.arguments import many
from darm_pg.output import few
from darm_pg.queries import listings, naming
from darm_pg.queries.conditions import column_name
from darm_pg.queries.listings import Kind, Listing
from darm_pg.queries.results import Item, Itemset, Pair, Row, Rows, Rule, RuleChange, Segment
from darm_pg.queries.selection import Filters, RuleFilters, Selection, Texts
from darm_pg.queries.subject import Subject, reading

SIGNIFICANCE_LEVEL = 0.05


class Judgements(RuleFilters, total=False):
    """What current rules and pairs also take. `measures` names further columns, or is "all".

    `spread` names a column whose distinct values are counted in the source, as of the last run unless `live` is set.
    """

    measures: Texts
    significant: bool
    non_redundant: bool
    spread: str | None
    live: bool


_JUDGEMENTS = Judgements.__annotations__.keys() - RuleFilters.__annotations__.keys()


def segments(database: Database, model: str) -> Rows[Segment]:
    """A model's segments, the largest first. A model without --segment has one, whose name is None."""
    with reading(database, model) as subject:
        query = "SELECT segment, baskets, min_count FROM darm.segments WHERE model = %s ORDER BY 2 DESC, 1"
        found = [Segment(*row) for row in subject.conn.execute(query, [model])]
        return Rows(Segment, found, Segment.__match_args__, subject.notes)


def items(database: Database, model: str, *, segment: object = None) -> Rows[Item]:
    """Every item that occurs, the commonest first."""
    with reading(database, model) as subject:
        chosen = naming.segments(subject, naming.as_texts(subject.conn, segment))
        query = """SELECT item, label, count, support, frequent, segment, value FROM darm.items
                   WHERE model = %s AND (%s OR segment = ANY (%s::text[])) ORDER BY count DESC, item, segment"""
        found = [Item(*row) for row in subject.conn.execute(query, [model, not chosen, chosen])]
        columns = ["item", "label", "count", "support", "frequent", *["value"] * subject.has_values]
        return Rows(Item, found, ["segment", *columns] if subject.segment_column else columns, subject.notes)


def itemsets(database: Database, model: str, *, kind: Kind = "frequent", **filters: Unpack[Filters]) -> Rows[Itemset]:
    """A model's itemsets, by default the commonest first."""
    with reading(database, model) as subject:
        return select_itemsets(subject, kind=kind, **filters).rows()


def rules(database: Database, model: str, **options: Unpack[Judgements]) -> Rows[Rule]:
    """A model's rules, by default the highest lift first."""
    with reading(database, model) as subject:
        return select_rules(subject, **options).rows()


def pairs(database: Database, model: str, **options: Unpack[Judgements]) -> Rows[Pair]:
    """Each frequent pair once, with both confidences, by default the highest lift first."""
    with reading(database, model) as subject:
        return select_pairs(subject, **options).rows()


def rule_changes(database: Database, model: str, **filters: Unpack[RuleFilters]) -> Rows[RuleChange]:
    """The rules that appeared or vanished in the last ten runs that changed the counts, the latest first."""
    with reading(database, model) as subject:
        return select_rule_changes(subject, **filters).rows()


def select_itemsets(subject: Subject, *, kind: Kind, **filters: Unpack[Filters]) -> Selection[Itemset]:
    if kind not in get_args(Kind):
        raise UsageError(f"The kind is {few([str(kind)])}. Choose from: {', '.join(get_args(Kind))}.")
    listing = listings.itemsets(kind)
    return Selection(subject, listing, listing.fields, cast(RuleFilters, filters))


def select_rules(subject: Subject, **options: Unpack[Judgements]) -> Selection[Rule]:
    return _judged(subject, listings.RULES, "lift", options)


def select_pairs(subject: Subject, **options: Unpack[Judgements]) -> Selection[Pair]:
    """No pair is redundant, so `non_redundant` changes nothing."""
    return _judged(subject, listings.PAIRS, "extra", options)


def select_rule_changes(subject: Subject, **filters: Unpack[RuleFilters]) -> Selection[RuleChange]:
    return Selection(subject, listings.CHANGES, listings.CHANGES.fields, filters)


def _judged(subject: Subject, listing: Listing[Row], last_shown: str, options: Judgements) -> Selection[Row]:
    fields, spread = listing.fields, options.get("spread")
    names = [part for text in many(options.get("measures")) for part in str(text).split(",")]
    added = [column_name(name, [*fields, "all"], "--measure") for name in names]
    columns = [*fields[: fields.index(last_shown) + 1], *added, *["p_adjusted"] * bool(options.get("significant"))]
    if "all" in added:
        columns += [name for name in fields if name != "spread" and (name != "extra_value" or subject.has_values)]
    filters = {name: v for name, v in options.items() if name not in _JUDGEMENTS}
    selection = Selection(subject, listing, columns + ["spread"] * (spread is not None), cast(RuleFilters, filters))
    if options.get("non_redundant") and "redundant" in fields:
        selection.require("--non-redundant", sql.SQL("NOT r.redundant"), "redundant")
    if options.get("significant"):
        description = f"--significant (p_adjusted <= {SIGNIFICANCE_LEVEL})"
        selection.require(description, sql.SQL("r.p_adjusted <= {}").format(SIGNIFICANCE_LEVEL), "p_adjusted")
    if "extra_value" in selection.columns and not subject.has_values:
        subject.notes.append(
            f"Model {subject.name!r} has no values. Name their column with `darm-pg alter --value COL`."
        )
    if spread is not None:
        from darm_pg.queries.spread import add_spread  # It loads NumPy.

        add_spread(selection, spread, live=bool(options.get("live")))
    elif "spread" in selection.columns or options.get("live"):
        raise UsageError("Give --spread too, with the column whose distinct values to count, such as the customer.")
    return selection
