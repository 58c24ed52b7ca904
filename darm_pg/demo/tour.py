"""Mines, deletes, maintains and verifies, and shows the command for each step."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable
from typing import Any, TypeVar

from psycopg.rows import dict_row

from darm_pg import progress
from darm_pg.db.connection import Database, scalar
from darm_pg.demo.datasets import DemoData
from darm_pg.errors import DarmError
from darm_pg.managing import lifecycle
from darm_pg.models.arguments import flag
from darm_pg.output import counted, print_rows, printable
from darm_pg.results.runs import Run
from darm_pg.run import worker
from darm_pg.verifying import verification

T = TypeVar("T")

_EXAMPLES = 3
_RULES = """\
SELECT antecedent, consequent, count, confidence, lift FROM darm.rules
WHERE model = '{model}'{rule_filter}
ORDER BY lift DESC, antecedent, consequent LIMIT 10;"""


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


class Tour:
    def __init__(self, database: Database, data: DemoData) -> None:
        self.database = database
        self.data = data
        self.table = data.options["table"]

    def give(self) -> None:
        self._mine()
        self._delete()
        maintaining, run = self._maintain()
        self._verify()
        mining, rebuilt = _timed(lambda: worker.rebuild(self.database, self.data.model))
        if self.data.restore:
            heading("Put them back: inserts are maintained too")
            self._execute(f"INSERT INTO {self.table} TABLE deleted; DROP TABLE deleted")
            say(f"$ darm-pg run {self.data.model}", self._totals(self._run()[1]))
        self._show_rules()
        heading("Time saved, one measurement of each inside this process")
        say(
            f"Maintaining after the deletion:       {maintaining:6.3f} s, mode {run.mode}",
            f"Mining afresh with `darm-pg rebuild`: {mining:6.3f} s, {counted(rebuilt.baskets or 0, 'basket')} read",
            f"Maintaining was {mining / maintaining:.1f} times as fast."
            if maintaining < mining and run.mode != "rebuild"
            else "Nothing was saved here. Maintenance pays where a small share of a large table changes.",
        )

    def _mine(self) -> None:
        heading(f"Mine {self.table} and start capturing changes")
        words = [word for name, value in self.data.options.items() for word in (flag(name), str(value))]
        say(f"$ darm-pg create {self.data.model} {shlex.join(words)}")
        _, created = _timed(lambda: lifecycle.create(self.database, self.data.model, **self.data.options))
        assert created.run is not None
        say(self._totals(created.run))

    def _delete(self) -> None:
        heading(f"Delete {self.data.oldest_in_words}")
        rows = self.data.oldest
        if self.data.restore:
            self._execute(f"CREATE TEMPORARY TABLE deleted AS SELECT * {rows}")
        say(f"DELETE {rows};")
        deleted = self._execute(f"DELETE {rows}")
        say(f"{counted(deleted, 'row')} deleted, and logged by a trigger.")

    def _maintain(self) -> tuple[float, Run]:
        heading("Bring the rules up to date")
        say(f"$ darm-pg run {self.data.model}")
        seconds, run = self._run()
        if run.mode == "incremental":
            say(f"Read only the deleted baskets: {run.deleted:,}.")
        else:
            say(f"Mode {run.mode}: {run.reason}.")
        say(self._totals(run))
        if run.explanation:
            _list("No longer frequent", run.explanation.demoted)
            _list("Newly frequent", run.explanation.promoted)
        return seconds, run

    def _verify(self) -> None:
        heading("Check the result against a recount from scratch")
        say(f"$ darm-pg verify {self.data.model}")
        _, result = _timed(lambda: verification.verify(self.database, self.data.model))
        if not result.ok:
            raise DarmError("\n".join(["The maintained result is wrong.", *result.problems]))
        say(f"Equal to a recount of {counted(result.baskets or 0, 'basket')}.")

    def _show_rules(self) -> None:
        heading("Query the rules with SQL")
        query = _RULES.format(model=self.data.model, rule_filter=self.data.rule_filter)
        say(*query.splitlines(), "")
        with self.database.transaction() as conn:
            rules = conn.cursor(row_factory=dict_row).execute(query).fetchall()
        if rules:
            print_rows(list(rules[0]), rules, "table")
        else:
            say("No rule reaches these thresholds. Try a lower --min-support or --min-confidence.")

    def _run(self) -> tuple[float, Run]:
        seconds, [run] = _timed(lambda: worker.run(self.database, self.data.model, explain=True))
        return seconds, run

    def _totals(self, run: Run) -> str:
        with self.database.transaction() as conn:
            rules = scalar(conn, "SELECT count(*) FROM darm.rules")
        totals = {"basket": run.baskets or 0, "frequent itemset": run.frequent or 0, "rule": rules}
        return ", ".join(counted(number, noun) for noun, number in totals.items()) + "."

    def _execute(self, statement: Any) -> int:
        with self.database.transaction(pinned=False) as conn:
            return conn.execute(statement).rowcount


def _timed(operation: Callable[[], T]) -> tuple[float, T]:
    with progress.shown():
        started = time.perf_counter()
        result = operation()
        return time.perf_counter() - started, result


def _list(label: str, itemsets: list[tuple[str, ...]]) -> None:
    if itemsets:
        examples = ", ".join("{" + ", ".join(items) + "}" for items in itemsets[:_EXAMPLES])
        say(f"{label}: {len(itemsets):,}, such as {examples}")
