"""Sets what a feed adopted at its last run beside the tables and the logs as they are now."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from psycopg.rows import dict_row

from darm_pg.capture.log import Log, Marker, Unseen, logs_of, unseen
from darm_pg.capture.tables import (
    Fingerprint,
    SurveyedTable,
    check_member,
    check_root,
    owned_by_another,
    surveyed_tables,
)
from darm_pg.db.connection import Connection
from darm_pg.errors import DarmError
from darm_pg.models.definition import definition_print
from darm_pg.models.model import Model
from darm_pg.models.source import TrackedTable


@dataclass
class Survey:
    """One tracked table of a model, under the current snapshot."""

    tracked: TrackedTable
    definition: str | None
    adopted: dict[int, Fingerprint]
    """The tables that the last run counted, by oid."""
    tables: list[SurveyedTable]
    logs: list[Log]
    unseen: list[Unseen]
    feed: int
    capture: int
    is_awaited: bool
    """Whether its pending changes are still in the logs of release 0.1.0."""
    has_old_epoch: bool
    """Whether the logs have been repaired since its last run."""
    has_leftovers: bool
    """Whether the database has captures that nothing uses."""

    @cached_property
    def root(self) -> SurveyedTable:
        return next(table for table in self.tables if table.is_root)

    @cached_property
    def members(self) -> list[SurveyedTable]:
        """The physical tables that hold the rows now."""
        return [table for table in self.tables if table.is_member and table.kind == "r"]

    @property
    def joined(self) -> list[SurveyedTable]:
        return [table for table in self.members if table.oid not in self.adopted]

    @property
    def departed(self) -> list[SurveyedTable]:
        return [t for t in self.tables if not t.is_member and t.oid in self.adopted and t.is_open]

    @property
    def markers(self) -> list[Marker]:
        return [marker for one in self.unseen for marker in one.markers]

    @property
    def unwatched(self) -> list[SurveyedTable]:
        """The tables whose triggers do not log all that this feed needs."""
        fitting = {log.id for log in self.logs if log.has_columns}
        return [table for table in self.tables if table.needs_triggers and table.log_id not in fitting]

    @property
    def has_damaged_logs(self) -> bool:
        return not all(log.is_intact for log in self.logs)

    @property
    def needs_repair(self) -> bool:
        return bool(self.is_awaited or self.has_damaged_logs or self.unwatched)

    @property
    def fingerprints(self) -> dict[str, Fingerprint]:
        return {
            str(table.oid): table.fingerprint | ({"filter_print": self.definition} if table.is_root else {})
            for table in self.tables
            if table.needs_triggers
        }


def survey(conn: Connection, model: Model) -> list[Survey]:
    """Survey each of the model's tables. Raises CaptureBroken if one cannot be read any more."""
    query = """SELECT table_name, f.id AS feed, c.id AS capture, p.feed_id IS NULL AS is_awaited,
                      p.epoch <> c.epoch IS TRUE AS has_old_epoch,
                      EXISTS (SELECT FROM darm.unused_captures('{}')) AS has_leftovers
               FROM darm.feed f JOIN darm.capture c ON c.id = f.capture_id LEFT JOIN darm.place p ON p.feed_id = f.id
               WHERE f.id = ANY (%s)"""
    rows = conn.cursor(row_factory=dict_row).execute(query, [list(model.feeds)])
    feeds = {fields.pop("table_name"): fields for fields in rows}
    definition, surveys = definition_print(conn, model.source, model.name), []
    for tracked in model.source.tracked:
        if tracked.table not in feeds:
            raise DarmError(f"Model {model.name!r} was altered or dropped by another session meanwhile. Try again.")
        feed = feeds[tracked.table]["feed"]
        stored = model.state.adopted.get(str(feed), {}) if model.state else {}
        adopted = {int(oid): fingerprint for oid, fingerprint in stored.items()}
        tables, logs = surveyed_tables(conn, feed), logs_of(conn, feed)
        check_root(model, tracked, tables, adopted)
        names = [column.name for column in tracked.columns]
        news = [found for log in logs if log.is_intact and (found := unseen(conn, log, names, adopted))]
        surveys.append(Survey(tracked, definition, adopted, tables, logs, news, **feeds[tracked.table]))
        _check_members(conn, surveys[-1])
    return surveys


def _check_members(conn: Connection, survey: Survey) -> None:
    unwatched = {table.oid for table in survey.unwatched}
    for table in survey.tables:
        if table.is_member:
            check_member(survey.tracked, table)
            if table.other_owner and (table.oid in unwatched or not table.is_readable):
                raise owned_by_another(conn, table.name, table.other_owner)
