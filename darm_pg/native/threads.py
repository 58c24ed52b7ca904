"""Runs kernels, which release the GIL, on all cores."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    if len(tasks) <= 1:
        return [work(task) for task in tasks]
    pool = ThreadPoolExecutor(core_count())
    try:
        return list(pool.map(work, tasks))
    finally:
        pool.shutdown(cancel_futures=True)


def parts_for(size: int, per_core: int = 1) -> int:
    """Into how many tasks to split work on `size` array entries; small work is not worth a thread."""
    return min(core_count() * per_core, 1 + max(0, size) // 20_000)
