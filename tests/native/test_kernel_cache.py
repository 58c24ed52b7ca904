"""The cache of machine code: what is trusted, where it works, and that bounds checks bite."""

import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

from darm_pg.native import kernel_cache, processors
from tests.support.oracle import LINES, assert_exact, fill

TALLY = """
import sys, numpy as np
from darm_pg.native import compiled
counts = np.zeros(3, np.int64)
compiled.baskets.tally(np.array([0, 2, {}], np.int32), counts)
print(counts.tolist(), "numba" in sys.modules)
"""


def python(*arguments, **environment):
    return subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture
def cache(tmp_path):
    """A copy of a full cache, made the way that an image's build makes it."""
    assert python("-m", "darm_pg", "compile").returncode == 0
    return shutil.copytree(kernel_cache.cache_folder(), tmp_path / "cache", ignore=shutil.ignore_patterns("tmp*"))


def flipped(content):
    at = random.Random(len(content)).randrange(len(content))
    return content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]


@pytest.mark.parametrize("damaged", [flipped, lambda content: b"{}", lambda content: content[:-1], lambda content: b""])
def test_a_damaged_file_is_noticed_before_any_lock(cache, damaged):
    for file in [*cache.glob("homes-*"), *cache.glob("lengths-*")]:
        file.write_bytes(damaged(file.read_bytes()))
    code = "from darm_pg.native.kernel_cache import uncompiled; print(uncompiled())"
    assert python("-c", code, DARM_CACHE_DIR=str(cache)).stdout == "['homes', 'lengths']\n"


def test_a_run_replaces_damaged_code_and_counts_exactly(cache, dsn, conn, darm):
    fill(conn, ["ab", "abc"])
    darm.create("m", **LINES, min_count=2)
    fill(conn, ["bc"])
    for file in cache.glob("baskets-*"):
        file.write_bytes(flipped(file.read_bytes()))
    assert python("-m", "darm_pg", "run", "--dsn", dsn, DARM_CACHE_DIR=str(cache)).returncode == 0
    assert_exact(conn, "m", ["ab", "abc", "bc"], min_count=2)
    assert python("-c", TALLY.format(2), DARM_CACHE_DIR=str(cache)).stdout == "[1, 0, 2] False\n"


@pytest.mark.parametrize("lacking", ["avx512", "avx"])
def test_a_lesser_processor_starts_warm(cache, lacking):
    lesser = f"""
import llvmlite.binding as llvm
present = llvm.get_host_cpu_features()
llvm.get_host_cpu_name = lambda: "another"
llvm.get_host_cpu_features = lambda: {{name: on and not name.startswith({lacking!r}) for name, on in present.items()}}
from tests.mining.test_mining import walk
walk(0, 3)
"""
    done = python("-c", lesser + TALLY.format(2), DARM_CACHE_DIR=str(cache))
    assert done.stdout == "[1, 0, 2] False\n", done.stderr
    assert not processors.LEVELS[-1].features


def test_compile_names_a_folder_that_it_cannot_write(tmp_path):
    (tmp_path / "file").touch()
    done = python("-m", "darm_pg", "compile", DARM_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert (done.returncode, "Point DARM_CACHE_DIR at a writable folder" in done.stderr) == (1, True)


def test_with_bounds_checks_a_bad_index_ends_the_process():
    assert python("-c", TALLY.format(2), NUMBA_BOUNDSCHECK="1").stdout.startswith("[1, 0, 2]")
    assert python("-c", TALLY.format(3), NUMBA_BOUNDSCHECK="1").returncode == -signal.SIGABRT
