"""Turns what a source's queries sent into baskets."""

from __future__ import annotations

from itertools import chain

from darm_pg.capture.snapshot import Snapshot
from darm_pg.reading.assembly import Assembly
from darm_pg.reading.catalogue import Catalogue
from darm_pg.reading.fetching import Sent
from darm_pg.reading.rows import Rows, decode


def assembled(snapshot: Snapshot, catalogue: Catalogue, sent: Sent) -> Assembly:
    """It empties `sent`, to free its memory."""
    model = snapshot.model
    parts = Rows.merge(chain(*(decode(model.source, [sent.pop()]) for _ in range(len(sent)))))
    codes = [catalogue.codes(rows.spellings) for rows in parts]
    return Assembly(snapshot.conn, model.source, model.settings.max_basket_size, parts, codes, len(catalogue.names))
