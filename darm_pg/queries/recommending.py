"""Recommendations for a cart. An app's role gets them bare; an analyst's also gets labels and notes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from psycopg import sql

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.version import is_installed
from darm_pg.errors import DatabaseError
from darm_pg.models.arguments import many, whole_number
from darm_pg.models.model import UnknownModel
from darm_pg.queries.results import Recommendation, Rows
from darm_pg.queries.subject import Subject, check_text, described

_COLUMNS = ("rank", "item", "confidence", "lift", "count", "antecedent")
_UNKNOWN_MODEL = "42704"


def recommend(
    database: Database, model: str, cart: Iterable[object], k: int = 10, *, labels: bool | None = None
) -> Rows[Recommendation]:
    """The `k` items most likely to join the cart, whose items are given as themselves or by their labels."""
    k = whole_number(k, "-k")
    check_text(model)
    try:
        with database.transaction(snapshot=True) as conn:
            names = _spelled(conn, many(cart))
            if is_installed(conn) and not scalar(conn, "SELECT has_table_privilege('darm.status', 'SELECT')"):
                found = _recommended(conn, model, names, k)
                return Rows(
                    Recommendation, found, _COLUMNS, [] if found or not k else [_nothing_added("minimum support")]
                )
            with described(conn, model) as subject:
                return _for_analyst(subject, names, k, subject.shows_labels(labels))
    except DatabaseError as error:
        if error.sqlstate == _UNKNOWN_MODEL:
            raise UnknownModel(str(error)) from None
        raise


def _spelled(conn: Connection, cart: Sequence[object]) -> list[str]:
    """Dates, floats and the like as PostgreSQL writes them, which is not always as Python does."""
    if all(type(value) in (str, int) for value in cart):
        return [check_text(str(value)) for value in cart]
    values = [sql.SQL("({})::text").format(value) for value in cart if value is not None]
    return list(scalar(conn, sql.SQL("SELECT ARRAY[{}]::text[]").format(sql.SQL(", ").join(values))))


def _recommended(conn: Connection, model: str, cart: list[str], k: int) -> list[Recommendation]:
    query = "SELECT rank, item, confidence, lift, count, antecedent FROM darm.recommend(%s, %s::text[], %s::integer)"
    return [Recommendation(*row) for row in conn.execute(query, [model, cart, k])]


def _for_analyst(subject: Subject, cart: list[str], k: int, labels: bool) -> Rows[Recommendation]:
    if labels:
        named = subject.named(cart)
        cart = [item for text in cart for item in named.get(text, [text])]
    found = _recommended(subject.conn, subject.name, cart, k)
    if labels:
        shown = [item for row in found for item in (row.item, *row.antecedent)]
        query = "SELECT item, label FROM darm.items WHERE model = %s AND item = ANY (%s)"
        label_of: dict[str, str | None] = dict(subject.conn.execute(query, [subject.name, shown]))
        for row in found:
            row.label = label_of[row.item]
            row.antecedent = [label_of[item] or item for item in row.antecedent]
    if k and not found:
        subject.notes.append(subject.why_no_pairs() or _why_nothing(subject, cart))
    return Rows(Recommendation, found, [*_COLUMNS[:2], "label", *_COLUMNS[2:]] if labels else _COLUMNS, subject.notes)


def _why_nothing(subject: Subject, cart: list[str]) -> str:
    query = "SELECT ARRAY(SELECT unnest(%s::text[]) EXCEPT SELECT item FROM darm.items WHERE model = %s ORDER BY 1)"
    unknown = scalar(subject.conn, query, [cart, subject.name])
    return _nothing_added(subject.support_threshold()) + "".join(f" No item is spelled {name!r}." for name in unknown)


def _nothing_added(threshold: str) -> str:
    return f"No itemset that reaches the model's {threshold} adds an item to this cart with a lift above 1."
