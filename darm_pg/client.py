"""The Python API: each command of the command line is a method of the same name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Self, TypeVar

from darm_pg import evaluating, loading, queries, suggesting
from darm_pg.db import installation, roles
from darm_pg.db.connection import Database
from darm_pg.hiding import policies, publishing, sanitizing
from darm_pg.managing import applying, health, lifecycle, removal, upgrading
from darm_pg.native import kernel_cache
from darm_pg.queries import comparing
from darm_pg.report import page
from darm_pg.run import watching, worker
from darm_pg.verifying import verification

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _method(
    operation: Callable[Concatenate[Database, Arguments], Result],
) -> Callable[Concatenate[Client, Arguments], Result]:
    @functools.wraps(operation)
    def method(client: Client, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return operation(client._database, *arguments, **options)

    return method


class Client:
    """What `darm_pg.connect` returns. Use it as a context manager, from one thread at a time."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _method(Database.close)
    install = _method(upgrading.install)
    install_sql = staticmethod(installation.install_sql)
    compile = staticmethod(kernel_cache.compile_all)
    uninstall = _method(removal.uninstall)
    grant = _method(roles.grant)
    revoke = _method(roles.revoke)
    status = _method(health.status)
    runs = _method(health.runs)
    load = _method(loading.load)
    suggest = _method(suggesting.suggest)
    create = _method(lifecycle.create)
    alter = _method(lifecycle.alter)
    drop = _method(removal.drop)
    apply = _method(applying.apply)
    run = _method(worker.run)
    watch = _method(watching.watch)
    rebuild = _method(worker.rebuild)
    verify = _method(verification.verify)
    items = _method(queries.items)
    itemsets = _method(queries.itemsets)
    rules = _method(queries.rules)
    pairs = _method(queries.pairs)
    compare = _method(comparing.compare)
    segments = _method(queries.segments)
    rule_changes = _method(queries.rule_changes)
    recommend = _method(queries.recommend)
    evaluate = _method(evaluating.evaluate)
    report = _method(page.report)
    hide = _method(policies.hide)
    unhide = _method(policies.unhide)
    publish = _method(publishing.publish)
    unpublish = _method(publishing.unpublish)
    sanitize = _method(sanitizing.sanitize)
