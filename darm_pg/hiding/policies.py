"""hide and unhide."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.errors import UsageError
from darm_pg.hiding.item_queries import ItemQuery
from darm_pg.hiding.publishing import restrict
from darm_pg.hiding.respelling import respelled
from darm_pg.hiding.secrets import guarding, labelled, no_policies, warn_of_idle_query, warn_of_unknown_item
from darm_pg.models.arguments import Share, many, share
from darm_pg.models.model import Model
from darm_pg.models.settings import bounded_ratio
from darm_pg.queries import naming
from darm_pg.queries.subject import described

Items: TypeAlias = str | int | Iterable[object]


@dataclass(frozen=True)
class Policy:
    items: tuple[str, ...]
    """An itemset, or both sides of a rule."""
    consequent: tuple[str, ...]
    confidence: Fraction | None
    query: ItemQuery | None

    def reads_as(self, other: Policy) -> bool:
        """Whether they are the same but for the sessions in which their queries were written."""
        if self.query and other.query:
            return self.query.text == other.query.text
        return self == other


@dataclass(frozen=True)
class Hidden:
    policy: int
    """Its number in darm.policies."""
    is_new: bool
    matches: int
    """The frequent itemsets that it matches now; for a confidence, the rules."""
    unknown_items: tuple[str, ...]
    removed_from_release: int


def hide(
    database: Database,
    model: str,
    audience: str,
    *,
    item: Items = (),
    if_item: Items = (),
    then_item: Items = (),
    confidence: Share | None = None,
    items_from: str | None = None,
) -> Hidden:
    """Declare sensitive an itemset, a rule, every rule at or above a confidence, or each item that a query returns.

    It applies to the current release too.
    """
    query = None if items_from is None else ItemQuery.written(database, items_from)
    with guarding(database, model, audience) as (conn, found):
        catalogue = _Names(conn, found)
        policy = catalogue.policy(item, if_item, then_item, confidence, query)
        is_idle = query and not query.items(conn, found, catalogue.names, "--items-from")
        number = next((n for n, other in _policies(conn, found, audience).items() if other == policy), None)
        if is_new := number is None:
            ratio = (None, None) if policy.confidence is None else policy.confidence.as_integer_ratio()
            number = scalar(
                conn,
                """INSERT INTO darm.policy
                       (model_id, audience, items, consequent, confidence_numerator, confidence_denominator, query)
                   VALUES (%s, %s, %s, %s, %s, %s, %s) RETURNING id""",
                [found.id, audience, list(policy.items), list(policy.consequent), *ratio, query and query.to_json()],
            )
        removed = restrict(conn, found, audience)
        matches = scalar(conn, "SELECT count(*) FROM darm.policy_matches WHERE policy = %s", [number])
    unknown = tuple(name for name in policy.items if name not in catalogue.names)
    for name in unknown:
        warn_of_unknown_item(model, name)
    if query and is_idle:
        warn_of_idle_query(query.text)
    return Hidden(number or 0, is_new, matches, unknown, removed)


def unhide(
    database: Database,
    model: str,
    audience: str,
    *,
    item: Items = (),
    if_item: Items = (),
    then_item: Items = (),
    confidence: Share | None = None,
    items_from: str | None = None,
    all: bool = False,
) -> int:
    """Remove a policy, or `all` of the audience's; return how many went. The release stays as it is."""
    query = None if items_from is None else ItemQuery.written(database, items_from)
    with guarding(database, model, audience) as (conn, found):
        if complaint := no_policies(conn, found, audience):
            raise UsageError(complaint)
        policies = _policies(conn, found, audience)
        numbers = list(policies)
        if not all:
            # A text that a policy holds as it was typed may have become a label since.
            held = {name for policy in policies.values() for name in policy.items}
            for literal in (held, ()):
                meant = _Names(conn, found, literal).policy(item, if_item, then_item, confidence, query)
                if numbers := [number for number, policy in policies.items() if policy.reads_as(meant)]:
                    break
        elif confidence is not None or query or any(map(many, (item, if_item, then_item))):
            raise UsageError("--all removes every policy of the audience. Give it alone, or leave it out.")
        if not numbers:
            raise UsageError(
                f"Audience {audience!r} has no such policy. Give it as `hide` took it; darm.policies lists them."
            )
        conn.execute("DELETE FROM darm.policy WHERE id = ANY (%s)", [numbers])
    return len(numbers)


def _policies(conn: Connection, model: Model, audience: str) -> dict[int, Policy]:
    rows = conn.execute(
        """SELECT id, v.items, v.consequent, confidence_numerator, confidence_denominator, p.query
           FROM darm.policy p JOIN darm.policies v ON v.policy = p.id WHERE (model_id, p.audience) = (%s, %s)""",
        [model.id, audience],
    )
    return {
        number: Policy(
            tuple(items or ()),
            tuple(consequent or ()),
            denominator and Fraction(numerator, denominator),
            query and ItemQuery(**query),
        )
        for number, items, consequent, numerator, denominator, query in rows
    }


class _Names:
    """Turns what a user typed into a policy on a model's items."""

    def __init__(self, conn: Connection, model: Model, literal: Collection[str] = ()) -> None:
        self._conn, self._model, self._literal = conn, model, literal
        self.names: list[str] = scalar(
            conn, "SELECT ARRAY(SELECT DISTINCT name FROM darm.item WHERE model_id = %s)", [model.id]
        )

    def policy(
        self, item: Items, if_item: Items, then_item: Items, confidence: Share | None, query: ItemQuery | None
    ) -> Policy:
        itemset, left, right = (
            self._resolved(naming.as_texts(self._conn, items)) for items in (item, if_item, then_item)
        )
        if bool(itemset) + bool(left or right) + (confidence is not None) + bool(query) != 1:
            raise UsageError(
                "Give one of: --item (an itemset), --if with --then (a rule), --confidence, or --items-from."
            )
        if bool(left) != bool(right):
            raise UsageError("A rule needs both --if and --then. To hide every rule about an item, give --item.")
        if both := sorted({*left} & {*right}):
            raise UsageError(f"{both[0]!r} is on both sides of the rule. Leave it out of one.")
        ratio = None if confidence is None else bounded_ratio(share(confidence, "--confidence"))
        return Policy(itemset or tuple(sorted(left + right)), right, ratio, query)

    def _resolved(self, texts: list[str]) -> tuple[str, ...]:
        return tuple(sorted({self._item(text) for text in texts}))

    def _item(self, text: str) -> str:
        """The item that is spelled so, else the one with this label, else one that may yet appear."""
        name = respelled(self._conn, self._model, [text], ())[text]
        if name in self.names or name in self._literal:
            return name
        if items := labelled(self._conn, self._model, text, ()):
            return naming.only_item(text, items)
        with described(self._conn, self._model.name) as subject:  # It may be a shared label as `rules` shows it.
            return naming.resolve(subject, [text]).get(text, name)
