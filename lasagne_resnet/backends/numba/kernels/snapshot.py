"""Detects a change to a list of arrays, in place or not, by a checksum of their bits.

Comparing them with copies would read twice the memory, which is most of the time for one image.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .simd import VECTOR_WIDTH, get_pointer, load, mix_bits, prefetch_nontemporal, store, to_pointer
from .threads import ParallelKernel, split_range

PREFETCH_DISTANCE = 16 * VECTOR_WIDTH


@ParallelKernel
def _compute_checksums(job: Any, thread: int) -> None:
    """Each row of `spans` holds an address and a vector count. Every thread takes a part of it."""
    spans, checksums = job[0]
    state = get_pointer(checksums, thread * checksums.shape[1])
    a, b, c = load(state, 0), load(state, VECTOR_WIDTH), load(state, 2 * VECTOR_WIDTH)
    for row in range(len(spans)):
        values = to_pointer(spans[row, 0])
        first, end = split_range(spans[row, 1], thread, len(checksums))
        for i in range(first * VECTOR_WIDTH, end * VECTOR_WIDTH, VECTOR_WIDTH):
            prefetch_nontemporal(values, i + PREFETCH_DISTANCE)  # or they evict the packed filters
            a, b, c = b, c, mix_bits(a, load(values, i))  # three chains hide the latency
    store(state, 0, a)
    store(state, VECTOR_WIDTH, b)
    store(state, 2 * VECTOR_WIDTH, c)


class Snapshot:
    """It detects every change to one element, and misses about one in 2**32 other changes."""

    def __init__(self, arrays: Sequence[np.ndarray], thread_count: int) -> None:
        self.arrays, self.thread_count = list(arrays), thread_count
        self.remainders: list[np.ndarray] = []  # views of what the spans omit
        spans = []
        for array in arrays:
            if array.flags.c_contiguous and array.dtype == np.float32:
                vector_count, remainder = divmod(array.size, VECTOR_WIDTH)
                spans.append((array.ctypes.data, vector_count))
                self.remainders += [array.reshape(-1)[-remainder:]] if remainder else []
            else:
                self.remainders.append(array)
        self.spans = np.array(spans, np.intp).reshape(-1, 2)
        self.digest = self._compute_digest()

    def _compute_digest(self) -> list[bytes]:
        checksums = np.zeros((self.thread_count, 3 * VECTOR_WIDTH), np.float32)
        _compute_checksums(self.thread_count, self.spans, checksums)
        return [array.tobytes() for array in (checksums, *self.remainders)]

    def matches(self, arrays: Sequence[np.ndarray]) -> bool:
        """Whether these are the same objects as before, with the same checksum."""
        return all(map(operator.is_, arrays, self.arrays)) and self._compute_digest() == self.digest
