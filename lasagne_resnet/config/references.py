"""Option values that point outside the package: a dataset, initial weights or a function."""

import functools
import os
import re
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import ResNetError

CUSTOM_PREFIX = "custom-"
MAX_LABEL_LENGTH = 60
HUB_PREFIX = "hf-hub:"  # as in timm
_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)
FILE_SUFFIXES = (".h5", ".hdf5", ".npz", ".safetensors", ".onnx", ".pt", ".pth", ".pkl", ".csv")


def parse_hub_name(source: str | os.PathLike[str]) -> str | None:
    """The Hugging Face repository OWNER/NAME, unless `source` is a path, even a mistyped one."""
    if not isinstance(source, str):
        return None
    if source.startswith(HUB_PREFIX):
        return source.removeprefix(HUB_PREFIX)
    match = _HUB_NAME.fullmatch(source)
    if not match or os.path.lexists(source) or source.lower().endswith(FILE_SUFFIXES):
        return None
    return source if match[1] == "timm" or not os.path.isdir(match[1]) else None


def _make_label(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name).strip("_")[:MAX_LABEL_LENGTH] or "_"


class Reference(str):
    """Its text is a short label, which names and identifies a run. `target` is what it points to.

    A results file stores only the label, so what it gives back cannot run code.
    """

    target: Any

    def __new__(cls, label: str, target: Any = None) -> "Reference":
        reference = super().__new__(cls, label)
        reference.target = target
        return reference

    @classmethod
    def create(cls, target: Any) -> "Reference":
        """From a path or a name, or else from a `Dataset` or arrays."""
        if not isinstance(target, str | os.PathLike):
            return cls(_make_label(getattr(target, "name", "arrays")), target)
        if repository := parse_hub_name(target):
            return cls(_make_label(repository), target)
        path = Path(os.path.abspath(os.path.expanduser(target)))
        has_format_suffix = path.suffix and not path.is_dir()
        label = _make_label(path.stem if has_format_suffix else path.name)
        is_name = isinstance(target, str) and not path.exists()
        return cls(label, target if is_name else str(path))

    def rebase(self, transform_path: Callable[[str], str]) -> str | None:
        """The text of `target` with its path transformed, or None if it is not in a file."""
        if repository := parse_hub_name(self.target):
            return HUB_PREFIX + repository
        is_path = isinstance(self.target, str) and os.path.isabs(self.target)
        return transform_path(self.target) if is_path else None


def get_target(value: str) -> Any:
    """What `value` points to, or `value` itself if it is a built-in name."""
    return value.target if isinstance(value, Reference) else value


@functools.cache
def _execute_file(path: Path, source: bytes) -> Any:
    """`source` is in the cache key, so an edited file is executed again."""
    module = types.ModuleType(f"lasagne_resnet_user_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:  # for the modules beside it
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module


class FunctionReference(Reference):
    """Calls `target`: a function, or the text FILE.py:FUNCTION."""

    @classmethod
    def create(cls, target: Any) -> "FunctionReference":
        if callable(target):
            function = getattr(target, "func", target)  # of a `functools.partial`
            name = getattr(function, "__name__", type(function).__name__)
        elif isinstance(target, str) and re.fullmatch(r".+:\w+", target):
            file, _, name = target.rpartition(":")
            target = f"{os.path.abspath(os.path.expanduser(file))}:{name}"
        elif isinstance(target, str) and target.startswith(CUSTOM_PREFIX):  # a stored label
            return FunctionReference(target)
        else:
            raise ValueError(target)
        return FunctionReference(CUSTOM_PREFIX + _make_label(name), target)

    def rebase(self, transform_path: Callable[[str], str]) -> str | None:
        if not isinstance(self.target, str):
            return None
        file, _, name = self.target.rpartition(":")
        return f"{transform_path(file)}:{name}"

    def load(self) -> Callable[..., Any]:
        if callable(self.target):
            return self.target
        if self.target is None:
            raise ResNetError(f"{self} is only a label: pass the function, or FILE.py:FUNCTION")
        file, _, name = self.target.rpartition(":")
        path = Path(file)
        function = getattr(_execute_file(path, path.read_bytes()), name, None)
        if not callable(function):
            raise ResNetError(f"{file} defines no function {name}")
        return function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.load()(*arguments, **keywords)
