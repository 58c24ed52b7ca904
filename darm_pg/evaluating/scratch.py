"""Lets darm.recommend answer from counts that belong to no model, in a transaction that is never committed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from psycopg.types.json import Jsonb

from darm_pg.db.connection import Connection, scalar
from darm_pg.evaluating.counts import PairCounts
from darm_pg.results import partners

_ANSWERS = """
    SELECT items, filled
    FROM ROWS FROM (jsonb_to_recordset(%(questions)s) AS (segment text, cart text[])) WITH ORDINALITY, LATERAL (
        SELECT coalesce(array_agg(item ORDER BY rank), '{}') AS items, count(*) FILTER (WHERE antecedent = '{}') filled
        FROM darm.recommend(%(model)s, cart, %(k)s::integer, segment)) answer
    ORDER BY ordinality"""


class Question(NamedTuple):
    segment: str | None
    cart: tuple[str, ...]


class Answer(NamedTuple):
    items: list[str]
    filled: int
    """How many of them are best-sellers that fill a gap."""


class Scratch(NamedTuple):
    conn: Connection
    name: str
    segments: Collection[str | None] = (None,)
    """Those that have items. The others get no recommendations."""

    def answers(self, questions: Sequence[Question], k: int) -> list[Answer]:
        distinct = [question for question in dict.fromkeys(questions) if question.segment in self.segments]
        parameters = {"model": self.name, "k": k, "questions": Jsonb([question._asdict() for question in distinct])}
        answer_to = dict(zip(distinct, self.conn.execute(_ANSWERS, parameters, binary=True), strict=True))
        return [Answer(*answer_to.get(question, ([], 0))) for question in questions]


@contextmanager
def scratch_model(conn: Connection, counts: PairCounts) -> Iterator[Scratch]:
    # No model has a negative id, and no other session this one.
    model_id = -scalar(conn, "SELECT pg_backend_pid()")
    everything = partners.ListChange(counts.segments, counts.all_items, 0 * counts.item_counts, counts.pairs)
    stocked = {counts.segments[code].name for code in set(counts.items.segments.tolist())}
    with conn.transaction(force_rollback=True):
        scratch = Scratch(conn, f"evaluation {model_id}", stocked)
        partners.write(conn, model_id, scratch.name, everything, counts)
        yield scratch
