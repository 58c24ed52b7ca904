"""compare: a model's rules, counted in two groups of its baskets, with a test of each difference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from darm_pg.db.connection import Connection, Database
from darm_pg.errors import UsageError
from darm_pg.models.arguments import many, whole_number
from darm_pg.native.arrays import Floats, Int64s
from darm_pg.output import counted
from darm_pg.queries import naming
from darm_pg.queries.operations import SIGNIFICANCE_LEVEL, select_rules
from darm_pg.queries.recounting import Tallies, recount
from darm_pg.queries.results import Rows
from darm_pg.queries.selection import RuleFilters
from darm_pg.queries.subject import Subject, reading
from darm_pg.results.wire import exchange


@dataclass(slots=True)
class Comparison:
    """A share is None where the group has no basket, or none with the antecedent."""

    antecedent: list[str]
    consequent: list[str]
    count: int
    against_count: int
    support: float | None
    against_support: float | None
    confidence: float | None
    against_confidence: float | None
    p_adjusted: float
    differs_in: str | None
    """Support or confidence, whichever differs more clearly. None unless the difference is significant."""
    segment: str | None
    spread: int | None
    against_spread: int | None


def compare(
    database: Database,
    model: str,
    *,
    where: str,
    against: str,
    significant: bool = False,
    non_redundant: bool = False,
    spread: str | None = None,
    live: bool = False,
    **filters: Unpack[RuleFilters],
) -> Rows[Comparison]:
    """The model's rules in the baskets that `where` selects and in those that `against` does, the clearest first.

    The filters choose among the model's rules. With `spread`, the test counts that column's values, not baskets.
    """
    if filters.pop("sort", None):
        raise UsageError("A comparison puts the clearest differences first. Leave out --sort.")
    if not (isinstance(where, str) and isinstance(against, str)):
        raise UsageError("Give --where and --against, each a SQL condition that selects one group of baskets.")
    limit = None if (given := filters.pop("limit", None)) is None else whole_number(given, "--limit")
    with reading(database, model) as subject:
        shows_labels = subject.shows_labels(filters.pop("labels", None))
        # Choosing rules by their spread in all baskets takes a reading of its own.
        by_spread = any("spread" in str(test).lower() for test in many(filters.get("having")))
        rules = select_rules(
            subject,
            non_redundant=non_redundant,
            spread=spread if by_spread else None,
            live=live and by_spread,
            **filters,
        ).candidates()
        itemsets = [(segment, items) for _, segment, left, right in rules for items in ((), left, left + right)]
        found = recount(subject, itemsets, conditions=[where, against], spread=spread, live=live)
        # By group, then N, the antecedent and the whole rule, then by rule.
        counts, spreads = (np.array(kind).reshape(2, -1, 3).swapaxes(1, 2) for kind in zip(*found.groups, strict=True))
        p_values, surprises = _tested(subject.conn, counts if spread is None else spreads)
        p_adjusted = p_values.min(axis=0)
        is_significant = p_adjusted <= SIGNIFICANCE_LEVEL
        order = np.lexsort((-surprises.max(axis=0), p_adjusted))
        order = (order[is_significant[order]] if significant else order)[:limit]
        chosen = [rules[place] for place in order.tolist()]
        items = {item for rule in chosen for item in rule.left + rule.right}
        shown = naming.shown_names(subject, items) if shows_labels else {}
        _summarize(subject, found, counts, int(is_significant.sum()))

    n, x, z = counts[:, :, order].swapaxes(0, 1)
    clearer = np.where(surprises[1] > surprises[0], "confidence", "support").astype(object)
    columns = [
        [[shown.get(item, item) for item in rule.left] for rule in chosen],
        [[shown.get(item, item) for item in rule.right] for rule in chosen],
        *(*z.tolist(), *_shares(z, n), *_shares(z, x), p_adjusted[order].tolist()),
        np.where(is_significant, clearer, np.array(None))[order].tolist(),
        [rule.segment for rule in chosen],
        *([[None] * len(chosen)] * 2 if spread is None else spreads[:, 2, order].tolist()),
    ]
    *names, segment, own_spread, against_spread = Comparison.__match_args__
    read = [*[segment] * bool(subject.segment_column), *names, *[own_spread, against_spread] * (spread is not None)]
    return Rows(Comparison, map(Comparison, *columns), read, subject.notes)


def _shares(parts: Int64s, wholes: Int64s) -> Any:
    return np.where(wholes > 0, parts / np.maximum(wholes, 1), np.array(None)).tolist()


def _tested(conn: Connection, counts: Int64s) -> tuple[Floats, Floats]:
    """For support and for confidence: each rule's corrected p-value, and minus the logarithm of its table's chance.

    Fisher's test holds the totals of both groups fixed, so it is no matter that those totals chose the rules.
    """
    tries, hits = counts[:, :2].reshape(2, -1), counts[:, [2, 2]].reshape(2, -1)
    log_tests = np.log(max(2 * tries.shape[1], 1))  # Each difference could go either way.
    is_second_higher = hits[1] * tries[0] > hits[0] * tries[1]
    n, y = tries.sum(axis=0), hits.sum(axis=0)
    x, z = (np.where(is_second_higher, both[1], both[0]) for both in (tries, hits))
    log_factorials = np.append(0, np.cumsum(np.log(np.arange(n.max(initial=0)) + 1)))
    above, below = log_factorials[[n, z, x - z, y - z, n - x - y + z]], log_factorials[[x, n - x, y, n - y]]
    surprises = above.sum(axis=0) - below.sum(axis=0)
    # A tail is at least as likely as its first table, so most corrected values are 1 without more ado.
    p_values, is_open = np.ones(len(n)), surprises > log_tests - 1
    ((sent,),) = exchange(
        conn,
        """SELECT string_agg(float8send(darm.fisher(n, x, y, z, %(log_tests)s)), '')
           FROM unnest(%(n)s, %(x)s, %(y)s, %(z)s) tables (n, x, y, z)""",
        **{name: column[is_open] for name, column in zip("nxyz", (n, x, y, z), strict=True)},
        log_tests=float(log_tests),
    )
    p_values[is_open] = np.frombuffer(sent or b"", ">f8")
    return p_values.reshape(2, -1), surprises.reshape(2, -1)


def _summarize(subject: Subject, found: Tallies, counts: Int64s, significant: int) -> None:
    if not (rules := counts.shape[2]):
        return
    sizes = " against ".join(counted(size, "basket") for size in found.baskets)
    subject.notes.append(
        f"{sizes}: {significant:,} of {counted(rules, 'rule')} differ{'s' * (significant == 1)} "
        f"(p_adjusted <= {SIGNIFICANCE_LEVEL})."
    )
    if found.shared_baskets:
        subject.notes.append(
            f"The groups have {counted(found.shared_baskets, 'basket')} in common, which makes the test miss more."
        )
    if all(found.baskets) and not (counts[:, 0] > 0).all(axis=0).any():
        subject.notes.append(
            "A rule is counted within its own segment, and no segment has baskets in both groups. "
            "To compare segments with each other, use a model without --segment."
        )
