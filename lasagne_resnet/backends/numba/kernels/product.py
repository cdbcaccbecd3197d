"""The matrix product under every convolution, generated as LLVM IR for its caller's operands.

    out[row, :VECTOR_WIDTH] (+)= sum over d of a[row, d] * b[d, :VECTOR_WIDTH]

A *tile* of rows stays in registers while d runs through *segments* of evenly spaced elements. The
axes of rows and of segments are each a step or a table of offsets. LLVM folds constant steps into
the instructions.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import inline
from .prefetching import CACHE_LINE_BYTES, PREFETCH_COUNT, emit_prefetches
from .simd import (
    INTO_L1,
    INTO_L2,
    IR_REGISTER,
    LANES,
    VECTOR_WIDTH,
    emit_opaque,
    emit_ordered,
    emit_prefetch,
    emit_splat,
)

UNROLL_COUNT = 4
# AVX2 needs 10 of its 16 registers to hide the latency of two FMA ports, and has room for 12.
# With a table, each row takes an address register too.
STEP_HEIGHTS, TABLE_HEIGHTS = ((4, 8, 16), (4, 8)) if LANES == 16 else ((4, 5, 6), (4, 5, 6))
# With a step, the last tile may overrun the rows, up to a multiple of this.
ROW_ALIGNMENT = 16 if LANES == 16 else 4
# The vector multiply-adds of a full tile for each prefetch.
PRODUCTS_PER_PREFETCH = STEP_HEIGHTS[-1] * UNROLL_COUNT // PREFETCH_COUNT

_INDEX = ir.IntType(64)
_CURSOR_BIAS = 2 * VECTOR_WIDTH  # puts the offsets of b within one signed byte, for shorter code
_LANE_STARTS = range(0, VECTOR_WIDTH, LANES)


def _is_table(axis: Any) -> bool:
    return isinstance(axis.type, ir.PointerType)


def _get_offset(builder: Any, axis: Any, index: Any) -> Any:
    return builder.load(builder.gep(axis, [index])) if _is_table(axis) else builder.mul(axis, index)


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_signed("<", left, right), left, right)


def _count_tiles(row_count: int, heights: Sequence[int]) -> list[int]:
    """Return how many of each height cover `row_count`, as few and even as can be: 16 is 6+5+5."""
    counts = [0] * len(heights)
    while row_count > 0:
        tile_count = -(-row_count // heights[-1])
        height = min(height for height in heights if height * tile_count >= row_count)
        counts[heights.index(height)] += 1
        row_count -= height
    return counts


def _emit_tile_counts(builder: Any, row_count: Any, heights: Sequence[int]) -> list[Any]:
    """Look up `_count_tiles` for the last few tiles. The earlier ones have the full height."""
    full_height, limit = _INDEX(heights[-1]), 5 * heights[-1]
    excess = builder.sub(row_count, _emit_minimum(builder, row_count, _INDEX(limit - heights[-1])))
    full_count = builder.udiv(excess, full_height)
    index = builder.sub(row_count, builder.mul(full_count, full_height))
    counts = []
    for column in zip(*(_count_tiles(count, heights) for count in range(limit))):
        values = ir.Constant(ir.ArrayType(_INDEX, limit), column)
        table = cgutils.global_constant(builder, builder.module.get_unique_name("counts"), values)
        counts.append(builder.load(builder.gep(table, [_INDEX(0), index])))
    return [*counts[:-1], builder.add(counts[-1], full_count)]


def _locate_rows(builder: Any, operand: Any, first: Any, height: int, count: Any) -> Any:
    """Return a pointer and each row's offset. Rows past the `count` of a table repeat its last."""
    array, axis = operand[:2]
    if not _is_table(axis):
        array = emit_opaque(builder, builder.gep(array, [builder.mul(axis, first)]))
        return array, [builder.mul(axis, _INDEX(i)) for i in range(height)]
    rows = [builder.add(first, _INDEX(i)) for i in range(height)]
    if height == TABLE_HEIGHTS[0] or LANES == 16:  # `_count_tiles` overruns with no other
        rows = [_emit_minimum(builder, row, builder.sub(count, _INDEX(1))) for row in rows]
    return array, [_get_offset(builder, axis, row) for row in rows]


def _get_register_pointers(builder: Any, vector: Any) -> list[Any]:
    pointers = (builder.gep(vector, [_INDEX(lane)]) for lane in _LANE_STARTS)
    return [builder.bitcast(pointer, IR_REGISTER.as_pointer()) for pointer in pointers]


def _emit_tile(
    builder: Any,
    arguments: Sequence[Any],
    lookaheads: Any,  # the cursor and byte step of the next b, if any
    first_row: Any,
    height: int,
    has_constant_steps: bool,
) -> None:
    (
        out,
        a,
        (b, b_segments, b_step, *_),
        (row_count, segment_count, segment_depth, remainder),
    ) = (cgutils.unpack_tuple(builder, argument) for argument in arguments[:4])
    (a_segments, a_step), (accumulate, queue) = a[2:], arguments[4:]
    a_array, a_rows = _locate_rows(builder, a, first_row, height, row_count)
    zero = ir.Constant(IR_REGISTER, None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in _LANE_STARTS] for _ in a_rows]
    a_cursor, b_cursor = (cgutils.alloca_once(builder, b.type) for _ in range(2))

    def set_cursor(cursor: Any, pointer: Any, offset: Any, is_opaque: bool) -> None:
        pointer = builder.gep(pointer, [offset])
        builder.store(emit_opaque(builder, pointer) if is_opaque else pointer, cursor)

    def add_outer_product(ends_iteration: bool) -> None:
        column, b_pointer = builder.load(a_cursor), builder.load(b_cursor)
        vector = builder.gep(b_pointer, [_INDEX(-_CURSOR_BIAS)])
        registers = [builder.load(p, align=4) for p in _get_register_pointers(builder, vector)]
        for row, totals in zip(a_rows, sums):
            factor = emit_splat(builder, builder.load(builder.gep(column, [row])), IR_REGISTER)
            for register, total in zip(registers, totals):
                term = builder.fmul(factor, register, flags=["contract"])
                value = builder.fadd(builder.load(total), term, flags=["contract"])
                builder.store(emit_ordered(builder, value), total)  # any other order stalls
        set_cursor(a_cursor, column, a_step, ends_iteration or not has_constant_steps)
        set_cursor(b_cursor, b_pointer, b_step, ends_iteration or not has_constant_steps)

    def add_segment(index: Any, depth: Any) -> None:
        b_offset = builder.add(_get_offset(builder, b_segments, index), _INDEX(_CURSOR_BIAS))
        set_cursor(a_cursor, a_array, _get_offset(builder, a_segments, index), True)
        set_cursor(b_cursor, b, b_offset, True)
        with cgutils.for_range(builder, builder.udiv(depth, _INDEX(UNROLL_COUNT))):
            for step in range(UNROLL_COUNT):
                if step * PREFETCH_COUNT % UNROLL_COUNT < PREFETCH_COUNT:
                    prefetch()
                for cursor, byte_step in lookaheads if step == 1 else ():
                    address = emit_opaque(builder, builder.load(cursor))
                    emit_prefetch(builder, address, INTO_L2)
                    builder.store(builder.add(address, byte_step), cursor)
                add_outer_product(step == UNROLL_COUNT - 1)
        with cgutils.for_range(builder, builder.urem(depth, _INDEX(UNROLL_COUNT))):
            add_outer_product(True)

    for offset in out[2:]:
        next_out = builder.gep(out[0], [offset]), out[1]
        array, rows = _locate_rows(builder, next_out, first_row, height, row_count)
        for row in rows:
            emit_prefetch(builder, builder.gep(array, [row]), INTO_L1)
    with emit_prefetches(builder, queue) as prefetch:
        with cgutils.for_range(builder, segment_count) as loop:
            add_segment(loop.index, segment_depth)
        with builder.if_then(builder.icmp_signed(">", remainder, _INDEX(0)), likely=False):
            add_segment(segment_count, remainder)

    out_array, out_rows = _locate_rows(builder, out, first_row, height, row_count)
    results = [
        pair
        for row, totals in zip(out_rows, sums)
        for pair in zip(_get_register_pointers(builder, builder.gep(out_array, [row])), totals)
    ]
    with builder.if_then(accumulate):  # last, so that no product waits for these loads
        for address, total in results:
            builder.store(builder.fadd(builder.load(total), builder.load(address, align=4)), total)
    for address, total in results:
        builder.store(builder.load(total), address, align=4)


@inline
def get_prefetch_step(row_count: int) -> int:
    """Return the bytes per iteration that spread the next b over a product of `row_count` rows."""
    tile_count = max(1, row_count // STEP_HEIGHTS[-1])
    return min(UNROLL_COUNT * CACHE_LINE_BYTES // tile_count + 1, CACHE_LINE_BYTES)


def _define_product(has_constant_steps: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        has_table = _is_table(builder.extract_value(arguments[1], 1))
        heights = TABLE_HEIGHTS if has_table else STEP_HEIGHTS
        counts = _emit_tile_counts(builder, builder.extract_value(arguments[3], 0), heights)
        b, _, _, *next_b = cgutils.unpack_tuple(builder, arguments[2])
        start, lookaheads = _INDEX(0), []
        if next_b:
            address = builder.ptrtoint(builder.gep(b, next_b[:1]), _INDEX)
            lookaheads.append((cgutils.alloca_once_value(builder, address), next_b[1]))
        for height, count in zip(heights[::-1], counts[::-1]):
            with cgutils.for_range(builder, count) as loop:
                row = builder.add(start, builder.mul(loop.index, _INDEX(height)))
                _emit_tile(builder, arguments, lookaheads, row, height, has_constant_steps)
            start = builder.add(start, builder.mul(count, _INDEX(height)))

    @intrinsic
    def multiply(_: Any, out: Any, a: Any, b: Any, shape: Any, accumulate: Any, queue: Any) -> Any:
        """Compute the product, and meanwhile prefetch from `queue` and the next operands.

        out    (pointer, rows, optionally the offset of the next product's out)
        a      (pointer, rows, segments, step along d)
        b      (pointer, segments, step along d, optionally the next b's offset and prefetch step)
        shape  (row count, segment count, segment depth, depth of one more, partial segment)
        """
        return types.void(out, a, b, shape, types.boolean, queue), emit

    return multiply


multiply, multiply_strided = _define_product(True), _define_product(False)
