"""Reads images and labels from arrays, or from an .npz file."""

import functools
import logging
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..config.resizing import Resizing
from ..errors import ResNetError
from .archives import DECODE_ERRORS
from .dataset import Dataset
from .image_io import convert_image, crop_center
from .samples import Samples, check_byte_count, check_image_count, decode_images, encode_labels
from .splits import SPLIT_NAMES, Split, format_names

CHANNEL_COUNTS = (1, 3)
RANGE_TOLERANCE = 1e-3  # for rounding errors in floating-point pixels
MIN_PEAK_OF_255_RANGE = 32  # floats with a maximum between 1 and this fit neither range

logger = logging.getLogger(__name__)


class _Images(NamedTuple):
    pixels: np.ndarray  # a channels-first view of the user's array
    scale: int = 1

    def read(self, index: int, size: int | None, resizing: Resizing) -> np.ndarray:
        image = self.pixels[index].transpose(1, 2, 0)
        if image.dtype != np.uint8:
            image = np.rint(image.astype(np.float32) * self.scale).astype(np.uint8)
        return image if size is None else resize_array(image, (size, size), resizing)


def resize_array(image: np.ndarray, size: tuple[int, int], resizing: Resizing) -> np.ndarray:
    """Bring uint8 (rows, columns, channels) to `size`. An array of that size is not cropped."""
    if image.shape[:2] == size:
        return image
    source = Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image)
    return crop_center(convert_image(source, size, resizing), size)[:, :, : image.shape[2]]


def _convert_to_array(key: str, value: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ResNetError(f"{key} is not a rectangular array: {error}") from None


def _move_channels_first(key: str, images: np.ndarray) -> np.ndarray:
    if images.ndim == 3 and images.size and images.shape[2] != 3:
        return images[:, None]
    if images.ndim == 4 and images.size:
        is_first, is_last = (images.shape[axis] in CHANNEL_COUNTS for axis in (1, 3))
        if is_first and is_last:
            raise ResNetError(f"{key} has shape {images.shape}: its channel axis is ambiguous")
        if is_first or is_last:
            return images if is_first else images.transpose(0, 3, 1, 2)
    raise ResNetError(
        f"{key} must have shape (n, rows, columns), (n, channels, rows, columns) or "
        f"(n, rows, columns, channels), with n > 0 and 1 or 3 channels, got {images.shape}"
    )


def _get_pixel_scale(key: str, images: np.ndarray) -> int:
    """Return the factor that brings `images` to the range 0 to 255."""
    if images.dtype == np.uint8:
        return 1
    if images.dtype.kind not in "buif":
        raise ResNetError(f"{key} must contain numbers, got dtype {images.dtype}")
    low, high = float(images.min()), float(images.max())
    if low >= -RANGE_TOLERANCE and high <= 255 + RANGE_TOLERANCE:
        if images.dtype.kind in "ui" or high >= MIN_PEAK_OF_255_RANGE:
            return 1
        if high <= 1 + RANGE_TOLERANCE:
            return 255
    raise ResNetError(
        f"{key} has values from {low:g} to {high:g}, expected the range 0 to 1 or 0 to 255: "
        "convert it to uint8, without standardizing it"
    )


def _get_label_names(key: str, labels: np.ndarray) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and labels.dtype.kind in "buif":
        if not ((np.count_nonzero(labels, axis=1) == 1) & (labels.sum(axis=1) == 1)).all():
            raise ResNetError(f"{key} has shape {labels.shape}, but its rows are not one-hot")
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise ResNetError(f"{key} must have shape (n,), (n, 1) or be one-hot, got {labels.shape}")
    names = []
    for index, label in enumerate(labels.tolist()):
        match label:
            case str():
                names.append(label)
            case bytes():
                names.append(label.decode(errors="backslashreplace"))
            case int() | float() | np.integer() | np.floating() if float(label).is_integer():
                names.append(str(int(label)))
            case _:
                raise ResNetError(f"{key}[{index}] must be an integer or a string, got {label!r}")
    return names


def _find_keys(keys: Iterable[str]) -> dict[Split, tuple[str, str]]:
    """Return the keys of the images and labels of each split, in any letter case."""
    all_keys = list(keys)
    found: dict[Split, dict[str, str]] = {}
    for key in all_keys:
        prefix, _, suffix = str(key).lower().partition("_")
        if prefix in ("x", "y") and suffix in SPLIT_NAMES:
            if found.setdefault(SPLIT_NAMES[suffix], {}).setdefault(prefix, key) != key:
                raise ResNetError(f"two arrays have the role of {key}: {format_names(all_keys)}")
    if Split.TRAIN not in found or any(len(pair) != 2 for pair in found.values()):
        raise ResNetError(
            "expected the arrays x_train and y_train, and optionally x_val with y_val and "
            f"x_test with y_test, got {format_names(all_keys)}"
        )
    used_keys = {key for pair in found.values() for key in pair.values()}
    if ignored_keys := [key for key in all_keys if key not in used_keys]:
        logger.warning("Ignoring the arrays %s", format_names(ignored_keys))
    return {split: (pair["x"], pair["y"]) for split, pair in sorted(found.items())}


def create_array_samples(
    arrays: Mapping[str, ArrayLike], image_size: int | None, resizing: Resizing
) -> Samples:
    images: dict[int, _Images] = {}
    shapes, one_hot_widths, label_names = {}, {}, []
    for split, (x_key, y_key) in _find_keys(arrays).items():
        pixels = _move_channels_first(x_key, _convert_to_array(x_key, arrays[x_key]))
        check_image_count(x_key, len(pixels))
        labels = _convert_to_array(y_key, arrays[y_key])
        if labels.shape[:1] != pixels.shape[:1]:
            raise ResNetError(
                f"{x_key} has {len(pixels):,} images, but {y_key} has shape {labels.shape}"
            )
        images[split] = _Images(pixels, _get_pixel_scale(x_key, pixels))
        _, channel_count, row_count, column_count = pixels.shape
        if resizing.crop_fraction:  # the training images come first
            image_size = image_size or resizing.choose_size(min(row_count, column_count))
        shapes[x_key] = (channel_count, image_size or row_count, image_size or column_count)
        label_names += _get_label_names(y_key, labels)
        if labels.size > len(labels):
            one_hot_widths[y_key] = labels.shape[1]
    if len(set(shapes.values())) > 1:
        raise ResNetError(f"the splits differ in (channels, rows, columns): {shapes}")
    if len(set(one_hot_widths.values())) > 1:
        raise ResNetError(f"the one-hot labels differ in their class count: {one_hot_widths}")
    sizes = [len(part.pixels) for part in images.values()]
    splits, offsets = np.repeat(list(images), sizes), np.concatenate(list(map(np.arange, sizes)))
    return Samples(
        *encode_labels(label_names),
        splits,
        next(iter(shapes.values())),
        lambda index: images[splits[index]].read(offsets[index], image_size, resizing),
    )


def name_arrays(arrays: tuple[Any, ...]) -> dict[str, ArrayLike]:
    """Return the mapping for `(x, y)` or Keras's `((x_train, y_train), (x_test, y_test))`."""
    match arrays:
        case (tuple((x_train, y_train)), tuple((x_test, y_test))):
            return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}
        case (x_train, y_train):
            return {"x_train": x_train, "y_train": y_train}
    raise ResNetError(
        "a tuple must be (x, y) or ((x_train, y_train), (x_test, y_test)), "
        f"got {len(arrays)} elements"
    )


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of the splits. No other array is read, and none is unpickled."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            keys = [key for pair in _find_keys(members).values() for key in pair]
            check_byte_count(path.name, sum(members[key].file_size for key in keys))
            for key in keys:
                with archive.open(members[key]) as stream:
                    arrays[key] = np.lib.format.read_array(stream, allow_pickle=False)
    except ResNetError as error:
        raise ResNetError(f"{path}: {error}") from None
    except (*DECODE_ERRORS, ValueError, MemoryError) as error:
        raise ResNetError(
            f"{path} is not an .npz file of numeric or string arrays ({error}): "
            "save it with numpy.savez, after converting any object array with astype"
        ) from None
    return arrays


def check_dataset(dataset: Dataset) -> None:
    """Check a `Dataset` that the caller may have built or modified."""
    for split in ("train", "test"):
        images, labels = getattr(dataset, f"{split}_images"), getattr(dataset, f"{split}_labels")
        expected_shape = (len(labels), *dataset.train_images.shape[1:])
        is_valid = images.dtype == np.uint8 and images.shape == expected_shape and images.size
        if not is_valid or images.ndim != 4 or images.shape[1] not in CHANNEL_COUNTS:
            raise ResNetError(
                f"{split}_images must be uint8 (n, 1 or 3, rows, columns), with one label for each "
                f"image, got {images.dtype} {images.shape} and {len(labels):,} labels"
            )
        is_in_range = np.isin(labels, range(len(dataset.class_names))).all()
        if labels.dtype != np.int32 or labels.ndim != 1 or not is_in_range:
            raise ResNetError(f"{split}_labels must be an int32 vector of indices of class_names")
    if dataset.uncropped_images and len(dataset.uncropped_images) != len(dataset.train_images):
        raise ResNetError("uncropped_images must be None, or have one for each of train_images")


def resize_dataset(dataset: Dataset, size: int, resizing: Resizing) -> Dataset:
    def resize_images(pixels: np.ndarray) -> np.ndarray:
        images, order = _Images(pixels), np.arange(len(pixels))
        shape = (pixels.shape[1], size, size)
        read = functools.partial(images.read, size=size, resizing=resizing)
        return decode_images(dataset.name, read, order, shape)

    return dataset._replace(
        train_images=resize_images(dataset.train_images),
        test_images=resize_images(dataset.test_images),
        uncropped_images=None,
    )
