"""The datasets: CIFAR, a small generated one, and the user's own files or arrays."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..config.resizing import STRETCH, Resizing
from ..errors import ResNetError
from . import cifar, cifar10, shapes
from .dataset import FIXED_ORDER_NAMES, Dataset, add_digest, compute_pixel_mean, compute_pixel_std

__all__ = [
    "Dataset", "DatasetSource", "compute_pixel_mean", "compute_pixel_std",
    "load_dataset",
]  # fmt: skip

DatasetSource = str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, ...] | Dataset


def load_dataset(
    name: DatasetSource = "cifar10",
    data_dir: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    resizing: Resizing = STRETCH,
) -> Dataset:
    """Load a built-in dataset, a directory of class directories, a CSV or .npz file, or arrays.

    Arrays are a mapping with `x_train`, `y_train` and optionally `x_val`, `y_val`, `x_test` and
    `y_test`; `(x, y)`; `((x_train, y_train), (x_test, y_test))`; or a `Dataset`. CIFAR is
    downloaded if `data_dir` lacks it. `image_size` is the height and the width: by default 32 for
    image files, and the arrays' own otherwise. Images are stretched to it, unless `resizing` is
    that of an ImageNet model, which also has its own default size.
    """
    is_integer = isinstance(image_size, int | np.integer) and not isinstance(image_size, bool)
    if image_size is not None and not (is_integer and image_size > 0):
        raise ResNetError(f"image_size must be a positive integer, got {image_size!r}")
    image_size = image_size and int(image_size)
    # The imports below load Pillow and tqdm, which a run on CIFAR-10 does not need.
    match name:
        case Dataset():
            from .arrays import check_dataset

            check_dataset(name)
            dataset = name
        case str("cifar10"):
            arrays = cifar.load_arrays(cifar10.LAYOUT, "labels", data_dir)
            dataset = Dataset("cifar10", cifar10.CLASS_NAMES, *arrays, "")
        case str("shapes"):
            dataset = Dataset("shapes", shapes.CLASS_NAMES, *shapes.generate_arrays(), "")
        case _:
            from .sources import load_source

            return load_source(name, data_dir, image_size, resizing)._replace(resizing=resizing)
    if resizing.crop_fraction and not dataset.resizing.crop_fraction:
        image_size = image_size or resizing.choose_size(min(dataset.train_images.shape[2:]))
    if image_size and dataset.train_images.shape[2:] != (image_size, image_size):
        from .arrays import resize_dataset

        dataset = resize_dataset(dataset, image_size, resizing)
    return add_digest(dataset._replace(resizing=resizing), dataset.name in FIXED_ORDER_NAMES)
