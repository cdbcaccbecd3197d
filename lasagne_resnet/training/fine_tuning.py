"""Starts a network from trained weights, with a new head."""

from typing import Any

import numpy as np
import scipy  # it imports each subpackage on first use

from ..compat import lasagne
from ..config.run import Config
from ..errors import ResNetError
from ..inference.model import Model
from ..nn.layers import Layer
from .statistics import get_batch_norm_layers

MAX_PROBE_IMAGE_COUNT = 5000
PROBE_ITERATION_COUNT = 100


def get_head(network: Layer) -> Layer:
    """The last layer with trainable parameters."""
    return [l for l in lasagne.layers.get_all_layers(network) if l.get_params(trainable=True)][-1]


def get_trained_params(network: Layer, config: Config) -> list[Any]:
    params = lasagne.layers.get_all_params(network, trainable=True)
    if config.tune == "all" and not config.freeze:
        return params
    layers = [get_head(network), *([] if config.freeze else get_batch_norm_layers(network))]
    selected = {param for layer in layers for param in layer.get_params()}
    return [param for param in params if param in selected]


def _copy_body(source: Model, target: Model) -> None:
    head_params = set(get_head(target.network).get_params())
    if len(source.params) != len(target.params):
        raise ResNetError("the network of --init has other layers for this image size")
    for index, (old, new) in enumerate(zip(source.params, target.params)):
        value, shape = old.get_value(), new.get_value(borrow=True).shape
        if new in head_params:
            continue
        if index == 0 and value.ndim == 4 and shape[1] == 1:  # greyscale, as three equal channels
            value = value.sum(axis=1, keepdims=True)
        if value.shape != shape:
            raise ResNetError(
                f"the weights of --init are for images of shape {source.mean.shape}, and do not "
                f"fit {target.mean.shape}: array {index} has shape {value.shape}, not {shape}"
            )
        new.set_value(value)


def _rescale_filters(network: Layer) -> None:
    """Give the filters a norm of 1 on average, and compensate in the batch norm that follows them.

    The output is unchanged. Checkpoints differ widely in this scale, and so would otherwise each
    need their own learning rate.
    """
    for norm in get_batch_norm_layers(network):
        W = norm.input_layer.W
        filters = W.get_value(borrow=True)
        target_rms = filters[0].size ** -0.5
        rms = float(np.sqrt(np.square(filters).mean())) or target_rms
        for param, exponent in ((W, 1), (norm.mean, 1), (norm.inv_std, -1)):
            param.set_value(param.get_value() * np.float32(target_rms / rms) ** exponent)


def fit_logistic_regression(
    features: np.ndarray, labels: np.ndarray, class_count: int, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return W and b."""
    mean = features.mean(axis=0)
    inputs = np.column_stack([features - mean, np.ones(len(features))])
    rows, shape = np.arange(len(labels)), (inputs.shape[1], class_count)

    def compute_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = scipy.special.log_softmax(inputs @ flat.reshape(shape), axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, labels] -= 1
        loss = penalty * flat @ flat / 2 - log_probabilities[rows, labels].sum()
        return loss, (inputs.T @ errors).ravel() + penalty * flat

    solution = scipy.optimize.minimize(
        compute_loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B",
        options={"maxiter": PROBE_ITERATION_COUNT},
    ).x.reshape(shape)  # fmt: skip
    return solution[:-1], solution[-1] - mean @ solution[:-1]


def initialize_from(
    source: Model, target: Model, images: np.ndarray, labels: np.ndarray, config: Config
) -> None:
    """Copy all but the head, which is fitted to the copied features.

    The gradients from a random head would destroy those features (Kumar et al., arXiv 2202.10054).
    """
    _copy_body(source, target)
    if config.freezes_statistics and config.tune == "all" and not config.freeze:
        _rescale_filters(target.network)
    head = get_head(target.network)
    if isinstance(head, lasagne.layers.DenseLayer):
        rows = slice(MAX_PROBE_IMAGE_COUNT)
        features = target.compute_outputs(images[rows], head.input_layer)
        features = features.reshape(len(features), -1).astype(np.float64)
        W, b = fit_logistic_regression(features, labels[rows], head.num_units, config.head_penalty)
        for param, value in ((head.W, W), (head.b, b)):
            if param is not None:
                param.set_value(value.astype(param.dtype))
