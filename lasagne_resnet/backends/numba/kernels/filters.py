"""Packs Lasagne's (outputs, inputs, taps) as (outputs / VECTOR_WIDTH, taps, inputs, VECTOR_WIDTH).

For Winograd's method, the packed filters are U. For the backward pass, inputs and outputs are
exchanged.
"""

from typing import Any

from . import winograd
from .jit import kernel
from .plan import Plan, view_plan
from .scratch import Scratch
from .simd import VECTOR_WIDTH, get_pointer, load, splat, store
from .threads import ParallelKernel, split_range

BLOCK_DEPTH = 8  # input channels that are transposed together, within the L1 cache


@kernel
def pack_filters(
    plan: Plan, W: Any, packed: Any, scratch: Scratch, part: int, part_count: int
) -> None:
    """Pack every `part_count`-th vector of outputs, from number `part`."""
    tap_count, tap_step = plan.tap_count, 1
    output_count, output_step = plan.output_count, plan.input_count * tap_count
    input_count, input_step = plan.input_count, tap_count
    if plan.is_backward:
        output_count, input_count = input_count, output_count
        output_step, input_step = input_step, output_step
    depth = -(-input_count // VECTOR_WIDTH) * VECTOR_WIDTH if plan.is_winograd else input_count
    if plan.is_backward and plan.is_winograd:  # flipped
        W, tap_step = get_pointer(W, tap_count - 1), -1
    for first in range(part * VECTOR_WIDTH, output_count, part_count * VECTOR_WIDTH):
        panel = get_pointer(packed, first * tap_count * depth)
        panel = scratch.temporary if plan.is_winograd else panel
        for c in range(depth):
            lane_count = min(output_count - first, VECTOR_WIDTH) if c < input_count else 0
            for tap in range(tap_count):
                vector = get_pointer(panel, (tap * depth + c) * VECTOR_WIDTH)
                source = get_pointer(W, first * output_step + c * input_step + tap * tap_step)
                if lane_count == VECTOR_WIDTH:  # a fixed count, which LLVM unrolls
                    for k in range(VECTOR_WIDTH):
                        vector[k] = source[k * output_step]
                else:
                    store(vector, 0, splat(0.0))
                    for k in range(lane_count):
                        vector[k] = source[k * output_step]
        if plan.is_winograd:
            U = get_pointer(packed, first * depth)
            winograd.transform_filters(plan, panel, U, depth * VECTOR_WIDTH)


@ParallelKernel
def reduce_gradients(job: Any, thread: int) -> None:
    """dW = the sum of the chunks' packed gradients, always added in the same order."""
    plan_address, chunk_gradients, dW, thread_count = job[0]
    plan = view_plan(plan_address)
    tap_count, depth, total = plan.tap_count, plan.filter_depth, get_pointer(chunk_gradients, 0)
    (chunk_count, chunk_size), filter_size = chunk_gradients.shape, plan.input_count * tap_count
    panel_count, block_count = -(-plan.output_count // VECTOR_WIDTH), -(-depth // BLOCK_DEPTH)
    first_block, end_block = split_range(panel_count * block_count, thread, thread_count)
    for block in range(first_block, end_block):
        first, first_input = block // block_count * VECTOR_WIDTH, block % block_count * BLOCK_DEPTH
        input_count = min(BLOCK_DEPTH, plan.input_count - first_input)
        start = first * tap_count * depth + first_input * VECTOR_WIDTH
        for tap in range(tap_count):
            for c in range(input_count):
                i = start + (tap * depth + c) * VECTOR_WIDTH
                value = load(total, i)
                for chunk in range(1, chunk_count):
                    value = value + load(total, chunk * chunk_size + i)
                store(total, i, value)
        for k in range(min(VECTOR_WIDTH, plan.output_count - first)):
            source = get_pointer(total, start + k)
            row = get_pointer(dW, (first + k) * filter_size + first_input * tap_count)
            for tap in range(tap_count):
                for c in range(input_count):
                    row[c * tap_count + tap] = source[(tap * depth + c) * VECTOR_WIDTH]
