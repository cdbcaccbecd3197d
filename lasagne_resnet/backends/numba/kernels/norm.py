"""Batch norm's arithmetic per channel: z = (y - mean) * inv_std * gamma + beta.

`totals` holds a row of float64 sums for each chunk of the batch; `table` has a row for each of
the names below, and a column for each channel.
"""

from typing import Any

import numpy as np

from .jit import inline
from .simd import VECTOR_WIDTH
from .threads import ParallelKernel, split_range

# The first three rows are a `Source.affine`.
MEAN, SCALE, BETA, GAMMA, INV_STD = range(5)
# Rows of `results`. The first four are a `Gradient.coefficients`.
CENTER, P, Q, R, D_GAMMA, D_BETA, D_MEAN, D_INV_STD = range(8)

Array = np.ndarray


@inline
def _sum_column(totals: Array, column: int) -> float:
    total = 0.0
    for chunk in range(len(totals)):
        total += totals[chunk, column]
    return total


@inline
def _get_channels(table: Array, thread: int, thread_count: int) -> tuple[int, int]:
    first, end = split_range(table.shape[1] // VECTOR_WIDTH, thread, thread_count)
    return first * VECTOR_WIDTH, end * VECTOR_WIDTH


@ParallelKernel
def fill_table(job: Any, thread: int) -> None:
    """If `means` and `inv_stds` are empty, they come from the sums of y and of y^2."""
    (gamma, beta, means, inv_stds), epsilon, totals, pixel_count, table, thread_count = job[0]
    first, end = _get_channels(table, thread, thread_count)
    for c in range(first, min(end, len(gamma))):
        if len(means):
            table[MEAN, c], table[INV_STD, c] = means[c], inv_stds[c]
        else:
            mean = _sum_column(totals, c) / pixel_count
            variance = _sum_column(totals, table.shape[1] + c) / pixel_count - mean * mean
            table[MEAN, c] = mean
            table[INV_STD, c] = 1 / np.sqrt((0.0 if variance < 0 else variance) + epsilon)
        table[GAMMA, c], table[BETA, c] = gamma[c], beta[c]
        table[SCALE, c] = table[INV_STD, c] * gamma[c]


@ParallelKernel
def compute_gradients(job: Any, thread: int) -> None:
    """From the sums of g and of g * (y - mean), fill `results`.

    `pixel_weight` is the weight of one pixel in the mean and variance: 0 if they were given.
    """
    totals, pixel_weight, table, results, thread_count = job[0]
    channel_count = table.shape[1]
    first, end = _get_channels(table, thread, thread_count)
    for c in range(first, end):
        total, moment = _sum_column(totals, c), _sum_column(totals, channel_count + c)
        scale, inv_std = table[SCALE, c], table[INV_STD, c]
        results[CENTER, c] = table[MEAN, c]
        results[P, c] = scale
        results[Q, c] = -pixel_weight * scale * inv_std * inv_std * moment
        results[R, c] = -pixel_weight * scale * total
        results[D_GAMMA, c] = moment * inv_std
        results[D_BETA, c] = total
        results[D_MEAN, c] = -total * scale
        results[D_INV_STD, c] = moment * table[GAMMA, c]
