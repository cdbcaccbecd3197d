"""The kernel cache, within a process and between processes."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest

from lasagne_resnet.backends.numba.kernels import cache, startup
from lasagne_resnet.backends.numba.kernels.jit import entry_point
from tests.helpers import ROOT, check_output

pytestmark = pytest.mark.legacy  # the cache uses private parts of Numba


def add_one(x):
    return x + 1


def is_cache_hit():
    dispatcher = entry_point()(add_one)
    assert dispatcher(41) == 42
    return bool(dispatcher.stats.cache_hits)


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "get_kernel_cache_dir", lambda: tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:500] + bytes(64) + data[564:],
    ],
    ids=["empty", "truncated", "zeroed"],
)
def test_a_corrupt_file_is_recompiled_and_replaced(cache_directory, corrupt):
    assert [is_cache_hit(), is_cache_hit()] == [False, True]
    (path,) = cache_directory.iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]


def test_a_failed_write_is_ignored(cache_directory, monkeypatch):
    def write_to_full_disk(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    assert not is_cache_hit()
    assert not list(cache_directory.iterdir())


def test_copies_share_the_cache_unless_the_source_or_cpu_differs(tmp_path):
    script = (
        "from lasagne_resnet.backends.numba.kernels import scheduler, threads;"
        "scheduler.submit_rows(threads._pool.address, 0, 0, True);"
        "print(len(scheduler.submit_rows.stats.cache_hits))"
    )

    def count_hits(directory, **environment):
        environment["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")
        return int(check_output([sys.executable, "-c", script], cwd=directory, **environment))

    shutil.copytree(ROOT / "lasagne_resnet", tmp_path / "lasagne_resnet", copy_function=shutil.copy)
    assert [count_hits(ROOT), count_hits(tmp_path)] == [0, 1]
    assert len(list((tmp_path / "cache" / "lasagne-resnet").iterdir())) == 1
    assert count_hits(tmp_path, NUMBA_CPU_NAME="generic") == 0
    with (tmp_path / "lasagne_resnet/backends/numba/kernels/simd.py").open("a") as source:
        source.write("# a change to a callee's file\n")
    assert count_hits(tmp_path) == 0


def test_a_second_process_compiles_nothing():
    startup.load_kernels(training=True)
    script = (
        "from lasagne_resnet.backends.numba.kernels import startup;"
        "startup.load_kernels(training=True); print(startup._CompileListener.has_compiled)"
    )
    assert check_output([sys.executable, "-c", script]).strip() == "False"
