"""Makes the database's models match a file that is kept in version control."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from darm_pg.db.connection import Database
from darm_pg.db.owner import as_owner
from darm_pg.db.version import is_installed
from darm_pg.errors import DarmError, UsageError
from darm_pg.hiding.repointing import refuse_other_items
from darm_pg.managing import lifecycle, removal
from darm_pg.models.model import Model, load_model, model_names
from darm_pg.models.resolve import resolve
from darm_pg.models.settings import Difference, Settings
from darm_pg.models.window import window_at
from darm_pg.results.runs import Run


@dataclass
class Change:
    model: str
    action: Literal["create", "alter", "drop"]
    differences: list[Difference] = field(default_factory=list)
    """Empty for a model that is altered only to follow a change of its table."""
    run: Run | None = None
    missing_indexes: list[str] = field(default_factory=list)


def apply(
    database: Database, file: str | os.PathLike[str], *, check: bool = False, prune: bool = False
) -> list[Change]:
    """Create and alter models to match a TOML file, and return what differed.

    Nothing changes unless the whole file is valid, or with `check`. Only `prune` drops the models that it lacks.
    """
    return list(apply_each(database, file, check=check, prune=prune))


def apply_each(database: Database, file: str | os.PathLike[str], *, check: bool, prune: bool) -> Iterator[Change]:
    """Like `apply`, but it gives each change as soon as that is made."""
    wanted = _read(Path(file))
    with database.transaction(snapshot=True) as conn:
        present = {name: load_model(conn, name) for name in model_names(conn)} if is_installed(conn) else {}
    changes = []
    for name, options in wanted.items():
        with _naming(file, name):
            if change := _needed(database, name, options, present.get(name)):
                changes.append(change)
    changes += [Change(name, "drop") for name in present if prune and name not in wanted]
    for change in changes:
        if not check:
            with _naming(file, change.model):
                _carry_out(database, change, wanted.get(change.model, {}))
        yield change


def _read(file: Path) -> dict[str, dict[str, Any]]:
    try:
        content = tomllib.loads(file.read_text("utf-8-sig"), parse_float=Decimal)
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}. Check its path.") from None
    except ValueError as error:
        raise UsageError(f"{file} is not TOML in UTF-8: {error}. Correct it, or save it as UTF-8.") from None
    models = content.get("models")
    if unknown := sorted(content.keys() - {"models"}):
        raise UsageError(f"{file} has the unknown key {unknown[0]!r}. Put each model's options under [models.NAME].")
    if not isinstance(models, dict) or not all(isinstance(options, dict) for options in models.values()):
        raise UsageError(f"{file} must have a table [models.NAME] for each model, with the options of `create`.")
    return models


@contextmanager
def _naming(file: str | os.PathLike[str], model: str) -> Iterator[None]:
    try:
        yield
    except DarmError as error:
        error.args = (f"{file}, model {model!r}: {error}",)
        raise


def _needed(database: Database, name: str, options: dict[str, Any], present: Model | None) -> Change | None:
    lifecycle.check_name(name)
    settings = Settings().updated({option: value for option, value in options.items() if option != "now"})
    settings.check_thresholds()
    built = present if present and present.state else None
    settings, source = resolve(database, settings, built)
    with database.transaction() as conn:
        window_at(conn, settings, source, options.get("now"))
    if built is None:
        return Change(name, "create", Settings().differences(settings))
    if (settings, source) != (built.settings, built.source):
        if source.item != built.source.item:  # Otherwise a worker's rights are enough for a check.
            with as_owner(database) as conn:
                refuse_other_items(conn, built, source)
        return Change(name, "alter", built.settings.differences(settings))
    return None


def _carry_out(database: Database, change: Change, options: dict[str, Any]) -> None:
    if change.action == "drop":
        removal.drop(database, change.model)
        return
    # An option that the file leaves out returns to its default.
    options = dict.fromkeys(setting.name for setting in fields(Settings)) | options
    operation = lifecycle.create if change.action == "create" else lifecycle.alter
    done = operation(database, change.model, **options)
    change.run, change.missing_indexes = done.run, done.missing_indexes
