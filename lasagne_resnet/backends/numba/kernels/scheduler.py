"""A ring of jobs in native memory, and the loop with which each thread runs them.

A job is a *row*: a kernel's address, its number of parts, and its arguments. Jobs run one after
another, and the parts of a job in parallel. Thread t takes part t, and then any part that has not
started. So a thread waits only for running threads, and one thread alone completes every job.

Jobs are numbered from 0 and no counter is reset, so a delayed thread cannot claim an old job.
"""

import os
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import entry_point, inline, kernel
from .simd import (
    atomic_exchange,
    atomic_fetch_add,
    atomic_load,
    atomic_maximum,
    get_pointer,
    pause,
    to_index_pointer,
)

ROW_WORDS, RING_SIZE, MAX_PART_COUNT = 128, 256, 2048
LINE = 16  # words between counters that different threads write
# Words of the state. After the ring, each part and the thread of that index have one line.
SUBMITTED, IS_STOPPING, CURRENT, FINISHED_PARTS, RING = 0, 1, LINE, 2 * LINE, 3 * LINE
SLOTS = RING + RING_SIZE * ROW_WORDS
STATE_WORDS = SLOTS + (2 * MAX_PART_COUNT + 1) * LINE
CLAIMED, IS_ASLEEP, SEMAPHORE = range(3)  # words of a slot. CLAIMED is the last job's number + 1
# A waiting thread spins, then offers its core to other threads, and after a millisecond sleeps.
SPIN_COUNT, YIELD_COUNT, SLEEP_MICROSECONDS = 1000, 3000, 20
_IS_POSIX = os.name == "posix"

_allocate_lock = types.ExternalFunction("PyThread_allocate_lock", types.intp())
_acquire_lock = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release_lock = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))
_sched_yield = types.ExternalFunction("sched_yield", types.intc())
_usleep = types.ExternalFunction("usleep", types.intc(types.uintc))


@intrinsic
def _call_kernel(_: Any, address: Any, job: Any, part: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [values[1].type, cgutils.intp_t])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), values[1:])

    return types.void(types.intp, job, types.intp), emit


@inline
def _wait(attempt: int) -> None:
    if not _IS_POSIX or attempt < SPIN_COUNT:
        pause()
    elif attempt < SPIN_COUNT + YIELD_COUNT:
        _sched_yield()
    else:
        _usleep(SLEEP_MICROSECONDS)


@inline
def _wake_children(state: Any, thread: int, part_count: int) -> None:
    """The threads form a binary tree. A missed wake-up costs only time."""
    for child in range(2 * thread + 1, min(2 * thread + 3, part_count)):
        slot = get_pointer(state, SLOTS + child * LINE)
        if atomic_load(slot, IS_ASLEEP) and atomic_exchange(slot, IS_ASLEEP, 0):
            _release_lock(slot[SEMAPHORE])


@kernel
def _run_current_job(state: Any, thread: int) -> bool:
    """Return whether this thread ran any part."""
    job = atomic_load(state, CURRENT)
    if job == atomic_load(state, SUBMITTED):
        return False
    row = get_pointer(state, RING + job % RING_SIZE * ROW_WORDS)
    part_count, has_run = atomic_load(row, 1), False
    if thread >= part_count or job != atomic_load(state, CURRENT):  # the row may be a later job's
        return False
    for step in range(part_count):
        part = (thread + step) % part_count
        slot = get_pointer(state, SLOTS + part * LINE)
        if atomic_load(slot, CLAIMED) <= job and atomic_maximum(slot, CLAIMED, job + 1) <= job:
            _wake_children(state, thread, part_count)
            _call_kernel(row[0], get_pointer(row, 2), part)
            has_run = True
            if atomic_fetch_add(state, FINISHED_PARTS) == part_count - 1:
                atomic_exchange(state, FINISHED_PARTS, 0)
                atomic_fetch_add(state, CURRENT)
    return has_run


@kernel
def _run_until(state: Any, job: int) -> None:
    attempt = 0
    while atomic_load(state, CURRENT) < job:
        if _run_current_job(state, np.intp(0)):
            attempt = 0
        else:
            _wait(attempt)
            attempt += 1


@entry_point(_nrt=False)
def submit_rows(address: int, rows_address: int, row_count: int, waits: bool) -> None:
    """Copy rows to the ring of the state at `address`. With `waits`, complete every job."""
    state = to_index_pointer(address)
    for i in range(row_count):
        job, source = state[SUBMITTED], to_index_pointer(rows_address + 8 * ROW_WORDS * i)
        _run_until(state, job + 1 - RING_SIZE)
        row = get_pointer(state, RING + job % RING_SIZE * ROW_WORDS)
        for word in range(ROW_WORDS):
            row[word] = source[word]
        atomic_fetch_add(state, SUBMITTED)
        _wake_children(state, 0, source[1])
    if waits:
        _run_until(state, state[SUBMITTED])


@entry_point(_nrt=False, nogil=True)
def run_worker(address: int, thread: int) -> None:
    """Run jobs until `IS_STOPPING` is set. Thread 0 wakes every other thread, and returns."""
    state, attempt = to_index_pointer(address), 0
    if thread == 0:
        for parent in range(MAX_PART_COUNT // 2):
            _wake_children(state, parent, MAX_PART_COUNT)
        return
    slot = get_pointer(state, SLOTS + thread * LINE)
    slot[SEMAPHORE] = _allocate_lock()
    _acquire_lock(slot[SEMAPHORE], 1)
    while not atomic_load(state, IS_STOPPING):
        if _run_current_job(state, thread):
            attempt = 0
        elif attempt < SPIN_COUNT + YIELD_COUNT or (
            atomic_load(state, CURRENT) < atomic_load(state, SUBMITTED)
        ):
            _wait(attempt)
            attempt += 1
        else:
            atomic_exchange(slot, IS_ASLEEP, 1)
            _acquire_lock(slot[SEMAPHORE], 1)
            attempt = 0
