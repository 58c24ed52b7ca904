"""How much memory and how many cores a command may use."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from decimal import Decimal
from functools import cache
from pathlib import Path

from darm_pg.errors import UsageError

# The interpreter, the libraries and the slices being read.
BASE_BYTES = 200 * 10**6
SMALLEST_BUDGET = 256 * 10**6

_CGROUPS = Path("/sys/fs/cgroup")


def parse_size(size: str | int) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if match:
        unit = (1024 if match[3] else 1000) ** (1 + "kmgt".index(match[2])) if match[2] else 1
        if (size_in_bytes := int(Decimal(match[1]) * unit)) >= SMALLEST_BUDGET:
            return size_in_bytes
    raise UsageError(f"--memory is {size!r}. Give a size of at least 256MB, such as 512MB, 4GB or 2GiB.")


def working_bytes(budget: int | None) -> int:
    """What a budget, or the default one, leaves for baskets."""
    return (budget or default_budget()) - BASE_BYTES


def default_budget() -> int:
    """Half of the machine, which may also run the database, or three quarters of a container's limit."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(SMALLEST_BUDGET, min([machine // 2, *(limit * 3 // 4 for limit in _cgroup_limits())]))


@cache
def cpu_quota() -> float:
    """A container's limit in cores, rounded up."""
    quotas = _numbers_in(_cgroup_files("cpu.max"))
    if old_style := _numbers_in([_CGROUPS / "cpu/cpu.cfs_quota_us", _CGROUPS / "cpu/cpu.cfs_period_us"]):
        quotas.append([number for numbers in old_style for number in numbers])
    return min((math.ceil(one[0] / one[1]) for one in quotas if len(one) == 2 and one[0] > 0), default=math.inf)


def _cgroup_limits() -> list[int]:
    files = [_CGROUPS / "memory/memory.limit_in_bytes", *_cgroup_files("memory.max")]
    return [limit for limits in _numbers_in(files) for limit in limits]


def _cgroup_files(name: str) -> list[Path]:
    """That file of this process's group and of each group above it."""
    files = [_CGROUPS / name]
    with suppress(OSError):
        for group in re.findall(r"^0::/(.+)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            files += [_CGROUPS / level / name for level in (Path(group), *Path(group).parents)]
    return files


def _numbers_in(files: list[Path]) -> list[list[int]]:
    found = []
    for file in files:
        with suppress(OSError, ValueError):  # No such group, or "max".
            found.append([int(word) for word in file.read_text().split()])
    return found
