"""Forward passes with unchanged weights: they keep their packed filters, and can be replayed."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

from . import buffers
from .feature_maps import Array, Shape, get_padded_shape, to_channels_first
from .layout import Layout
from .threads import JobList, run_queued_jobs
from .unit import DeferredUnit, Norm, Normalized, pack_filters


class Recording:
    """The kernel calls of `run(inputs, recording)`, with buffers of their own.

    `run` may do nothing but construct `PreparedUnit`s.
    """

    def __init__(self, run: Callable[[list[Any], Any], list[Any]], inputs: Sequence[Any]) -> None:
        self.jobs = JobList()
        self.free_lists: dict[int, list[memoryview]] = collections.defaultdict(list)
        self.inputs = [self._allocate_like(value) for value in inputs]
        self.outputs = run(self.inputs, self)
        run_queued_jobs()  # which prepare the weights

    @staticmethod
    def _allocate_like(value: Any) -> Any:
        """Return a value in the kernels' layout, which a unit reads without a copy."""
        feature_maps = buffers.allocate_zeros(*get_padded_shape(value.shape))
        if isinstance(value, Normalized):
            return Normalized(feature_maps, value.table.copy(), value.shape)
        return to_channels_first(feature_maps, value.shape[1])

    def replay(self, inputs: Sequence[Any]) -> list[Any]:
        """`inputs` have the recorded shapes. The next replay overwrites the results."""
        for buffer, value in zip(self.inputs, inputs):
            if isinstance(value, Normalized):
                buffer.feature_maps[...], buffer.table[...] = value[:2]
            else:
                buffer[...] = value
        self.jobs.run()
        return self.outputs


class PreparedUnit(DeferredUnit):
    """`cache` belongs to one set of weights. With a `recording`, no pass runs until its replay."""

    def __init__(self, cache: dict[Any, Array], recording: Recording | None, *args: Any) -> None:
        self.cache, self.recording = cache, recording
        super().__init__(*args)

    def _allocate_feature_maps(self, shape: Shape) -> Array:
        if self.recording is None:
            return super()._allocate_feature_maps(shape)
        return buffers.acquire_kernel_buffer(
            get_padded_shape(shape), self.recording.free_lists.__getitem__
        )

    def _make_norm_table(self, norm: Norm, totals: Array) -> Array:
        if "table" not in self.cache:
            self.cache["table"] = super()._make_norm_table(norm, totals)
        return self.cache["table"]

    def _get_filters(self, layout: Layout) -> tuple[Array, int]:
        key = layout.plan.is_winograd, layout.plan.filter_size
        if key not in self.cache:
            packed = buffers.allocate_zeros(layout.plan.filter_size)
            self.cache[key] = pack_filters(layout, self.W, packed)
        return self.cache[key], 1

    def _submit(self, kernel: Any, layout: Layout, job: Any, owner: Any) -> None:
        if self.recording is None:
            super()._submit(kernel, layout, job, owner)
        else:
            self.recording.jobs.append(kernel, len(layout.counters), job, owner)
