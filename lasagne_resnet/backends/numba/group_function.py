"""Runs a group of element-wise nodes: on the kernel, or on NumPy if there is little work."""

import functools
import itertools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ..linking import Steps
from ..lowering import NUMPY, lower
from .expressions import assemble
from .grouping import Graph, Group
from .kernels import buffers
from .kernels.elementwise import Launch, Task
from .kernels.simd import VECTOR_WIDTH
from .kernels.strided import MIN_KERNEL_SIZE, get_memory_shape, get_strides, is_channels_last

NODE_COST = 1000  # the overhead of one NumPy call, in elements
MAX_PLAN_COUNT = 16
FLOAT32 = np.dtype(np.float32)
_get_geometry = operator.attrgetter("shape", "strides")


class _Plan(NamedTuple):
    """The outputs are views of one buffer, and the sums are reduced from one vector."""

    launch: Launch
    buffer_shape: tuple[int, ...]
    views: list[tuple[Any, int, Any]]  # shape, byte offset and strides; or (), first block, ()
    sum_starts: dict[int, int]  # the first block of each sum, by the output's index
    block_count: int  # of all the sums


def _get_shape(variables: list[Any], arrays: list[np.ndarray]) -> tuple[int, ...] | None:
    """Return the broadcast shape, or None if Theano's rules of broadcasting reject `arrays`."""
    sizes: list[set[int]] = [set() for _ in arrays[0].shape]
    for variable, array in zip(variables, arrays):
        for axis_sizes, size, is_broadcastable in zip(sizes, array.shape, variable.broadcastable):
            if size != 1 or not is_broadcastable:
                axis_sizes.add(size)
    return None if max(map(len, sizes)) > 1 else tuple(max(s, default=1) for s in sizes)


class GroupFunction:
    """No output shares memory with an input, or with another output."""

    def __init__(self, group: Group, thread_count: int) -> None:
        self.group, self.thread_count = group, thread_count
        self.nodes = [node for component in group.components for node in component.nodes]
        self.plans: dict[Any, _Plan | None] = {}

    @functools.cached_property
    def _numpy_steps(self) -> Steps:
        graph = Graph(self.group.inputs, self.group.outputs, self.nodes)
        return Steps(graph, lambda node: lower(node.source.op, node.source, NUMPY), lambda _: False)

    def _make_plan(self, arrays: list[np.ndarray]) -> _Plan | None:
        """Return None to run on NumPy, which also reports mismatched shapes."""
        indices = {variable: index for index, variable in enumerate(self.group.inputs)}
        tasks: list[Task] = []
        views: list[Any] = []
        summed_tasks: dict[int, int] = {}
        buffer_size, cost = 0, NODE_COST * len(self.nodes)
        for component in self.group.components:
            operands = [indices[variable] for variable in component.inputs]
            inputs = [arrays[index] for index in operands]
            shape = _get_shape(component.inputs, inputs)
            if shape is None or 0 in shape:
                return None
            channels_last = is_channels_last(inputs)
            memory_shape = get_memory_shape(shape, channels_last)
            size, order = math.prod(memory_shape), get_strides(memory_shape, channels_last)
            cost += size * len(component.nodes)
            strides = [[step * (n > 1) for n, step in zip(a.shape, a.strides)] for a in inputs]
            for output in component.outputs:
                operands.append(len(arrays) + len(views))
                strides.append(order if output.ndim else [0] * len(shape))
                if output.ndim:
                    views.append((shape, 4 * buffer_size, tuple(order)))
                    buffer_size += -(-size // VECTOR_WIDTH) * VECTOR_WIDTH
                else:
                    summed_tasks[len(views)] = len(tasks)
                    views.append(None)
            tasks.append(Task(assemble(component), shape, order, operands, strides))
        if cost < 2 * MIN_KERNEL_SIZE:
            return None
        # With the shape of its only output, the buffer is interchangeable with the units'.
        buffer_shape = memory_shape if len(views) == 1 and views[0] else (1, buffer_size)
        launch, sum_starts, block_count = Launch(tasks, self.thread_count), {}, 0
        for index, task in summed_tasks.items():
            views[index], sum_starts[index] = ((), block_count, ()), block_count
            block_count += launch.block_counts[task]
        return _Plan(launch, buffer_shape, views, sum_starts, block_count)

    def _run_kernel(self, plan: _Plan, arrays: list[np.ndarray]) -> list[Any]:
        buffer, block_sums = buffers.acquire_buffer(plan.buffer_shape), np.empty(plan.block_count)
        results: list[Any] = [
            np.ndarray(shape, FLOAT32, buffer, offset, strides) if shape else block_sums[offset:]
            for shape, offset, strides in plan.views
        ]
        plan.launch.run(arrays + results)
        if plan.sum_starts:
            sums = np.add.reduceat(block_sums, list(plan.sum_starts.values())).astype(FLOAT32)
            for index, total in zip(plan.sum_starts, sums):
                results[index] = total
        return results

    def __call__(self, *values: Any) -> Any:
        arrays = list(map(np.asarray, values, itertools.repeat(FLOAT32)))
        key = tuple(map(_get_geometry, arrays))
        try:
            plan = self.plans[key]
        except KeyError:
            if len(self.plans) >= MAX_PLAN_COUNT:
                self.plans.clear()
            plan = self.plans[key] = self._make_plan(arrays)
        if plan:
            results = self._run_kernel(plan, arrays)
        else:
            results = [r if r.base is None else r.copy() for r in self._numpy_steps(values)]
        return results if len(results) > 1 else results[0]
