"""Sums or maximizes float32 over some axes, in parallel, and keeps the others' memory order."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from . import buffers
from .simd import get_pointer
from .strided import Array, copy_array
from .threads import ParallelKernel, split_range

COLUMN_BLOCK = 512


@ParallelKernel
def _reduce_rows(job: Any, thread: int) -> None:
    """Reduce each matrix of `x` over its rows. Sums are accumulated in float64, as in Theano."""
    x, out, accumulators, row_count, is_max = job[0]
    (matrix_count, column_count), totals = out.shape, accumulators[thread]
    blocks_per_matrix = -(-column_count // COLUMN_BLOCK)
    first_block, end_block = split_range(
        matrix_count * blocks_per_matrix, thread, len(accumulators)
    )
    for block in range(first_block, end_block):
        matrix, first = block // blocks_per_matrix, block % blocks_per_matrix * COLUMN_BLOCK
        width = min(COLUMN_BLOCK, column_count - first)
        for j in range(width):
            totals[j] = -np.inf if is_max else 0.0
        for i in range(matrix * row_count, (matrix + 1) * row_count):
            row = get_pointer(x, i * column_count + first)
            if is_max:
                for j in range(width):
                    totals[j] = row[j] if (row[j] > totals[j]) | np.isnan(row[j]) else totals[j]
            else:
                for j in range(width):
                    totals[j] += row[j]
        result = get_pointer(out, matrix * column_count + first)
        for j in range(width):
            result[j] = totals[j]


def reduce_axes(x: Array, axes: Collection[int], is_max: bool, thread_count: int) -> Array:
    """Return the sum or the maximum of `x`, which must not be empty, over `axes`."""
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    dense = x.transpose(order)
    if not dense.flags.carray:
        dense = buffers.acquire_buffer(dense.shape)
        copy_array(dense, x.transpose(order), thread_count)
    shape = list(dense.shape)
    while reduced := [i for i, axis in enumerate(order) if axis in axes and shape[i] > 1]:
        first = last = reduced.pop()
        # The outermost axis is left to another pass, so that the threads can split it.
        while reduced and reduced[-1] == first - 1 and math.prod(shape[: first - 1]) > 1:
            first = reduced.pop()
        sizes = shape[:first], shape[first : last + 1], shape[last + 1 :]
        matrix_count, row_count, column_count = map(math.prod, sizes)
        shape[first : last + 1] = [1] * (last + 1 - first)
        if column_count == 1:  # contiguous rows, which NumPy vectorizes
            rows = dense.reshape(matrix_count, row_count)
            dense = rows.max(1) if is_max else rows.sum(1, np.float64).astype(np.float32)
        else:
            source, dense = dense.ravel(), buffers.acquire_buffer(tuple(shape))
            out = dense.reshape(matrix_count, column_count)
            accumulators = np.empty((thread_count, 2 * COLUMN_BLOCK))
            _reduce_rows(thread_count, source, out, accumulators, row_count, int(is_max))
    return dense.reshape(shape).transpose(np.argsort(order)).squeeze(tuple(axes))
