"""A buffer pool for feature maps. Page faults in new memory cost about as much as a convolution."""

import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .threads import run_queued_jobs

PAGE_BYTES, HUGE_PAGE_BYTES, SLAB_BYTES = 2**12, 2**21, 2**23
# Arrays that are read together would conflict in the cache sets if all were page-aligned.
_page_offsets = itertools.cycle(range(0, 64 * 7 * 64, 7 * 64))
_leases: dict[int, Any] = {}  # of the buffers in use


@functools.lru_cache(maxsize=64)  # more sizes than one network has; older ones are freed
def _get_free_list(elements_per_image: int) -> list[memoryview]:
    return []


class _SlabAllocator(threading.local):
    """Carves buffers from large arrays, which NumPy backs with huge pages where it can.

    Those save TLB misses, and map evenly onto the L2 cache. A slab is freed with its last buffer.
    """

    remainder = np.empty(0, np.uint8)

    def allocate(self, byte_count: int) -> memoryview:
        padded_count = byte_count + PAGE_BYTES
        if len(self.remainder) < padded_count:
            size = -(-max(padded_count, SLAB_BYTES) // HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES
            slab = np.empty(size + HUGE_PAGE_BYTES, np.uint8)
            self.remainder = slab[-slab.ctypes.data % HUGE_PAGE_BYTES :][:size]
        start = (next(_page_offsets) - self.remainder.ctypes.data) % PAGE_BYTES
        memory, self.remainder = np.split(self.remainder[start:], [byte_count])
        return memory.data


_allocator = _SlabAllocator()


def allocate_zeros(*shape: int) -> np.ndarray:
    """Return float32 zeros, aligned to a cache line."""
    zeros = np.frombuffer(_allocator.allocate(4 * math.prod(shape)), np.float32)
    zeros.fill(0)
    return zeros.reshape(shape)


def _release_buffer(reference: object, leases: dict[int, Any] = _leases) -> None:
    """`leases` is bound here because the module's globals may be cleared at exit."""
    _, free_list, memory = leases.pop(id(reference))
    free_list.append(memory)


def acquire_kernel_buffer(
    shape: tuple[int, ...], get_free_list: Callable[[int], list[memoryview]] = _get_free_list
) -> np.ndarray:
    """Return uninitialized float32, which returns to the pool when its last view is deleted.

    Queued jobs may still use its memory, so only kernels may write to it. A short batch fits in the
    memory of a full one.
    """
    element_count = math.prod(shape)
    free_list = get_free_list(math.prod(shape[1:]))
    memory = free_list.pop() if free_list else None
    if memory is None or len(memory) < 4 * element_count:
        memory = _allocator.allocate(4 * element_count)
    owner = np.frombuffer(memory, np.float32, element_count)
    reference = weakref.ref(owner, _release_buffer)  # a third of the time of `weakref.finalize`
    _leases[id(reference)] = reference, free_list, memory
    return owner.reshape(shape)


def get_memory(*arrays: np.ndarray) -> list[Any]:
    """Return references that keep `arrays` valid for a queued job, but let the pool reuse them."""
    bases = [getattr(array.base, "base", None) for array in arrays]
    return [base if type(base) is memoryview else array for base, array in zip(bases, arrays)]


def acquire_buffer(shape: tuple[int, ...]) -> np.ndarray:
    """As `acquire_kernel_buffer`, but NumPy may write to it too."""
    buffer = acquire_kernel_buffer(shape)
    run_queued_jobs()
    return buffer
