"""Whether the installed schema is the one that this program expects."""

from __future__ import annotations

import functools
import hashlib
from pathlib import Path

from darm_pg.db.connection import Connection, scalar
from darm_pg.db.files import data_folder
from darm_pg.errors import DarmError
from darm_pg.version import __version__


class NotInstalled(DarmError):
    """The database has no `darm` schema."""


def sql_files() -> list[Path]:
    return sorted(data_folder("sql").glob("*.sql"))


@functools.cache
def sql_digest() -> str:
    return hashlib.sha256("".join(file.read_text("utf-8") for file in sql_files()).encode()).hexdigest()


def head_revision() -> str:
    # Revisions are numbered, which spares each run the import of Alembic.
    return max(file.name[:4] for file in (data_folder("migrations") / "versions").glob("[0-9]*.py"))


def is_installed(conn: Connection) -> bool:
    return bool(scalar(conn, "SELECT to_regclass('darm.installation') IS NOT NULL"))


def has_data(conn: Connection) -> bool:
    """False for an installed schema that was restored without its rows."""
    return bool(scalar(conn, "SELECT EXISTS (SELECT FROM darm.revision, darm.installation)"))


def is_current(conn: Connection) -> bool:
    """Whether an installed schema needs no upgrade. A newer one is refused."""
    row = conn.execute("SELECT version_num, release, sql_digest FROM darm.revision, darm.installation").fetchone()
    if row is None:
        raise DarmError(
            "The darm schema was restored without its data, so it has no models. "
            "Run `darm-pg install` as its owner to repair it, or `darm-pg uninstall` to remove it."
        )
    revision, release, digest = row
    if revision > head_revision() or _numbers(release) > _numbers(__version__):
        raise DarmError(
            f"The darm schema (darm-pg {release}, revision {revision}) is newer than this program "
            f"(darm-pg {__version__}, revision {head_revision()}). Upgrade darm-pg here."
        )
    return bool(revision == head_revision() and digest == sql_digest())


def not_installed(conn: Connection) -> NotInstalled:
    return NotInstalled(f"Database {conn.info.dbname!r} has no models. Check --dsn, or start with `darm-pg create`.")


def require_current(conn: Connection) -> None:
    if not is_installed(conn):
        raise not_installed(conn)
    if not is_current(conn):
        raise DarmError(
            "The darm schema is older than this program. Run `darm-pg install` as its owner to upgrade it; "
            "models, grants and pending changes are kept."
        )


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".") if part.isdigit()]
