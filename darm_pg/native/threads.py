"""Runs kernels, which release the GIL, on all cores."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from darm_pg.budget import cpu_quota

Task = TypeVar("Task")
Result = TypeVar("Result")

_most_threads: ContextVar[float] = ContextVar("most_threads", default=math.inf)


def core_count() -> int:
    """How many threads the caller may keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, cpu_quota(), _most_threads.get())))


@contextmanager
def threads_within(most: int) -> Iterator[None]:
    token = _most_threads.set(min(most, _most_threads.get()))
    try:
        yield
    finally:
        _most_threads.reset(token)


def in_parallel(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    if (threads := min(core_count(), len(tasks))) <= 1:
        return [work(task) for task in tasks]
    # Tasks that start threads of their own share the cores too.
    pool = ThreadPoolExecutor(threads, initializer=_most_threads.set, initargs=(core_count() // threads,))
    try:
        return list(pool.map(work, tasks))
    finally:
        pool.shutdown(cancel_futures=True)


def parts_for(size: int, per_core: int = 1) -> int:
    """Into how many tasks to split work on `size` array entries; small work is not worth a thread."""
    return min(core_count() * per_core, 1 + max(0, size) // 20_000)
