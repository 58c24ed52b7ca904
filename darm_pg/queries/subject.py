"""The model that a query is about, as far as the public views tell."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

from psycopg import errors

from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.liveness import guard
from darm_pg.db.version import require_current
from darm_pg.errors import DatabaseError, UsageError
from darm_pg.models.arguments import exact_number, flag
from darm_pg.models.model import unknown_model
from darm_pg.output import counted, few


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
    has_values: bool
    segment_column: str | None
    notes: list[str] = field(default_factory=list)

    def shows_labels(self, wanted: bool | None) -> bool:
        if wanted and not self.has_labels:
            self.notes.append(
                f"Model {self.name!r} has no labels. Name their table with "
                "`darm-pg alter --labels T --label-key COL --label COL`."
            )
        return self.has_labels and (wanted is None or bool(wanted))

    def support_threshold(self) -> str:
        """The option that sets the frequent line, with its value."""
        if self.segment_column and self.min_support:
            count = f" and --min-count {self.min_count}" if self.min_count else ""
            return f"--min-support {percent(self.min_support)} of a segment's baskets{count}"
        by_share = (self.min_support or 0) * (self.baskets or 0) > (self.min_count or 0)
        if self.min_support and (by_share or not self.min_count):
            return f"--min-support {percent(self.min_support)} of {counted(self.baskets or 0, 'basket')}"
        return f"--min-count {self.min_count}"

    def note_lower_thresholds(self, filters: Mapping[str, Any]) -> None:
        """A filter below the model's own threshold cannot bring back what the model leaves out."""
        support, count = Fraction(self.min_support or 0), Fraction(self.min_count or 0)
        if self.baskets and not self.segment_column:
            support, count = max(support, count / self.baskets), max(support * self.baskets, count)
        for name, least, threshold in (
            ("min_count", count, self.support_threshold()),
            ("min_support", support, self.support_threshold()),
            ("min_confidence", Fraction(self.min_confidence), f"--min-confidence {percent(self.min_confidence)}"),
        ):
            # The view rounds a threshold such as 2/3.
            if (number := exact_number(value := filters.get(name))) is not None and number < least * _NEARLY:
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
        query = "SELECT EXISTS (SELECT FROM darm.pairs WHERE model = %s)"
        if not scalar(self.conn, query, [self.name]):
            return f"No pair of items reaches the model's {self.support_threshold()}. {LOWER_IT}"
        return None


_NEARLY = 1 - Fraction(1, 10**15)
LOWER_IT = "Lower it with `darm-pg alter`."


def percent(share: Decimal) -> str:
    return f"{(share * 100).normalize():f}%"


def check_text(text: str) -> str:
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in text):
        raise UsageError(
            f"{few([text])} is not text that PostgreSQL can hold. Give it in UTF-8, without NUL characters."
        )
    return text


@contextmanager
def reading(database: Database, model: str) -> Iterator[Subject]:
    """One snapshot, so that rows, labels and notes agree."""
    with database.transaction(snapshot=True) as conn, described(conn, model) as subject:
        conn.execute("SET LOCAL work_mem = '128MB'")  # Sorts a million rules without a temporary file.
        if subject.has_labels:
            guard(conn)  # Reading labels locks a table of the user's.
        yield subject


@contextmanager
def described(conn: Connection, model: str) -> Iterator[Subject]:
    """The server's warnings, such as that labels cannot be read, become notes."""
    try:
        require_current(conn)
        row = conn.execute(
            """SELECT pending, last_error, baskets, frequent, min_support, min_count, min_confidence, decrement,
                      max_length, labels IS NOT NULL, value IS NOT NULL, segment
               FROM darm.models m, darm.status s WHERE m.model = %(model)s AND s.model = %(model)s""",
            {"model": check_text(model)},
        ).fetchone()
    except errors.InsufficientPrivilege as error:
        raise DatabaseError(
            f"Role {conn.info.user} may not read a model's results; an app's role only gets recommendations. "
            f"Have the owner of the darm schema run `darm-pg grant {shlex.quote(conn.info.user)} --as analyst`.",
            error.sqlstate,
        ) from error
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
