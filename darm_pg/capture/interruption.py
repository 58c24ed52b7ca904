"""Says whether the logs tell the whole story since a model's last run."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable

from darm_pg.capture.log import Marker
from darm_pg.capture.survey import Survey
from darm_pg.capture.tables import Fingerprint, SurveyedTable

_UNREADABLE = "was written while its columns differed"


def interruption(surveys: list[Survey]) -> str | None:
    """Why the logs are not to be trusted, if they are not."""
    if problem := next(filter(None, map(_of_one_feed, surveys)), None):
        return problem
    for one in surveys:
        if one.definition != one.adopted[one.root.oid].get("filter_print"):
            return f"{one.root.name} had a function of its filter redefined"
    return None


def _of_one_feed(survey: Survey) -> str | None:
    root = survey.root
    if not survey.adopted.get(root.oid, {}).get("is_root"):
        return f"{root.name} was replaced or restored" if survey.adopted else "first build"
    if survey.is_awaited:
        return f"{root.name} has not had a run since the upgrade"
    if survey.has_old_epoch or survey.has_damaged_logs:
        return f"{root.name} had its log tables emptied, dropped or rewritten"
    markers_of = defaultdict(list)
    for marker in survey.markers:
        markers_of[marker.member].append(marker)
    tables = {table.oid: table for table in survey.tables}
    for oid, before in sorted(survey.adopted.items(), key=lambda pair: pair[0] != root.oid):
        if problem := _of_one_table(survey, before, tables.get(oid), markers_of[oid]):
            return f"{before['name']} {problem}"
    if any(one.rows and not one.log.has_columns for one in survey.unseen):
        return f"{root.name} {_UNREADABLE}"
    return None


def _of_one_table(
    survey: Survey, before: Fingerprint, table: SurveyedTable | None, markers: list[Marker]
) -> str | None:
    def details(kind: str) -> list[list[str]]:
        return [marker.details for marker in markers if marker.kind == kind]

    def has_same_triggers(now: str) -> bool:
        steps = details("retriggered")
        return _leads(before["trigger_print"], now, (old for old, _ in steps), (new for _, new in steps))

    if details("truncated"):
        return "was truncated"
    if table is None:
        if not details("dropped"):
            return "was dropped"
        filenode, trigger_print, _, column_prints = details("dropped")[0]
        if json.loads(column_prints).get(str(survey.feed)) != before["column_print"] or not has_same_triggers(
            trigger_print
        ):
            return "was dropped"
    elif not (table.is_member or table.is_open):
        return "left the source and cannot be read any more"
    elif table.is_root and table.style != before.get("style"):
        return "needs other triggers, since its inheritance or the server's version changed"
    elif (table.column_print, table.type_print) != (before["column_print"], before.get("type_print", table.type_print)):
        return "had a tracked column or its type altered, or was given a parent table"
    elif table.log_id is None or not has_same_triggers(table.trigger_print):
        return "had its capture triggers disabled, dropped or changed"
    else:
        filenode = str(table.filenode)
    if any(column.name in lost for lost in details("unreadable") for column in survey.tracked.columns):
        return _UNREADABLE
    left, entered = ((number for (number,) in details(kind)) for kind in ("emptying", "emptied"))
    if not _leads(str(before["filenode"]), filenode, left, entered):
        return "was rewritten"
    # A child table that came and went leaves only this trace, and its rows among the statement trigger's.
    is_redefined = table and table.style == "plain" and table.class_xmin != before["class_xmin"]
    if is_redefined and any(one.has_deletes for one in survey.unseen):
        return "had its definition or privileges changed"
    return None


def _leads(start: str, end: str, left: Iterable[str], entered: Iterable[str]) -> bool:
    """Whether logged steps, each of which left one state and entered another, lead all the way."""
    return {*left, end} == {*entered, start}
