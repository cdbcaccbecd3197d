"""Converts the images that users pass to a `Model` to one validated batch."""

import numbers
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ..config.resizing import STRETCH, Resizing
from ..errors import ResNetError

# Distances outside `pixel_range`, as multiples of its width. Noise leaves a small mean distance:
# 0.03 at a standard deviation of 0.25. Subtracting the mean image leaves 0.1.
MAX_MEAN_EXCESS, MAX_EXCESS = 0.05, 4
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in Pillow

ImageSource = str | os.PathLike[str] | Image.Image
Images = ArrayLike | ImageSource | Iterable[ImageSource]
PixelRange = float | tuple[float, float] | None


class PixelBatch(NamedTuple):
    pixels: np.ndarray  # channels first: integers from 0 to 255, or floats from 0 to 1
    is_single_image: bool


def _is_image_source(value: object) -> bool:
    return isinstance(value, (str, os.PathLike, Image.Image))


def _decode_image(source: ImageSource, size: tuple[int, int], resizing: Resizing) -> np.ndarray:
    from ..datasets import image_io  # it changes Pillow's global limits

    if not isinstance(source, Image.Image):
        return image_io.crop_center(image_io.read_image(source, size, resizing), size)
    try:
        return image_io.crop_center(image_io.convert_image(source, size, resizing), size)
    except ValueError as error:
        raise ResNetError(f"cannot convert a PIL image of mode {source.mode}: {error}") from None


def match_channels(rgb_images: np.ndarray, channel_count: int) -> np.ndarray:
    """Convert decoded images, which are channels-last RGB, for a greyscale model."""
    if channel_count == 3:
        return rgb_images
    return np.rint(rgb_images @ LUMA_WEIGHTS).astype(np.uint8)[..., None]


def _move_channels_last(image_shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*image_shape[1:], image_shape[0])


def _convert_layout(array: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == (0,):
        return np.empty((0, *image_shape), np.uint8)
    if image_shape[0] == 1 and array.ndim < 4 and array.shape[-2:] == image_shape[1:]:
        return array.reshape(-1, *image_shape)  # greyscale, without a channel axis
    batch = array[None] if array.ndim == 3 else array
    channels_last_shape = _move_channels_last(image_shape)
    if batch.shape[1:] == image_shape:
        return batch
    if batch.shape[1:] == channels_last_shape:
        return batch.transpose(0, 3, 1, 2)
    raise ResNetError(
        f"an image must have shape {image_shape} or {channels_last_shape}, with an optional "
        f"leading batch axis, got {array.shape}. Only PIL images and files are always converted "
        "to that size and channel count"
    )


def _infer_image_shape(array: np.ndarray, image_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The array's own (channels, rows, columns), or `image_shape` if that is ambiguous."""
    channel_count = image_shape[0]
    if channel_count == 1 and array.ndim in (2, 3) and min(array.shape[-2:]) > 3:
        return (1, *array.shape[-2:])
    if array.ndim in (3, 4) and array.size:
        first, middle, last = array.shape[-3:]
        if (first == channel_count) != (last == channel_count):
            return (first, middle, last) if first == channel_count else (last, first, middle)
    return image_shape


def _resize_batch(
    pixels: np.ndarray, image_shape: tuple[int, ...], resizing: Resizing
) -> np.ndarray:
    from ..datasets.arrays import resize_array

    pixels = np.rint(pixels * 255) if pixels.dtype.kind == "f" else pixels
    images = pixels.clip(0, 255).astype(np.uint8).transpose(0, 2, 3, 1)
    size = image_shape[1], image_shape[2]
    return np.stack([resize_array(image, size, resizing) for image in images]).transpose(0, 3, 1, 2)


def _parse_pixel_range(pixel_range: PixelRange) -> tuple[float, float]:
    match (0, pixel_range) if isinstance(pixel_range, numbers.Real) else pixel_range:
        case (numbers.Real() as black, numbers.Real() as white):
            if 0 < float(white) - float(black) < np.inf:
                return float(black), float(white)
    raise ResNetError(
        f"pixel_range must be (black, white) with black < white, or white, got {pixel_range!r}"
    )


def _convert_range(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    if pixels.dtype.kind not in "uif":
        raise ResNetError(f"pixels must be integers or floats, got dtype {pixels.dtype}")
    default_range = (0, 1) if pixels.dtype.kind == "f" else (0, 255)
    black, white = default_range if pixel_range is None else _parse_pixel_range(pixel_range)
    low, high = (float(pixels.min()), float(pixels.max())) if pixels.size else (black, white)
    if not np.isfinite([low, high]).all():
        raise ResNetError("pixels must be finite, got NaN or infinity")
    width, excess = white - black, max(black - low, high - white)
    is_outside = excess > MAX_EXCESS * width
    if excess > 0 and pixel_range is None and not is_outside:
        values = pixels.astype(np.float32)
        is_outside = abs(values - values.clip(black, white)).mean() > MAX_MEAN_EXCESS * width
    if is_outside:
        example = (
            "(0, 255)" if pixels.dtype.kind == "f" and high > 1 + MAX_EXCESS else "(low, high)"
        )
        raise ResNetError(
            f"{pixels.dtype} pixels from {low:g} to {high:g} are far outside the range {black:g} "
            f"to {white:g}: pass pixel_range={example}, the values of black and white, "
            "and do not subtract a mean"
        )
    if (black, white) == default_range:
        return pixels
    return (pixels.astype(np.float32) - np.float32(black)) / np.float32(width)


def convert_images(
    images: Images,
    image_shape: tuple[int, ...],
    pixel_range: PixelRange = None,
    resizing: Resizing = STRETCH,
) -> PixelBatch:
    """Raise `ResNetError` unless `images` is as `Model.predict_proba` describes."""
    items: Any = list(images) if isinstance(images, Iterator) else images
    is_single_source = _is_image_source(items)
    sources: Any = [items] if is_single_source else items
    if np.iterable(sources) and all(map(_is_image_source, sources)) and (sources := list(sources)):
        size = image_shape[1], image_shape[2]
        decoded = np.stack([_decode_image(source, size, resizing) for source in sources])
        return PixelBatch(
            _convert_layout(match_channels(decoded, image_shape[0]), image_shape), is_single_source
        )
    try:
        array = np.asarray(items)
    except ValueError:
        raise ResNetError("images must be arrays of one shape, or PIL images and paths") from None
    shape = _infer_image_shape(array, image_shape) if resizing.crop_fraction else image_shape
    pixels = _convert_range(_convert_layout(array, shape), pixel_range)
    if shape != image_shape:
        pixels = _resize_batch(pixels, image_shape, resizing)
    return PixelBatch(pixels, array.shape in (shape[1:], shape, _move_channels_last(shape)))
