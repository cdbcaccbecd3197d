"""Interprets element-wise code on strided float32 arrays, a block at a time, in parallel.

A register holds one block in the L1 cache, so an expression makes one pass over memory, and no
expression needs compiling. One call runs any number of tasks, each with its own shape and code.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import buffers
from .bytecode import LOAD, SUM, Code
from .jit import inline, kernel
from .prefetching import CACHE_ELEMENT_COUNT, CACHE_LINE_BYTES
from .simd import (
    VECTOR_WIDTH,
    load,
    load_index,
    splat,
    store,
    store_nontemporal,
    to_float64_pointer,
    to_index_pointer,
    to_pointer,
)
from .threads import ParallelKernel, split_range
from .vector_math import apply_operation

Array = np.ndarray
MAX_AXES = 6
BLOCK_SIZE = 1024
REGISTER_STRIDE = BLOCK_SIZE + 5 * VECTOR_WIDTH  # spreads the registers over the cache sets
MIN_PARALLEL_BLOCKS = 32
# Of the data pointer in an ndarray, as in NumPy's C ABI. `ctypes.data` takes a microsecond.
DATA_POINTER_OFFSET = object.__basicsize__


class Task(NamedTuple):
    """Operand i of `code` is the array at index `operands[i]`, with `strides[i]` in bytes.

    Blocks follow the memory order of the operand with strides `order`.
    """

    code: Code
    shape: Sequence[int]
    order: Sequence[int]
    operands: Sequence[int]
    strides: Sequence[Sequence[int]]


def _merge_axes(task: Task) -> list[list[int]]:
    """Return two or more axes, outermost first: each a size, then every operand's stride."""
    axes: list[list[int]] = []
    for axis in sorted(range(len(task.shape)), key=lambda axis: -abs(task.order[axis])):
        size, strides = task.shape[axis], [strides[axis] // 4 for strides in task.strides]
        if axes and axes[-1][1:] == [size * stride for stride in strides]:
            axes[-1] = [axes[-1][0] * size, *strides]
        elif size > 1:
            axes.append([size, *strides])
    return [[1] + [0] * len(task.strides)] * (2 - len(axes)) + axes


def _split_into_blocks(task: Task) -> tuple[list[int], list[list[int]]]:
    """Return the task's fields from `row_axis` on, as `_run_block` reads them, and its operands'.

    A block is a matrix. Its columns are along the innermost axis, and its rows along another.
    """
    axes = _merge_axes(task)
    column_count, *column_strides = axes[-1]
    is_transposing = any(
        abs(inner) > 1 == outer for outer, inner in zip(axes[-2][1:], axes[-1][1:])
    )
    width = min(column_count, 64 if is_transposing else BLOCK_SIZE)
    row_axis = max(
        range(len(axes) - 1), key=lambda axis: (min(axes[axis][0] * width, BLOCK_SIZE // 2), axis)
    )
    row_count, *row_strides = axes[row_axis]
    extents = [1] * (len(axes) - 1) + [width]
    height = BLOCK_SIZE // width
    if height > VECTOR_WIDTH:  # so that a block is a multiple of VECTOR_WIDTH
        height -= height % VECTOR_WIDTH
    height = extents[row_axis] = min(row_count, height)
    counts = [-(-axis[0] // extent) for axis, extent in zip(axes, extents)]
    steps = [[stride * extent for stride in axis[1:]] for axis, extent in zip(axes, extents)]
    padding = [0] * (MAX_AXES - len(axes))
    return (
        [row_axis, row_count, height, column_count, width, len(axes), *counts, *padding],
        [[*fields, *padding] for fields in zip(task.operands, row_strides, column_strides, *steps)],
    )


COUNTS, STEPS = 10, 3  # the first field per axis in a task's row, and in an operand's


@functools.cache
def _get_scratch(thread_count: int, register_count: int) -> tuple[Array, Array]:
    """Return each thread's registers; and its block's index, then the registers' addresses."""
    return (
        buffers.allocate_zeros(thread_count, register_count * REGISTER_STRIDE),
        np.zeros((thread_count, MAX_AXES + 2 * register_count + 32), np.intp),
    )


class Launch:
    """Tasks that are prepared for one set of shapes and strides. No shape may be empty."""

    def __init__(self, tasks: Sequence[Task], thread_count: int) -> None:
        rows: list[list[int]] = []
        operands: list[list[int]] = []
        code_starts: dict[Code, int] = {}
        code: list[Any] = []
        self.block_counts = []
        for task in tasks:
            fields, task_operands = _split_into_blocks(task)
            start = code_starts.setdefault(task.code, len(code))
            code += task.code if start == len(code) else ()
            is_large = math.prod(task.shape) > CACHE_ELEMENT_COUNT
            rows.append([start, start + len(task.code), len(operands), is_large, *fields])
            operands += task_operands
            self.block_counts.append(math.prod(filter(None, rows[-1][COUNTS:])))
        block_starts = [0, *itertools.accumulate(self.block_counts)]
        self.thread_count = thread_count if block_starts[-1] >= MIN_PARALLEL_BLOCKS else 1
        self.tables = (
            *(np.array(table, np.intp) for table in (rows, operands, code, block_starts)),
            *_get_scratch(self.thread_count, 1 + max(instruction[1] for instruction in code)),
        )

    def run(self, arrays: Sequence[Array]) -> None:
        """`arrays` must be of type `ndarray`, with the strides that the tasks state."""
        _run_tasks(self.thread_count, np.array(list(map(id, arrays)), np.intp), *self.tables)


@kernel
def _copy_block(target: Any, source: Any, height: int, width: int) -> None:
    """`target` and `source` are an address, a row stride and a column stride."""
    out, out_row, out_column = to_pointer(target[0]), target[1], target[2]
    x, row, column = to_pointer(source[0]), source[1], source[2]
    if width >= VECTOR_WIDTH and out_column == 1 and 0 <= column <= 1:
        for i in range(height):
            for j in range(0, width, VECTOR_WIDTH):
                j = min(j, width - VECTOR_WIDTH)  # the last vector may overlap the previous one
                store(out, i * out_row + j, load(x, i * row + j) if column else splat(x[i * row]))
        return
    if width < 8 or abs(row) + abs(out_row) < abs(column) + abs(out_column):
        height, width, row, column = width, height, column, row
        out_row, out_column = out_column, out_row
    for i in range(height):
        for j in range(width):
            out[i * out_row + j * out_column] = x[i * row + j * column]


@inline
def _sum_block(x: Any, step: int, size: int, temporary: Any) -> float:
    vector_count, lanes = size // VECTOR_WIDTH, splat(np.float32(0))
    for i in range(vector_count):
        lanes = lanes + load(x, i * step)
    store(temporary, 0, lanes)
    total = 0.0
    for i in range(VECTOR_WIDTH):
        total += temporary[i]
    for i in range(size % VECTOR_WIDTH):
        total += x[vector_count * step + i]
    return total


@inline
def _get_register(state: Array, register: int) -> tuple[int, int]:
    """Return the address of a register's value, and the bytes between its vectors."""
    field = MAX_AXES + 2 * register
    return load_index(state, field), load_index(state, field + 1)


@inline
def _run_block(
    task: Array, block: int, code: Array, operands: Array, array_ids: Array, scratch: Any
) -> None:
    registers, state = scratch
    first_instruction, end_instruction, first_operand, is_large = task[0], task[1], task[2], task[3]
    row_axis, row_count, height, column_count, width = task[4], task[5], task[6], task[7], task[8]
    axis_count, rest = task[9], block
    for axis in range(axis_count - 1, 0, -1):
        rest, state[axis] = divmod(rest, task[COUNTS + axis])
    state[0] = rest
    height = min(height, row_count - state[row_axis] * height)
    width = min(width, column_count - state[axis_count - 1] * width)
    size = height * width

    for i in range(first_instruction, end_instruction):
        opcode, register, field = code[i, 0], code[i, 1], code[i, 2]
        own_address = np.intp(registers.ctypes.data) + 4 * register * REGISTER_STRIDE
        value = own_address, CACHE_LINE_BYTES
        if opcode >= 0:
            arguments = (
                _get_register(state, field),
                _get_register(state, code[i, 3]),
                _get_register(state, code[i, 4]),
            )
            apply_operation(opcode, own_address, arguments, -(-size // VECTOR_WIDTH))
        else:
            operand = operands[first_operand + field]
            address = to_index_pointer(array_ids[operand[0]] + DATA_POINTER_OFFSET)[0]
            row_stride, column_stride = operand[1], operand[2]
            for axis in range(axis_count):
                address += 4 * state[axis] * operand[STEPS + axis]
            is_contiguous = column_stride == 1 and (height == 1 or row_stride == width)
            is_contiguous = is_contiguous and size % VECTOR_WIDTH == 0
            if opcode == LOAD:
                if is_contiguous:
                    value = address, CACHE_LINE_BYTES
                elif row_stride == 0 and column_stride == 0:
                    store(to_pointer(own_address), 0, splat(to_pointer(address)[0]))
                    value = own_address, 0
                else:
                    source = address, row_stride, column_stride
                    _copy_block((own_address, width, 1), source, height, width)
            else:
                value = _get_register(state, register)
                x, step = to_pointer(value[0]), value[1] // 4
                if opcode == SUM:
                    temporary = to_pointer(own_address + 4 * BLOCK_SIZE)
                    to_float64_pointer(address)[block] = _sum_block(x, step, size, temporary)
                elif is_contiguous and is_large and address % CACHE_LINE_BYTES == 0:
                    for j in range(size // VECTOR_WIDTH):
                        store_nontemporal(to_pointer(address), j * VECTOR_WIDTH, load(x, j * step))
                else:
                    source = value[0], width if step else 0, 1 if step else 0
                    if is_contiguous:
                        _copy_block((address, 0, 1), source, 1, size)
                    else:
                        _copy_block((address, row_stride, column_stride), source, height, width)
        state[MAX_AXES + 2 * register], state[MAX_AXES + 2 * register + 1] = value


@ParallelKernel
def _run_tasks(job: Any, thread: int) -> None:
    array_ids, tasks, operands, code, block_starts, registers, states = job[0]
    first, end = split_range(block_starts[-1], thread, len(states))
    for task in range(len(tasks)):
        start = block_starts[task]
        for block in range(max(first, start), min(end, block_starts[task + 1])):
            scratch = registers[thread], states[thread]
            _run_block(tasks[task], block - start, code, operands, array_ids, scratch)
