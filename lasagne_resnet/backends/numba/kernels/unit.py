"""One fused unit, forward and backward, on (images, channels, rows, columns) arrays.

    a = relu(input + residual),  y = conv(a, W) + addend,  output = batch_norm(y)

Each step is optional. The normalization is not applied here: a `Normalized` value carries it to
the next unit, which applies it while loading. Its gradient comes back as a `NormalizedGradient`,
which includes the two sums that the gradient of batch norm needs.

The kernels check no bounds, so every shape and type is checked here.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from . import buffers, filters, passes
from .feature_maps import (
    EMPTY_ARRAY,
    Array,
    Shape,
    allocate_feature_maps,
    find_padded_buffer,
    flatten,
    to_channels_first,
    to_channels_last,
)
from .layout import Layout, get_layout
from .norm import D_GAMMA, INV_STD, MEAN, compute_gradients, fill_table
from .plan import ConvParams
from .rows import Gradient, Source
from .scratch import MAX_PRIVATE_FILTER_SIZE
from .simd import VECTOR_WIDTH
from .threads import run_queued_jobs

FLOORS = {True: np.float32(0), False: np.float32(-np.inf)}  # with and without a ReLU


class Normalized(NamedTuple):
    """A lazy (y - mean) * inv_std * gamma + beta."""

    feature_maps: Array  # y, channels last and padded
    table: Array  # as in `norm`
    shape: Shape


class NormalizedGradient(NamedTuple):
    feature_maps: Array  # g
    totals: Array  # of g, and of g * (y - mean)


class Norm(NamedTuple):
    """Without `mean` and `inv_std`, those of the batch are used."""

    gamma: Array
    beta: Array
    mean: Array | None = None
    inv_std: Array | None = None
    epsilon: float = 0.0


class Gradients(NamedTuple):
    input: Any
    residual: Array | None
    W: Any
    gamma: Array
    beta: Array
    mean: Array
    inv_std: Array
    addend: Array | None


@functools.cache
def _get_identity_coefficients(channel_count: int) -> Array:
    """Return the per-channel values that make a `Source` or a `Gradient` the identity."""
    return np.repeat(np.array([0, 1, 0, 0], np.float32), channel_count)


def _allocate_filters(*shape: int) -> Array:
    """The pool would take the first axis for a batch, and mix buffers of different sizes."""
    return buffers.acquire_kernel_buffer((1, *shape))[0]


def pack_filters(layout: Layout, W: Array, packed: Array) -> Array:
    addresses, owner = layout.addresses, (layout, W, buffers.get_memory(packed))
    passes.pack.enqueue(len(addresses) - 1, addresses, W, packed, owner=owner)
    return packed


class Unit:
    """The constructor runs the forward pass, and saves what `backward` needs.

    Its results are `output`; with `save_activations`, `activated`, which is a; with `addend`,
    `summed`, which is y; and with `norm`, the `mean` and `inv_std` that were used.
    """

    output: Any = None
    activated: Any = None
    summed: Any = None
    mean: Any = None
    inv_std: Any = None

    def __init__(
        self,
        input: Array | Normalized,
        residual: Array | None = None,
        relu: bool = False,
        W: Array | None = None,
        conv_params: ConvParams = ConvParams(),  # noqa: B008
        norm: Norm | None = None,
        save_activations: bool = False,
        thread_count: int = 1,
        addend: Array | None = None,
    ) -> None:
        self.is_identity = W is None and norm is not None  # y is a
        if W is None:  # zero filters leave only the element-wise steps
            W = np.empty((0, *input.shape[1:2], 1, 1), np.float32)
        self.input, self.residual, self.relu = input, residual, relu
        self.W, self.filter_shape = flatten(W), W.shape
        self.conv_params, self.thread_count = conv_params, thread_count
        save_activations = save_activations or self.is_identity
        if isinstance(input, Normalized) or relu or save_activations or residual is not None:
            self._prepare_source(is_copy_only=False)
        else:
            self._prepare_source(is_copy_only=input.ndim == 4 and find_padded_buffer(input) is None)
        self._run_forward(norm, save_activations, addend)
        self._finish()

    def _finish(self) -> None:
        run_queued_jobs()

    def _run_forward(self, norm: Norm | None, save_activations: bool, addend: Array | None) -> None:
        input, relu = self.input, self.relu
        plan, out_shape, _, chunks, _, _ = self.layout
        self.uses_batch_statistics = norm is not None and norm.mean is None
        activations = self._allocate_feature_maps(input.shape) if save_activations else EMPTY_ARRAY
        y = activations if self.is_identity else self._allocate_feature_maps(out_shape)
        addend_maps = to_channels_last(addend, out_shape, self.thread_count)
        totals = np.zeros((self.uses_batch_statistics * len(chunks), 2 * plan.out_channel_count))
        self._run_pass(
            passes.forward, self.layout, addend_maps, activations.ravel(), y.ravel(), totals
        )

        self.pixel_count = out_shape[0] * out_shape[2] * out_shape[3]
        if save_activations:
            self.activated = to_channels_first(activations, plan.input_count)
        if addend is not None:
            self.summed = to_channels_first(y, plan.output_count)
        if norm is None:
            self.output = to_channels_first(y, plan.output_count)
            return
        table = self._make_norm_table(norm, totals)
        self.mean, self.inv_std = (
            table[MEAN, : plan.output_count],
            table[INV_STD, : plan.output_count],
        )
        self.output = Normalized(y, table, out_shape)
        if self.is_identity and not (relu or isinstance(input, Normalized)):
            self.input, self.residual = self.activated, None  # `backward` reads y in their place
            self._prepare_source(is_copy_only=False)

    def _allocate_feature_maps(self, shape: Shape) -> Array:
        return allocate_feature_maps(shape)

    def _make_norm_table(self, norm: Norm, totals: Array) -> Array:
        plan, thread_count = self.layout.plan, self.thread_count
        arrays: Any = norm[:2] if norm.mean is None else norm[:4]
        for values in arrays:
            if values is None or values.shape != (plan.output_count,):
                raise ValueError(f"expected batch norm arrays of shape ({plan.output_count},)")
        vectors = (*map(flatten, arrays), EMPTY_ARRAY, EMPTY_ARRAY)[:4]
        table = np.zeros((5, plan.out_channel_count), np.float32)
        statistics = float(norm.epsilon), totals, self.pixel_count
        fill_table.enqueue(thread_count, vectors, *statistics, table, thread_count)
        return table

    def _get_layout(self, is_backward: bool) -> Layout:
        shapes = self.input.shape, self.filter_shape, self.conv_params
        return get_layout(
            *shapes, self.thread_count, self.is_identity, self.is_copy_only, is_backward
        )

    def _prepare_source(self, is_copy_only: bool) -> None:
        input, shape, self.is_copy_only = self.input, self.input.shape, is_copy_only
        self.layout = self._get_layout(is_backward=False)
        channel_count = self.layout.plan.channel_count
        if isinstance(input, Normalized):
            x, affine = input.feature_maps.ravel(), input.table.ravel()
        else:
            is_narrow = channel_count < VECTOR_WIDTH
            x = flatten(input) if is_narrow else to_channels_last(input, shape, self.thread_count)
            affine = _get_identity_coefficients(channel_count)
        residual = to_channels_last(self.residual, shape, self.thread_count)
        self.source = Source(x, affine, residual, FLOORS[self.relu])

    def _get_filters(self, layout: Layout) -> tuple[Array, int]:
        """Return the filters for a pass, and 1 if they are packed."""
        if layout.plan.filter_size > MAX_PRIVATE_FILTER_SIZE:
            return pack_filters(layout, self.W, _allocate_filters(layout.plan.filter_size)), 1
        return self.W, 0

    def _run_pass(self, kernel: Any, layout: Layout, *arrays: Array) -> None:
        W, is_packed = self._get_filters(layout)
        job = *layout[2:5], tuple(self.source), W, is_packed, *arrays
        self._submit(
            kernel, layout, job, (layout, buffers.get_memory(*self.source[:3], W, *arrays))
        )

    def _submit(self, kernel: Any, layout: Layout, job: Any, owner: Any) -> None:
        kernel.enqueue(len(layout.counters), *job, owner=owner)

    def _backpropagate_norm(self, g: Any) -> tuple[tuple[Array, Array, Array], Any]:
        """Return the first three fields of a `Gradient`, and the norm's four gradients."""
        plan, shape = self.layout.plan, self.layout.out_shape
        if g is None or not isinstance(self.output, Normalized):
            feature_maps = to_channels_last(
                np.zeros(shape, np.float32) if g is None else g, shape, self.thread_count
            )
            return (
                feature_maps,
                feature_maps,
                _get_identity_coefficients(plan.out_channel_count),
            ), np.zeros((4, shape[1]), "f")
        y, table, _ = self.output
        if g.feature_maps.shape != y.shape or g.totals.shape[1] != 2 * plan.out_channel_count:
            raise ValueError(f"gradient shape {g.feature_maps.shape} does not match {y.shape}")
        results = np.empty((8, plan.out_channel_count), np.float32)
        pixel_weight, thread_count = (
            self.uses_batch_statistics / self.pixel_count,
            self.thread_count,
        )
        compute_gradients.enqueue(
            thread_count, g.totals, pixel_weight, table, results, thread_count
        )
        return (g.feature_maps.ravel(), y.ravel(), results.ravel()), results[
            D_GAMMA:, : plan.output_count
        ]

    def backward(
        self,
        d_output: Any,
        d_activated: Array | None = None,
        d_summed: Array | None = None,
        needs_input_gradient: bool = True,
        needs_filter_gradient: bool = True,
    ) -> Gradients:
        """None is a zero gradient. `needs_input_gradient` applies to the residual too."""
        if needs_input_gradient and self.layout.plan.channel_count < VECTOR_WIDTH:
            self._prepare_source(is_copy_only=False)
        layout = self._get_layout(is_backward=True)
        plan, out_shape, addresses, chunks, _, _ = layout
        normalized, norm_gradients = self._backpropagate_norm(d_output)
        dy = EMPTY_ARRAY if self.summed is None else allocate_feature_maps(out_shape)
        d_summed = to_channels_last(d_summed, out_shape, self.thread_count)
        gradient = Gradient(*normalized, d_summed, dy.ravel())
        d_activations = to_channels_last(d_activated, self.input.shape, self.thread_count)
        dz = allocate_feature_maps(self.input.shape) if needs_input_gradient else EMPTY_ARRAY
        filter_size = plan.tap_count * plan.filter_depth * plan.out_channel_count
        chunk_gradients = _allocate_filters(len(chunks), filter_size * needs_filter_gradient)
        totals = np.zeros((len(chunk_gradients), 2 * plan.channel_count))
        self._run_pass(
            passes.backward, layout, *gradient, d_activations, dz.ravel(), chunk_gradients, totals
        )
        dW = np.empty(self.filter_shape, np.float32) if needs_filter_gradient else None
        if dW is not None and dW.size:
            if dW.size > MAX_PRIVATE_FILTER_SIZE:  # `np.empty` would return new pages
                dW = _allocate_filters(*dW.shape)
            job = int(addresses[0]), chunk_gradients, dW.ravel(), self.thread_count
            owner = layout, buffers.get_memory(chunk_gradients, dW)
            filters.reduce_gradients.enqueue(self.thread_count, *job, owner=owner)
        self._finish()
        d_sum = to_channels_first(dz, plan.input_count) if needs_input_gradient else None
        d_input = NormalizedGradient(dz, totals) if isinstance(self.input, Normalized) else d_sum
        d_addend = None if self.summed is None else to_channels_first(dy, plan.output_count)
        return Gradients._make([d_input, d_sum, dW, *norm_gradients, d_addend])


class DeferredUnit(Unit):
    """Until `run_queued_jobs`, only other units may use the results of its two passes."""

    def _finish(self) -> None:
        pass
