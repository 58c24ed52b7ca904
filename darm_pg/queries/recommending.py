"""Recommendations for a cart. An app's role gets them bare; an analyst's also gets labels and notes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.version import is_installed
from darm_pg.errors import DatabaseError, UsageError
from darm_pg.models.arguments import whole_number
from darm_pg.models.model import UnknownModel
from darm_pg.output import few
from darm_pg.queries import naming
from darm_pg.queries.results import Recommendation, Rows
from darm_pg.queries.subject import Subject, check_text, described

_COLUMNS = ("rank", "item", "confidence", "lift", "count", "antecedent", "score")
_UNKNOWN_MODEL, _INVALID_ARGUMENT = "42704", "22023"


def recommend(
    database: Database,
    model: str,
    cart: Iterable[object],
    k: int = 10,
    *,
    segment: object = None,
    fill: bool = True,
    labels: bool | None = None,
) -> Rows[Recommendation]:
    """The `k` items most likely to join the cart, whose items are given as themselves or by their labels."""
    k = whole_number(k, "-k")
    check_text(model)
    try:
        with database.transaction(snapshot=True) as conn:
            (segment_name,) = [None] if segment is None else naming.as_texts(conn, [segment])
            call = _Call(model, naming.as_texts(conn, cart), k, segment_name, fill)
            if is_installed(conn) and not scalar(conn, "SELECT has_table_privilege('darm.status', 'SELECT')"):
                found = call.rows(conn)
                return Rows(Recommendation, found, _COLUMNS, [_no_partners("threshold")] * call.lacks_rules(found))
            with described(conn, model) as subject:
                return _for_analyst(subject, call, subject.shows_labels(labels))
    except DatabaseError as error:
        if error.sqlstate in (_UNKNOWN_MODEL, _INVALID_ARGUMENT):
            raise (UnknownModel if error.sqlstate == _UNKNOWN_MODEL else UsageError)(str(error)) from None
        raise


class _Call(NamedTuple):
    model: str
    cart: list[str]
    k: int
    segment: str | None
    fill: bool

    def rows(self, conn: Connection) -> list[Recommendation]:
        query = """SELECT rank, item, confidence, lift, count, antecedent, NULL AS label, score
                   FROM darm.recommend(%s, %s::text[], %s::integer, %s::text, %s::boolean)"""
        return [Recommendation(*row) for row in conn.execute(query, self)]

    def lacks_rules(self, found: list[Recommendation]) -> bool:
        return bool(self.k and self.cart and not (found and found[0].antecedent))


def _for_analyst(subject: Subject, call: _Call, labels: bool) -> Rows[Recommendation]:
    named = (naming.resolve if labels else naming.stored_names)(subject, call.cart)
    unknown = sorted(set(call.cart).difference(named))
    call = call._replace(cart=[named.get(text, text) for text in call.cart])
    found = call.rows(subject.conn)
    if labels:
        shown = naming.shown_names(subject, [item for row in found for item in (row.item, *row.antecedent)])
        for row in found:
            row.label = shown.get(row.item)
            row.antecedent = [shown.get(item, item) for item in row.antecedent]
    if call.segment is not None and not found and naming.segments(subject, [call.segment]) == [None]:
        subject.notes.append(f"The model has no segment {few([call.segment])}. `darm-pg segments` lists them.")
    elif call.lacks_rules(found):
        subject.notes.append(subject.why_no_pairs() or _no_partners(subject.support_threshold()))
    if unknown:
        subject.notes.append(f"No item is spelled {few(unknown)}.")
    return Rows(Recommendation, found, [*_COLUMNS[:2], "label", *_COLUMNS[2:]] if labels else _COLUMNS, subject.notes)


def _no_partners(threshold: str) -> str:
    return f"No pair that reaches the model's {threshold} adds an item to this cart."
