"""hide and unhide."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.errors import UsageError
from darm_pg.hiding.publishing import restrict
from darm_pg.hiding.secrets import guarding, labelled, load_secrets, no_policies, spelled, warn_of_unknown_item
from darm_pg.models.arguments import Share, share
from darm_pg.models.model import Model
from darm_pg.models.settings import bounded_ratio
from darm_pg.queries.subject import check_text

Items: TypeAlias = str | int | Iterable[object]


@dataclass(frozen=True)
class Policy:
    items: tuple[str, ...]
    """An itemset, or both sides of a rule."""
    consequent: tuple[str, ...]
    confidence: Fraction | None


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
) -> Hidden:
    """Declare an itemset, a rule, or every rule at or above a confidence sensitive, from the current release on."""
    with guarding(database, model, audience) as (conn, found):
        catalogue = _Names(conn, found)
        policy = catalogue.policy(item, if_item, then_item, confidence)
        number = next(iter(catalogue.numbers(audience, policy)), None)
        if is_new := number is None:
            ratio = (None, None) if policy.confidence is None else policy.confidence.as_integer_ratio()
            number = scalar(
                conn,
                """INSERT INTO darm.policy
                       (model_id, audience, items, consequent, confidence_numerator, confidence_denominator)
                   VALUES (%s, %s, %s, %s, %s, %s) RETURNING id""",
                [found.id, audience, list(policy.items), list(policy.consequent), *ratio],
            )
        removed = restrict(conn, found, audience)
        matches = scalar(conn, "SELECT count(*) FROM darm.policy_matches WHERE policy = %s", [number])
    unknown = tuple(name for name in policy.items if name not in catalogue.names)
    for name in unknown:
        warn_of_unknown_item(model, name)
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
    all: bool = False,
) -> int:
    """Remove a policy, or `all` of the audience's; return how many went. The release stays as it is."""
    with guarding(database, model, audience) as (conn, found):
        query = "SELECT array_agg(id) FROM darm.policy WHERE (model_id, audience) = (%s, %s)"
        if not (numbers := scalar(conn, query, [found.id, audience])):
            raise UsageError(no_policies(conn, found, audience))
        if not all:
            # A text that a policy holds as it was typed may have become a label since.
            held = {name for itemset in load_secrets(conn, found, audience).itemsets for name in itemset}
            for catalogue in (_Names(conn, found, held), _Names(conn, found)):
                if numbers := catalogue.numbers(audience, catalogue.policy(item, if_item, then_item, confidence)):
                    break
        elif confidence is not None or any(map(_texts, (item, if_item, then_item))):
            raise UsageError("--all removes every policy of the audience. Give it alone, or leave it out.")
        if not numbers:
            raise UsageError(
                f"Audience {audience!r} has no such policy. Give it as `hide` took it; darm.policies lists them."
            )
        conn.execute("DELETE FROM darm.policy WHERE id = ANY (%s)", [numbers])
    return len(numbers)


class _Names:
    """Turns what a user typed into a policy on a model's items."""

    def __init__(self, conn: Connection, model: Model, literal: Collection[str] = ()) -> None:
        self._conn, self._model, self._literal = conn, model, literal
        self.names: list[str] = scalar(conn, "SELECT ARRAY(SELECT name FROM darm.item WHERE model_id = %s)", [model.id])

    def policy(self, item: Items, if_item: Items, then_item: Items, confidence: Share | None) -> Policy:
        itemset, left, right = (self._resolved(_texts(items)) for items in (item, if_item, then_item))
        if bool(itemset) + bool(left or right) + (confidence is not None) != 1:
            raise UsageError("Give one of: --item (an itemset), --if with --then (a rule), or --confidence.")
        if bool(left) != bool(right):
            raise UsageError("A rule needs both --if and --then. To hide every rule about an item, give --item.")
        if both := sorted({*left} & {*right}):
            raise UsageError(f"{both[0]!r} is on both sides of the rule. Leave it out of one.")
        ratio = None if confidence is None else bounded_ratio(share(confidence, "--confidence"))
        return Policy(itemset or tuple(sorted(left + right)), right, ratio)

    def numbers(self, audience: str, policy: Policy) -> list[int]:
        """The audience's policies that say the same."""
        rows = self._conn.execute(
            """SELECT id, v.items, v.consequent, confidence_numerator, confidence_denominator
               FROM darm.policy p JOIN darm.policies v ON v.policy = p.id WHERE (model_id, p.audience) = (%s, %s)""",
            [self._model.id, audience],
        )
        return [
            number
            for number, items, consequent, numerator, denominator in rows
            if Policy(tuple(items or ()), tuple(consequent or ()), denominator and Fraction(numerator, denominator))
            == policy
        ]

    def _resolved(self, texts: list[str]) -> tuple[str, ...]:
        return tuple(sorted({self._item(text) for text in texts}))

    def _item(self, text: str) -> str:
        """The item that is spelled so, else the one with this label, else one that may yet appear."""
        (name,) = spelled(self._conn, self._model, [text], self.names)
        if name in self.names or name in self._literal:
            return name
        items = labelled(self._conn, self._model, text, self.names)
        if len(items) > 1:
            raise UsageError(f"Several items have the label {text!r}: {', '.join(items)}. Give each its own policy.")
        return items[0] if items else name


def _texts(items: Items) -> list[str]:
    many = items if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    return [check_text(str(item)) for item in many if item is not None]
