"""What a build asks of whatever runs its tasks, and the local way of doing it."""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Protocol

from darm_pg.budget import working_bytes
from darm_pg.capture.snapshot import Snapshot
from darm_pg.db.connection import Connection, Quoted
from darm_pg.errors import DarmError
from darm_pg.native.arrays import return_freed_memory
from darm_pg.native.threads import core_count, in_parallel
from darm_pg.reading.fetching import Readers, Sent

Handle = Any
"""A value that an engine holds or will compute. A task may take handles, and lists of them, as arguments."""


class Access(Protocol):
    """A task's way to the database, under the build's snapshot."""

    def connection(self) -> AbstractContextManager[Connection]: ...

    def read(self, queries: Sequence[str]) -> Iterator[Sent]: ...


class Engine(Protocol):
    access: Access
    task_bytes: int
    """What a task that uses all of its process's cores may hold."""
    threads: int
    """How many single-threaded tasks may share that."""
    fewest_tasks: int
    """How many tasks it takes to keep the engine busy."""

    def shared(self, value: Any) -> Handle:
        """A value that many tasks take."""

    def hold(self, values: Iterable[Any]) -> list[Handle]:
        """Keep values that this process makes."""

    def task(self, function: Callable[..., Any], *arguments: Any) -> Handle:
        """A call that happens when its result is needed."""

    def keep(self, tasks: Sequence[Handle], outputs: int) -> list[list[Handle]]:
        """Run tasks that each give `outputs` values, and hold those instead of the kept values that they take."""

    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        """The values, in order."""


@contextmanager
def engine_for(snapshot: Snapshot, slices: int) -> Iterator[Engine]:
    if snapshot.database.cluster:
        from darm_pg.reading.cluster import cluster_engine

        with cluster_engine(snapshot, snapshot.database.cluster) as engine:
            yield engine
    else:
        with Readers(snapshot, slices // 2) as readers, LocalEngine(readers, snapshot.database.memory) as local:
            yield local


@dataclass(frozen=True)
class _LocalAccess:
    readers: Readers

    def connection(self) -> AbstractContextManager[Connection]:
        return self.readers.borrowed()

    def read(self, queries: Sequence[str]) -> Iterator[Sent]:
        return (self.readers.run(Quoted(query)) for query in queries)


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass
class _Held:
    value: Any


def _value(handle: Handle, *, last_use: bool = False) -> Any:
    if isinstance(handle, _Call):
        return handle.function(*(_value(argument, last_use=last_use) for argument in handle.arguments))
    if isinstance(handle, list):
        if last_use or not any(isinstance(each, _Call) for each in handle):
            return [_value(each, last_use=last_use) for each in handle]
        return in_parallel(_value, handle)
    if isinstance(handle, _Held):
        value, handle.value = handle.value, None if last_use else handle.value
        return value
    return handle


class LocalEngine:
    """Threads, with values spilled to a file that has no name, so that not even kill -9 leaves it behind."""

    def __init__(self, readers: Readers, memory: int | None) -> None:
        working = working_bytes(memory)
        self.access: Access = _LocalAccess(readers)
        self.task_bytes, self.threads, self.fewest_tasks = working * 3 // 4, core_count(), 1
        self._held_per_stage = working // 4
        self._file: IO[bytes]
        self._has_spilled = False
        self._lock = threading.Lock()

    def __enter__(self) -> LocalEngine:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._has_spilled:
            with suppress(OSError):  # Closing flushes, which fails again on a full disk.
                self._file.close()

    def shared(self, value: Any) -> Handle:
        return value

    def hold(self, values: Iterable[Any]) -> list[Handle]:
        return self.keep([self.task(iter, values)], 0)[0]

    def task(self, function: Callable[..., Any], *arguments: Any) -> Handle:
        return _Call(function, arguments)

    def keep(self, tasks: Sequence[Handle], outputs: int) -> list[list[Handle]]:
        room = self._held_per_stage

        def held(value: Any) -> Handle:
            nonlocal room
            with self._lock:
                room -= size_of(value)
                return _Held(value) if room >= 0 else self._spilled(value)

        def run(task: Handle) -> list[Handle]:
            kept = [held(value) for value in _value(task, last_use=True)]
            return_freed_memory()
            return kept

        return in_parallel(run, tasks)

    def results(self, handles: Sequence[Handle]) -> Iterator[Any]:
        return map(_value, handles)

    def _spilled(self, value: Any) -> Handle:
        try:
            if not self._has_spilled:
                self._file, self._has_spilled = tempfile.TemporaryFile(), True  # noqa: SIM115
            start = self._file.seek(0, 2)
            pickle.dump(value, self._file, protocol=5)
            self._file.flush()
        except OSError as error:
            raise DarmError(
                f"The baskets do not fit in --memory, and spilling them to disk failed: {error.strerror}. "
                "Point TMPDIR at a writable disk with room, or raise --memory."
            ) from error
        return _Call(self._read_back, (start,))

    def _read_back(self, start: int) -> Any:
        with self._lock:
            self._file.seek(start)
            return pickle.load(self._file)


def size_of(value: Any) -> int:
    """The bytes in the arrays that a value is made of."""
    if isinstance(value, list | tuple):
        return sum(map(size_of, value))
    if hasattr(value, "__dataclass_fields__"):
        return sum(map(size_of, vars(value).values()))
    return int(getattr(value, "nbytes", 0))
