from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lasagne_resnet.backends.numba.kernels import buffers, scheduler
from lasagne_resnet.backends.numba.kernels.threads import ParallelKernel, run_queued_jobs


@ParallelKernel
def add_previous_total(job, thread):
    previous, values = job[0]
    total = 1
    for value in previous:
        total += value
    values[thread] += total % 1000


def run_chain(seed):
    """Each job reads every part of the previous job, and only the queue references either."""
    part_counts = np.random.RandomState(seed).randint(1, 6, 3 * scheduler.RING_SIZE).tolist()
    values, expected = np.zeros(1, np.float32), 0
    for part_count in part_counts:
        previous, values = values, np.zeros(part_count, np.float32)
        add_previous_total.enqueue(part_count, previous, values)
        expected = (expected + 1) % 1000 * part_count
    run_queued_jobs()
    return values.sum(), expected


def test_each_part_runs_once_and_after_the_previous_job():
    with ThreadPoolExecutor(3) as executor:
        for actual, expected in executor.map(run_chain, range(6)):
            assert actual == expected


def test_numpy_gets_a_reused_buffer_only_after_its_queued_jobs():
    buffer = buffers.acquire_buffer((1, 123))[0]
    buffer[:], values, address = 1, np.zeros(1, np.float32), buffer.ctypes.data
    owner = values, buffers.get_memory(buffer)
    add_previous_total.enqueue(1, buffer, values, owner=owner)
    del buffer
    buffer = buffers.acquire_buffer((1, 123))
    buffer[:] = 0
    run_queued_jobs()
    assert (buffer.ctypes.data, values[0]) == (address, 124)


def test_too_many_parts_raise():
    values = np.zeros(1, np.float32)
    with pytest.raises(ValueError, match="thread_count"):
        add_previous_total(scheduler.MAX_PART_COUNT + 1, values, values)
