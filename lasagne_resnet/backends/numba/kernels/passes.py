"""A unit's forward and backward passes. Threads claim chunks, and process them by blocks.

Each row is loaded just before the first block that needs it and finished just after the last,
so it passes through memory once.
"""

from typing import Any

from . import direct, rows, winograd
from .chunks import claim_chunk
from .filters import pack_filters
from .jit import inline
from .plan import Plan, view_plan
from .prefetching import allocate_queue, fill_queue, get_prefetch_range, get_store_prefetch_range
from .product import PRODUCTS_PER_PREFETCH
from .scratch import Scratch, view_scratch
from .simd import FLUSH_DENORMALS, get_pointer, swap_float_mode
from .threads import ParallelKernel


@inline
def _get_range(bounds: Any, block: int, limit: int) -> tuple[int, int]:
    """Return a block's range in a table of `Plan`, clipped for a partial group."""
    return min(bounds[block], limit), min(bounds[block + 1], limit)


@inline
def _get_packed_filters(plan: Plan, W: Any, is_packed: int, scratch: Scratch) -> Any:
    """A private copy of small filters is faster than reading another core's cache."""
    if is_packed:
        return get_pointer(W, 0)
    pack_filters(plan, get_pointer(W, 0), scratch.filters, scratch, is_packed, 1 - is_packed)
    return scratch.filters


@ParallelKernel
def pack(job: Any, thread: int) -> None:
    """Pack the filters `W` for all threads."""
    addresses, W, packed = job[0]
    plan, scratch = view_plan(addresses[0]), view_scratch(addresses[1 + thread])
    pack_filters(
        plan, get_pointer(W, 0), get_pointer(packed, 0), scratch, thread, len(addresses) - 1
    )


@ParallelKernel
def forward(job: Any, thread: int) -> None:
    """Fill y, `activations` and each chunk's row of `totals`; the last two may be empty."""
    addresses, chunks, counters, operands, W, is_packed, addend, activations, y, totals = job[0]
    source = rows.Source(*operands)
    plan, scratch = view_plan(addresses[0]), view_scratch(addresses[1 + thread])
    mode, queue = swap_float_mode(FLUSH_DENORMALS), allocate_queue()
    filters = _get_packed_filters(plan, W, is_packed, scratch)
    chunk = claim_chunk(counters, thread)
    while chunk >= 0:
        ranges = get_pointer(chunks, chunk * chunks.shape[1])
        channels, sums = (ranges[4], ranges[5]), get_pointer(totals, chunk * totals.shape[1])
        saved_activations = activations[:0] if channels[0] else activations  # by one thread
        for image in range(ranges[0], ranges[1], plan.group_size):
            image_count = min(plan.group_size, ranges[1] - image)
            start = image * plan.height * plan.row_size
            out_start = image * plan.out_height * plan.out_row_size
            group_y = get_pointer(y, out_start)
            for block in range(ranges[2], ranges[3]):
                first, end = _get_range(
                    plan.block_starts, block, image_count * plan.positions_per_image
                )
                first_row, end_row = _get_range(plan.loaded_rows, block, image_count * plan.height)
                if block == ranges[2]:  # another thread may have the previous block
                    first_row = plan.finished_rows[block]
                rows.apply_activation(
                    plan, source, start, first_row, end_row, scratch.a, saved_activations
                )
                first_out_row, end_out_row = _get_range(
                    plan.out_finished_rows, block, image_count * plan.out_height
                )
                offset, size = start + end_row * plan.row_size, plan.block_size
                out_offset = out_start + first_out_row * plan.out_row_size
                out_size = (end_out_row - first_out_row) * plan.out_row_size
                # The direct method writes y during its product, so that is the next block's.
                y_offset = out_offset if plan.is_winograd else out_offset + out_size
                prefetch_ranges = (
                    get_prefetch_range(source.x, offset, size),
                    get_prefetch_range(source.residual, offset, size),
                    get_prefetch_range(y, y_offset, out_size),
                    get_prefetch_range(addend, out_offset, out_size),
                    get_store_prefetch_range(saved_activations, offset, size),
                )
                product_count = (end - first) * plan.product_count
                fill_queue(queue, prefetch_ranges, product_count // PRODUCTS_PER_PREFETCH)
                if plan.is_winograd:
                    winograd.forward(plan, first, end, channels, filters, group_y, scratch, queue)
                elif plan.tap_count:
                    direct.forward(plan, first, end, channels, filters, group_y, scratch, queue)
                new_rows = get_pointer(y, out_offset) if plan.tap_count else scratch.a
                if len(addend):
                    rows.add_rows(
                        plan, new_rows, get_pointer(addend, out_offset), out_size, channels
                    )
                if len(totals):
                    rows.add_moments(plan, new_rows, out_size, channels, sums, scratch.temporary)
        chunk = claim_chunk(counters, thread)
    swap_float_mode(mode)


@ParallelKernel
def backward(job: Any, thread: int) -> None:
    """Fill dz with each chunk's row of `totals`, and its row of dW. dz and dW may be empty."""
    addresses, chunks, counters, operands, W, is_packed = job[0][:6]
    source, gradient = rows.Source(*operands), rows.Gradient(*job[0][6:11])
    d_activations, dz, dW, totals = job[0][11:]
    plan, scratch = view_plan(addresses[0]), view_scratch(addresses[1 + thread])
    mode, queue = swap_float_mode(FLUSH_DENORMALS), allocate_queue()
    needs_dz, needs_dW, empty_array = len(dz) > 0, dW.shape[1] > 0, dz[:0]
    filters = _get_packed_filters(plan, W, is_packed, scratch)
    chunk = claim_chunk(counters, thread)
    while chunk >= 0:
        first_image, end_image = chunks[chunk, 0], chunks[chunk, 1]
        chunk_dW = get_pointer(dW, chunk * dW.shape[1])
        sums = get_pointer(totals, chunk * totals.shape[1])
        for image in range(first_image, end_image, plan.group_size):
            image_count = min(plan.group_size, end_image - image)
            start = image * plan.height * plan.row_size
            out_start = image * plan.out_height * plan.out_row_size
            for block in range(plan.block_count):
                first, end = _get_range(
                    plan.block_starts, block, image_count * plan.positions_per_image
                )
                first_row, end_row = _get_range(plan.loaded_rows, block, image_count * plan.height)
                finished_rows = _get_range(plan.finished_rows, block, image_count * plan.height)
                out_rows = _get_range(plan.out_loaded_rows, block, image_count * plan.out_height)
                rows.load_gradient(plan, gradient, out_start, out_rows, scratch.dy)
                if needs_dW:
                    rows.apply_activation(
                        plan, source, start, first_row, end_row, scratch.a, empty_array
                    )
                offset, size = start + end_row * plan.row_size, plan.block_size
                dz_offset = start + finished_rows[0] * plan.row_size
                out_offset, out_size = (
                    out_start + out_rows[1] * plan.out_row_size,
                    plan.out_block_size,
                )
                prefetch_ranges = (
                    get_prefetch_range(gradient.g, out_offset, out_size),
                    get_prefetch_range(gradient.y, out_offset, out_size),
                    get_prefetch_range(source.x, offset, size),
                    get_prefetch_range(source.residual, offset, size),
                    get_prefetch_range(d_activations, dz_offset, size),
                    get_prefetch_range(gradient.d_summed, out_offset, out_size),
                    get_store_prefetch_range(dz, dz_offset, size),
                    get_store_prefetch_range(gradient.d_addend, out_offset, out_size),
                )
                product_count = (end - first) * plan.product_count * (needs_dz + needs_dW)
                fill_queue(queue, prefetch_ranges, product_count // PRODUCTS_PER_PREFETCH)
                accumulate = image > first_image or block > 0
                if plan.is_winograd:
                    winograd.backward(
                        plan, first, end, filters, needs_dz, needs_dW, accumulate, scratch, queue
                    )
                elif plan.tap_count:
                    if needs_dW:
                        direct.add_filter_gradient(
                            plan, first, end, chunk_dW, accumulate, scratch, queue
                        )
                    if needs_dz:
                        if not plan.is_pointwise:
                            rows.clear_rows(plan, first_row, end_row, scratch.da)
                        direct.add_input_gradient(plan, first, end, filters, scratch, queue)
                if needs_dz:
                    rows.backpropagate_activation(
                        plan, source, start, finished_rows, scratch, d_activations, dz, sums
                    )
        if plan.is_winograd and needs_dW:
            winograd.restore_filters(plan, scratch.dU, chunk_dW)
        chunk = claim_chunk(counters, thread)
    swap_float_mode(mode)
