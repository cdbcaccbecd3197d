"""The Numba kernels as Theano operations, so that `theano.grad` can chain them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...compat import T, theano
from ..patterns import get_padding
from .kernels.gate import scale_and_sum
from .kernels.plan import ConvParams
from .kernels.unit import DeferredUnit, Norm, Unit

NONE = T.NoneConst  # an omitted input
Disconnected = theano.gradient.DisconnectedType


class Opaque(theano.gof.Generic):
    """A `Unit`, a `Normalized` or a `NormalizedGradient`. Each has exactly one client."""

    dtype = "float32"  # theano.grad takes only floating-point gradients


def _is_present(variable: Any) -> bool:
    return not isinstance(variable.type, (type(NONE.type), Disconnected))


def _has_clients(variable: Any) -> bool:
    return bool(variable.clients)


@functools.lru_cache
def make_conv_params(border_mode: Any, stride: Any, dilation: Any, filter_size: Any) -> ConvParams:
    (top, bottom), (left, right) = get_padding(border_mode, filter_size, dilation)
    return ConvParams(stride, (top, left), dilation, (bottom - top, right - left))


class Fused(theano.Op):
    """Inputs: input, and any of residual, W, gamma, beta, mean, inv_std and addend, or NONE.

    Outputs: output, activated, summed, mean, inv_std, and the unit itself, for `FusedGrad`.
    """

    __props__ = ("relu", "border_mode", "stride", "dilation", "epsilon")

    def __init__(
        self,
        relu: bool,
        border_mode: Any = (0, 0),
        stride: Any = (1, 1),
        dilation: Any = (1, 1),
        epsilon: float = 0.0,
    ) -> None:
        self.relu, self.border_mode, self.epsilon = relu, border_mode, epsilon
        self.stride, self.dilation = tuple(stride), tuple(dilation)

    def make_node(self, *inputs: Any) -> Any:
        inputs = (*inputs, *[NONE] * (8 - len(inputs)))
        output = Opaque()() if _is_present(inputs[3]) else T.ftensor4()
        outputs = [output, T.ftensor4(), T.ftensor4(), T.fvector(), T.fvector(), Opaque()()]
        return theano.Apply(self, list(inputs), outputs)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        # As in stock Theano, no gradient flows through the batch's mean and inv_std.
        connected_outputs = [{0, 1, 2}, {0, 1, 2}, {0, 2}, {0}, {0}, {0}, {0}, {0, 2}]
        return [
            [_is_present(variable) and output in connected for output in range(len(node.outputs))]
            for variable, connected in zip(node.inputs, connected_outputs)
        ]

    def L_op(self, inputs: list[Any], outputs: list[Any], gradients: list[Any]) -> list[Any]:
        incoming = [g if _is_present(g) else NONE for g in gradients[:3]]
        results = FusedGrad(tuple(variable.type for variable in inputs))(outputs[-1], *incoming)
        return [d if _is_present(v) else Disconnected()() for v, d in zip(inputs, results)]

    def lower(
        self, node: Any, thread_count: int, make_unit: Callable[..., Unit] = DeferredUnit
    ) -> Callable[..., Any]:
        save_activations, get_conv_params = (
            _has_clients(node.outputs[1]),
            functools.partial(make_conv_params, self.border_mode, self.stride, self.dilation),
        )

        def run(*inputs: Any) -> Any:
            input, residual, W, gamma, beta, mean, inv_std, addend = inputs
            norm = None if gamma is None else Norm(gamma, beta, mean, inv_std, self.epsilon)
            conv_params = ConvParams() if W is None else get_conv_params(W.shape[2:])
            unit = make_unit(
                input,
                residual,
                self.relu,
                W,
                conv_params,
                norm,
                save_activations,
                thread_count,
                addend,
            )
            return unit.output, unit.activated, unit.summed, unit.mean, unit.inv_std, unit

        return run


class FusedGrad(theano.Op):
    """Maps a unit and the gradients of its first three outputs to the gradients of its inputs."""

    __props__ = ("types",)

    def __init__(self, types: Sequence[Any]) -> None:
        self.types = types

    def make_node(self, *inputs: Any) -> Any:
        return theano.Apply(self, list(inputs), [variable_type() for variable_type in self.types])

    def lower(self, node: Any, thread_count: int) -> Callable[..., Any]:
        needs_input_gradient = any(map(_has_clients, node.outputs[:2]))
        needs = needs_input_gradient, _has_clients(node.outputs[2])
        return lambda unit, *gradients: unit.backward(*gradients, *needs)


class Gated(theano.Op):
    """`scale_and_sum` of x, factor, shift and other. Its gradient is another `Gated`."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        return theano.Apply(
            self, [*inputs, *[NONE] * (4 - len(inputs))], [T.ftensor4(), T.fmatrix()]
        )

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True, True], [_is_present(node.inputs[1]), False], [False, False], [False, False]]

    def L_op(self, inputs: list[Any], outputs: list[Any], gradients: list[Any]) -> list[Any]:
        (x, factor, _, _), (d_output, d_sums) = inputs, gradients
        scaled = d_output if _is_present(d_output) else x.zeros_like(), factor
        gate = scaled[0].owner
        if gate and gate.op == self and not _is_present(factor) and not _is_present(gate.inputs[2]):
            scaled = gate.inputs[:2]  # scale here, so that the gate's own pass writes nothing
        shift, other = d_sums if _is_present(d_sums) else NONE, x if _is_present(factor) else NONE
        dx, d_factor = self(*scaled, shift, other)
        disconnected = [Disconnected()() for _ in range(3)]
        return [dx, d_factor if _is_present(factor) else disconnected[0], *disconnected[1:]]

    def lower(self, node: Any, thread_count: int) -> Callable[..., Any]:
        if _has_clients(node.outputs[0]):
            return functools.partial(scale_and_sum, thread_count=thread_count)
        return lambda x, factor, shift, other: scale_and_sum(x, None, None, other, thread_count)
