"""Installing the schema, and then moving older models' capture over to it."""

from __future__ import annotations

from contextlib import suppress

from darm_pg.capture.handover import hand_over_all
from darm_pg.db import installation
from darm_pg.db.connection import Database
from darm_pg.errors import DatabaseError


def install(database: Database, *, allow_published: bool = False) -> bool:
    """Create, upgrade or repair the schema; return whether there was anything to do.

    `allow_published` accepts, for good, that a publication replicates darm-pg's tables.
    """
    has_changed = installation.install(database, allow_published=allow_published)
    with suppress(DatabaseError):  # What is left, each model's next run does.
        hand_over_all(database)
    return has_changed
