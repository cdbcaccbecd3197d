"""Finds weights by name or path, shipped or not."""

import errno
import os
from pathlib import Path

from ..config.options import Options
from ..config.references import FILE_SUFFIXES, parse_hub_name
from .imagenet import is_imagenet_path
from .results import PathLike

_PACKAGE_DIR = Path(__file__).resolve().parents[1]
_SHORT_NAMES = {"speedrun-8": "speedrun"}  # users know this network by its recipe, not its depth


def list_pretrained() -> dict[str, Path]:
    """By name, such as blog-32. An installation has them in the package, and a clone beside it."""
    installed = _PACKAGE_DIR / "pretrained"
    directory = installed if installed.is_dir() else _PACKAGE_DIR.parent / "pretrained"
    paths = {p.stem.replace(f"-seed{Options.seed}", ""): p for p in sorted(directory.glob("*.h5"))}
    return {_SHORT_NAMES.get(name, name): path for name, path in paths.items()}


def resolve_weights_path(path_or_name: PathLike) -> Path:
    """An existing file takes precedence over a name."""
    path = Path(os.path.expanduser(path_or_name))
    if path.is_file() or path.name != os.fspath(path_or_name) or path.suffix in FILE_SUFFIXES:
        return path
    pretrained = list_pretrained()
    for name, pretrained_path in pretrained.items():
        if path.name in (name, pretrained_path.stem):
            return pretrained_path
    if path.exists():
        return path
    reason = (
        f"No such file, and the shipped weights are {', '.join(pretrained)}. "
        "A Hugging Face name includes its owner, as timm/resnet18.a1_in1k does"
    )
    raise FileNotFoundError(errno.ENOENT, reason, path.name)


def find_imagenet_source(path_or_name: PathLike) -> PathLike | None:
    """The argument for `read_imagenet_model`, or None for any other weights."""
    if parse_hub_name(path_or_name):
        return path_or_name
    path = resolve_weights_path(path_or_name)
    return path if is_imagenet_path(path) else None
