"""3x3 convolution by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

After Lavin and Gray, arXiv 1509.09308. For a 6x6 patch d, a filter g and a 4x4 tile y:

    V = B' d B     U = G g G'     M = sum over input channels of V * U     y = A' M A

    B' = 4  0 -5  0  1  0      G =  6  0  0  / 24      A' = 1  1  1  1  1  0
         0 -4 -4  1  1  0          -4 -4 -4                 0  1 -1  2 -2  0
         0  4 -4 -1  1  0          -4  4 -4                 0  1  1  4  4  0
         0 -2 -1  2  1  0           1  2  4                 0  1 -1  8 -8  1
         0  2 -1 -2  1  0           1 -2  4
         0  4  0 -5  0  1           0  0 24

The sum is a matrix product for each of the 36 positions, which are called planes here.

In the backward pass, da is the same convolution of dy, with the filters flipped and transposed. As
<a, da> is linear in those filters, its V also gives their gradient: dU = sum over tiles of
(A a A') * V, and dg = G' dU G.

V and A a A' are (channels / VECTOR_WIDTH, tiles, 37, VECTOR_WIDTH), with the planes in slots 1 to
36. Each plane of M replaces the slot before it in V, which is dead and still in the cache.
U is (36, outputs / VECTOR_WIDTH, inputs, VECTOR_WIDTH).
"""

from typing import Any

import numpy as np

from . import transforms
from .jit import inline, kernel
from .plan import TILE_STRIDE, Plan
from .product import get_prefetch_step, multiply
from .scratch import Scratch
from .simd import LANES, VECTOR_WIDTH, forbid_inlining, get_pointer, load, prefetch, store


@inline
def _get_planes(plan: Plan, planes: Any, tile: int, c: int, first_slot: int) -> Any:
    """Return the 6x6 planes of channel `c` as an operand of a transform."""
    vector, lane = c // VECTOR_WIDTH, c % VECTOR_WIDTH
    offset = vector * plan.planes_size + tile * TILE_STRIDE + first_slot * VECTOR_WIDTH + lane
    return get_pointer(planes, offset), 6 * VECTOR_WIDTH, VECTOR_WIDTH


@inline
def _prefetch_next_tile(planes: Any, lane: int) -> None:
    """Spread the L1 misses, or the first `LANES` channels of a vector would take them all."""
    for offset in range(0, 36 * LANES, VECTOR_WIDTH):
        prefetch(planes[0], TILE_STRIDE - lane + 36 * lane + offset)


@kernel
def _transform_patches(
    plan: Plan, source: Any, tile_count: int, channel_count: int, V: Any
) -> None:
    """V = B' d B. `source` is (pointer, tile offsets, row step, pixel step)."""
    forbid_inlining()
    feature_maps, offsets, row_step, pixel_step = source
    for c in range(0, channel_count, VECTOR_WIDTH):
        for i in range(0, tile_count * VECTOR_WIDTH, LANES):
            tile, lane = i // VECTOR_WIDTH, i % VECTOR_WIDTH
            patch = get_pointer(feature_maps, offsets[tile] + c + lane), row_step, pixel_step
            planes = _get_planes(plan, V, tile, c + lane, 1)
            _prefetch_next_tile(planes, lane)
            transforms.transform_patch(patch, planes)


@kernel
def _transform_tiles(plan: Plan, a: Any, offsets: Any, tile_count: int, out: Any) -> None:
    """out = A a A'"""
    forbid_inlining()
    for c in range(0, plan.channel_count, VECTOR_WIDTH):
        for i in range(0, tile_count * VECTOR_WIDTH, LANES):
            tile, lane = i // VECTOR_WIDTH, i % VECTOR_WIDTH
            source = get_pointer(a, offsets[tile] + c + lane), plan.padded_row_size, plan.pixel_step
            planes = _get_planes(plan, out, tile, c + lane, 1)
            _prefetch_next_tile(planes, lane)
            transforms.transform_tile(source, planes)


@kernel
def _restore_tiles(
    plan: Plan, first: int, end: int, channels: Any, scratch: Scratch, destination: Any
) -> None:
    """y = A' M A. `destination` is (pointer, tile offsets, row step, pixel step)."""
    forbid_inlining()
    feature_maps, offsets, row_step, pixel_step = destination
    for c in range(channels[0], channels[1], VECTOR_WIDTH):
        for tile in range(first, end):
            height, width = plan.tile_heights[tile], plan.tile_widths[tile]
            is_partial, y = height + width < 8, get_pointer(feature_maps, offsets[tile] + c)
            out = scratch.temporary if is_partial else y
            steps = (4 * VECTOR_WIDTH, VECTOR_WIDTH) if is_partial else (row_step, pixel_step)
            for lane in range(0, VECTOR_WIDTH, LANES):
                M = _get_planes(plan, scratch.V, tile - first, c + lane, 0)
                _prefetch_next_tile(M, lane)
                transforms.restore_tile(M, (get_pointer(out, lane), steps[0], steps[1]))
            for i in range(height if is_partial else 0):
                for j in range(width):
                    store(y, i * row_step + j * pixel_step, load(out, (4 * i + j) * VECTOR_WIDTH))


@inline
def _get_shape(row_count: int, depth: int) -> tuple[int, int, int, int]:
    """The segments have a constant depth, so that LLVM unrolls them."""
    return row_count, depth // VECTOR_WIDTH, VECTOR_WIDTH, depth % VECTOR_WIDTH


@inline
def _multiply(
    plan: Plan, V: Any, U: Any, plane: int, tile_count: int, depth: int, channels: Any, queue: Any
) -> None:
    """M[tile, k] = sum over c < `depth` of V[tile, c] * U[c, k], for k in a range of `channels`."""
    panel_depth = -(-depth // VECTOR_WIDTH) * VECTOR_WIDTH
    next_b = panel_depth * VECTOR_WIDTH, get_prefetch_step(tile_count)
    a = get_pointer(V, (plane + 1) * VECTOR_WIDTH), TILE_STRIDE, plan.planes_size, 1
    for k in range(channels[0], channels[1], VECTOR_WIDTH):
        M = get_pointer(V, k // VECTOR_WIDTH * plan.planes_size + plane * VECTOR_WIDTH)
        panel = get_pointer(U, plane * plan.filter_plane_size + k * panel_depth)
        b = panel, VECTOR_WIDTH * VECTOR_WIDTH, VECTOR_WIDTH, *next_b
        multiply((M, TILE_STRIDE), a, b, _get_shape(tile_count, depth), False, queue)


@inline
def _accumulate(
    plan: Plan, scratch: Scratch, plane: int, tile_count: int, accumulate: bool, queue: Any
) -> None:
    """dU[c, k] (+)= sum over tiles of (A a A')[tile, c] * V[tile, k]"""
    slot, segment_step = (plane + 1) * VECTOR_WIDTH, VECTOR_WIDTH * TILE_STRIDE
    for k in range(0, plan.out_channel_count, VECTOR_WIDTH):
        b = (
            get_pointer(scratch.V, k // VECTOR_WIDTH * plan.planes_size + slot),
            segment_step,
            TILE_STRIDE,
        )
        panel = get_pointer(scratch.dU, plane * plan.filter_plane_size + k * plan.channel_count)
        for c in range(0, plan.input_count, VECTOR_WIDTH):
            a = get_pointer(scratch.tiles, c // VECTOR_WIDTH * plan.planes_size + slot)
            out = get_pointer(panel, c * VECTOR_WIDTH), VECTOR_WIDTH, VECTOR_WIDTH * VECTOR_WIDTH
            shape = _get_shape(min(VECTOR_WIDTH, plan.input_count - c), tile_count)
            multiply(out, (a, 1, segment_step, TILE_STRIDE), b, shape, accumulate, queue)


@kernel
def forward(
    plan: Plan, first: int, end: int, channels: Any, U: Any, y: Any, scratch: Scratch, queue: Any
) -> None:
    """Compute positions `first` to `end` of y, in a range of `channels`."""
    forbid_inlining()
    offsets = get_pointer(plan.window_offsets, first)
    source = scratch.a, offsets, plan.padded_row_size, plan.pixel_step
    _transform_patches(plan, source, end - first, plan.channel_count, scratch.V)
    for plane in range(36):
        _multiply(plan, scratch.V, U, plane, end - first, plan.input_count, channels, queue)
    destination = y, plan.output_offsets, plan.out_row_size, plan.out_channel_count
    _restore_tiles(plan, first, end, channels, scratch, destination)


@kernel
def backward(
    plan: Plan,
    first: int,
    end: int,
    U: Any,
    needs_input_gradient: bool,
    needs_filter_gradient: bool,
    accumulate: bool,
    scratch: Scratch,
    queue: Any,
) -> None:
    """Add positions `first` to `end` to dU, and overwrite their activations with da."""
    forbid_inlining()
    tile_count, channels = end - first, (np.intp(0), plan.channel_count)
    source = scratch.dy, get_pointer(plan.dy_offsets, first), plan.dy_row_size, plan.dy_pixel_step
    _transform_patches(plan, source, tile_count, plan.out_channel_count, scratch.V)
    if needs_filter_gradient:
        offsets = get_pointer(plan.window_offsets, first)
        _transform_tiles(plan, scratch.a, offsets, tile_count, scratch.tiles)
    for plane in range(36):
        if needs_filter_gradient:
            _accumulate(plan, scratch, plane, tile_count, accumulate, queue)
        if needs_input_gradient:
            _multiply(plan, scratch.V, U, plane, tile_count, plan.output_count, channels, queue)
    if needs_input_gradient:
        destination = scratch.da, plan.window_offsets, plan.padded_row_size, plan.pixel_step
        _restore_tiles(plan, first, end, channels, scratch, destination)


@kernel
def transform_filters(plan: Plan, g: Any, U: Any, size: int) -> None:
    """U = G g G', for one vector of outputs, whose taps in g are `size` elements apart."""
    forbid_inlining()
    step = plan.filter_plane_size
    for i in range(0, size, LANES):
        source = get_pointer(g, i), 3 * size, size
        transforms.transform_filter(source, (get_pointer(U, i), 6 * step, step))


@kernel
def restore_filters(plan: Plan, dU: Any, dg: Any) -> None:
    """dg = G' dU G, flipped back."""
    forbid_inlining()
    step, size = plan.filter_plane_size, plan.channel_count * VECTOR_WIDTH
    for panel in range(plan.out_channel_count // VECTOR_WIDTH):
        for i in range(0, size, LANES):
            source = get_pointer(dU, panel * size + i), 6 * step, step
            last_tap = get_pointer(dg, (9 * panel + 8) * size + i)
            transforms.restore_filter(source, (last_tap, -3 * size, -size))
