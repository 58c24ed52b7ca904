"""Compares a source's tables with what the last run adopted, and says whether the log tells the whole story."""

from __future__ import annotations

import shlex
from collections import defaultdict
from typing import Any, NamedTuple

from psycopg.rows import class_row

from darm_pg.db.connection import Connection, scalar
from darm_pg.errors import DarmError
from darm_pg.models.definition import definition_print
from darm_pg.models.model import Model
from darm_pg.models.source import Tracked


class CaptureBroken(DarmError):
    """The source has changed in a way that only its owner can resolve."""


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
    style: str
    filenode: int
    class_xmin: str
    rows: int
    column_types: dict[str, list[Any]]
    column_print: str
    trigger_print: str
    log_print: str | None
    has_triggers: bool

    @property
    def is_open(self) -> bool:
        return self.is_readable and not self.is_filtered

    @property
    def fingerprint(self) -> dict[str, Any]:
        kept = ("name", "is_root", "style", "filenode", "class_xmin", "column_print", "trigger_print", "log_print")
        return {field: getattr(self, field) for field in kept}


class _Marker(NamedTuple):
    table_oid: int
    kind: str
    filenode: int | None
    """For `retagged`, the new tag."""
    fingerprint: str | None


class Survey(NamedTuple):
    """One side of a source under the current snapshot."""

    capture: int
    tracked: Tracked
    tables: list[SurveyedTable]
    adopted: dict[int, dict[str, Any]]
    """The tables that the last run counted, by the tag of their log rows: the oid, or one from darm.drop_partition."""
    markers: list[_Marker]
    filter_print: str | None
    """Changes when a function that the filter calls is redefined."""
    interruption: str | None
    """Why the log is not to be trusted, if it is not."""

    @property
    def has_markers(self) -> bool:
        return bool(self.markers)

    @property
    def members(self) -> list[SurveyedTable]:
        """The physical tables that make up the source now."""
        return [table for table in self.tables if table.is_member and table.kind == "r"]

    @property
    def joined(self) -> list[SurveyedTable]:
        return [table for table in self.members if table.oid not in self.adopted]

    @property
    def departed(self) -> list[SurveyedTable]:
        return [t for t in self.tables if not t.is_member and t.oid in self.adopted and t.is_open]

    @property
    def unrepaired(self) -> list[SurveyedTable]:
        return [table for table in self.tables if table.is_member and not table.has_triggers]

    @property
    def fingerprints(self) -> dict[str, Any]:
        return {
            str(table.oid): table.fingerprint | ({"filter_print": self.filter_print} if table.is_root else {})
            for table in self.tables
            if table.is_member and table.style != "branch"
        }


def survey(conn: Connection, model: Model) -> list[Survey]:
    """Survey each side of the model's source. Raises CaptureBroken if it cannot be read any more."""
    tables, definition = model.source.tracked, definition_print(conn, model.source)
    return [_survey_side(conn, model, *pair, definition) for pair in zip(model.captures, tables, strict=True)]


def _survey_side(conn: Connection, model: Model, capture: int, side: Tracked, definition: str | None) -> Survey:
    query = "SELECT * FROM darm.survey(%s) ORDER BY oid"
    tables = conn.cursor(row_factory=class_row(SurveyedTable)).execute(query, [capture]).fetchall()
    if not (tables or scalar(conn, "SELECT true FROM darm.capture WHERE id = %s", [capture])):
        raise DarmError(f"Model {model.name!r} was altered or dropped by another session meanwhile. Try again.")
    _check_usable(model, side, tables)
    query = "SELECT DISTINCT table_oid, kind, filenode, fingerprint FROM darm.marker WHERE capture_id = %s"
    markers = [_Marker(*row) for row in conn.execute(query, [capture])]
    stored = model.state.adopted.get(str(capture), {}) if model.state else {}
    adopted = {int(oid): fingerprint for oid, fingerprint in stored.items()}
    result = Survey(capture, side, tables, adopted, markers, definition, None)
    tags = {marker.table_oid: marker.filenode for marker in markers if marker.kind == "retagged"}
    retagged = {tags.get(oid) or oid: fingerprint for oid, fingerprint in adopted.items()}
    return result._replace(adopted=retagged, interruption=_interruption(conn, result))


def _check_usable(model: Model, side: Tracked, tables: list[SurveyedTable]) -> None:
    alter = f"darm-pg alter {shlex.quote(model.name)}"
    root = next((table for table in tables if table.is_root), None)
    if root is None:
        option = model.source.option_naming(side.table) or "--table"
        prints = model.state.adopted.values() if model.state else []
        roots = {int(oid) for one in prints for oid, p in one.items() if p["is_root"]}
        for table in tables:
            if table.oid in roots:
                fix = f"{alter} {option} {shlex.quote(table.name)}"
                raise CaptureBroken(f"{side.table} was renamed to {table.name}. To follow it, run: {fix}")
        raise CaptureBroken(
            f"{side.table} no longer exists. Restore it, re-point the model with `{alter} {option} TABLE`, "
            "or drop the model."
        )
    for table in tables:
        if table.is_member and table.kind not in ("r", "p"):
            raise CaptureBroken(
                f"{table.name} is a {'foreign table' if table.kind == 'f' else 'view'}, so triggers cannot "
                f"see its changes. Keep all of {side.table}'s rows in ordinary tables."
            )
        if table.is_member and not table.is_logged:
            raise CaptureBroken(
                f"{table.name} is unlogged or temporary, so it can be emptied without a trace. "
                f"Run: ALTER TABLE {table.name} SET LOGGED"
            )
        if table.is_member and table.is_filtered:
            raise CaptureBroken(
                f"Row-level security hides rows of {table.name} from this role, so counts would be wrong. "
                "Connect as a role that has BYPASSRLS, or as the table's owner if the policy is not forced."
            )
    for column in side.columns:
        if column.name not in root.column_types:
            raise CaptureBroken(
                f"Column {column.name} of {side.table} was renamed or dropped. Re-point the model with `{alter}` "
                "and the option that named it (--basket, --item, --items, --header-key, --time or a filter)."
            )
        type_name, collation, _ = root.column_types[column.name]
        if (type_name, collation) != (column.type, column.collation):
            change = f"from {column.type} to {type_name}" if type_name != column.type else "its collation"
            raise CaptureBroken(f"Column {column.name} of {side.table} changed {change}. To follow it, run: {alter}")
        if any(table.column_types[column.name][2] for table in tables if table.is_member):
            raise CaptureBroken(
                f"Column {column.name} of {side.table} is now virtual, so triggers cannot see it. Make it STORED."
            )


def _interruption(conn: Connection, survey: Survey) -> str | None:
    root = next(table for table in survey.tables if table.is_root)
    if not survey.adopted.get(root.oid, {}).get("is_root"):
        return f"{root.name} was replaced or restored" if survey.adopted else "first build"
    if survey.filter_print != survey.adopted[root.oid].get("filter_print"):
        return f"{root.name} had a function of its filter redefined"
    markers_of = defaultdict(list)
    for marker in survey.markers:
        markers_of[marker.table_oid].append(marker)
    tables = {table.oid: table for table in survey.tables}
    for oid, before in sorted(survey.adopted.items(), key=lambda pair: pair[0] != root.oid):
        if problem := _unexplained_change(conn, survey.capture, before, tables.get(oid), markers_of[oid]):
            return f"{before['name']} {problem}"
    return None


def _unexplained_change(
    conn: Connection,
    capture: int,
    before: dict[str, Any],
    table: SurveyedTable | None,
    markers: list[_Marker],
) -> str | None:
    kinds = {marker.kind for marker in markers}
    if "truncated" in kinds:
        return "was truncated"
    if table is None:
        fingerprint = f"{before['column_print']}/{before['trigger_print']}"
        filenode = next((m.filenode for m in markers if m.kind == "dropped" and m.fingerprint == fingerprint), None)
        if filenode is None:
            return "was dropped"
    elif not (table.is_member or table.is_open):
        return "left the source and cannot be read any more"
    elif table.is_root and table.style != before.get("style"):
        return "needs other triggers, since its inheritance or the server's version changed"
    elif table.column_print != before["column_print"]:
        return "had a tracked column or its type altered, or was given a parent table"
    elif table.log_print != before.get("log_print"):
        return "had its log tables emptied, dropped or rewritten"
    elif table.trigger_print != before["trigger_print"] or (table.is_member and not table.has_triggers):
        return "had its capture triggers disabled, dropped or changed"
    else:
        filenode = table.filenode
    if "unreadable" in kinds:
        return "was written while its columns differed"
    # Each truncation that was logged leads from one file to the next.
    left = {marker.filenode for marker in markers if marker.kind == "emptying"}
    entered = {marker.filenode for marker in markers if marker.kind == "emptied"}
    if left | {filenode} != entered | {before["filenode"]}:
        return "was rewritten"
    # A child table that came and went leaves only this trace, and its rows among the statement trigger's.
    if table and table.style == "plain" and table.class_xmin != before["class_xmin"]:
        has_deletions = scalar(conn, f"SELECT EXISTS (SELECT FROM darm.decrement_{capture})")
        return "had its definition or privileges changed" if has_deletions else None
    return None
