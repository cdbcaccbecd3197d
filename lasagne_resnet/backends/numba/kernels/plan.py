"""A convolution's geometry as offset tables, so that one compiled kernel serves every shape.

Feature maps are (images, rows, columns, channels). A thread copies a *group* of images into a
zero-padded scratch array, and processes its *positions* a *block* at a time. A position is one
output pixel for the direct method. For Winograd's it is a 4x4 tile: of the output in the forward
pass, and of the input in the backward pass. A block is whole rows of positions, and row indices run
through the whole group.
"""

import functools
from typing import NamedTuple

import numpy as np
from numba import types

from .product import ROW_ALIGNMENT
from .simd import VECTOR_WIDTH
from .structs import define_struct

DIRECT_BLOCK_SIZE = 96  # positions
WINOGRAD_BLOCK_SIZES = (16**2, 24), (32**2, 16), (64**2, 24), (np.inf, 64)  # by inputs * outputs
MIN_DIRECT_BLOCK_SIZE, MIN_TILE_COUNT = 16, 8  # below those, threads split the channels
MAX_NARROW_CHANNEL_COUNT = 3  # such an input can be read channels first, without padding
TILE_STRIDE = 37 * VECTOR_WIDTH  # in Winograd's planes; odd, to spread them over the cache sets


class ConvParams(NamedTuple):
    """A convolution's stride, padding and dilation. Pairs are (rows, columns)."""

    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)
    extra_end_pad: tuple[int, int] = (0, 0)  # how much wider the padding is at the end


class Plan(NamedTuple):
    """One pass of a unit. Sizes, steps and offsets are in float32 elements."""

    is_winograd: int
    is_backward: int
    is_pointwise: int  # each input pixel is the window of one position
    group_size: int
    positions_per_image: int
    row_position_count: int
    block_count: int
    block_part_count: int  # threads that split an image's blocks; any others split the channels
    tap_count: int  # 0 for an identity unit, whose output is its input
    input_count: int  # the filters' channels, without padding
    output_count: int
    filter_depth: int  # input channels per tap, in the packed gradient
    filter_size: int  # of the packed filters
    filter_plane_size: int  # of one plane of U
    planes_size: int  # of one vector of channels in V
    product_count: int  # vector multiply-adds per position in one matrix product
    height: int
    width: int
    row_size: int
    channel_count: int  # per input pixel
    pixel_step: int  # in the padded scratch
    padded_row_size: int
    padded_size: int
    window_step: int  # between the windows of a row
    segment_depth: int  # consecutive elements in a window
    out_height: int
    out_width: int
    out_row_size: int
    out_channel_count: int
    dy_pixel_step: int  # in the scratch of the output's gradient
    dy_row_size: int
    dy_size: int
    block_size: int  # input elements per block
    out_block_size: int
    # Entry b of these five applies before block b, and so entry b + 1 after it.
    block_starts: np.ndarray  # in positions
    loaded_rows: np.ndarray  # the input rows that the earlier blocks read
    out_loaded_rows: np.ndarray
    finished_rows: np.ndarray  # the input rows that no later block touches
    out_finished_rows: np.ndarray
    row_offsets: np.ndarray  # where each input row starts in the padded scratch
    dy_row_offsets: np.ndarray  # and each row of the output's gradient in its own
    window_offsets: np.ndarray  # each position's window in the padded scratch
    row_window_offsets: np.ndarray  # the first of those in each row
    dy_offsets: np.ndarray  # each position in the scratch of the output's gradient
    output_offsets: np.ndarray  # and in the output
    tile_heights: np.ndarray  # each position's extent within the image
    tile_widths: np.ndarray
    tap_offsets: np.ndarray  # each (tap, channel), from a window's start
    segment_offsets: np.ndarray  # the first of every `segment_depth` of those
    vector_offsets: np.ndarray  # 0, VECTOR_WIDTH, 2 VECTOR_WIDTH, ...


view_plan = define_struct(Plan, types.intp)


class _Windows(NamedTuple):
    """The pixels of one feature map that each position touches. Pairs are (rows, columns)."""

    size: tuple[int, ...]  # of the feature map
    pixel_step: int
    span: tuple[int, ...]
    stride: tuple[int, ...]
    pad: tuple[int, ...] = (0, 0)


class _Buffer(NamedTuple):
    """The scratch array of one feature map. The fields are as in `Plan`."""

    row_size: int
    size: int
    loaded_rows: np.ndarray
    finished_rows: np.ndarray
    row_offsets: np.ndarray
    window_offsets: np.ndarray


def round_up_to_vector_width(element_count: int) -> int:
    return -(-element_count // VECTOR_WIDTH) * VECTOR_WIDTH


def get_output_size(
    size: tuple[int, ...], filter_size: tuple[int, ...], conv_params: ConvParams
) -> tuple[int, ...]:
    return tuple(
        (length + 2 * pad + extra_end_pad - dilation * (tap_count - 1) - 1) // stride + 1
        for length, tap_count, stride, pad, dilation, extra_end_pad in zip(
            size, filter_size, *conv_params
        )
    )


def _make_offset_grid(*axes: tuple[int, int]) -> np.ndarray:
    """Return all sums of index * step, for `axes` of (count, step), in row-major order."""
    offsets = (np.arange(count, dtype=np.intp) * step for count, step in axes)
    return functools.reduce(np.add.outer, offsets).ravel()


def _plan_buffer(
    windows: _Windows, grid: tuple[int, ...], group_size: int, block_rows: np.ndarray
) -> _Buffer:
    """`grid` is an image's rows and columns of positions. `block_rows` bounds each block's rows."""
    size, pixel_step, span, stride, pad = windows
    padded_height, padded_width = (
        max(length + start, (count - 1) * step + extent)
        for length, extent, step, start, count in zip(size, span, stride, pad, grid)
    )
    height, row_size = size[0], padded_width * pixel_step
    image_rows = _make_offset_grid((group_size, height), (grid[0], 0))
    tops = _make_offset_grid((group_size, 0), (grid[0], stride[0])) - pad[0]
    first_rows, end_rows = (image_rows + np.clip(t, 0, height) for t in (tops, tops + span[0]))
    finished_rows = np.append(first_rows, group_size * height)[block_rows]
    loaded_rows = np.maximum(np.append(0, end_rows)[block_rows], finished_rows)
    if span[0] <= stride[0] and padded_height == height and not pad[0]:
        # No row outlives its block, so every block reuses the same memory, and it stays cached.
        rows = np.arange(group_size * height) - np.repeat(finished_rows[:-1], np.diff(loaded_rows))
        window_rows, row_count = rows[first_rows], int(rows.max()) + 1
    else:
        rows = _make_offset_grid((group_size, padded_height), (height, 1)) + pad[0]
        window_rows = _make_offset_grid((group_size, padded_height), (grid[0], stride[0]))
        row_count = group_size * padded_height
    columns = _make_offset_grid((grid[1], stride[1] * pixel_step))
    return _Buffer(
        row_size,
        row_count * row_size,
        loaded_rows,
        finished_rows,
        rows * row_size + pad[1] * pixel_step,
        np.add.outer(window_rows * row_size, columns).ravel(),
    )


def _count_tiles(size: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-length // 4) for length in size)


def _choose_block_size(is_winograd: bool, pair_count: int) -> int:
    """Return the positions in a block. Filters that exceed the cache are read once per block."""
    if not is_winograd:
        return DIRECT_BLOCK_SIZE
    return next(size for max_count, size in WINOGRAD_BLOCK_SIZES if pair_count <= max_count)


def _spread_pixels(channel_count: int) -> int:
    """Return a pixel step that maps one channel of consecutive pixels to different cache sets."""
    return channel_count + VECTOR_WIDTH * (channel_count % (4 * VECTOR_WIDTH) == 0)


def make_plan(
    image_shape: tuple[int, int, int],
    filter_shape: tuple[int, int, int, int],
    conv_params: ConvParams,
    is_identity: bool,
    is_backward: bool,
    part_count: int,
) -> Plan:
    """`image_shape` is (rows, columns, channels with padding). `filter_shape` is Lasagne's.

    `part_count` is the number of threads for each image.
    """
    (height, width, channel_count), size = image_shape, image_shape[:2]
    (output_count, input_count), filter_size = filter_shape[:2], filter_shape[2:]
    stride, pad, dilation, _ = conv_params
    output_count = input_count if is_identity else output_count
    out_height, out_width = out_size = get_output_size(size, filter_size, conv_params)
    out_channel_count = round_up_to_vector_width(output_count)
    tile_grid = _count_tiles(size if is_backward else out_size)
    is_winograd = (
        (filter_size, stride, dilation) == ((3, 3), (1, 1), (1, 1))
        and input_count > MAX_NARROW_CHANNEL_COUNT
        and max(pad) <= 2
        and 6 * tile_grid[0] * tile_grid[1] <= out_height * out_width  # 2/3 of the products at most
    )
    has_products = not is_identity and output_count > 0
    pixel_step, dy_pixel_step = (
        _spread_pixels(count) if has_products else count
        for count in (channel_count, out_channel_count)
    )
    if not is_winograd:
        grid, tile_size = out_size, 1
        span = tuple((count - 1) * step + 1 for count, step in zip(filter_size, dilation))
        inputs = _Windows(size, pixel_step, span, stride, pad)
        outputs = _Windows(out_size, dy_pixel_step, (1, 1), (1, 1))
    else:
        grid, tile_size = tile_grid, 4
        inputs = _Windows(size, pixel_step, (4, 4), (4, 4))
        outputs = _Windows(out_size, dy_pixel_step, (4, 4), (4, 4))
        if is_backward:
            outputs = outputs._replace(span=(6, 6), pad=(2 - pad[0], 2 - pad[1]))
        else:
            inputs = inputs._replace(span=(6, 6), pad=pad)

    pair_count, positions_per_image = channel_count * out_channel_count, grid[0] * grid[1]
    block_size = _choose_block_size(is_winograd, pair_count)
    # Threads that split the blocks all read the filters. The others all load the input.
    is_wide = has_products and out_channel_count > 2 * positions_per_image
    block_part_count = max(1, part_count // (out_channel_count // VECTOR_WIDTH if is_wide else 1))
    if block_part_count > 1:
        min_block_size = MIN_TILE_COUNT if is_winograd else MIN_DIRECT_BLOCK_SIZE
        block_size = min(block_size, max(positions_per_image // block_part_count, min_block_size))
    group_size = 1 if part_count > 1 else max(1, round(block_size / positions_per_image))
    block_count = min(max(1, round(positions_per_image / block_size)), grid[0])
    block_rows = np.arange(block_count + 1) * group_size * grid[0] // block_count
    a, dy = (_plan_buffer(windows, grid, group_size, block_rows) for windows in (inputs, outputs))

    def make_position_table(image_step: int, row_step: int, column_step: int) -> np.ndarray:
        steps = tile_size * row_step, tile_size * column_step
        return _make_offset_grid((group_size, image_step), *zip(grid, steps))

    tap_offsets = _make_offset_grid(
        (filter_size[0], dilation[0] * a.row_size),
        (filter_size[1], dilation[1] * pixel_step),
        (input_count, 1),
    )
    segment_depth = input_count * (filter_size[1] if dilation[1] * pixel_step == input_count else 1)
    tap_count = 0 if is_identity else filter_size[0] * filter_size[1]
    tiled_height, tiled_width = size if is_backward else out_size
    max_tile_count = int(np.diff(block_rows).max()) * grid[1]
    filter_plane_size = pair_count + VECTOR_WIDTH  # padded to spread the planes over cache sets
    out_row_size = out_width * out_channel_count
    packed_channel_count = round_up_to_vector_width(input_count)
    return Plan(
        is_winograd=is_winograd,
        is_backward=is_backward,
        is_pointwise=filter_size == (1, 1) and conv_params == ConvParams(dilation=dilation),
        group_size=group_size,
        positions_per_image=positions_per_image,
        row_position_count=grid[1],
        block_count=block_count,
        block_part_count=min(block_part_count, block_count),
        tap_count=tap_count,
        input_count=input_count,
        output_count=output_count,
        filter_depth=channel_count if is_winograd else input_count,
        filter_size=(
            36 * filter_plane_size
            if is_winograd
            else tap_count * packed_channel_count * out_channel_count
        ),
        filter_plane_size=filter_plane_size,
        planes_size=-(-max_tile_count // ROW_ALIGNMENT) * ROW_ALIGNMENT * TILE_STRIDE,
        product_count=(36 if is_winograd else tap_count)
        * input_count
        * out_channel_count
        // VECTOR_WIDTH,
        height=height,
        width=width,
        row_size=width * channel_count,
        channel_count=channel_count,
        pixel_step=pixel_step,
        padded_row_size=a.row_size,
        padded_size=a.size,
        window_step=stride[1] * pixel_step,
        segment_depth=segment_depth,
        out_height=out_height,
        out_width=out_width,
        out_row_size=out_row_size,
        out_channel_count=out_channel_count,
        dy_pixel_step=dy_pixel_step,
        dy_row_size=dy.row_size,
        dy_size=dy.size,
        block_size=int(np.diff(a.loaded_rows).max()) * width * channel_count,
        out_block_size=int(np.diff(dy.loaded_rows).max()) * out_row_size,
        block_starts=block_rows * grid[1],
        loaded_rows=a.loaded_rows,
        out_loaded_rows=dy.loaded_rows,
        finished_rows=a.finished_rows,
        out_finished_rows=dy.finished_rows,
        row_offsets=a.row_offsets,
        dy_row_offsets=dy.row_offsets,
        window_offsets=a.window_offsets,
        row_window_offsets=a.window_offsets[:: grid[1]].copy(),
        dy_offsets=dy.window_offsets,
        output_offsets=make_position_table(
            out_height * out_row_size, out_row_size, out_channel_count
        ),
        tile_heights=np.minimum(tiled_height - make_position_table(0, 1, 0), tile_size),
        tile_widths=np.minimum(tiled_width - make_position_table(0, 0, 1), tile_size),
        tap_offsets=tap_offsets,
        segment_offsets=tap_offsets[::segment_depth].copy(),
        vector_offsets=_make_offset_grid((len(tap_offsets), VECTOR_WIDTH)),
    )
