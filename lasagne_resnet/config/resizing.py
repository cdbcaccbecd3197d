"""How an image of any size and aspect ratio becomes a network's input."""

import math
from typing import NamedTuple

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
MAX_IMAGE_SIZE = 1024
# By default, small images are enlarged by at most this factor: more costs time and gains little.
MAX_ENLARGEMENT = 5
SIZE_MULTIPLE = 32  # the total stride of an ImageNet ResNet


class Resizing(NamedTuple):
    """With a `crop_fraction`, as timm does: scale the shorter side to the input's size over that
    fraction, and crop the center. With 0, stretch the image to the input's size.
    """

    crop_fraction: float = 0.0
    interpolation: str = "lanczos"
    default_size: int = 32  # the height and width, for large images

    def choose_size(self, shorter_side: int) -> int:
        """The default height and width, for images whose shorter side is typically that long."""
        enlarged = math.ceil(MAX_ENLARGEMENT * shorter_side / SIZE_MULTIPLE) * SIZE_MULTIPLE
        return min(self.default_size, enlarged)

    def get_scaled_size(self, source: tuple[int, int], target: tuple[int, int]) -> tuple[int, int]:
        """The (height, width) to which `source` is scaled, before `target` is cropped from it."""
        if not self.crop_fraction:
            return target
        shorter_side = math.floor(max(target) / self.crop_fraction)
        return shorter_side * source[0] // min(source), shorter_side * source[1] // min(source)


STRETCH = Resizing()
