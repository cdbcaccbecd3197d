"""Reads a timm or torchvision ResNet from a .safetensors file, a directory or the Hub."""

import contextlib
import logging
import os
from pathlib import Path

import numpy as np

from ..config.references import parse_hub_name
from ..errors import ResNetError
from ..utils.text import escape_unprintable
from . import hub, state_dict
from .file_types import ForeignFormat, detect_foreign_format, reject_foreign_format
from .records import StoredModel
from .results import PathLike
from .timm_config import ModelConfig, parse_class_names, read_json_object, read_model_config

SUFFIX, WEIGHTS_NAME, CONFIG_NAME = ".safetensors", "model.safetensors", "config.json"
IMAGENET_CLASS_COUNT = 1000
CLASS_NAME_REPOSITORY = "microsoft/resnet-50"  # timm's repositories do not list ImageNet's classes

logger = logging.getLogger(__name__)


def is_imagenet_path(path: Path) -> bool:
    """Whether it is a directory or a safetensors file, valid or not."""
    if path.is_dir() or path.suffix == SUFFIX:
        return True
    return detect_foreign_format(str(path)) is ForeignFormat.SAFETENSORS


def _find_weights_file(source: Path) -> Path:
    if not source.is_dir():
        return source
    paths = sorted(source.glob(WEIGHTS_NAME)) or sorted(source.glob("*" + SUFFIX))
    if len(paths) != 1:
        raise ResNetError(
            f"{source} is a directory with {len(paths)} {SUFFIX} files: pass one weights file"
        )
    return paths[0]


def _locate_model(source: PathLike) -> tuple[Path, ModelConfig | None]:
    if repository := parse_hub_name(source):
        # First, so that the weights of another architecture are not downloaded.
        config = read_model_config(hub.download_file(repository, CONFIG_NAME))
        if not (config.class_names or hub.find_cached_file(repository, WEIGHTS_NAME)):
            with contextlib.suppress(ResNetError):  # now, so that `predict` later works offline
                hub.download_file(CLASS_NAME_REPOSITORY, CONFIG_NAME)
        return hub.download_file(repository, WEIGHTS_NAME), config
    path = _find_weights_file(Path(source))
    reject_foreign_format(str(path), ForeignFormat.SAFETENSORS)
    config_path = path.with_name(CONFIG_NAME)
    return path, read_model_config(config_path) if config_path.exists() else None


def _find_imagenet_class_names(may_download: bool) -> tuple[str, ...]:
    get_file = hub.download_file if may_download else hub.find_cached_file
    with contextlib.suppress(ResNetError, ValueError):
        if path := get_file(CLASS_NAME_REPOSITORY, CONFIG_NAME):
            return parse_class_names(read_json_object(path).get("id2label"))
    logger.warning(
        "The classes are numbered. For ImageNet's names, run: hf download %s %s",
        CLASS_NAME_REPOSITORY, CONFIG_NAME,
    )  # fmt: skip
    return ()


def read_imagenet_model(source: PathLike, needs_head: bool = True) -> StoredModel:
    """Only a Hugging Face name uses the network."""
    try:
        path, config = _locate_model(source)
        state = state_dict.read_state_dict(path)
        network = state_dict.infer_architecture(state)
        names = config.class_names if config else ()
        if not needs_head:
            state, names = state_dict.replace_head(state, network), ()
        weights = state_dict.convert_state_dict(state, network)
        class_count = len(weights[state_dict.BIAS_KEY])
        if len(names) not in (0, class_count):
            raise ValueError(f"it has {class_count} classes, but {len(names)} label_names")
    except ValueError as error:
        raise ResNetError(escape_unprintable(f"cannot load {os.fspath(source)}: {error}")) from None
    if config is None:
        logger.warning(
            "There is no %s beside %s: using torchvision's preprocessing", CONFIG_NAME, path
        )
        config = ModelConfig()
    if not names and class_count == IMAGENET_CLASS_COUNT:
        names = _find_imagenet_class_names(may_download=bool(parse_hub_name(source)))
    shape = (3, *[config.resizing.default_size] * 2)
    mean, std = (
        np.full(shape, np.reshape(values, (3, 1, 1)), np.float32)
        for values in (config.mean, config.std)
    )
    class_names = names or tuple(map(str, range(class_count)))
    return StoredModel(network, weights, class_names, "std_norm", mean, std, config.resizing)
