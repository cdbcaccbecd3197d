"""Classifies image files, a batch at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..datasets.image_io import ImageReadError, crop_center, find_images, read_image
from .arrays import match_channels
from .model import PREDICTION_BATCH_SIZE, Model

MAX_DECODER_THREADS = 4  # each holds one decoded image


class Prediction(NamedTuple):
    """The fields are JSON keys."""

    file: str
    label: str
    probabilities: dict[str, float]


def classify_files(
    model: Model, paths: Iterable[str], error_callback: Callable[[ImageReadError], None]
) -> Iterator[Prediction]:
    """Yield a prediction for each image at or below `paths`, in order.

    An unreadable file is passed to `error_callback`, and skipped.
    """
    files, size = find_images(paths), model.mean.shape[1:]
    with ThreadPoolExecutor(min(model.backend.threads, MAX_DECODER_THREADS)) as executor:
        while batch := list(itertools.islice(files, PREDICTION_BATCH_SIZE)):
            futures = [executor.submit(read_image, file, size, model.resizing) for file in batch]
            decoded_files, images = [], []
            try:
                for file, future in zip(batch, futures):
                    try:
                        images.append(crop_center(future.result(), size))
                        decoded_files.append(file)
                    except ImageReadError as error:
                        error_callback(error)
            finally:
                for future in futures:  # after Ctrl-C
                    future.cancel()
            pixels = match_channels(
                np.array(images, np.uint8).reshape(-1, *size, 3), len(model.mean)
            )
            for file, row in zip(decoded_files, model.predict_proba(pixels)):
                probabilities = dict(zip(model.class_names, row.tolist()))
                yield Prediction(file, model.class_names[row.argmax()], probabilities)
