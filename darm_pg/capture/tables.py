"""The tables under a tracked table, as the catalog has them now, and whether they can be captured at all."""

from __future__ import annotations

import shlex
from typing import Any, NamedTuple

from psycopg.rows import class_row

from darm_pg.db.connection import Connection, scalar
from darm_pg.models.definition import CaptureBroken
from darm_pg.models.model import Model
from darm_pg.models.source import TrackedTable

Fingerprint = dict[str, Any]


class SurveyedTable(NamedTuple):
    """A row of darm.survey()."""

    oid: int
    name: str
    is_root: bool
    is_member: bool
    kind: str
    is_logged: bool
    is_filtered: bool
    is_readable: bool
    other_owner: str | None
    """Its owner, if the darm schema's owner cannot act as that role."""
    style: str
    filenode: int
    class_xmin: str
    rows: int
    column_types: dict[str, list[Any]]
    """The type, the collation and whether it is virtual. Only the root has those that are not."""
    column_print: str
    type_print: str
    trigger_print: str
    log_id: int | None
    """None if its triggers are missing or disabled."""
    is_preferred: bool

    @property
    def is_open(self) -> bool:
        return self.is_readable and not self.is_filtered

    @property
    def needs_triggers(self) -> bool:
        return self.is_member and self.style != "branch"

    @property
    def fingerprint(self) -> Fingerprint:
        kept = ("name", "is_root", "style", "filenode", "class_xmin", "column_print", "type_print", "trigger_print")
        return {field: getattr(self, field) for field in kept}


def surveyed_tables(conn: Connection, feed: int) -> list[SurveyedTable]:
    query = "SELECT * FROM darm.survey(%s) ORDER BY oid"
    return conn.cursor(row_factory=class_row(SurveyedTable)).execute(query, [feed]).fetchall()


def check_root(
    model: Model, tracked: TrackedTable, tables: list[SurveyedTable], adopted: dict[int, Fingerprint]
) -> None:
    """Refuse a table that has lost its name, or one of the columns that the model uses."""
    alter, option = f"darm-pg alter {shlex.quote(model.name)}", model.source.option_naming(tracked.table)
    root = next((table for table in tables if table.is_root), None)
    if root is None:
        for table in tables:
            if adopted.get(table.oid, {}).get("is_root"):
                fix = f"{alter} {option} {shlex.quote(table.name)}" if option else alter
                raise CaptureBroken(f"{tracked.table} was renamed to {table.name}. To follow it, run: {fix}")
        raise CaptureBroken(
            f"{tracked.table} no longer exists. Restore it, re-point the model with "
            f"`{alter} {option or '--table'} TABLE`, or drop the model."
        )
    for column in tracked.columns:
        if column.name not in root.column_types:
            how = " and the option that named it (--basket, --item, --items, --header-key, --time or a filter)"
            raise CaptureBroken(
                f"Column {column.name} of {tracked.table} was renamed or dropped. "
                f"Re-point the model with `{alter}`{how if option else ''}."
            )
        type_name, collation, _ = root.column_types[column.name]
        if (type_name, collation) != (column.type, column.collation):
            change = f"from {column.type} to {type_name}" if type_name != column.type else "its collation"
            fix = f"To follow it, run: {alter}"
            if option and type_name != column.type and _names_own_type(model, column.type):
                fix = f"A filter names the old type, so give it again with `{alter}` and --where or --header-where."
            raise CaptureBroken(f"Column {column.name} of {tracked.table} changed {change}. {fix}")


def _names_own_type(model: Model, type_name: str) -> bool:
    """Only a type of the user's has a schema in its name, and only such a one can be renamed."""
    return "." in type_name and any(f"::{type_name}" in text for text in model.source.fallible)


def check_member(tracked: TrackedTable, table: SurveyedTable) -> None:
    """Refuse a table whose rows can change unseen, or cannot all be read."""
    if table.kind not in ("r", "p"):
        raise CaptureBroken(
            f"{table.name} is a {'foreign table' if table.kind == 'f' else 'view'}, so triggers cannot "
            f"see its changes. Keep all of {tracked.table}'s rows in ordinary tables."
        )
    if not table.is_logged:
        raise CaptureBroken(
            f"{table.name} is unlogged or temporary, so it can be emptied without a trace. "
            f"Run: ALTER TABLE {table.name} SET LOGGED"
        )
    if table.is_filtered:
        raise CaptureBroken(
            f"Row-level security hides rows of {table.name} from this role, so counts would be wrong. "
            "Connect as a role that has BYPASSRLS, or as the table's owner if the policy is not forced."
        )
    for name, (_, _, is_virtual) in table.column_types.items():
        if is_virtual:
            raise CaptureBroken(
                f"Column {name} of {tracked.table} is now virtual, so triggers cannot see it. Make it STORED."
            )


def owned_by_another(conn: Connection, table: str, owner: str) -> CaptureBroken:
    ours = scalar(conn, "SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'darm'")
    return CaptureBroken(
        f"{table} belongs to {owner}, and only its owner can manage its triggers. The darm schema belongs to {ours}, "
        f"so have an administrator run either `ALTER TABLE {table} OWNER TO {ours}` or: GRANT {owner} TO {ours}"
    )
