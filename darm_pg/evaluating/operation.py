"""Scores darm.recommend on a model's later baskets, with what the earlier ones teach."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.version import is_installed
from darm_pg.errors import DarmError, UsageError
from darm_pg.evaluating.cases import CART_SIZES, Case, Kind
from darm_pg.evaluating.counts import PairCounts
from darm_pg.evaluating.holdout import DEFAULT_HOLDOUT, Holdout
from darm_pg.evaluating.scratch import Answer, Question, Scratch, scratch_model
from darm_pg.models.arguments import Share, whole_number
from darm_pg.models.model import Model, find_model
from darm_pg.native.arrays import Flags
from darm_pg.output import few
from darm_pg.progress import step
from darm_pg.queries.naming import as_texts

DEFAULT_CASES = 2000
_LARGEST_K = 100
# Margins of error hold 95 times out of 100.
_Z = 1.96


@dataclass(frozen=True)
class Score:
    kind: Kind
    recommender: Literal["model", "best-sellers"]
    cases: int
    hit_rate: float
    """The share of the cases whose hidden item was recommended."""
    margin: float
    gain: float | None
    """The hit rate less that of best-sellers."""
    gain_margin: float | None
    filled: float
    """The share of the recommended rows that are best-sellers."""
    catalogue: float
    """The share of the earlier baskets' items that were recommended at least once."""


@dataclass(frozen=True)
class Evaluation:
    k: int
    earlier_baskets: int
    later_baskets: int
    boundary: str
    """Where the later baskets begin, in words."""
    scores: list[Score]


def evaluate(
    database: Database,
    model: str,
    *,
    holdout: Share | timedelta = DEFAULT_HOLDOUT,
    k: int = 10,
    cases: int = DEFAULT_CASES,
    segment: object = None,
) -> Evaluation:
    """Mine the earlier baskets with the model's settings, and test recommendations on the later ones."""
    k, cases = whole_number(k, "-k"), whole_number(cases, "--cases")
    if not 1 <= k <= _LARGEST_K:
        raise UsageError(f"-k is {k}. Give a number from 1 to {_LARGEST_K}.")
    if not cases:
        raise UsageError("--cases is 0. Give at least 1.")
    with database.transaction() as conn:
        if is_installed(conn) and not scalar(conn, "SELECT has_table_privilege('darm.model', 'SELECT')"):
            raise DarmError(
                "evaluate reads the model's source, which needs a worker's rights. Have the owner of the darm schema "
                f"run: darm-pg grant {conn.info.user} --as worker"
            )
        found = find_model(conn, model)
        source = found.source if segment is None else found.source.in_segment(_segment_name(conn, found, segment))

    held = Holdout.of(database, found.settings, source, found.state and found.state.window, holdout)
    later_baskets, drawn = held.cases(cases)
    counts = held.counts(found.settings)
    step(f"Recommending for {len(drawn):,} pages and carts")
    with database.transaction() as conn, scratch_model(conn, counts) as scratch:
        scores = [score for kind in CART_SIZES for score in _scores(scratch, counts, drawn, kind, k)]
    return Evaluation(k, sum(segment.baskets for segment in counts.segments), later_baskets, held.boundary, scores)


def _segment_name(conn: Connection, model: Model, segment: object) -> str:
    if not model.source.segment:
        raise UsageError(f"Model {model.name!r} has no segments. Leave out --segment.")
    texts = as_texts(conn, [segment])
    if (name := scalar(conn, "SELECT name FROM darm.stored_names(%s, %s, true)", [model.name, texts])) is None:
        raise UsageError(f"Model {model.name!r} has no segment {few(texts)}. `darm-pg segments` lists them.")
    return str(name)


def _scores(scratch: Scratch, counts: PairCounts, cases: Sequence[Case], kind: Kind, k: int) -> tuple[Score, Score]:
    def hits(answers: list[Answer]) -> Flags:
        return np.array([case.hidden in answer.items for case, answer in zip(cases, answers, strict=True)])

    def shares(answers: list[Answer]) -> tuple[float, float]:
        rows = sum(len(answer.items) for answer in answers)
        shown = {(case.segment, item) for case, answer in zip(cases, answers, strict=True) for item in answer.items}
        return sum(answer.filled for answer in answers) / max(1, rows), len(shown) / max(1, len(counts.items.names))

    ours = scratch.answers([Question(case.segment, case.cart(kind)) for case in cases], k)
    theirs = []
    for_no_cart = scratch.answers([Question(case.segment, ()) for case in cases], k + CART_SIZES[kind])
    for case, answer in zip(cases, for_no_cart, strict=True):
        items = [item for item in answer.items if item not in case.cart(kind)][:k]
        theirs.append(Answer(items, len(items)))
    return (
        Score(kind, "model", len(cases), *_rate(hits(ours)), *_gain(hits(ours), hits(theirs)), *shares(ours)),
        Score(kind, "best-sellers", len(cases), *_rate(hits(theirs)), None, None, *shares(theirs)),
    )


def _rate(hits: Flags) -> tuple[float, float]:
    """With the margin of Agresti and Coull, which does not shrink to 0 when all cases agree."""
    n = len(hits) + 4
    share = (int(hits.sum()) + 2) / n
    return float(hits.mean()), _Z * math.sqrt(share * (1 - share) / n)


def _gain(hits: Flags, other_hits: Flags) -> tuple[float, float]:
    """With the margin of Agresti and Min, for two rates on the same cases."""
    won, lost, n = int((hits & ~other_hits).sum()), int((other_hits & ~hits).sum()), len(hits) + 2
    return (won - lost) / len(hits), _Z * math.sqrt(won + lost + 1 - (won - lost) ** 2 / n) / n
