"""The same tasks on Dask distributed, which does the scheduling, the moving of data and the retries."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from darm_pg.budget import working_bytes
from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import Connection, Database, Quoted, translated_errors
from darm_pg.errors import DarmError, DatabaseError
from darm_pg.mining.baskets import Baskets
from darm_pg.reading.engine import Access, Handle, size_of
from darm_pg.reading.fetching import Exported, Sent, export_snapshot, joined_snapshot, run_query
from darm_pg.reading.rows import Rows
from darm_pg.reading.tasks import Block
from darm_pg.version import __version__

try:
    import dask
    import distributed
    from dask.sizeof import sizeof
except ImportError:
    raise DarmError(
        "--cluster needs Dask. Install darm-pg with its `cluster` extra, here and on the workers."
    ) from None

_PATIENCE_SECONDS = 15

# Dask decides what to spill and where to run by these sizes.
sizeof.register((Rows, Baskets, Block), size_of)


@dataclass(frozen=True)
class _WorkerAccess:
    """Holds no credentials: each worker connects as its own environment says."""

    exported: Exported
    release: str

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        if self.release != __version__:
            raise DarmError(f"A worker has darm-pg {__version__} and this program is {self.release}. Install the same.")
        with translated_errors(), ExitStack() as stack:
            try:
                with translated_errors():
                    conn = stack.enter_context(joined_snapshot(Database(), self.exported))
            except DatabaseError as error:
                raise DarmError(
                    f"A Dask worker could not read the table: {error}\nEach worker's DARM_DSN or PG* variables must "
                    "lead to this same server and database, and no DDL may be waiting for the table."
                ) from None
            yield conn

    def read(self, queries: Sequence[str]) -> Iterator[Sent]:
        with self.connection() as conn:
            for query in queries:
                yield run_query(conn, Quoted(query))


class _ClusterEngine:
    def __init__(self, snapshot: Snapshot, client: Any) -> None:
        self._client = client
        client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        workers = client.run(_describe_worker).values()
        self.access: Access = _WorkerAccess(export_snapshot(snapshot), __version__)
        # Half of a worker is left for the data that Dask holds.
        limits = [limit // 2 // threads for limit, threads in workers if limit]
        self.task_bytes = min([working_bytes(snapshot.database.memory), *limits])
        self.threads, self.fewest_tasks = 1, 2 * sum(threads for _, threads in workers)

    def shared(self, value: Any) -> Handle:
        # As a task rather than scattered, so that it can be made again if its worker dies.
        return self._client.persist(dask.delayed(value, traverse=False))

    def hold(self, values: Iterable[Any]) -> list[Handle]:
        return list(map(self.shared, values))

    def task(self, function: Callable[..., Any], *arguments: Any) -> Handle:
        # Wrapped, since Dask would otherwise take our dataclasses and tuples apart.
        wrapped = [a if isinstance(a, list) else dask.delayed(a, traverse=False) for a in arguments]
        return dask.delayed(function)(*wrapped)

    def keep(self, tasks: Sequence[Handle], outputs: int) -> list[list[Handle]]:
        listed = [dask.delayed(list)(task) for task in tasks]
        kept = self._client.persist([task[i] for task in listed for i in range(outputs)]) if tasks else []
        return [kept[start : start + outputs] for start in range(0, len(kept), outputs)]

    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        for future in self._client.compute(list(handles)):
            yield self._result(future)

    def _result(self, future: Any) -> Any:
        """Dask would wait for ever for a worker to appear."""
        last_staffed = time.monotonic()
        while time.monotonic() < last_staffed + _PATIENCE_SECONDS:
            with suppress(TimeoutError):
                return future.result(timeout=2)
            if self._client.nthreads():
                last_staffed = time.monotonic()
        raise TimeoutError("it has no workers")


def _describe_worker(dask_worker: Any) -> tuple[int | None, int]:
    return dask_worker.memory_manager.memory_limit, dask_worker.state.nthreads


@contextmanager
def cluster_engine(snapshot: Snapshot, address: str) -> Iterator[_ClusterEngine]:
    # It would print a traceback beside our own message.
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with distributed.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False) as client:
            yield _ClusterEngine(snapshot, client)
    except ModuleNotFoundError as error:
        raise DarmError(f"The cluster at {address} lacks {error.name}. Install darm-pg on all of it.") from error
    except (OSError, CancelledError, RuntimeError, ValueError, distributed.KilledWorker) as error:
        raise DarmError(
            f"The Dask cluster at {address} failed: {str(error) or type(error).__name__}\nThe last good result is "
            "unchanged. Check the scheduler and its workers, or leave out --cluster."
        ) from error
    finally:
        logger.disabled = was_disabled
