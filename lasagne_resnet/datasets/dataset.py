"""The decoded dataset, its digest and its pixel statistics."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..config.resizing import STRETCH, Resizing
from ..config.run import CIFAR10_SHA256

# Published results and stored digests depend on the order of these datasets' images.
FIXED_ORDER_NAMES = ("cifar10", "shapes")


class Dataset(NamedTuple):
    """Images are uint8 arrays of shape (n, channels, rows, columns); labels are int32."""

    name: str
    class_names: tuple[str, ...]
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    sha256: str  # of the decoded data, so independent of the file format
    validation_size: int | None = None  # of the user's own split: the tail of `train_images`
    # Where `train_images` are center crops of files: the scaled images, each with its own shape.
    uncropped_images: Sequence[np.ndarray] | None = None
    resizing: Resizing = STRETCH  # with which it was loaded

    @property
    def is_altered(self) -> bool:
        """Whether the files have CIFAR-10's format but different content."""
        is_cifar10 = self.name == "cifar10" and self.train_images.shape[2:] == (32, 32)
        return is_cifar10 and self.sha256 != CIFAR10_SHA256


def add_digest(dataset: Dataset, is_fixed_order: bool = False) -> Dataset:
    """Return `dataset` with its `sha256`, which covers only the arrays if `is_fixed_order`."""
    arrays = dataset.train_images, dataset.train_labels, dataset.test_images, dataset.test_labels
    digest = hashlib.sha256()
    if not is_fixed_order:
        shapes = [array.shape for array in arrays]
        digest.update(json.dumps([dataset.class_names, shapes, dataset.validation_size]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return dataset._replace(sha256=digest.hexdigest())


def _sum_images(images: np.ndarray) -> np.ndarray:
    """Sum uint8 `images` in uint16, which holds 256 of them, and is faster than uint64."""
    total = np.zeros(images.shape[1:], np.uint64)
    for start in range(0, len(images), 256):
        total += images[start : start + 256].sum(axis=0, dtype=np.uint16)
    return total


def compute_pixel_mean(images: np.ndarray) -> np.ndarray:
    """Return the per-pixel mean of `images` / 255. Integer sums make it machine-independent."""
    return (_sum_images(images) / (255 * len(images))).astype(np.float32)


def compute_pixel_std(images: np.ndarray) -> np.ndarray:
    """Return the per-pixel standard deviation of `images` / 255, with a minimum of 1 / 255."""
    mean = _sum_images(images) / len(images)
    mean_square = np.einsum("n...,n...->...", images, images, dtype=np.uint64) / len(images)
    return (np.sqrt(np.maximum(mean_square - mean**2, 1)) / 255).astype(np.float32)
