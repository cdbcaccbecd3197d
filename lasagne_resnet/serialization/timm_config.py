"""Reads the config.json that timm saves beside a model. Failures raise `ValueError`."""

import collections
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..config.architecture import IMAGENET_STAGES
from ..config.resizing import INTERPOLATIONS, MAX_IMAGE_SIZE, Resizing
from .state_dict import ArchitectureError

# The constructor's arguments that leave the network's output unchanged.
TRAINING_ONLY_ARGUMENTS = {"num_classes", "drop_rate", "drop_path_rate", "zero_init_last"}


class ModelConfig(NamedTuple):
    """The defaults are torchvision's."""

    resizing: Resizing = Resizing(0.875, "bilinear", 224)
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    class_names: tuple[str, ...] = ()


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {path.name} is not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise ValueError(f"its {path.name} is not a JSON object")
    return content


def _check_architecture(config: dict[str, Any]) -> None:
    """Some variants, such as those with another activation, have a plain ResNet's tensors."""
    if "architectures" in config or "model_type" in config:
        name = str(config.get("architectures") or config.get("model_type")).strip("[]'")
        raise ArchitectureError(f"{name} of the transformers library")
    if "architecture" not in config:
        raise ValueError(
            "the config.json beside it is not timm's, as it has no key 'architecture'. If that "
            "file is unrelated, move the weights to a directory of their own"
        )
    if config["architecture"] not in [f"resnet{depth}" for depth in IMAGENET_STAGES]:
        raise ArchitectureError(f"{config['architecture']}")
    arguments = {
        "global_pool": config.get("global_pool", "avg"),
        **_get_object(config, "model_args"),
    }
    for name, value in arguments.items():
        if name not in TRAINING_ONLY_ARGUMENTS and (name, value) != ("global_pool", "avg"):
            raise ArchitectureError(f"with {name}={value!r}")


def _get_object(config: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(value := config.get(key) or {}, dict):
        raise ValueError(f"{key} in its config.json must be an object, got {value!r}")
    return value


def _is_channel_vector(value: Any, minimum: float) -> bool:
    is_triple = isinstance(value, list | tuple) and len(value) == 3
    return is_triple and all(type(x) in (int, float) and minimum < x < np.inf for x in value)


def _is_square_rgb(shape: Any) -> bool:
    match shape:
        case [3, int(height), int(width)]:
            return 0 < height == width <= MAX_IMAGE_SIZE
    return False


def parse_class_names(names: Any) -> tuple[str, ...]:
    """From a list, or an object keyed by index. Names that repeat get their index."""
    if isinstance(names, dict) and all(re.fullmatch(r"\d+", key) for key in names):
        names = [names.get(str(index), str(index)) for index in range(len(names))]
    if not isinstance(names, list):
        raise ValueError("the class names in its config.json must be a list")
    counts = collections.Counter(map(str, names))
    return tuple(
        name if counts[name] == 1 else f"{name} ({index})"
        for index, name in enumerate(map(str, names))
    )


def read_model_config(path: Path) -> ModelConfig:
    config, defaults = read_json_object(path), ModelConfig()
    _check_architecture(config)
    values = config | _get_object(config, "pretrained_cfg")  # older files are flat

    def get_value(key: str, default: Any, is_valid: Any, expected: str) -> Any:
        value = default if values.get(key) is None else values[key]
        if not is_valid(value):
            raise ValueError(f"{key} in its config.json must be {expected}, got {value!r}")
        return value

    get_value("crop_mode", "center", lambda mode: mode == "center", "'center'")
    size = defaults.resizing.default_size
    resizing = Resizing(
        float(get_value(
            "crop_pct", defaults.resizing.crop_fraction,
            lambda x: type(x) in (int, float) and 0.25 <= x <= 1, "from 0.25 to 1",
        )),
        get_value(
            "interpolation", "bicubic", INTERPOLATIONS.__contains__,  # timm's default
            f"one of {', '.join(INTERPOLATIONS)}",
        ),
        get_value(
            "input_size", [3, size, size], _is_square_rgb, f"[3, n, n] with n <= {MAX_IMAGE_SIZE}"
        )[1],
    )  # fmt: skip
    return ModelConfig(
        resizing,
        get_value("mean", defaults.mean, lambda x: _is_channel_vector(x, -np.inf), "3 numbers"),
        get_value("std", defaults.std, lambda x: _is_channel_vector(x, 0), "3 positive numbers"),
        parse_class_names(values.get("label_names") or []),
    )
