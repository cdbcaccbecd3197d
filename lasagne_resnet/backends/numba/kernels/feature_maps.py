"""Converts between (images, channels, rows, columns) and a padded, channels-last layout."""

import math
from typing import Any

import numpy as np

from . import buffers
from .plan import round_up_to_vector_width
from .simd import VECTOR_WIDTH, get_pointer, load, splat, store, to_pointer
from .strided import MIN_KERNEL_SIZE, copy_array
from .threads import ParallelKernel, run_queued_jobs, split_range

Array = np.ndarray
Shape = tuple[int, ...]
EMPTY_ARRAY = np.empty(0, np.float32)


def get_padded_shape(shape: Shape) -> Shape:
    return shape[0], *shape[2:], round_up_to_vector_width(shape[1])


def allocate_feature_maps(shape: Shape) -> Array:
    return buffers.acquire_kernel_buffer(get_padded_shape(shape))


def find_padded_buffer(tensor: Array) -> Array | None:
    """Return the flat buffer of which `tensor` is a `to_channels_first` view, if there is one.

    Its padding may hold any values: no kernel mixes those with the other channels.
    """
    buffer, shape = tensor.base, get_padded_shape(tensor.shape)
    if not isinstance(buffer, Array) or buffer.size != math.prod(shape) or not buffer.flags.carray:
        return None
    view = to_channels_first(buffer.reshape(shape), tensor.shape[1])
    return buffer.ravel() if view.__array_interface__ == tensor.__array_interface__ else None


def flatten(tensor: Array) -> Array:
    """Return `tensor` flat, aligned and writable, as kernels take it. Copy it only if needed."""
    if tensor.dtype != np.float32:
        raise ValueError(f"expected float32, got {tensor.dtype}")
    if tensor.flags.carray:
        return tensor.ravel()
    run_queued_jobs()
    return tensor.flatten()


def to_channels_first(feature_maps: Array, channel_count: int) -> Array:
    return feature_maps[..., :channel_count].transpose(0, 3, 1, 2)


@ParallelKernel
def _pad_channels(job: Any, thread: int) -> None:
    """Copy the source to `out`, whose last vector in each pixel is completed with zeros."""
    (address, strides, channel_count), out, thread_count = job[0]
    image_count, height, width, depth = out.shape
    line_count, is_vectorized = image_count * height, strides[3] == 1 and depth > VECTOR_WIDTH
    first_line, end_line = split_range(line_count, thread, thread_count)
    for line in range(first_line, end_line):
        line_address = address + 4 * (line // height * strides[0] + line % height * strides[1])
        for column in range(width):
            x = to_pointer(line_address + 4 * column * strides[2])
            pixel = get_pointer(out, (line * width + column) * depth)
            store(pixel, depth - VECTOR_WIDTH, splat(np.float32(0)))
            if is_vectorized:
                for channel in range(0, channel_count, VECTOR_WIDTH):
                    channel = min(channel, channel_count - VECTOR_WIDTH)
                    store(pixel, channel, load(x, channel))
            else:
                for channel in range(channel_count):
                    pixel[channel] = x[channel * strides[3]]


def to_channels_last(tensor: Array | None, shape: Shape, thread_count: int) -> Array:
    """Return `tensor` flat, with its channels last and padded. Copy it only if needed."""
    if tensor is None:
        return EMPTY_ARRAY
    if tensor.dtype != np.float32 or tensor.shape != shape:
        raise ValueError(f"expected float32 of shape {shape}, got {tensor.dtype} {tensor.shape}")
    view, channel_count = tensor.transpose(0, 2, 3, 1), shape[1]
    pixel_stride = round_up_to_vector_width(channel_count)
    if channel_count == pixel_stride and view.flags.carray:
        return view.ravel()
    if channel_count < pixel_stride and (buffer := find_padded_buffer(tensor)) is not None:
        return buffer
    feature_maps = buffers.acquire_buffer((*view.shape[:3], pixel_stride))
    if channel_count == pixel_stride:
        copy_array(feature_maps, view, thread_count)
    elif view.size < MIN_KERNEL_SIZE or not view.flags.aligned:
        feature_maps[..., :channel_count], feature_maps[..., channel_count:] = view, 0
    else:
        source = view.ctypes.data, tuple(stride // 4 for stride in view.strides), channel_count
        _pad_channels(thread_count, source, feature_maps, thread_count)
    return feature_maps.ravel()
