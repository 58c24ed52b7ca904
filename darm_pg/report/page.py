"""Puts the facts, the page's own files and the plotting library into one file."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import os
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from darm_pg.db.connection import Database
from darm_pg.errors import DarmError, UsageError
from darm_pg.models.arguments import whole_number
from darm_pg.progress import step
from darm_pg.queries.subject import reading
from darm_pg.report.facts import RANKINGS, gather

LIMIT = 10_000

_FOLDER = Path(__file__).parent
_SCRIPTS = ("text.js", "table.js", "charts.js", "page.js")


def report(database: Database, model: str, output: str | os.PathLike[str], *, limit: int = LIMIT) -> list[str]:
    """Write the page. Of more than `limit` rules it holds the best by each of four measures, and says so.

    Returns notes for the reader, such as that the model is stale.
    """
    if missing := [library for library in ("plotly", "networkx", "scipy") if not find_spec(library)]:
        raise DarmError(f"The report needs {', '.join(missing)}. Install darm-pg with its `report` extra.")
    if (limit := whole_number(limit, "--limit")) < len(RANKINGS):
        raise UsageError(
            f"--limit is {limit}, too few for the best rule by each measure. Give {len(RANKINGS)} or more."
        )
    with reading(database, model) as subject:
        facts = gather(subject, limit)
    step("Writing the page")
    page = _page(model, facts)
    try:
        Path(output).write_bytes(page.encode())
    except OSError as error:
        raise DarmError(
            f"Cannot write {output}: {error.strerror}. Give --output a file in a writable folder."
        ) from None
    return subject.notes


def _page(model: str, facts: dict[str, Any]) -> str:
    from plotly.offline import get_plotlyjs

    scripts = [get_plotlyjs(), "".join(map(_own, _SCRIPTS))]
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    return Template(_own("page.html")).substitute(
        model=html.escape(model),
        allowed_scripts=" ".join(f"'sha256-{digest}'" for digest in digests),
        style=_own("page.css"),
        # Without a literal <, no name can end the element that holds it.
        facts=json.dumps(facts, default=datetime.isoformat, separators=(",", ":")).replace("<", "\\u003c"),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )


def _own(name: str) -> str:
    return (_FOLDER / name).read_text("utf-8")
