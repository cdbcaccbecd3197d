"""Rejects a run that cannot fit in memory, before the system would kill it."""

import math

from ..compat import lasagne
from ..errors import ResNetError
from ..nn.layers import Layer
from ..utils.memory import get_memory_limit

FLOAT_BYTES = 4


def check_memory(network: Layer, batch_size: int) -> None:
    """The lower bound is each convolution's output, which the backward pass needs."""
    layers = lasagne.layers.get_all_layers(network)
    shapes = [layer.output_shape[1:] for layer in layers if hasattr(layer, "num_filters")]
    image_bytes, limit = FLOAT_BYTES * sum(map(math.prod, shapes)), get_memory_limit()
    if image_bytes * batch_size > limit:
        raise ResNetError(
            f"{len(shapes)} convolutions at batch size {batch_size} need over "
            f"{image_bytes * batch_size / 1e9:.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:.1f} GB: try --batch-size {max(1, limit // image_bytes // 4)} or less"
        )
