"""Max, sum and average pooling over the rows and columns of feature maps, and their gradients.

Both directions gather: each pixel of the result is written once, by one thread.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from .feature_maps import (
    EMPTY_ARRAY,
    Array,
    Shape,
    allocate_feature_maps,
    to_channels_first,
    to_channels_last,
)
from .prefetching import store_output
from .simd import VECTOR_WIDTH, load, load_index, maximum, select_equal, splat
from .threads import ParallelKernel, split_range


class PoolParams(NamedTuple):
    mode: str  # max, sum, average_inc_pad or average_exc_pad
    size: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...]
    out_size: tuple[int, ...]


class _Ranges(NamedTuple):
    """For each row and each column of the result, the first and end index that it gathers."""

    rows: Array
    columns: Array
    source_size: tuple[int, int]
    weights: Array  # of each window, flat


@functools.lru_cache(maxsize=64)
def _get_ranges(size: Shape, params: PoolParams) -> tuple[_Ranges, _Ranges]:
    """Return the pixels in each window, and the windows that contain each pixel."""
    windows, pixels, lengths = [], [], []
    for length, window, stride, pad, count in zip(size, *params[1:]):
        starts, indices = np.arange(count) * stride - pad, np.arange(length)
        first, end = starts.clip(0, length), (starts + window).clip(0, length)
        windows.append(np.stack([first, end], axis=1).astype(np.intp).ravel())
        containing = end.searchsorted(indices, "right"), first.searchsorted(indices, "right")
        pixels.append(np.stack(containing, axis=1).ravel())
        includes_pad = params.mode == "average_inc_pad" and any(params.pad)
        lengths.append(np.full(count, window) if includes_pad else end - first)
    areas = np.outer(*lengths).ravel()
    weights = (1 / areas ** params.mode.startswith("average")).astype(np.float32)
    return (
        _Ranges(windows[0], windows[1], (size[0], size[1]), weights),
        _Ranges(pixels[0], pixels[1], (params.out_size[0], params.out_size[1]), weights),
    )


@ParallelKernel
def _gather(job: Any, thread: int) -> None:
    """With `is_max`, the backward pass reads the input `x` and the maxima `y`."""
    ranges, source, x, y, out, image_count, depth, is_max, is_backward, thread_count = job[0]
    rows, columns, (source_height, source_width), weights = ranges
    height, width, zero = len(rows) // 2, len(columns) // 2, splat(np.float32(0))
    first_line, end_line = split_range(image_count * height, thread, thread_count)
    for line in range(first_line, end_line):
        image, row = divmod(line, height)
        top, bottom = load_index(rows, 2 * row), load_index(rows, 2 * row + 1)
        for column in range(width):
            left, right = load_index(columns, 2 * column), load_index(columns, 2 * column + 1)
            for channel in range(0, depth, VECTOR_WIDTH):
                offset = (line * width + column) * depth + channel
                start = image * source_height * source_width * depth + channel
                total = zero
                if is_max and is_backward:
                    value = load(x, offset)
                    for i in range(top, bottom):
                        for j in range(i * source_width + left, i * source_width + right):
                            tap = start + j * depth
                            g = select_equal(load(y, tap), value, load(source, tap), zero)
                            total = total + g
                elif is_max:
                    total = splat(np.float32(-np.inf))
                    for i in range(top, bottom):
                        for j in range(i * source_width + left, i * source_width + right):
                            total = maximum(total, load(source, start + j * depth))
                elif is_backward:
                    for i in range(top, bottom):
                        for j in range(i * source_width + left, i * source_width + right):
                            total = total + load(source, start + j * depth) * splat(weights[j])
                else:
                    for i in range(top, bottom):
                        for j in range(i * source_width + left, i * source_width + right):
                            total = total + load(source, start + j * depth)
                    total = total * splat(weights[row * width + column])
                store_output(out, offset, total)


def _run_gather(
    x: Array, y: Array | None, g: Array | None, params: PoolParams, thread_count: int
) -> Array:
    is_backward, is_max = g is not None, params.mode == "max"
    out_shape = (*x.shape[:2], *params.out_size)
    result = allocate_feature_maps(x.shape if is_backward else out_shape)
    depth = result.shape[3]
    x_maps = to_channels_last(x if is_max or not is_backward else None, x.shape, thread_count)
    _gather(
        thread_count,
        _get_ranges(x.shape[2:], params)[is_backward],
        to_channels_last(g, out_shape, thread_count) if is_backward else x_maps,
        x_maps,
        EMPTY_ARRAY if y is None else to_channels_last(y, out_shape, thread_count),
        result.ravel(),
        len(x),
        depth,
        int(is_max),  # a job cannot hold a bool
        int(is_backward),
        thread_count,
    )
    return to_channels_first(result, x.shape[1])


def pool(x: Array, params: PoolParams, thread_count: int) -> Array:
    return _run_gather(x, None, None, params, thread_count)


def compute_pool_gradient(
    x: Array, y: Array | None, g: Array, params: PoolParams, thread_count: int
) -> Array:
    """Return the gradient of `x`. `y` is the output of max pooling, and None in other modes.

    Every value that ties for its window's maximum gets the whole gradient, as in Theano.
    """
    if (y is None) == (params.mode == "max"):
        raise ValueError(f"y is required in mode max only, and the mode is {params.mode}")
    return _run_gather(x, y, g, params, thread_count)
