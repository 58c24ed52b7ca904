"""Recommendations for a cart. An app's role gets them bare; an analyst's also gets labels and notes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from psycopg import sql

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.version import is_installed
from darm_pg.errors import DatabaseError, UsageError
from darm_pg.models.arguments import many, whole_number
from darm_pg.models.model import UnknownModel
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
            (segment_name,) = [None] if segment is None else _spelled(conn, [segment])
            call = _Call(model, _spelled(conn, many(cart)), k, segment_name, fill)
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


def _spelled(conn: Connection, cart: Sequence[object]) -> list[str]:
    """Dates, floats and the like as PostgreSQL writes them, which is not always as Python does."""
    if all(type(value) in (str, int) for value in cart):
        return [check_text(str(value)) for value in cart]
    values = [sql.SQL("({})::text").format(value) for value in cart if value is not None]
    return list(scalar(conn, sql.SQL("SELECT ARRAY[{}]::text[]").format(sql.SQL(", ").join(values))))


def _for_analyst(subject: Subject, call: _Call, labels: bool) -> Rows[Recommendation]:
    if labels:
        named = subject.named(call.cart)
        call = call._replace(cart=[item for text in call.cart for item in named.get(text, [text])])
    found = call.rows(subject.conn)
    if labels:
        shown = [item for row in found for item in (row.item, *row.antecedent)]
        query = "SELECT item, label FROM darm.items WHERE model = %s AND item = ANY (%s)"
        label_of: dict[str, str | None] = dict(subject.conn.execute(query, [subject.name, shown]))
        for row in found:
            row.label = label_of[row.item]
            row.antecedent = [label_of[item] or item for item in row.antecedent]
    if call.lacks_rules(found):
        subject.notes.append(subject.why_no_pairs() or _why_nothing(subject, call.cart))
    return Rows(Recommendation, found, [*_COLUMNS[:2], "label", *_COLUMNS[2:]] if labels else _COLUMNS, subject.notes)


def _why_nothing(subject: Subject, cart: list[str]) -> str:
    query = "SELECT ARRAY(SELECT unnest(%s::text[]) EXCEPT SELECT item FROM darm.items WHERE model = %s ORDER BY 1)"
    unknown = scalar(subject.conn, query, [cart, subject.name])
    return _no_partners(subject.support_threshold()) + "".join(f" No item is spelled {name!r}." for name in unknown)


def _no_partners(threshold: str) -> str:
    return f"No pair that reaches the model's {threshold} adds an item to this cart."
