"""The Python API: each command of the command line is a method of the same name."""

from darm_pg import loading, queries, suggesting
from darm_pg.db import installation, roles
from darm_pg.db.connection import Database
from darm_pg.hiding import policies, publishing, sanitizing
from darm_pg.managing import health, lifecycle, removal
from darm_pg.report import page
from darm_pg.run import verification, watching, worker


class Client(Database):
    """What `darm_pg.connect` returns. Use it as a context manager, from one thread at a time."""

    install = installation.install
    install_sql = staticmethod(installation.install_sql)
    uninstall = removal.uninstall
    grant = roles.grant
    revoke = roles.revoke
    status = health.status
    runs = health.runs
    load = loading.load
    suggest = suggesting.suggest
    create = lifecycle.create
    alter = lifecycle.alter
    drop = removal.drop
    run = worker.run
    watch = watching.watch
    rebuild = worker.rebuild
    verify = verification.verify
    items = queries.items
    itemsets = queries.itemsets
    rules = queries.rules
    rule_changes = queries.rule_changes
    recommend = queries.recommend
    report = page.report
    hide = policies.hide
    unhide = policies.unhide
    publish = publishing.publish
    unpublish = publishing.unpublish
    sanitize = sanitizing.sanitize
