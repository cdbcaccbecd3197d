"""The random resized crop of Szegedy et al. (arXiv 1409.4842), which timm trains with."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

MIN_AREA_FRACTION = 0.35  # timm's 0.08 is meant for runs of hundreds of epochs
MAX_ASPECT_RATIO = 4 / 3
ATTEMPT_COUNT = 10


def draw_box(height: int, width: int, rng: Any) -> tuple[float, float, float, float]:
    """(left, top, right, bottom) of a region with a random area, aspect ratio and position."""
    for _ in range(ATTEMPT_COUNT):
        area = rng.uniform(MIN_AREA_FRACTION, 1) * height * width
        ratio = MAX_ASPECT_RATIO ** rng.uniform(-1, 1)
        box_width, box_height = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if box_width <= width and box_height <= height:
            break
    else:
        box_width = min(width, height * MAX_ASPECT_RATIO)
        box_height = min(height, width * MAX_ASPECT_RATIO)
    left, top = rng.uniform(0, width - box_width), rng.uniform(0, height - box_height)
    return left, top, min(left + box_width, width), min(top + box_height, height)


def crop_and_resize(
    images: Sequence[np.ndarray], size: Sequence[int], interpolation: str, rng: Any
) -> np.ndarray:
    """Scale a random region of each image to `size`, and flip it half the time.

    The images are uint8 (channels, rows, columns), and may differ in their rows and columns.
    """
    crops = np.empty((len(images), len(images[0]), *size), np.uint8)
    resampling = Image.Resampling[interpolation.upper()]
    for crop, pixels in zip(crops, images):
        box = draw_box(pixels.shape[1], pixels.shape[2], rng)
        oriented = crop[:, :, ::-1] if rng.randint(2) else crop
        for index, channel in enumerate(pixels):
            oriented[index] = Image.fromarray(channel).resize((size[1], size[0]), resampling, box)
    return crops
