"""Tells the errors that a row may have caused from those of the server or the session."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from darm_pg.errors import DarmError, DatabaseError
from darm_pg.models.model import Model

# SQLSTATEs, or their classes: the connection, the transaction, resources, locks, an operator, files and privileges.
_ABOUT_THE_SESSION = ("08", "25", "40", "53", "55P03", "57", "58", "42501")
# Bad data, a broken constraint of a domain, and PL/pgSQL's RAISE and ASSERT.
_TYPICAL_OF_FILTERS = ("22", "23", "P0")
# In the text of a statement: a label that its enum lacks, and a missing function or type.
_NO_SUCH_NAME = ("22P02", "42883", "42704")


def may_be_about_a_row(error: BaseException | None) -> bool:
    """A function can raise any error, with any text. So all that the server sends is suspect, but for a few kinds."""
    while error and not isinstance(error, psycopg.Error):
        error = error.__cause__
    if not (isinstance(error, psycopg.Error) and error.sqlstate):
        return False
    return bool(error.diag.context) or not error.sqlstate.startswith(_ABOUT_THE_SESSION)


def reason_to_store(error: DarmError) -> str:
    """A message that quotes a row must not outlive the row."""
    if not may_be_about_a_row(error):
        return str(error)
    code = f" {error.sqlstate}" if isinstance(error, DatabaseError) else ""
    return (
        f"PostgreSQL raised error{code}. Its message is not stored, since it may quote a row. "
        "Start `darm-pg run` by hand to see it."
    )


@contextmanager
def blaming_filters(model: Model) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        filters = model.source.fallible
        if filters and error.diag.statement_position and error.sqlstate in _NO_SUCH_NAME:
            raise DarmError(
                f"{' or '.join(filters)} no longer fits the database: {error.diag.message_primary}. "
                f"Give it again with `darm-pg alter {shlex.quote(model.name)}` and --where or --header-where."
            ) from None
        if not (filters and (error.sqlstate or "").startswith(_TYPICAL_OF_FILTERS)):
            raise
        raise DatabaseError(
            f"{error.diag.message_primary or error}\nA row probably makes the filter or expression "
            f"{' or '.join(filters)} fail. "
            "Correct the row, or guard it with CASE.",
            error.sqlstate,
        ) from error
