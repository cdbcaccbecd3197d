"""Finds image files, and decodes each to the RGB pixels that an image viewer displays."""

import contextlib
import io
import itertools
import math
import os
import stat
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, PngImagePlugin, TiffImagePlugin

from ..config.resizing import STRETCH, Resizing
from ..errors import ResNetError
from ..utils.filesystem import find_files
from ..utils.text import escape_unprintable

MAX_PIXELS = 250 * 10**6
MAX_CONCURRENT_PIXELS = 25 * 10**6  # larger images are decoded one at a time
TILE_SIZE = 1024
REDUCING_GAP = 8  # box-filter down to this multiple of the target size, then use Lanczos
MAX_ASPECT_RATIO = 16  # a longer image is cropped before it is scaled

COMMON_FORMATS = ("PNG", "JPEG")
# Decoding EPS starts Ghostscript, IPTC can embed EPS, and Pillow only identifies MPEG.
EXCLUDED_FORMATS = ("EPS", "IPTC", "MPEG")
# Pillow needs a plugin for these. They are found anyway, so that they are reported.
PLUGIN_SUFFIXES = (".heic", ".heif", ".jxl")
# The sources whose integer samples are known to be unsigned. Format None is an image in memory.
UNSIGNED_16_BIT_FORMATS = {"I;16": (None, "PNG", "TIFF", "JPEG2000"), "I": ("PPM",)}
# `ImageOps.exif_transpose` also rewrites the EXIF data, which fails on any malformed tag.
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TIFF_WHITE_IS_ZERO, TIFF_UNSIGNED = 0, 1

# Pillow's limits are global, and reject a phone's largest photographs and an editor's metadata.
# It raises at twice MAX_IMAGE_PIXELS.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
warnings.filterwarnings("ignore", module="PIL")  # about large images and corrupt metadata

_large_image_lock = threading.Lock()

ImageSize = tuple[int, int]  # height, width


class ImageReadError(ResNetError):
    """A file cannot be decoded as an image."""


def get_supported_formats() -> list[str]:
    """Return the formats in Pillow's registry, plugins included, that it decodes in-process."""
    Image.init()
    stubs = ImageFile.StubImageFile.__subclasses__()
    excluded = {*EXCLUDED_FORMATS, *(stub.format for stub in stubs)}
    return [name for name in Image.ID if name not in excluded]


def get_image_suffixes() -> tuple[str, ...]:
    formats = get_supported_formats()
    suffixes = [suffix for suffix, name in Image.registered_extensions().items() if name in formats]
    return (*suffixes, *PLUGIN_SUFFIXES)


def find_images(paths: Iterable[str]) -> Iterator[str]:
    """Yield `paths`, with each directory that contains images replaced by them, sorted."""
    for path in paths:
        yield from (os.path.isdir(path) and find_files(path, get_image_suffixes())) or [path]


def _build_grey_table(image: Image.Image) -> np.ndarray | None:
    """Return the 8-bit value of each sample of a 12- or 16-bit image, which `convert` would clip.

    Return None for an 8-bit image. Raise `ValueError` if the samples have no defined range.
    """
    tags = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else {}
    is_signed = set(tags.get(TiffImagePlugin.SAMPLEFORMAT, ())) - {TIFF_UNSIGNED}
    if not is_signed and not image.mode.startswith(("I", "F")):
        return None
    if is_signed or image.format not in UNSIGNED_16_BIT_FORMATS.get(image.mode[:4], ()):
        raise ValueError("signed, 32-bit and floating-point samples have no defined range")
    bit_depth = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
    table = np.linspace(0, 255, 2**bit_depth).round().astype(np.uint8)
    if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == TIFF_WHITE_IS_ZERO:
        table = 255 - table
    if "transparency" in image.info:
        table[image.info["transparency"]] = 255
    return table


def _convert_to_8_bit(tile: Image.Image, grey_table: np.ndarray | None) -> Image.Image:
    """Return `tile` in mode L, RGB, RGBA or CMYK."""
    if grey_table is not None:
        return Image.fromarray(grey_table[np.asarray(tile)])
    if tile.has_transparency_data:
        return tile.convert("RGBA")
    return tile if tile.mode in ("L", "RGB", "CMYK") else tile.convert("RGB")


def _reduce_image(image: Image.Image, factors: tuple[int, int]) -> Image.Image:
    """Convert and box-filter `image` tile by tile, so that no full-size copy is allocated."""
    grey_table = _build_grey_table(image)
    (width, height), (x_factor, y_factor) = image.size, factors
    tile_width, tile_height = (factor * math.ceil(TILE_SIZE / factor) for factor in factors)
    mode = _convert_to_8_bit(image.crop((0, 0, 1, 1)), grey_table).mode
    reduced = Image.new(mode, (math.ceil(width / x_factor), math.ceil(height / y_factor)))
    for left, top in itertools.product(range(0, width, tile_width), range(0, height, tile_height)):
        box = (left, top, min(left + tile_width, width), min(top + tile_height, height))
        tile = _convert_to_8_bit(image.crop(box), grey_table)
        reduced.paste(tile.reduce(factors), (left // x_factor, top // y_factor))
    return reduced


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    with contextlib.suppress(Exception):  # viewers ignore corrupt EXIF data
        return EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    """Return `image` in mode RGBA."""
    if icc_profile:
        with contextlib.suppress(ImageCms.PyCMSError):  # viewers ignore an invalid profile
            profiles = io.BytesIO(icc_profile), ImageCms.createProfile("sRGB")
            mode = "RGBA" if image.mode == "RGBA" else "RGB"
            image = ImageCms.profileToProfile(image, *profiles, outputMode=mode) or image
    return image.convert("RGBA")


def _resize_image(image: Image.Image, size: ImageSize, resizing: Resizing) -> Image.Image:
    source = image.height, image.width
    kept = source
    if resizing.crop_fraction:
        limit = MAX_ASPECT_RATIO * min(source)
        kept = min(image.height, limit), min(image.width, limit)
    height, width = resizing.get_scaled_size(kept, size)
    x_factor = y_factor = 1
    if not _needs_full_resolution(image, resizing):
        x_factor = max(kept[1] // (width * REDUCING_GAP), 1)
        y_factor = max(kept[0] // (height * REDUCING_GAP), 1)
    top, left = (source[0] - kept[0]) / 2, (source[1] - kept[1]) / 2
    right, bottom = left + kept[1], top + kept[0]
    box = left / x_factor, top / y_factor, right / x_factor, bottom / y_factor
    result = _reduce_image(image, (x_factor, y_factor))
    return result.resize((width, height), Image.Resampling[resizing.interpolation.upper()], box)


def _needs_full_resolution(image: Image.Image, resizing: Resizing) -> bool:
    """Only then are the pixels exactly timm's. The largest images are reduced all the same."""
    return bool(resizing.crop_fraction) and image.width * image.height <= MAX_CONCURRENT_PIXELS


def crop_center(pixels: np.ndarray, size: ImageSize) -> np.ndarray:
    """Of the first two axes, which may be shorter than `size`. It rounds as torchvision does."""
    top, left = (max(round((n - kept) / 2), 0) for n, kept in zip(pixels.shape, size))
    return pixels[top : top + size[0], left : left + size[1]]


def convert_image(image: Image.Image, size: ImageSize, resizing: Resizing = STRETCH) -> np.ndarray:
    """Return uint8 (rows, columns, 3): in sRGB, oriented by EXIF, composited on white.

    By default it is stretched to `size`, as CIFAR-10's images were. With a `crop_fraction` it
    keeps its aspect ratio, and `crop_center` then gives `size`.
    """
    image.load()  # TIFF applies its own orientation here
    transpose = _get_exif_transpose(image)
    needs_conversion = image.mode != "RGB" or image.info.keys() & {"icc_profile", "transparency"}
    source = image.height, image.width
    has_size = source == resizing.get_scaled_size(source, size)
    if has_size and transpose is None and not needs_conversion:
        if not isinstance(image, TiffImagePlugin.TiffImageFile):  # its samples may be signed
            return np.asarray(image)
    if transpose is not None and _needs_full_resolution(image, resizing):
        image, transpose = image.transpose(transpose), None  # resizing rounds each axis in turn
    swaps_axes = transpose in [EXIF_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8)]
    result = _resize_image(image, size[::-1] if swaps_axes else size, resizing)
    if transpose is not None:
        result = result.transpose(transpose)
    result = _convert_to_srgb(result, image.info.get("icc_profile"))
    background = Image.new("RGBA", result.size, "white")
    return np.asarray(Image.alpha_composite(background, result))[:, :, :3]


def _open_image(file: IO[bytes]) -> Image.Image:
    with contextlib.suppress(Image.UnidentifiedImageError):  # before importing every plugin
        return Image.open(file, formats=COMMON_FORMATS)
    return Image.open(file, formats=get_supported_formats())


def read_shorter_side(path: str) -> int | None:
    """From the header alone. Return None for a file that `read_image` will report."""
    with contextlib.suppress(Exception):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return min(_open_image(file).size)
    return None


def _decode_file(path: str, size: ImageSize, resizing: Resizing) -> np.ndarray:
    file_mode = os.stat(path).st_mode
    if stat.S_ISDIR(file_mode):
        os.listdir(path)  # raises if the directory is unreadable
        raise ValueError("the directory contains no images")
    if not stat.S_ISREG(file_mode):  # opening a FIFO would block
        raise ValueError("not a regular file")
    with open(path, "rb") as file, contextlib.ExitStack() as stack:
        image = _open_image(file)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if not _needs_full_resolution(image, resizing):  # JPEG can decode at a reduced scale
            image.draft(None, (max(size) * REDUCING_GAP,) * 2)
        if image.width * image.height > MAX_CONCURRENT_PIXELS:
            stack.enter_context(_large_image_lock)
        stack.callback(image.close)  # frees the pixels before the lock is released
        return convert_image(image, size, resizing)


def read_image(
    path: str | os.PathLike[str], size: ImageSize, resizing: Resizing = STRETCH
) -> np.ndarray:
    """Decode the file at `path` as `convert_image` does, or raise `ImageReadError`."""
    try:
        return _decode_file(os.fspath(path), size, resizing)
    except Image.UnidentifiedImageError:
        cause = "not a supported image format: convert it to PNG or JPEG"
    except Image.DecompressionBombError:
        cause = f"the image exceeds the limit of {MAX_PIXELS // 10**6} million pixels"
    except MemoryError:
        cause = "out of memory"
    except Exception as error:  # Pillow's decoders raise many types for corrupt data
        cause = getattr(error, "strerror", None) or str(error) or "corrupt image data"
    raise ImageReadError(escape_unprintable(f"cannot read {os.fspath(path)}: {cause}"))
