"""A server for a benchmark, whole processes timed against it, and the tables that report them."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import psycopg

import darm_pg
from benchmarks import rivals
from benchmarks.rivals import Job
from benchmarks.rivals.job import option_name
from darm_pg.client import Client
from darm_pg.demo.server import PrivateServer

# A child's peak memory starts at its parent's, so a small process does the spawning and the measuring.
_LAUNCHER = """
import os, signal, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
start = time.perf_counter()
child = os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ, file_actions=quiet)
signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
signal.alarm(int(sys.argv[1]))
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""
_MODEL_OPTIONS = (
    *("table", "basket", "item", "items", "header", "header_key", "window", "time"),
    *("min_support", "min_count", "max_length"),
)


class Timing(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def median(timings: Iterable[Timing]) -> Timing:
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def timed_process(command: Sequence[str], timeout: int = 0, **environment: str) -> Timing:
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    launcher = [sys.executable, "-Sc", _LAUNCHER, str(timeout)]
    done = subprocess.run([*launcher, *command], capture_output=True, text=True, env=inherited | environment)
    timing = Timing(*map(float, done.stdout.split()))
    if done.returncode and not (timeout and timing.seconds >= timeout):
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return timing


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Bench:
    """One server, with a connection for the application's writes and a warm client."""

    def __init__(self, dsn: str, conn: psycopg.Connection[Any], client: Client) -> None:
        self.dsn, self.conn, self.client = dsn, conn, client

    def job(self, table: str, **options: Any) -> Job:
        layout = {} if "items" in options else {"basket": "basket", "item": "item"}
        return Job(self.dsn, table, **{"min_support": "0.1%", **layout, **options})

    def darm(self, *arguments: object, **environment: str) -> Timing:
        command = [sys.executable, "-m", "darm_pg", *map(str, arguments)]
        return timed_process(command, DARM_DSN=self.dsn, **environment)

    def options(self, job: Job) -> dict[str, Any]:
        """The keywords of `create` for the model that equals this job."""
        given = {name: v for name, v in asdict(job).items() if name in _MODEL_OPTIONS and v not in (None, "0", 1)}
        return given | ({"now": job.now} if job.window else {})

    def create(self, model: str, job: Job, *arguments: str, **environment: str) -> Timing:
        options = [f"{option_name(name)}={value}" for name, value in self.options(job).items()]
        return self.darm("create", model, *options, *arguments, **environment)

    def rival(self, name: str, job: Job, model: str) -> Timing:
        """Time a re-mining job, and check that its result is the model's."""
        timing = timed_process(rivals.command(name, job))
        if differences := rivals.differences(self.conn, model):
            raise RuntimeError(f"{model} and the {name} rival differ: {differences}")
        return timing

    def contenders(self, job: Job, miners: Sequence[str] = rivals.MINERS) -> dict[str, Timing]:
        """The best rival with each miner, fastest first. One that is far behind is stopped and left out."""
        tried: dict[str, Timing] = {}
        for miner in sorted(miners, key=lambda miner: miner != "rusket-fpgrowth"):
            limit = int(2 + 1.5 * min(timing.seconds for timing in tried.values())) if tried else 0
            timing = timed_process(rivals.command("best", replace(job, miner=miner)), limit)
            if not limit or timing.seconds < limit:
                tried[miner] = timing
        return dict(sorted(tried.items(), key=lambda pair: pair[1].seconds))

    def settle(self) -> None:
        """Keep the writing of freshly loaded tables out of the timings."""
        self.conn.execute("CHECKPOINT")

    def last_mode(self, model: str) -> str:
        query = "SELECT mode FROM darm.runs WHERE model = %s ORDER BY started_at DESC LIMIT 1"
        return self.conn.execute(query, [model]).fetchone()[0]

    def discard(self, *tables: str) -> None:
        for (model,) in self.conn.execute("SELECT model FROM darm.status").fetchall():
            self.client.drop(model)
        self.conn.execute(f"DROP TABLE IF EXISTS {', '.join(tables)}")


@contextmanager
def bench() -> Iterator[Bench]:
    """PostgreSQL's defaults, durability included, but for the buffers and the WAL size that its manual advises."""
    buffers = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4 >> 20
    with (
        PrivateServer({"shared_buffers": f"{buffers}MB", "max_wal_size": "16GB"}) as server,
        psycopg.connect(server.dsn, autocommit=True) as conn,
        darm_pg.connect(server.dsn) as client,
    ):
        client.install()
        b = Bench(server.dsn, conn, client)
        # Compile the kernels and the bytecode.
        conn.execute("CREATE TABLE warm AS SELECT 1 AS basket, 1 AS item")
        b.create("warm", b.job("warm"))
        b.discard("warm")
        yield b


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def times(ratio: float) -> str:
    return f"{ratio:.0f}×" if ratio >= 20 else f"{ratio:.1f}×" if ratio >= 3 else f"{ratio:.2f}×"


def verified(bench: Bench, model: str) -> None:
    if problems := bench.client.verify(model).problems:
        raise RuntimeError(f"{model} differs from a recount: {problems}")
