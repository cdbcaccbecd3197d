"""Convolution of any size and stride, as matrix products whose operands are found through tables.

With p running over the output positions, and w over the (tap, channel) pairs of a window:

    y[p, k]      = sum over w of a[i(p, w)] * W[w, k]
    dW[w, k]     = sum over p of a[i(p, w)] * dy[p, k]
    da[i(p, w)] += sum over k of dy[p, k] * W[w, k]

where i(p, w) = window_offsets[p] + tap_offsets[w].

Filters are (outputs / VECTOR_WIDTH, taps, inputs, VECTOR_WIDTH).
"""

from typing import Any

from .jit import kernel
from .plan import Plan
from .product import get_prefetch_step, multiply, multiply_strided
from .scratch import Scratch
from .simd import VECTOR_WIDTH, forbid_inlining, get_pointer


@kernel
def forward(
    plan: Plan, first: int, end: int, channels: Any, W: Any, y: Any, scratch: Scratch, queue: Any
) -> None:
    """Compute output positions `first` to `end` of y, in a range of `channels`."""
    forbid_inlining()
    depth = plan.tap_count * plan.input_count
    a = scratch.a, get_pointer(plan.window_offsets, first), plan.segment_offsets, 1
    next_b = depth * VECTOR_WIDTH, get_prefetch_step(end - first)
    for k in range(channels[0], channels[1], VECTOR_WIDTH):
        b = get_pointer(W, k * depth), plan.segment_depth * VECTOR_WIDTH, VECTOR_WIDTH, *next_b
        out_rows = get_pointer(plan.output_offsets, first)
        shape = end - first, depth // plan.segment_depth, plan.segment_depth, 0
        multiply((get_pointer(y, k), out_rows), a, b, shape, False, queue)


@kernel
def add_filter_gradient(
    plan: Plan, first: int, end: int, dW: Any, accumulate: bool, scratch: Scratch, queue: Any
) -> None:
    """Add output positions `first` to `end` to dW. Each row of them is a segment."""
    forbid_inlining()
    row_count, first_row = plan.tap_count * plan.input_count, first // plan.row_position_count
    a = (
        scratch.a,
        plan.tap_offsets,
        get_pointer(plan.row_window_offsets, first_row),
        plan.window_step,
    )
    dy_rows = get_pointer(plan.dy_row_offsets, first_row)
    for k in range(0, plan.out_channel_count, VECTOR_WIDTH):
        out = get_pointer(dW, k * row_count), plan.vector_offsets
        b = get_pointer(scratch.dy, k), dy_rows, plan.dy_pixel_step
        shape = row_count, (end - first) // plan.row_position_count, plan.row_position_count, 0
        multiply_strided(out, a, b, shape, accumulate, queue)


@kernel
def add_input_gradient(
    plan: Plan, first: int, end: int, W: Any, scratch: Scratch, queue: Any
) -> None:
    """Add output positions `first` to `end` to da. `W` is transposed."""
    forbid_inlining()
    dy, depth = (scratch.dy, get_pointer(plan.dy_offsets, first), 0, 1), plan.output_count
    window_offsets = get_pointer(plan.window_offsets, first)
    next_b = depth * VECTOR_WIDTH, get_prefetch_step(end - first)
    for c in range(0, plan.channel_count, VECTOR_WIDTH):
        for tap in range(plan.tap_count):
            da = get_pointer(scratch.da, plan.tap_offsets[tap * plan.input_count] + c)
            panel = get_pointer(W, (c * plan.tap_count + tap * VECTOR_WIDTH) * depth)
            b = panel, 0, VECTOR_WIDTH, *next_b
            shape = end - first, 1, depth, 0
            multiply((da, window_offsets), dy, b, shape, not plan.is_pointwise, queue)
