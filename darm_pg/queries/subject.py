"""The model that a query is about, as far as the public views tell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

from psycopg import errors, sql

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.version import require_current
from darm_pg.errors import UsageError
from darm_pg.models.arguments import flag
from darm_pg.models.model import unknown_model


@dataclass
class Subject:
    conn: Connection
    name: str
    baskets: int | None
    frequent: int | None
    min_support: Decimal | None
    min_count: int | None
    min_confidence: Decimal
    decrement: Decimal
    max_length: int | None
    has_labels: bool
    notes: list[str] = field(default_factory=list)

    def named(self, texts: list[str]) -> dict[str, list[str]]:
        """For each text that the model knows, the item spelled so, else those labelled so, else an equal item."""
        found: dict[str, list[str]] = {}
        for column in ("item", "label"):
            if wanted := [text for text in texts if text not in found]:
                query = sql.SQL(
                    "SELECT {0}, array_agg(item) FROM darm.items WHERE model = %s AND {0} = ANY (%s) GROUP BY 1"
                ).format(sql.Identifier(column))
                found.update(self.conn.execute(query, [self.name, wanted]))
        if wanted := [text for text in texts if text not in found]:
            typed = "SELECT t, ARRAY[i] FROM unnest(%s::text[]) t, darm.item_named(%s, t) i WHERE i IS NOT NULL"
            found.update(self.conn.execute(typed, [wanted, self.name]))
        return found

    def shows_labels(self, wanted: bool | None) -> bool:
        if wanted and not self.has_labels:
            self.notes.append(
                f"Model {self.name!r} has no labels. Name their table with "
                "`darm-pg alter --labels T --label-key COL --label COL`."
            )
        return self.has_labels and wanted is not False

    def support_threshold(self) -> str:
        """The option that sets the frequent line, with its value."""
        by_share = (self.min_support or 0) * (self.baskets or 0) > (self.min_count or 0)
        if self.min_support and (by_share or not self.min_count):
            return f"--min-support {percent(self.min_support)} of {self.baskets or 0:,} baskets"
        return f"--min-count {self.min_count}"

    def note_lower_thresholds(self, filters: Mapping[str, Any]) -> None:
        """A filter below the model's own threshold cannot bring back what the model leaves out."""
        baskets = self.baskets or 1
        line = max(Fraction(self.min_support or 0) * baskets, Fraction(self.min_count or 0))
        for name, least, threshold in (
            ("min_count", line, self.support_threshold()),
            ("min_support", line / baskets, self.support_threshold()),
            ("min_confidence", Fraction(self.min_confidence), f"--min-confidence {percent(self.min_confidence)}"),
        ):
            if (value := filters.get(name)) is not None and _number(value) < least:
                self.notes.append(f"{flag(name)} {value} is below the model's {threshold}, which applies. {LOWER_IT}")

    def why_no_itemsets(self) -> str | None:
        if self.baskets is None:
            return f"Model {self.name!r} has not been built yet."
        if not self.baskets:
            return f"Model {self.name!r} has no baskets."
        if self.frequent:
            return None
        most = scalar(self.conn, "SELECT coalesce(max(count), 0) FROM darm.items WHERE model = %s", [self.name])
        return f"No item reaches the model's {self.support_threshold()}; the commonest is in {most:,}. {LOWER_IT}"

    def why_no_pairs(self) -> str | None:
        if reason := self.why_no_itemsets():
            return reason
        if self.max_length == 1:
            return "A rule needs two items, but the model has --max-length 1. Raise it with `darm-pg alter`."
        query = "SELECT EXISTS (SELECT FROM darm.frequent_itemsets WHERE model = %s AND size = 2)"
        if not scalar(self.conn, query, [self.name]):
            return f"No pair of items reaches the model's {self.support_threshold()}. {LOWER_IT}"
        return None


LOWER_IT = "Lower it with `darm-pg alter`."


def percent(share: Decimal) -> str:
    return f"{(share * 100).normalize():f}%"


def _number(value: object) -> Fraction:
    text = str(value).strip()
    return Fraction(text.removesuffix("%").strip()) / (100 if text.endswith("%") else 1)


def check_text(text: str) -> str:
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in text):
        raise UsageError(f"{text!r} is not text that PostgreSQL can hold. Give it in UTF-8, without NUL characters.")
    return text


@contextmanager
def reading(database: Database, model: str) -> Iterator[Subject]:
    """One snapshot, so that rows, labels and notes agree."""
    with database.transaction(snapshot=True) as conn, described(conn, model) as subject:
        conn.execute("SET LOCAL work_mem = '128MB'")  # Sorts a million rules without a temporary file.
        yield subject


@contextmanager
def described(conn: Connection, model: str) -> Iterator[Subject]:
    """The server's warnings, such as that labels cannot be read, become notes."""
    require_current(conn)
    row = conn.execute(
        """SELECT pending, last_error, baskets, frequent, min_support, min_count, min_confidence, decrement,
                  max_length, labels IS NOT NULL
           FROM darm.models m, darm.status s WHERE m.model = %(model)s AND s.model = %(model)s""",
        {"model": check_text(model)},
    ).fetchone()
    if row is None:
        raise unknown_model(model, [name for (name,) in conn.execute("SELECT model FROM darm.models ORDER BY 1")])
    pending, last_error, *facts = row
    subject = Subject(conn, model, *facts)
    if last_error:
        subject.notes.append(f"Model {model!r} is stale, because its last run failed: {last_error}")
    elif pending != 0:
        subject.notes.append(f"Model {model!r} is stale: its table has changed since the last `darm-pg run`.")

    def note(warning: errors.Diagnostic) -> None:
        text = f"{warning.message_primary} {warning.message_hint or ''}".strip()
        if text not in subject.notes:
            subject.notes.append(text)

    conn.add_notice_handler(note)
    try:
        yield subject
    finally:
        conn.remove_notice_handler(note)
