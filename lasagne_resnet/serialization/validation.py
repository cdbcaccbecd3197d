"""Checks that a file's content describes a run that can exist. Failures raise `ValueError`."""

import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from ..config.options import Options
from ..config.recipes import CHOICES
from ..config.references import CUSTOM_PREFIX
from ..config.resizing import INTERPOLATIONS
from ..utils.backend_names import PRECISIONS
from .records import Results

Record = TypeVar("Record")
_ACCEPTED_TYPES: dict[Any, Any] = {float: int | float, int: int, bool: int, str: str, tuple: tuple}


def build_records(cls: type[Record], rows: list[Mapping[str, Any]]) -> list[Record]:
    """An instance of the named tuple `cls` for each row, which may have further keys."""
    hints = typing.get_type_hints(cls)
    for name, hint in hints.items():
        accepted = _ACCEPTED_TYPES.get(typing.get_origin(hint) or hint, object)
        for row in rows:
            if name in row and not isinstance(row[name], accepted):
                raise ValueError(f"its {name} is {row[name]!r}")
    return [cls(**{name: row[name] for name in hints if name in row}) for row in rows]


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _validate_config(results: Results) -> None:
    config = results.config
    for name, choices in CHOICES.items():
        value = getattr(config, name)
        is_known = value in choices or value.startswith(CUSTOM_PREFIX)
        _require(is_known, f"its {name}, {value!r}, is not known to this version")
    counts = config.training_images, config.batch_size, config.total_steps
    _require(min(counts) >= 1, "it describes a run with no images or steps")
    is_resizing = config.interpolation in INTERPOLATIONS and 0 <= config.crop_fraction <= 1
    _require(is_resizing, f"it resizes with {config.interpolation!r} and {config.crop_fraction}")
    config.network.get_stage_sizes()
    Options(recipe=config.recipe, seed=config.seed, dataset=config.dataset)


def _validate_progress(results: Results) -> None:
    config, progress, history = results.config, results.progress, results.history
    ends = [config.get_epoch_end(index) for index in range(-1, len(history) + 1)]
    _require(
        [epoch.steps for epoch in history] == ends[1:-1]
        and len(history) <= config.epochs
        and ends[-2] <= progress.steps <= ends[-1]
        and (progress.images > 0) == (progress.steps > ends[-2])
        and (len(history) == config.epochs or not results.finished),
        f"its history of {len(history)} epochs does not fit step {progress.steps}",
    )
    losses = [progress.loss_sum, *(epoch.loss for epoch in history)]
    _require(np.isfinite(losses).all(), "its loss is not finite")
    precisions = {progress.precision, *(epoch.precision for epoch in history)}
    _require(precisions <= set(PRECISIONS), f"its precisions are {sorted(precisions)}")


def _validate_arrays(results: Results) -> None:
    mean, std, confusion = results.mean, results.std, results.confusion
    arrays = {**results.weights, **results.optimiser, "mean": mean, "std": std}
    for name, array in arrays.items():
        if array is None:
            continue
        is_finite = array.dtype.kind in "fiub" and np.isfinite(array).all()
        _require(is_finite, f"its {name} must hold finite numbers")
        is_scale = name.split("_", 1)[-1] == "inv_std" or array is std
        _require(not is_scale or array.min() > 0, f"its {name} must be positive")
    _require(mean.ndim == 3, f"its mean image has shape {mean.shape}")
    _require(std is None or std.shape == mean.shape, "its mean and std differ in shape")
    # A user's update rule may have no state.
    has_optimiser = results.optimiser or results.config.optimiser.startswith(CUSTOM_PREFIX)
    has_state = results.weights and has_optimiser
    _require(has_state or results.finished, "it is unfinished, but lacks weights or optimiser")
    _require(all(isinstance(s, str) for s in results.sources.values()), "its sources are not text")
    if confusion is not None:
        is_square = confusion.shape == (len(results.class_names),) * 2
        _require(is_square and confusion.sum() > 0, "its confusion matrix does not fit its classes")


def validate_results(results: Results) -> None:
    _validate_config(results)
    _validate_progress(results)
    _validate_arrays(results)
