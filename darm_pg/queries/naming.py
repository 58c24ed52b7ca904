"""Turns what a person calls an item into the item, and items into what a person should see."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from psycopg import sql

from darm_pg.db.connection import Connection, joined, scalar
from darm_pg.errors import UsageError
from darm_pg.models.arguments import many
from darm_pg.output import few
from darm_pg.queries.subject import Subject, check_text


def as_texts(conn: Connection, values: object) -> list[str]:
    """One value or many. Dates, floats and the like are written as PostgreSQL does, which is not always as Python."""
    # NumPy's scalars give Python's own.
    given = [value.item() if hasattr(value, "item") else value for value in many(values) if value is not None]
    if all(isinstance(value, str) or type(value) is int for value in given):
        return [check_text(str(value)) for value in given]
    casts = joined([sql.SQL("({})::text").format(value) for value in given])
    return list(scalar(conn, sql.SQL("SELECT ARRAY[{}]::text[]").format(casts)))


def stored_names(subject: Subject, texts: Collection[str], *, of_segments: bool = False) -> dict[str, str]:
    """For each text that equals one of the model's items, or segments, under their type: its name."""
    query = "SELECT given, name FROM darm.stored_names(%s, %s, %s)"
    return dict(subject.conn.execute(query, [subject.name, list(texts), of_segments])) if texts else {}


def resolve(subject: Subject, texts: Sequence[str]) -> dict[str, str]:
    """For each text that the model knows: the item spelled so, else the one shown so, else an equal one."""
    found = stored_names(subject, texts)
    if not (subject.has_labels and (others := [text for text in texts if found.get(text) != text])):
        return found
    # A shared label is shown as `label (item)`, and either part may have brackets of its own.
    parts = [
        (text, at) for text in others if text.endswith(")") for at in range(len(text)) if text[at : at + 2] == " ("
    ]
    labelled = _items_labelled(subject, {*others, *(text[:at] for text, at in parts)})
    found |= {text: item for text, at in parts if (item := text[at + 2 : -1]) in labelled[text[:at]]}
    return found | {text: only_item(text, labelled[text]) for text in others if labelled[text]}


def segments(subject: Subject, texts: Sequence[str]) -> list[str | None]:
    """Each text's segment. None is no error, since segments come and go."""
    if texts and not subject.segment_column:
        raise UsageError(f"Model {subject.name!r} has no segments. Leave out --segment.")
    names = stored_names(subject, texts, of_segments=True)
    return [names.get(text) for text in texts]


def only_item(label: str, items: Collection[str]) -> str:
    """The one item that has this label."""
    if len(items) > 1:
        raise UsageError(
            f"Several items have the label {few([label])}: {few(sorted(items))}. Give the item instead of its label."
        )
    return next(iter(items))


def labels_of(subject: Subject, items: Iterable[str]) -> dict[str, str]:
    """Those that have a label, and which the caller may read."""
    query = "SELECT darm.labels(model, settings, item_type, %b)::text FROM darm.label_source WHERE model = %s"
    return dict(json.loads(scalar(subject.conn, query, [list(set(items)), subject.name]) or "{}"))


def shown_names(subject: Subject, items: Iterable[str]) -> dict[str, str]:
    """What to show for those that have a label: the label, with the item after it if other items share it."""
    labels = labels_of(subject, items)
    sharing = _items_labelled(subject, set(labels.values()))
    return {item: f"{label} ({item})" if len(sharing[label]) > 1 else label for item, label in labels.items()}


def _items_labelled(subject: Subject, labels: Collection[str]) -> defaultdict[str, set[str]]:
    query = "SELECT label, key FROM darm.label_source, darm.keys_labelled(settings, %b) WHERE model = %s"
    keys = subject.conn.execute(query, [list(labels), subject.name]).fetchall() if labels else []
    names, found = stored_names(subject, {key for _, key in keys}), defaultdict(set)
    for label, key in keys:
        if key in names:
            found[label].add(names[key])
    return found
