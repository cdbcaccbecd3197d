"""Joins consecutive units whose weights the function never updates, and prepares them once.

What derives from the weights alone is kept between calls: batch norm's scales and the packed
filters. Each call takes a checksum of the weights, so that a change to them takes effect.
"""

import math
from collections.abc import Sequence
from typing import Any

from ...compat import T, theano
from ..linking import Steps
from ..lowering import NUMPY, Function, lower
from .fused_ops import NONE, Fused
from .grouping import Graph
from .kernels.feature_maps import get_padded_shape
from .kernels.prepared import PreparedUnit, Recording
from .kernels.snapshot import Snapshot
from .kernels.threads import run_queued_jobs

WEIGHT_OPS = T.Elemwise, T.DimShuffle, T.Subtensor, T.Reshape, T.Rebroadcast, T.elemwise.CAReduce
WEIGHTS = slice(2, 7)  # of a `Fused` node's inputs
# A recording saves Python time for each unit, but copies its inputs and keeps its buffers.
MAX_RECORDED_SIZE_PER_UNIT = 2**14  # elements in the largest input
MAX_RECORDING_COUNT = 8


def _get_variables(variables: Any) -> list[Any]:
    return [v for v in dict.fromkeys(variables) if not isinstance(v, theano.Constant)]


def _get_operands(node: Any) -> list[Any]:
    """Return the input, residual and addend of a `Fused` node, where present."""
    return [v for v in (*node.inputs[:2], node.inputs[-1]) if v.type != NONE.type]


class UnitSequence:
    """Replaces `nodes` in a graph. Its inputs are feature maps, followed by shared variables."""

    op = None

    def __init__(self, nodes: list[Any]) -> None:
        members, results = set(nodes), [v for node in nodes for v in node.outputs]
        weights = _get_variables(v for node in nodes for v in node.inputs[WEIGHTS])
        operands = (v for node in nodes for v in _get_operands(node))
        self.operands = [v for v in _get_variables(operands) if v.owner not in members]
        shared_variables = _get_variables(theano.gof.graph.inputs(weights))
        self.inputs = self.operands + shared_variables
        self.outputs = [v for v in results if any(c not in members for c, _ in v.clients)]
        weight_nodes = theano.gof.graph.io_toposort(shared_variables, weights)
        self.weight_graph = Graph(shared_variables, weights, weight_nodes)
        self.unit_graph = Graph(self.operands + weights, self.outputs, nodes)


class SequenceFunction:
    """Its results are valid until its next call."""

    def __init__(self, sequence: UnitSequence, thread_count: int) -> None:
        self.operand_count, self.thread_count = len(sequence.operands), thread_count
        self.caches: dict[Any, dict[Any, Any]] = {node: {} for node in sequence.unit_graph.nodes}
        self.compute_weights = Steps(
            sequence.weight_graph, lambda node: lower(node.op, node, NUMPY), lambda _: False
        )
        self.unit_steps = Steps(sequence.unit_graph, self._lower, lambda _: False)
        self.weights: list[Any] = []
        self.snapshot: Snapshot | None = None
        self.recordings: dict[Any, Recording] = {}
        self.active_recording: Recording | None = None

    def _lower(self, node: Any) -> Function:
        def make_unit(*arguments: Any) -> PreparedUnit:
            return PreparedUnit(self.caches[node], self.active_recording, *arguments)

        return node.op.lower(node, self.thread_count, make_unit)

    def _run_units(self, operands: Sequence[Any], recording: Recording | None) -> list[Any]:
        self.active_recording = recording
        return self.unit_steps([*operands, *self.weights])

    def _prepare(self, shared_values: Sequence[Any]) -> None:
        self.snapshot = None
        for cache in (self.recordings, *self.caches.values()):
            cache.clear()
        self.weights = self.compute_weights(shared_values)
        self.snapshot = Snapshot(shared_values, self.thread_count)

    def _run(self, operands: Sequence[Any], shared_values: Sequence[Any]) -> list[Any]:
        if self.snapshot is None or not self.snapshot.matches(shared_values):
            self._prepare(shared_values)
            return self._run_units(operands, None)  # a recording pays only if the weights last
        shapes = tuple([operand.shape for operand in operands])
        if shapes not in self.recordings:
            size = max(math.prod(get_padded_shape(shape)) for shape in shapes)
            if not 0 < size <= MAX_RECORDED_SIZE_PER_UNIT * len(self.caches):
                return self._run_units(operands, None)
            if len(self.recordings) >= MAX_RECORDING_COUNT:
                self.recordings.clear()
            self.recordings[shapes] = Recording(self._run_units, operands)
        return self.recordings[shapes].replay(operands)

    def __call__(self, *values: Any) -> Any:
        results = self._run(values[: self.operand_count], values[self.operand_count :])
        run_queued_jobs()
        return results if len(results) > 1 else results[0]


def _are_fixed(variables: list[Any], fixed_variables: set[Any]) -> bool:
    return fixed_variables.issuperset(_get_variables(variables))


def _is_preparable(node: Any, fixed_variables: set[Any]) -> bool:
    if not isinstance(node.op, Fused) or node.outputs[-1].clients:  # it has a backward pass
        return False
    _, gamma, _, mean, _ = node.inputs[WEIGHTS]
    if gamma.type != NONE.type and mean.type == NONE.type:  # it takes the batch's statistics
        return False
    return _are_fixed(node.inputs[WEIGHTS], fixed_variables) and not any(
        _are_fixed([operand], fixed_variables) for operand in _get_operands(node)
    )


def join_units(graph: Any) -> Graph:
    """Return a `FunctionGraph` with each run of preparable units as a `UnitSequence`."""
    updated_indices = set(graph.update_mapping.values())
    fixed_variables = {
        variable
        for index, variable in enumerate(graph.inputs)
        if isinstance(variable, T.sharedvar.TensorSharedVariable) and index not in updated_indices
    }
    nodes: list[Any] = []
    units: dict[Any, None] = {}
    for node in graph.toposort():
        if _is_preparable(node, fixed_variables):
            units[node] = None
            continue
        if any(variable.owner in units for variable in node.inputs):
            nodes.append(UnitSequence(list(units)))
            units = {}
        elif isinstance(node.op, WEIGHT_OPS) and _are_fixed(node.inputs, fixed_variables):
            fixed_variables.update(node.outputs)
        nodes.append(node)
    if units:
        nodes.append(UnitSequence(list(units)))
    return Graph(graph.inputs, graph.outputs, nodes)
