"""Creating and altering models."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from shlex import quote
from typing import Unpack

from psycopg import sql
from psycopg.types.json import Jsonb

from darm_pg.capture import membership
from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import Connection, Database, scalar
from darm_pg.db.installation import install
from darm_pg.db.owner import as_owner
from darm_pg.db.version import is_installed, require_current
from darm_pg.errors import DarmError, UsageError
from darm_pg.hiding.repointing import refuse_other_items
from darm_pg.managing.removal import drop_schema, drop_unbuilt, unused_feeds_removed
from darm_pg.models.model import Model, find_model, load_model, lock_table
from darm_pg.models.resolve import resolve
from darm_pg.models.settings import Difference, Options, Settings, bounded_ratio
from darm_pg.models.window import Instant
from darm_pg.reading.index_advice import missing_indexes
from darm_pg.results.runs import Run
from darm_pg.run.plan import Request
from darm_pg.run.worker import maintain

_LONGEST_NAME = 200


@dataclass(frozen=True)
class Created:
    run: Run | None
    """None if the model already existed."""
    missing_indexes: list[str]
    """Statements that would make runs cheap. Results are right without them."""
    differences: list[Difference] = field(default_factory=list)
    """Where a model that already existed has other settings than were asked for."""


def create(
    database: Database,
    model: str,
    *,
    if_not_exists: bool = False,
    now: Instant = None,
    **options: Unpack[Options],
) -> Created:
    """Start capture on a table and mine it. A failure leaves nothing behind."""
    check_name(model)
    settings = Settings().updated(options)
    settings.check_thresholds()
    settings, source = resolve(database, settings)
    with database.transaction() as conn:
        first_use = not is_installed(conn)
        # An empty schema that an administrator made for this role is not ours to drop.
        had_schema = scalar(conn, "SELECT to_regnamespace('darm') IS NOT NULL")
    if first_use:
        first_use = install(database)
    try:
        model_id = _define(database, Model(0, model, settings, source, (), None))
        if model_id is not None:
            return _build(database, model_id, model, now)
        if if_not_exists:
            with database.transaction() as conn:
                return Created(None, [], load_model(conn, model).settings.differences(settings))
        raise UsageError(f"Model {model!r} already exists. Change it with `darm-pg alter`, or drop it first.")
    except BaseException:
        if first_use and not had_schema:
            with suppress(DarmError):
                drop_schema(database)
        raise


def check_name(model: str) -> None:
    if not (model.strip() and model.isprintable() and len(model) <= _LONGEST_NAME):
        raise UsageError(f"{model!r} cannot name a model. Use 1 to {_LONGEST_NAME} printable characters.")


def _define(database: Database, model: Model) -> int | None:
    """The id of the model to build, or None if there is one already. A killed `create` is resumed or cleared."""
    with as_owner(database) as conn:
        require_current(conn)
        model_id: int | None = scalar(
            conn,
            """INSERT INTO darm.model (name, settings, source, feeds, confidence_numerator, confidence_denominator)
               VALUES (%s, '{}', '{}', '{}', 0, 1) ON CONFLICT DO NOTHING RETURNING id""",
            [model.name],
        )
        if model_id is not None:
            conn.execute(sql.SQL("CREATE TABLE {} ()").format(lock_table(model_id)))
            model = model._replace(id=model_id)
            _store_definition(conn, model._replace(feeds=membership.feeds_for(conn, model, model.source)))
            return model_id
        found = load_model(conn, model.name)
    if found.state:
        return None
    if (found.settings, found.source) == (model.settings, model.source):
        return found.id
    drop_unbuilt(database, found.id)
    return _define(database, model)


def _build(database: Database, model_id: int, name: str, now: Instant) -> Created:
    def unreplaced(current: Model) -> Model:
        if current.id != model_id:
            raise DarmError(f"Another session has created a different model {name!r} meanwhile. Choose another name.")
        return current

    advice: list[str] = []
    request = Request(
        now=now, wait=True, altered=unreplaced, before_commit=lambda snapshot: advice.extend(missing_indexes(snapshot))
    )
    try:
        return Created(maintain(database, name, request), advice)
    except BaseException as failure:
        try:
            drop_unbuilt(database, model_id)
        except DarmError:
            left = f"The unfinished model could not be removed. Repeat `create`, or run: darm-pg drop {quote(name)}"
            raise DarmError(f"{failure}\n{left}".strip()) from failure
        raise


def alter(database: Database, model: str, *, now: Instant = None, **options: Unpack[Options]) -> Created:
    """Change settings or re-point the model, reading the table only if that is needed. None unsets an option."""
    with as_owner(database) as conn:
        old = find_model(conn, model)
    settings = old.settings.updated(options)
    settings.check_thresholds()
    settings, source = resolve(database, settings, old)

    with unused_feeds_removed(database, old.id):
        with as_owner(database) as conn:
            refuse_other_items(conn, old, source)
            feeds = membership.feeds_for(conn, old, source)

        def altered(current: Model) -> Model:
            if current._replace(state=None) != old._replace(state=None):
                raise DarmError(f"Model {model!r} was changed by another session meanwhile. Try again.")
            return current._replace(settings=settings, source=source, feeds=feeds)

        advice: list[str] = []

        def before_commit(snapshot: Snapshot) -> None:
            _store_definition(snapshot.conn, snapshot.model)
            advice.extend(missing_indexes(snapshot))

        is_longer = (settings.max_length or float("inf")) > (old.settings.max_length or float("inf"))
        other_baskets = not source.has_rows_of(old.source) or settings.max_basket_size != old.settings.max_basket_size
        reason = "the source changed" if other_baskets else "--max-length was raised" if is_longer else None
        request = Request(
            now=now,
            wait=True,
            rebuild=reason,
            rewrite=other_baskets or settings.max_consequent != old.settings.max_consequent,
            prefer_stored=settings.window == old.settings.window and now is None,
            settings_changed=True,
            altered=altered,
            before_commit=before_commit,
        )
        return Created(maintain(database, model, request), advice)


def _store_definition(conn: Connection, model: Model) -> None:
    confidence = bounded_ratio(model.settings.min_confidence).as_integer_ratio()
    conn.execute(
        """UPDATE darm.model SET (settings, source, feeds, confidence_numerator, confidence_denominator)
           = (%s, %s, %s, %s, %s) WHERE id = %s""",
        [
            Jsonb(model.settings.to_json()),
            Jsonb(model.source.to_json()),
            list(model.feeds),
            *confidence,
            model.id,
        ],
    )
