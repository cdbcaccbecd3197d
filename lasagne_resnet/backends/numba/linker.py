"""Runs a graph on the Numba kernels, and on NumPy where there is no kernel."""

import functools
import itertools
from typing import Any

import numpy as np

from ...compat import T
from ..linking import Linker, Steps, StorageCell
from ..lowering import Function
from ..lowering.control_flow import Scan, lower_scan
from ..optimizer import create_mode
from . import fusion
from .fused_ops import Fused, FusedGrad, Gated
from .group_function import GroupFunction
from .grouping import Group, group_elementwise
from .kernel_lowering import lower_to_kernel
from .kernels import startup
from .kernels.threads import run_queued_jobs
from .preparation import SequenceFunction, UnitSequence, join_units
from .shape_cache import ShapeCache


def _copy_if_view(value: Any) -> Any:
    """Callers may keep and modify results, so views of pooled buffers are copied."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.base is not None):
        return np.array(value, order="C")
    return value


def _is_unit(node: Any) -> bool:
    return not isinstance(node, Group) and isinstance(node.source.op, (Fused, FusedGrad))


def _run_to_completion(function: Function, *values: Any) -> Any:
    results = function(*values)
    run_queued_jobs()
    return results


class Program:
    """The callable behind `theano.function`. It reads its inputs from Theano's storage cells."""

    def __init__(self, graph: Any, input_storage: list[StorageCell], thread_count: int) -> None:
        self.input_storage, self.thread_count = input_storage, thread_count
        self.is_tensor = [isinstance(variable.type, T.TensorType) for variable in graph.inputs]
        self.shape_cache = ShapeCache()
        grouped_graph = group_elementwise(join_units(graph))
        self.deferred_nodes = {
            node
            for node, following in itertools.pairwise(grouped_graph.nodes)
            if _is_unit(node) and _is_unit(following)
        }
        self.steps = Steps(grouped_graph, self._lower, folds=lambda node: not _is_unit(node))
        self.updates = list(graph.update_mapping.items())
        grouped = {v for node in grouped_graph.nodes if type(node) is Group for v in node.outputs}
        self.is_unaliased_update = [
            variable in grouped and index in graph.update_mapping
            for index, variable in enumerate(graph.outputs)
        ]
        op_types = {type(node.op) for node in graph.apply_nodes}
        if Fused in op_types:
            startup.load_kernels(training=FusedGrad in op_types)

    def _lower(self, node: Any) -> Function:
        if isinstance(node, Group):
            return GroupFunction(node, self.thread_count)
        if _is_unit(node) and node not in self.deferred_nodes:
            function = node.source.op.lower(node.source, self.thread_count)
            return functools.partial(_run_to_completion, function)
        node = node.source
        if isinstance(node, UnitSequence):
            return SequenceFunction(node, self.thread_count)
        if isinstance(node.op, (Fused, FusedGrad, Gated)):
            return node.op.lower(node, self.thread_count)
        if isinstance(node.op, Scan):
            linker = Linker(functools.partial(Program, thread_count=self.thread_count))
            return lower_scan(node, create_mode(linker, fusion.rewrite))
        return self.shape_cache.memoize(node, lower_to_kernel(node.op, node, self.thread_count))

    def __call__(self) -> list[Any]:
        inputs = [  # the xla backend may have left a shared variable on its device
            np.asarray(cell[0]) if is_tensor else cell[0]
            for cell, is_tensor in zip(self.input_storage, self.is_tensor)
        ]
        try:
            with np.errstate(all="ignore"):  # as Theano's C code does
                values = self.steps(inputs)
        finally:  # an exception would leave jobs queued, and threads polling for them
            run_queued_jobs()
        results = [
            value if is_unaliased and value.ndim and value.flags.carray else _copy_if_view(value)
            for value, is_unaliased in zip(values, self.is_unaliased_update)
        ]
        for output, input in self.updates:
            self.input_storage[input][0] = results[output]
        return results
