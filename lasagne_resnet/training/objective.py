"""A recipe's loss and update rule, compiled into its train function."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..backends import compile_train_fn
from ..compat import T, lasagne, theano
from ..config.run import Config
from ..inference.model import Model
from ..nn.builder import use_float_type
from ..nn.layers import Layer
from ..nn.updates import muon
from .fine_tuning import get_trained_params
from .inputs import InputPipeline

KERAS_EPSILON = 1e-7
ADAM_FILTER_RATE_SHARE = 1 / 16  # of the relative rate of a gamma of 1, with frozen statistics
FROZEN_STATISTICS = {"batch_norm_use_averages": True, "batch_norm_update_averages": False}


class TrainStep(NamedTuple):
    # From the pipeline's arguments and the learning rate, to the loss, the loss without the L2
    # penalty, and the number of correct predictions.
    function: Callable[..., Any]
    optimiser_state: list[Any]  # shared variables
    random_state: list[Any]  # likewise, of layers such as dropout


def _build_data_loss(config: Config, prediction: Any, labels: Any, class_count: int) -> Any:
    if callable(config.loss):
        return config.loss(prediction, labels).mean()
    targets = labels
    if fraction := config.label_smoothing:
        targets = T.eq(labels[:, None], np.arange(class_count)) * np.float32(1 - fraction)
        targets += np.float32(fraction / class_count)
    return lasagne.objectives.categorical_crossentropy(prediction, targets).mean()


def _get_rate_share(config: Config, param: Any) -> float:
    """The factor on a parameter's gradient. Muon normalizes that of the filters."""
    shares = {1: config.vector_rate_share, 2: config.dense_rate_share}
    return shares.get(param.ndim, 1) if config.optimiser == "muon" else 1


def _build_penalty(config: Config, network: Layer, trained_params: list[Any]) -> Any:
    regularizable = set(lasagne.layers.get_all_params(network, regularizable=True))
    is_decayed = {
        "regularizable": lambda param: param in regularizable,
        "filters": lambda param: param in regularizable and param.ndim == 4,
        "others": lambda param: param.ndim != 4,
    }[config.decay_on]
    terms = [(lasagne.regularization.l2(p), p) for p in trained_params if is_decayed(p)]
    # So that a rate share leaves the decay of each step unchanged.
    return config.l2_penalty * sum(_scale(t, 1 / _get_rate_share(config, p)) for t, p in terms)


def _scale(value: Any, factor: float) -> Any:
    return value if factor == 1 else value * np.float32(factor)


def _apply_muon(
    config: Config, gradients: list[Any], params: list[Any], learning_rate: Any, momentum: float
) -> Any:
    scaled = [_scale(g, _get_rate_share(config, p)) for g, p in zip(gradients, params)]
    return muon(
        scaled, params, learning_rate, config.filter_rate_share * learning_rate, momentum,
        config.filter_momentum or None, config.newton_schulz_iterations,
    )  # fmt: skip


def _apply_adam(
    config: Config, gradients: list[Any], params: list[Any], learning_rate: Any, momentum: float
) -> Any:
    """Adam's steps ignore a parameter's scale, so filters of norm 1 get a smaller unit."""
    units = {
        W: ADAM_FILTER_RATE_SHARE * W.get_value(borrow=True)[0].size ** -0.5
        for W in params
        if W.ndim == 4 and config.freezes_statistics
    }
    scaled = [_scale(g, units.get(p, 1)) for g, p in zip(gradients, params)]
    updates = lasagne.updates.adam(scaled, params, learning_rate, momentum, epsilon=KERAS_EPSILON)
    updates.update({W: W + _scale(updates[W] - W, unit) for W, unit in units.items()})
    return updates


def _get_update_rule(config: Config, rate: Any) -> Callable[..., Any]:
    if callable(config.optimiser):
        return functools.partial(config.optimiser, learning_rate=rate)
    rule = {
        "momentum": lasagne.updates.momentum,
        "nesterov": lasagne.updates.nesterov_momentum,
        "muon": functools.partial(_apply_muon, config),
        "adam": functools.partial(_apply_adam, config),
    }[config.optimiser]
    return functools.partial(rule, learning_rate=rate, momentum=config.momentum)


def compile_step(config: Config, model: Model, pipeline: InputPipeline) -> TrainStep:
    network, labels = model.network, pipeline.labels
    params = get_trained_params(network, config)
    modes = FROZEN_STATISTICS if config.freezes_statistics else {}
    with use_float_type("float32"):
        rate = T.fscalar("rate")
        prediction = lasagne.layers.get_output(network, pipeline.images, **modes)
        data_loss = _build_data_loss(config, prediction, labels, len(model.class_names))
        function = compile_train_fn(
            [*pipeline.variables, rate],
            data_loss + _build_penalty(config, network, params),
            params,
            _get_update_rule(config, rate),
            model.backend,
            outputs=[data_loss, T.eq(prediction.argmax(axis=1), labels).sum()],
        )
    param_storage = {id(param.container.storage) for param in model.params}
    # The loss's come first, because the compiled function's order depends on the backend.
    variables = dict.fromkeys([*theano.gof.graph.inputs([data_loss]), *function.get_shared()])
    random_state = [
        variable
        for variable in variables
        if hasattr(variable, "default_update")
        and id(variable.container.storage) not in param_storage
    ]
    return TrainStep(function, function.optimiser_state, random_state)
