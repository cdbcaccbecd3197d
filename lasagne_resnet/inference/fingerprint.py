"""Identifies a network by what it computes.

The fingerprint is the training-mode output for fixed pseudo-random parameters and images, in
float64 with NumPy. So it depends on neither the backend, the seed nor the form of the source.
"""

import logging

import numpy as np

from ..backends.reference import evaluate_with_numpy
from ..compat import lasagne, theano
from ..errors import ResNetError
from ..nn.builder import NetworkBuilder, instantiate_network
from ..serialization.records import StoredModel
from ..serialization.results import PathLike

logger = logging.getLogger(__name__)

IMAGE_COUNT, MAX_LENGTH = 2, 32
# Biases this far from 0 keep most ReLUs on or off throughout. Near 0, rounding errors would grow
# exponentially with the depth of a plain network. Every fourth is negative, to show both branches.
BIAS_MAGNITUDE = 2


def compute_fingerprint(
    build_network: NetworkBuilder, image_shape: tuple[int, ...], class_count: int
) -> np.ndarray | None:
    rng = np.random.RandomState(0)
    with instantiate_network(build_network, image_shape, class_count, 0, "float64") as network:
        for param in lasagne.layers.get_all_params(network, trainable=True):
            shape = param.get_value(borrow=True).shape
            values = rng.uniform(-1, 1, shape)
            if len(shape) > 1:
                values /= np.sqrt(shape[0] if len(shape) == 2 else values[0].size)
            elif param.name and param.name.endswith("gamma"):
                values = 1 + values / 4
            else:
                signs = np.resize([1, -1, 1, 1], shape)
                values = signs * BIAS_MAGNITUDE + values / 4
            param.set_value(np.asarray(values, param.dtype), borrow=True)
        images = theano.shared(rng.uniform(-1, 1, (IMAGE_COUNT, *image_shape)))
        for param in lasagne.layers.get_all_params(network, trainable=False):  # may be random too
            param.set_value(rng.uniform(1, 2, param.get_value().shape).astype(param.dtype))
        output = lasagne.layers.get_output(network, images)
    try:
        with np.errstate(all="ignore"):
            probabilities = evaluate_with_numpy(output)
    except ResNetError:  # an operation that has only C code
        logger.warning("This network has no fingerprint, so an edit to it will not be detected")
        return None
    if probabilities.min() < 0 or not np.allclose(probabilities.sum(axis=1), 1, atol=1e-4):
        raise ResNetError("the network must output probabilities: end it with a softmax")
    return np.log(np.maximum(probabilities.ravel()[:MAX_LENGTH], np.finfo(np.float64).tiny))


def check_fingerprint(saved: StoredModel, fingerprint: np.ndarray | None, path: PathLike) -> None:
    if not saved.matches_fingerprint(fingerprint):
        raise ResNetError(
            f"{path} was trained with a network that computes something else than the current "
            f"{saved.network}: restore the network's source, or train with another --out"
        )
