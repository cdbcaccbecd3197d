"""Per-image scaling and summation of feature maps, as in squeeze-and-excitation."""

from typing import Any

import numpy as np

from .feature_maps import EMPTY_ARRAY, allocate_feature_maps, to_channels_first, to_channels_last
from .plan import round_up_to_vector_width
from .prefetching import store_output
from .simd import VECTOR_WIDTH, load, store
from .threads import ParallelKernel, split_range

Array = np.ndarray


@ParallelKernel
def _scale_and_sum(job: Any, thread: int) -> None:
    x, factors, shifts, other, out, sums, thread_count = job[0]
    image_count, channel_count = sums.shape
    size = len(x) // image_count
    first_image, end_image = split_range(image_count, thread, thread_count)
    for image in range(first_image, end_image):
        factor, shift, total = factors[image], shifts[image], sums[image]
        c = 0
        for offset in range(image * size, (image + 1) * size, VECTOR_WIDTH):
            value = load(x, offset)
            store(total, c, load(total, c) + (value * load(other, offset) if len(other) else value))
            if len(out):
                store_output(out, offset, value * load(factor, c) + load(shift, c))
            c = c + VECTOR_WIDTH if c + VECTOR_WIDTH < channel_count else 0


def scale_and_sum(
    x: Array, factor: Array | None, shift: Array | None, other: Array | None, thread_count: int
) -> tuple[Array, Array]:
    """Return x * factor + shift, and the sums of x * other over the pixels.

    `factor` and `shift` are (images, channels). None omits that operand.
    """
    if x.ndim != 4 or 0 in x.shape:
        raise ValueError(f"expected (images, channels, rows, columns), not {x.shape}")
    (image_count, channel_count), pixel_stride = x.shape[:2], round_up_to_vector_width(x.shape[1])
    factors, shifts, sums = np.zeros((3, image_count, pixel_stride), np.float32)
    for table, values, identity in (factors, factor, 1), (shifts, shift, 0):
        if values is not None and values.shape != (image_count, channel_count):
            raise ValueError(f"Input dimension mis-match: {values.shape} for input shape {x.shape}")
        table[:, :channel_count] = identity if values is None else values
    has_output = factor is not None or shift is not None
    out = allocate_feature_maps(x.shape) if has_output else EMPTY_ARRAY
    feature_maps, other_feature_maps = (
        to_channels_last(tensor, x.shape, thread_count) for tensor in (x, other)
    )
    _scale_and_sum(
        thread_count,
        feature_maps,
        factors,
        shifts,
        other_feature_maps,
        out.ravel(),
        sums,
        thread_count,
    )
    return to_channels_first(out, channel_count) if has_output else x, sums[:, :channel_count]
