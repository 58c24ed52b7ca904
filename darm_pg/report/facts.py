"""What the page says, read from the public views in one snapshot. Each part comes with the total that it is from."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Any

from psycopg import sql
from psycopg.rows import dict_row

from darm_pg.db.connection import joined, scalar, trusted
from darm_pg.managing import health
from darm_pg.progress import step
from darm_pg.queries.operations import RULES
from darm_pg.queries.subject import Subject, percent
from darm_pg.report import network

_PAIRS_DRAWN = 100
_CHANGES_LISTED = 200
# Comparing a run with the one before reads every itemset, so a large model looks back over fewer runs.
_RUNS_REMEMBERED, _ITEMSETS_COMPARED = 10, 500_000

# Of n baskets, x hold the antecedent, y the consequent and z both. The page derives its measures from these.
_RULE = "antecedent, consequent, baskets AS n, antecedent_count AS x, consequent_count AS y, count AS z"
_EXCESS = "n * z - x * y"
_LIFT = "(n * z)::float8 / (x * y)"
RANKINGS = (_EXCESS, "z", "z::float8 / x", _LIFT)


def gather(subject: Subject, limit: int) -> dict[str, Any]:
    conn = subject.conn
    (status,) = health.read_statuses(conn, [subject.name])
    step("Reading the rules")
    rules = _rules(subject, limit)
    step("Reading pairs of items")
    pairs = _pairs(subject)
    step("Comparing the latest runs")
    changes = _changes(subject, (status.frequent or 0) + (status.semi_frequent or 0))
    named = {item for row in rules["rows"] + changes["rows"] for item in row["antecedent"] + row["consequent"]}
    named.update(node["item"] for node in pairs["nodes"])
    return {
        "written_at": scalar(conn, "SELECT now()"),
        "source": scalar(conn, "SELECT source_table FROM darm.models WHERE model = %s", [subject.name]),
        "min_support": subject.min_support and percent(subject.min_support),
        "min_count": subject.min_count,
        "min_confidence": percent(subject.min_confidence),
        "status": asdict(status),
        "runs": [asdict(run) for run in health.read_runs(conn, [subject.name]) if run.mode not in ("idle", "busy")],
        "items": _items(subject, named),
        "rules": rules,
        "pairs": pairs,
        "changes": changes,
        "notes": subject.notes,
    }


def _row(subject: Subject, query: str, **parts: Any) -> dict[str, Any]:
    statement = sql.SQL(query).format(model=subject.name, rule=trusted(_RULE), excess=trusted(_EXCESS), **parts)
    (row,) = subject.conn.cursor(row_factory=dict_row).execute(statement)
    return row


def _rules(subject: Subject, limit: int) -> dict[str, Any]:
    """All rules or, past the limit, the best by each measure, so that any of them sorts the true best to the top.

    The first pass reads counts alone, so that the second builds the sides of few rules. The cells count all rules
    by confidence, in steps of 2%, and by count, in eight steps to a doubling.
    """

    def best(source: str, ties: str) -> sql.Composed:
        query = sql.SQL("(TABLE {} ORDER BY {} DESC, z DESC, {} LIMIT (TABLE cut))")
        return joined([query.format(*map(trusted, (source, ranking, ties))) for ranking in RANKINGS], " UNION ")

    each = limit // len(RANKINGS)
    rules = _row(
        subject,
        """WITH rule AS NOT MATERIALIZED (SELECT {rule} FROM darm.rules WHERE model = {model}),
           counts AS MATERIALIZED (SELECT {baskets}::bigint AS n, x, y, z, count(*) FROM rule GROUP BY x, y, z),
           cut AS (SELECT CASE WHEN sum(count) > {limit} THEN {each} END FROM counts),
           contender AS MATERIALIZED (
               SELECT * FROM rule  -- IS TRUE makes this a hash lookup; a join would be planned on guesses.
               WHERE ((x, y, z) IN (SELECT x, y, z FROM ({best_counts}) best LIMIT {limit})) IS TRUE
           ), cell AS (
               SELECT round(ln(z::float8) * (8 / ln(2::float8))) / 8 AS log_count, 50 * z / x * 2 AS percent,
                      sum(count) AS count
               FROM counts GROUP BY 1, 2
           )
           SELECT (SELECT coalesce(sum(count), 0)::bigint FROM counts) AS total,
                  (SELECT coalesce(json_agg(cell ORDER BY cell), '[]') FROM cell) AS cells,
                  coalesce(json_agg(best ORDER BY best), '[]') AS rows
           FROM ({best_rules}) best""",
        best_counts=best("counts", "x, y"),
        best_rules=best("contender", "x, y, antecedent, consequent"),
        baskets=subject.baskets,
        limit=limit,
        each=each,
    )
    return rules | {"each": each, "why_none": None if rules["total"] else RULES.why_empty(subject)}


def _pairs(subject: Subject) -> dict[str, Any]:
    pairs = _row(
        subject,
        """WITH item AS MATERIALIZED (
               SELECT jsonb_object_agg(item, count) AS counts FROM darm.items WHERE model = {model} AND frequent
           ), pair AS MATERIALIZED (
               SELECT * FROM (
                   SELECT items, {baskets}::bigint AS n, ((TABLE item) -> items[1])::bigint AS x,
                          ((TABLE item) -> items[2])::bigint AS y, count AS z
                   FROM darm.frequent_itemsets WHERE model = {model} AND size = 2 OFFSET 0
               ) counted WHERE {excess} > 0
           )
           SELECT (SELECT count(*) FROM pair) AS total, coalesce(json_agg(best), '[]') AS rows
           FROM (TABLE pair ORDER BY {excess} DESC, items LIMIT {limit}) best""",
        baskets=subject.baskets,
        limit=_PAIRS_DRAWN,
    )
    counts = {row["items"][side]: row[count] for row in pairs["rows"] for side, count in enumerate("xy")}
    places = network.arrange([tuple(row["items"]) for row in pairs["rows"]])
    return pairs | {"nodes": [{"item": item, "count": counts[item], **places[item]._asdict()} for item in counts]}


def _changes(subject: Subject, itemsets: int) -> dict[str, Any]:
    runs = min(max(_ITEMSETS_COMPARED // max(itemsets, 1), 1), _RUNS_REMEMBERED)
    changes = _row(
        subject,
        """WITH changed AS MATERIALIZED (
               SELECT change, changed_at, {rule} FROM darm.rule_changes WHERE model = {model} AND runs_ago < {runs}
           ), best AS (
               SELECT one.* FROM unnest(ARRAY['appeared', 'vanished']) kind, LATERAL (
                   SELECT * FROM changed WHERE change = kind
                   ORDER BY changed_at DESC, {lift} DESC, z DESC, antecedent, consequent LIMIT {limit}) one
           )
           SELECT count(*) FILTER (WHERE change = 'appeared') AS appeared,
                  count(*) FILTER (WHERE change = 'vanished') AS vanished,
                  (SELECT coalesce(json_agg(best), '[]') FROM best) AS rows
           FROM changed""",
        runs=runs,
        lift=trusted(_LIFT),
        limit=_CHANGES_LISTED,
    )
    return changes | {"runs": runs}


def _items(subject: Subject, named: set[str]) -> dict[str, Any]:
    items = _row(
        subject,
        """SELECT count(*) AS total, count(*) FILTER (WHERE frequent) AS frequent,
                  coalesce(json_agg(ARRAY[item, label]) FILTER (WHERE label <> '' AND item = ANY ({named}::text[])),
                           '[]') AS labels
           FROM darm.items WHERE model = {model}""",
        named=sorted(named),
    )
    uses = Counter(label for _, label in items["labels"])
    distinct = [(item, f"{label} ({item})" if uses[label] > 1 else label) for item, label in items["labels"]]
    return items | {"labels": distinct}
