"""Runs kernels on a pool of threads, from one queue of jobs.

Consecutive units only enqueue their jobs. The other threads begin at once, while Python prepares
the next job. Call `run_queued_jobs` before NumPy touches an array that a queued job may use.
"""

import atexit
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from . import scheduler
from .jit import compile_c_callback, entry_point, inline
from .scheduler import MAX_PART_COUNT, ROW_WORDS
from .simd import to_index_pointer


@inline
def split_range(count: int, part: int, part_count: int) -> tuple[int, int]:
    """Return the first and end index of one of `part_count` even parts of `range(count)`."""
    return part * count // part_count, (part + 1) * count // part_count


@intrinsic
def _store_value(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data_type = context.get_data_type(value)
        if context.get_abi_sizeof(data_type) > 8 * (ROW_WORDS - 2):
            raise TypeError(f"{value} does not fit in ROW_WORDS={ROW_WORDS}")
        context.pack_value(
            builder, value, values[1], builder.inttoptr(values[0], data_type.as_pointer())
        )

    return types.void(types.intp, value), emit


def _store_row(address: int, kernel_address: int, thread_count: int, job: Any) -> None:
    row = to_index_pointer(address)
    row[0], row[1] = kernel_address, thread_count
    _store_value(address + 16, job)


class _Pool:
    """The caller is thread 0. Parts beyond the number of threads run in sequence."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.state = np.zeros(scheduler.STATE_WORDS, np.intp)
        self.row = np.zeros(ROW_WORDS, np.intp)  # of the job that is being submitted
        self.address, self.row_address = self.state.ctypes.data, self.row.ctypes.data
        self.owners: list[Any] = []  # of the queued jobs' memory
        self.workers: list[threading.Thread] = []
        self.max_thread_count = numba.config.NUMBA_NUM_THREADS

    def start_workers(self, thread_count: int) -> None:
        if not 0 < thread_count <= MAX_PART_COUNT:
            raise ValueError(f"thread_count={thread_count} is not from 1 to {MAX_PART_COUNT}")
        while len(self.workers) + 1 < min(thread_count, self.max_thread_count):
            scheduler.run_worker(self.address, 0)  # compiles it in this thread
            arguments = self.address, len(self.workers) + 1
            worker = threading.Thread(
                target=scheduler.run_worker, name="lasagne-resnet", args=arguments, daemon=True
            )
            worker.start()
            self.workers.append(worker)

    def submit(self, rows_address: int, row_count: int, owner: Any, waits: bool) -> None:
        with self.lock:
            self.owners.append(owner)
            scheduler.submit_rows(self.address, rows_address, row_count, waits)
            if waits:
                self.owners.clear()

    def stop_workers(self) -> None:
        """They must not outlive the memory of the jobs and of the compiled code."""
        self.state[scheduler.IS_STOPPING], self.max_thread_count = 1, 1
        for worker in self.workers:
            while worker.is_alive():
                scheduler.run_worker(self.address, 0)
                worker.join(0.001)

    def prepare_fork(self) -> None:
        self.lock.acquire()
        run_queued_jobs()

    def reset_after_fork(self) -> None:
        """If the parent has workers, the child has none, as its siblings share the cores."""
        self.lock = threading.RLock()
        self.state[scheduler.SLOTS :] = 0
        if self.workers:
            self.workers, self.max_thread_count = [], 1


_pool = _Pool()
atexit.register(_pool.stop_workers)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pool.prepare_fork,
        after_in_parent=lambda: _pool.lock.release(),
        after_in_child=_pool.reset_after_fork,
    )


def run_queued_jobs() -> None:
    """Complete the jobs of every Python thread."""
    if _pool.owners:
        _pool.submit(0, 0, None, True)


class ParallelKernel:
    """Turns `kernel(job, thread)` into `run(thread_count, *arguments)`, with job[0] = arguments."""

    def __init__(self, kernel: Callable[[Any, int], None]) -> None:
        self.kernel = kernel
        self.job_type: Any = None

    def _compile(self, job_type: Any) -> None:
        # With a signature, a later job of another type raises and is not misread.
        signature = types.void(types.intp, types.intp, types.intp, job_type)
        self._store_row = entry_point(signature, _nrt=False)(_store_row)
        callback_signature = types.void(types.CPointer(job_type), types.intp)
        self.callback = compile_c_callback(callback_signature, self.kernel)
        self.address, self.job_type = self.callback.address, job_type

    def store_row(self, address: int, thread_count: int, job: Any) -> None:
        if self.job_type is None:
            self._compile(numba.typeof(job))
        if thread_count != len(_pool.workers) + 1:
            _pool.start_workers(thread_count)
        self._store_row(address, self.address, thread_count, job)

    def enqueue(self, thread_count: int, *job: Any, owner: Any = None, waits: bool = False) -> None:
        """Until the job has run, `owner`, by default `job`, keeps its memory alive."""
        with _pool.lock:
            self.store_row(_pool.row_address, thread_count, job)
            _pool.submit(_pool.row_address, 1, owner or job, waits)

    def __call__(self, thread_count: int, *job: Any) -> None:
        self.enqueue(thread_count, *job, waits=True)


class JobList:
    """Calls of parallel kernels, which `run` repeats with no Python between them."""

    def __init__(self) -> None:
        self.rows = np.empty((0, ROW_WORDS), np.intp)
        self.owners: list[Any] = []

    def append(self, kernel: ParallelKernel, thread_count: int, job: Any, owner: Any) -> None:
        self.rows = np.vstack([self.rows, np.zeros(ROW_WORDS, np.intp)])
        self.address = self.rows.ctypes.data
        self.owners.append(owner)
        with _pool.lock:
            kernel.store_row(self.rows[-1].ctypes.data, thread_count, job)

    def run(self) -> None:
        _pool.submit(self.address, len(self.rows), self, True)
