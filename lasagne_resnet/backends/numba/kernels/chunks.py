"""Partitions a batch between threads, with work stealing.

Each thread has a partition of the images, the same in every layer, so that they stay in its caches.
A partition is split into chunks of decreasing size, and an idle thread steals other threads'. Each
chunk has its own sums, reduced in a fixed order, so results do not depend on the scheduling.
"""

import itertools

import numpy as np

from .jit import kernel
from .plan import Plan
from .simd import VECTOR_WIDTH, atomic_fetch_add, get_pointer

CHUNK_START_FRACTIONS = (0, 1 / 2, 3 / 4, 7 / 8, 15 / 16, 31 / 32, 63 / 64)
MIN_CHUNK_POSITIONS = 96  # of a backward pass, where each chunk stores a filter gradient
COUNTER_STRIDE = 16  # keeps each partition's counters on a cache line of their own
NEXT, FIRST, END, IDLE_COUNT = range(4)


def _split_range(count: int, part_count: int, scale: int = 1) -> list[tuple[int, int]]:
    bounds = [part * count // part_count * scale for part in range(part_count + 1)]
    return list(itertools.pairwise(bounds))


def make_chunks(
    plan: Plan, image_count: int, thread_count: int, part_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each chunk's ranges of images, blocks and output channels, and the counters.

    Each image is split in at most `part_count` parts.
    """
    vector_count = plan.out_channel_count // VECTOR_WIDTH
    max_vector_part_count = vector_count if plan.filter_size else 1
    vector_part_count = min(part_count // plan.block_part_count, max_vector_part_count)
    parts = list(
        itertools.product(
            _split_range(plan.block_count, plan.block_part_count),
            _split_range(vector_count, vector_part_count, VECTOR_WIDTH),
        )
    )
    min_size = MIN_CHUNK_POSITIONS * plan.is_backward / plan.positions_per_image
    partitions: list[list[tuple[int, ...]]] = []
    for first, end in _split_range(image_count, min(thread_count, image_count)):
        group_count = -(-(end - first) // plan.group_size)
        starts = {first + int(group_count * f) * plan.group_size for f in CHUNK_START_FRACTIONS}
        later_starts = [s for s in starts if thread_count > 1 and end - s >= min_size]
        images = list(itertools.pairwise(sorted({first, *later_starts, end})))
        partitions += [[(*i, *blocks, *channels) for i in images] for blocks, channels in parts]
    bounds = np.cumsum([0, *map(len, partitions)])
    counters = np.zeros((len(partitions), COUNTER_STRIDE), np.intp)
    counters[:, NEXT], counters[:, FIRST], counters[:, END] = bounds[:-1], bounds[:-1], bounds[1:]
    return np.array(list(itertools.chain(*partitions)), np.intp), counters


@kernel
def claim_chunk(counters: np.ndarray, thread: int) -> int:
    """Return the index of an unclaimed chunk, or -1 if none is left.

    One thread runs for each row of `counters`. The last one to get -1 resets them.
    """
    thread_count = len(counters)
    for step in range(thread_count):
        partition = get_pointer(counters, (thread + step) % thread_count * COUNTER_STRIDE)
        chunk = atomic_fetch_add(partition, NEXT)
        if chunk < partition[END]:
            return chunk
    if atomic_fetch_add(counters, IDLE_COUNT) == thread_count - 1:
        for i in range(thread_count):
            counters[i, NEXT], counters[i, IDLE_COUNT] = counters[i, FIRST], 0
    return -1
