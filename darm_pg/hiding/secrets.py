"""What an audience must not learn, according to its policies."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.owner import become_owner
from darm_pg.db.version import require_current
from darm_pg.errors import DarmError, UsageError
from darm_pg.hiding.item_queries import ItemQuery
from darm_pg.hiding.lattice import Lattice, places_in
from darm_pg.hiding.respelling import respelled
from darm_pg.mining.baskets import Baskets
from darm_pg.models.model import Model, load_model
from darm_pg.native.arrays import Flags
from darm_pg.output import few
from darm_pg.queries.subject import check_text


class HidingWarning(UserWarning):
    """The operation went ahead, but may not do what was meant."""


def warn(message: str) -> None:
    warnings.warn(message, HidingWarning, stacklevel=3)


@dataclass(frozen=True)
class Secrets:
    itemsets: frozenset[tuple[str, ...]]
    confidence: Fraction | None
    """Every rule at or above it is sensitive."""
    idle_queries: tuple[str, ...] = ()
    """Those that return none of the items."""

    def coded(self, names: Sequence[str]) -> Baskets:
        """Those itemsets whose items are all among `names`, as places in it."""
        itemsets = sorted(self.itemsets)
        places = iter(places_in(names, [item for itemset in itemsets for item in itemset]).tolist())
        coded = ([next(places) for _ in itemset] for itemset in itemsets)
        return Baskets.from_lists(itemset for itemset in coded if -1 not in itemset)

    def seeds(self, lattice: Lattice) -> Flags:
        """The nodes that are sensitive in themselves."""
        seeds = np.zeros(len(lattice), bool)
        nodes = lattice.find(self.coded(lattice.names), lattice.names)
        seeds[nodes[nodes >= 0]] = True
        if self.confidence is not None:
            # A rule with a wider consequent is no more confident than one of these on the same itemset.
            seeds[lattice.rules(1, self.confidence).whole] = True
        return seeds


def check_policies(conn: Connection, model: Model, audience: str, secrets: Secrets, known: Sequence[str]) -> None:
    """Point out those that may be mistakes: no segment has their item, or their query returns no `known` one."""
    for text in secrets.idle_queries:
        warn_of_idle_query(text)
    query = "SELECT ARRAY(SELECT unnest(unknown_items) FROM darm.policies WHERE (model, audience) = (%s, %s))"
    unknown = scalar(conn, query, [model.name, audience])
    for item in sorted(set(respelled(conn, model, unknown, known).values()).difference(known)):
        if meant := labelled(conn, model, item, known):
            raise DarmError(
                f"A policy names {item!r}, which was unknown then and is now the label of {few(meant)}. "
                "Remove the policy with `darm-pg unhide` and add it again, so that it covers that item."
            )
        warn_of_unknown_item(model.name, item)


def warn_of_idle_query(text: str) -> None:
    warn(f"--items-from {text!r} hides nothing now. If it should, check that it returns items and not their labels.")


def warn_of_unknown_item(model: str, item: str) -> None:
    warn(
        f"Model {model!r} has no item {item!r}, so a policy that names it hides nothing until it appears. "
        "If it is a typo, remove the policy with `darm-pg unhide` and hide the right item."
    )


def load_secrets(conn: Connection, model: Model, audience: str, known: Sequence[str]) -> Secrets:
    """Runs the policies' queries. Where a type allows several spellings of an item, the one in `known` is used."""
    rows = conn.execute(
        """SELECT items, query, confidence_numerator, confidence_denominator
           FROM darm.policy WHERE (model_id, audience) = (%s, %s) ORDER BY id""",
        [model.id, audience],
    ).fetchall()
    names = respelled(conn, model, {item for items, *_ in rows for item in items}, known)
    itemsets: set[tuple[str, ...]] = set()
    confidences, idle = [], []
    for items, query, *ratio in rows:
        if query:
            returned = ItemQuery(**query).items(conn, model, known, "--items-from")
            itemsets.update((item,) for item in returned)
            idle += [] if returned else [query["text"]]
        elif items:
            itemsets.add(tuple(sorted({names[item] for item in items})))
        else:
            confidences.append(Fraction(*ratio))
    return Secrets(frozenset(itemsets), min(confidences, default=None), tuple(idle))


def labelled(conn: Connection, model: Model, label: str, known: Sequence[str]) -> tuple[str, ...]:
    """The items with this label, also those that are in no basket yet. A text that is itself a key is no label."""
    query = """SELECT ARRAY(SELECT key FROM darm.label_source, darm.keys_labelled(settings, ARRAY[%(label)s])
                            WHERE model = %(model)s
                              AND darm.labels(model, settings, item_type, ARRAY[%(label)s]) IS NULL)"""
    keys = scalar(conn, query, {"model": model.name, "label": label})
    return tuple(sorted(set(respelled(conn, model, keys, known).values())))


def no_policies(conn: Connection, model: Model, audience: str) -> str | None:
    """The complaint, if the audience has none."""
    query = "SELECT ARRAY(SELECT DISTINCT audience FROM darm.policy WHERE model_id = %s ORDER BY 1)"
    if audience in (others := scalar(conn, query, [model.id])):
        return None
    fix = f"These have some: {few(others)}." if others else "Add one with `darm-pg hide`."
    return f"Audience {audience!r} has no policy on model {model.name!r}. {fix}"


@contextmanager
def guarding(database: Database, model: str, audience: str) -> Iterator[tuple[Connection, Model]]:
    """The owner's transaction, in which nobody else changes the model's settings, policies or releases."""
    if not (audience.strip() and audience.isprintable()):
        raise UsageError(f"{audience!r} cannot name an audience. Use printable characters.")
    with database.transaction() as conn:
        require_current(conn)
        become_owner(conn)
        conn.execute("SET LOCAL lock_timeout = '10min'")
        conn.execute("SELECT FROM darm.model WHERE name = %s FOR NO KEY UPDATE", [check_text(model)])
        conn.execute("SET LOCAL lock_timeout = '10s'")
        yield conn, load_model(conn, model)
