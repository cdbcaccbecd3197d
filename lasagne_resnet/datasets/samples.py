"""Builds a `Dataset` from labelled images, decoding each once, directly to its final index."""

import math
import re
import statistics
import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import joblib
import numpy as np
from tqdm import tqdm

from ..config.resizing import Resizing
from ..errors import ResNetError
from ..utils.memory import get_memory_limit
from .dataset import Dataset, add_digest
from .image_io import ImageReadError, crop_center, read_image, read_shorter_side
from .splits import MAX_LISTED_NAMES, Split, compute_split_indices

MAX_IMAGE_COUNT = 10**7
MAX_DATASET_BYTES = 64 * 2**30
MAX_THREAD_COUNT = 16  # each may hold a decoded photograph
CHUNK_SIZE = 16
MIN_PARALLEL_SECONDS = 4e-4  # per image; on quicker ones, threads contend for the GIL
PROGRESS_DELAY_SECONDS = 0.5
SIZE_SAMPLE_COUNT = 64  # of the files whose sizes decide the default image size
MAX_UNCROPPED_ASPECT_RATIO = 2

ImageShape = tuple[int, int, int]  # channels, rows, columns
ImageReader = Callable[[int], np.ndarray]  # from an index to uint8 pixels, channels last


class Samples(NamedTuple):
    """Images that are not decoded yet. `labels` and `splits` have one element for each."""

    class_names: tuple[str, ...]
    labels: np.ndarray
    splits: np.ndarray
    image_shape: ImageShape
    read_image: ImageReader  # its result may be larger than `image_shape`, which is its center
    uncropped_side: int = 0  # the most that augmentation keeps of each side; 0 keeps nothing


class ImageFile(NamedTuple):
    split: Split
    class_name: str
    path: str


def normalize_text(text: str) -> str:
    """Return `text` in NFC, as macOS may store NFD, with undecodable bytes escaped."""
    content = text.encode(errors="surrogateescape")  # restores UTF-8 names under an ASCII locale
    return unicodedata.normalize("NFC", content.decode(errors="backslashreplace"))


def encode_labels(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the sorted class names (integers by value), and the index of each of `names`."""
    normalized = {name: normalize_text(name) for name in set(names)}
    class_names = sorted(set(normalized.values()))
    if all(re.fullmatch(r"-?\d{1,20}", name) for name in class_names):
        class_names.sort(key=int)
    indices = {name: index for index, name in enumerate(class_names)}
    return tuple(class_names), np.array([indices[normalized[name]] for name in names], np.int32)


def _choose_image_size(files: Sequence[ImageFile], resizing: Resizing) -> int:
    if not resizing.crop_fraction:
        return resizing.default_size
    sample = files[:: len(files) // SIZE_SAMPLE_COUNT + 1]
    sides = [side for file in sample if (side := read_shorter_side(file.path))]
    return resizing.choose_size(statistics.median_high(sides or [resizing.default_size]))


def create_file_samples(
    files: Iterable[ImageFile], image_size: int | None, resizing: Resizing
) -> Samples:
    """Sort `files`, so that the order in which they were listed has no effect."""

    def get_sort_key(file: ImageFile) -> tuple[int, str, str]:
        path = file.path.replace("\\", "/")
        return file.split, normalize_text(file.class_name), normalize_text(path)

    ordered = sorted(files, key=get_sort_key)
    size = image_size or _choose_image_size(ordered, resizing)
    shorter_side, _ = resizing.get_scaled_size((1, 1), (size, size))
    return Samples(
        *encode_labels([file.class_name for file in ordered]),
        np.array([file.split for file in ordered]),
        (3, size, size),
        lambda index: read_image(ordered[index].path, (size, size), resizing),
        MAX_UNCROPPED_ASPECT_RATIO * shorter_side if resizing.crop_fraction else 0,
    )


def check_byte_count(name: str, byte_count: int) -> None:
    limit = min(MAX_DATASET_BYTES, get_memory_limit())
    if byte_count > limit:
        raise ResNetError(
            f"{name} needs {byte_count / 2**30:,.1f} GiB, which exceeds the limit of "
            f"{limit / 2**30:.1f} GiB (this machine's memory, up to {MAX_DATASET_BYTES // 2**30} "
            "GiB): use fewer images or a smaller image size"
        )


def check_image_count(name: str, image_count: int) -> None:
    if image_count > MAX_IMAGE_COUNT:
        raise ResNetError(f"{name} exceeds the limit of {MAX_IMAGE_COUNT:,} images")


def decode_images(name: str, read: ImageReader, order: np.ndarray, shape: ImageShape) -> np.ndarray:
    """Return `read(index)` for each index in `order`. One error names the unreadable files."""
    check_image_count(name, len(order))
    check_byte_count(name, len(order) * math.prod(shape))
    images = np.empty((len(order), *shape), np.uint8)

    def decode_chunk(start: int, size: int = CHUNK_SIZE) -> list[str]:
        messages = []
        for position, index in enumerate(order[start : start + size].tolist(), start):
            try:
                images[position] = crop_center(read(index), shape[1:]).transpose(2, 0, 1)
            except ImageReadError as error:
                messages.append(str(error))
        return messages

    errors = decode_chunk(0, size=1)  # the first image also imports its decoder
    start_time = time.perf_counter()
    errors += decode_chunk(1, size=1)
    is_serial = time.perf_counter() - start_time < MIN_PARALLEL_SECONDS
    with (
        ThreadPoolExecutor(
            1 if is_serial else min(joblib.cpu_count(), MAX_THREAD_COUNT)
        ) as executor,
        # disable=None shows the bar only if stderr is a terminal.
        tqdm(
            desc="Reading images",
            total=len(order),
            initial=min(2, len(order)),
            delay=PROGRESS_DELAY_SECONDS,
            leave=False,
            disable=None,
        ) as progress_bar,
    ):
        try:
            for messages in executor.map(decode_chunk, range(2, len(order), CHUNK_SIZE)):
                errors += messages
                progress_bar.update(min(CHUNK_SIZE, len(order) - progress_bar.n))
        finally:
            executor.shutdown(cancel_futures=True)  # Ctrl-C does not wait for the other chunks
    if errors:
        total = [f"{len(errors):,} files are unreadable"] if len(errors) > 1 else []
        raise ImageReadError("; ".join(total + sorted(errors)[:MAX_LISTED_NAMES]))
    return images


def _decode_with_uncropped(
    name: str, samples: Samples, order: np.ndarray, train_count: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """As `decode_images`, and also the first `train_count` images before their center crop."""
    side = samples.uncropped_side
    max_uncropped_bytes = train_count * 3 * side**2 // MAX_UNCROPPED_ASPECT_RATIO
    check_byte_count(name, len(order) * math.prod(samples.image_shape) + max_uncropped_bytes)
    uncropped: dict[int, Any] = dict.fromkeys(order[:train_count].tolist())

    def read_and_keep(index: int) -> np.ndarray:
        pixels = samples.read_image(index)
        if index in uncropped:
            uncropped[index] = crop_center(pixels, (side, side)).transpose(2, 0, 1).copy()
        return pixels

    return decode_images(name, read_and_keep, order, samples.image_shape), [*uncropped.values()]


def build_dataset(name: str, samples: Samples) -> Dataset:
    class_names, labels = samples.class_names, samples.labels
    train, validation, test = compute_split_indices(name, class_names, labels, samples.splits)
    order, uncropped = np.concatenate([train, validation, test]), None
    if samples.uncropped_side:
        images, uncropped = _decode_with_uncropped(name, samples, order, len(order) - len(test))
    else:
        images = decode_images(name, samples.read_image, order, samples.image_shape)
    train_images, test_images = np.split(images, [-len(test)])
    train_labels, test_labels = np.split(labels[order], [-len(test)])
    arrays = train_images, train_labels, test_images, test_labels
    return add_digest(Dataset(name, class_names, *arrays, "", len(validation) or None, uncropped))
