"""The SQL that installs or upgrades the schema: Alembic's revisions, and then the files of `sql/`."""

from __future__ import annotations

import io
import re
from typing import Any

from psycopg import sql

from darm_pg.db.files import data_folder
from darm_pg.db.version import head_revision, sql_digest, sql_files
from darm_pg.version import __version__

# A view, so that a restore without data keeps it.
_FORMAT = "CREATE OR REPLACE VIEW darm.format AS SELECT {}::text AS revision, {}::text AS own_names;"
_RECORD = """
WITH old AS (DELETE FROM darm.installation RETURNING allows_published)
INSERT INTO darm.installation (release, sql_digest, allows_published)
SELECT {}, {}, coalesce(bool_or(allows_published), false) FROM old;"""


def upgrade_script(revision: str | None) -> str:
    return "\n".join(
        [
            _migrations(revision),
            sql.SQL(_FORMAT).format(head_revision(), own_names()).as_string(),
            "DELETE FROM darm.privilege;",
            *(file.read_text("utf-8") for file in sql_files()),
            sql.SQL(_RECORD).format(__version__, sql_digest()).as_string(),
        ]
    )


def own_names() -> str:
    """A regular expression for the names that darm-pg gives in its schema. Anything else there is the user's."""
    files = [*sql_files(), *(data_folder("migrations") / "versions").glob("*.py")]
    names = {name for file in files for name in re.findall(r"\bdarm\.(\w+)", file.read_text("utf-8"))}
    # A name that ends in an underscore is completed by the id of a model or a capture.
    return "|".join(sorted(re.sub("_$", "_[0-9]+", name) for name in {*names, "format", "revision"}))


def _migrations(revision: str | None) -> str:
    """Alembic's commands would replace its global `op`, which a migration of the caller's own may be using."""
    from alembic.operations import Operations
    from alembic.runtime.migration import MigrationContext, MigrationStep
    from alembic.script import ScriptDirectory

    directory, output = ScriptDirectory(str(data_folder("migrations"))), io.StringIO()

    def steps(heads: object, context: MigrationContext) -> list[Any]:
        scripts = list(directory.iterate_revisions("head", revision))[::-1]
        for script in scripts:
            vars(script.module)["op"] = Operations(context)
        return [MigrationStep.upgrade_from_script(directory.revision_map, script) for script in scripts]

    options = {"fn": steps, "starting_rev": revision, "as_sql": True, "output_buffer": output, "literal_binds": True}
    options |= {"version_table": "revision", "version_table_schema": "darm", "transactional_ddl": False}
    context = MigrationContext.configure(dialect_name="postgresql", dialect_opts={"paramstyle": "named"}, opts=options)
    context.run_migrations()
    return output.getvalue()
