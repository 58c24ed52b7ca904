"""Puts the facts and the page's own style and scripts into one file."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import os
from datetime import datetime
from pathlib import Path
from string import Template
from typing import Any

from darm_pg.db.connection import Database
from darm_pg.errors import DarmError, UsageError
from darm_pg.models.arguments import whole_number
from darm_pg.progress import step
from darm_pg.queries import naming
from darm_pg.queries.subject import Subject, reading
from darm_pg.report.facts import Facts

LIMIT = 100_000

_FOLDER = Path(__file__).parent
_SCRIPTS = ("text", "shop", "search", "state", "table", "highlights", "lookup", "findings", "changes", "health", "page")


def report(
    database: Database,
    model: str,
    output: str | os.PathLike[str],
    *,
    segment: object = None,
    spread: str | None = None,
    live: bool = False,
    limit: int = LIMIT,
) -> list[str]:
    """Write the page, for every segment or for one. `spread` names the column that tells customers apart.

    The page holds up to `limit` pairs and as many larger rules, and says what it leaves out.
    Returns notes for the reader, such as that the model is stale.
    """
    if not (limit := whole_number(limit, "--limit")):
        raise UsageError("--limit is 0, which would leave the page empty. Give 1 or more.")
    if live and spread is None:
        raise UsageError("--live says how --spread counts. Give --spread COL too, or leave it out.")
    with reading(database, model) as subject:
        facts = Facts(subject, limit, _segment_name(subject, segment)).gather(spread, live)
    step("Writing the page")
    page = _page(model, facts)
    try:
        Path(output).write_bytes(page.encode())
    except OSError as error:
        raise DarmError(
            f"Cannot write {output}: {error.strerror}. Give --output a file in a writable folder."
        ) from None
    return subject.notes


def _segment_name(subject: Subject, segment: object) -> str | None:
    names = naming.segments(subject, naming.as_texts(subject.conn, segment))
    if len(names) > 1:
        raise UsageError("A page holds one segment or all. Give one --segment, or none.")
    if names == [None]:
        raise UsageError(f"Model {subject.name!r} has no segment {segment!r}. `darm-pg segments` lists them.")
    return next(iter(names), None)


def _page(model: str, facts: dict[str, Any]) -> str:
    script = "\n".join(['"use strict";', *(_own(f"{name}.js") for name in _SCRIPTS)])
    return Template(_own("page.html")).substitute(
        model=html.escape(model),
        script_digest="sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_own("page.css"),
        # Without a literal <, no name can end the element that holds it.
        facts=json.dumps(facts, default=datetime.isoformat, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
    )


def _own(name: str) -> str:
    return (_FOLDER / name).read_text("utf-8")
