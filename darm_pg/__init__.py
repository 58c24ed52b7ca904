"""Association rules that stay exact and current inside PostgreSQL."""

from __future__ import annotations

from typing import TYPE_CHECKING

from darm_pg.errors import DarmError, TooManyItemsets, UsageError
from darm_pg.version import __version__

if TYPE_CHECKING:
    from darm_pg.client import Client

__all__ = ["DarmError", "TooManyItemsets", "UsageError", "__version__", "connect"]


def connect(dsn: str | None = None, *, memory: str | int | None = None, cluster: str | None = None) -> Client:
    """Open the API on `dsn`, else on DARM_DSN, else on libpq's own variables.

    `memory` is the budget for mining, such as "1GB"; `cluster` is a Dask scheduler to run full builds on.
    """
    # Imported here so that a cron run loads only what it uses.
    from darm_pg.client import Client
    from darm_pg.db.connection import Database

    return Client(Database(dsn, memory=memory, cluster=cluster))
