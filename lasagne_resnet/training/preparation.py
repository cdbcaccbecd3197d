"""Loads what a run's options point to, and derives its configuration."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..backends.reference import evaluate_with_numpy
from ..compat import T, theano
from ..config.options import Options
from ..config.recipes import RECIPES
from ..config.references import FunctionReference, Reference, get_target
from ..config.resizing import STRETCH
from ..config.run import Config, Context, configure
from ..datasets import Dataset, load_dataset
from ..datasets.transforms import augment
from ..errors import ResNetError
from ..nn.builder import use_float_type
from ..nn.init import use_rng
from ..serialization.imagenet import read_imagenet_model
from ..serialization.npz import is_npz
from ..serialization.pretrained import find_imagenet_source, resolve_weights_path
from ..serialization.records import StoredModel
from ..serialization.results import read_results


class PreparedRun(NamedTuple):
    config: Config
    dataset: Dataset
    initial: StoredModel | None  # to fine-tune


def _probe_augmentation(function: FunctionReference, dataset: Dataset) -> list[Any]:
    shape, rng = (32, *dataset.train_images.shape[1:]), np.random.RandomState(0)
    images, weights = rng.normal(size=(2, *shape)).astype(np.float32)
    first, second = (
        augment(images.copy(), function, np.random.RandomState(0), np.zeros(0)) for _ in range(2)
    )
    if not np.array_equal(first, second):
        raise ResNetError("the augmentation must draw its random numbers from its argument rng")
    return [np.sum(weights * first, dtype=np.float64)]


def _probe_loss(function: FunctionReference, dataset: Dataset) -> list[Any]:
    rng, class_count = np.random.RandomState(0), len(dataset.class_names)
    labels = theano.shared(rng.randint(class_count, size=17).astype(np.int32))
    logits = rng.normal(size=(17, class_count))
    predictions = [T.nnet.softmax(theano.shared(scale * logits)) for scale in (0.1, 1, 10)]
    try:
        return [evaluate_with_numpy(function(p, labels).mean()) for p in predictions]
    except (ValueError, TypeError) as error:
        raise ResNetError(
            f"the loss must take (images, classes) probabilities and integer labels: {error}"
        ) from error


def _probe_optimiser(function: FunctionReference, dataset: Dataset) -> list[Any]:
    """Successive steps show its momentum, and their range of gradients any threshold."""
    rng, scale, values = np.random.RandomState(0), theano.shared(1.0), []
    params = [theano.shared(rng.normal(size=shape)) for shape in [(4, 3, 3, 3), (4, 2), (4,)]]
    gradients = [scale * rng.normal(size=param.get_value().shape) for param in params]
    updates = dict(function(gradients, params, learning_rate=T.constant(0.5, dtype="float64")))
    for exponent in range(-6, 7):
        scale.set_value(10.0**exponent)
        new_values = {variable: evaluate_with_numpy(new) for variable, new in updates.items()}
        values += [abs(new_values[p] - p.get_value()).sum() for p in params if p in updates]
        for variable, value in new_values.items():
            variable.set_value(np.asarray(value, variable.dtype))
    return values


_PROBES = {"loss": _probe_loss, "optimiser": _probe_optimiser, "augmentation": _probe_augmentation}


def _digest_functions(options: Options, dataset: Dataset) -> str:
    """Two lambdas share a label, so a run is also identified by their outputs for fixed inputs."""
    with use_float_type("float64"), use_rng(np.random.RandomState(0)):
        values = [
            f"{float(value):.4g}"
            for name, probe in _PROBES.items()
            if isinstance(function := getattr(options, name), FunctionReference)
            for value in probe(function, dataset)
        ]
    return hashlib.sha256(" ".join(values).encode()).hexdigest() if values else ""


def _get_default_validation_size(options: Options, dataset: Dataset) -> int:
    """The dataset's own; or the most that leaves each class an image, if the recipe takes more."""
    image_count = len(dataset.train_labels)
    max_size = image_count - len(dataset.class_names)
    is_capped = image_count * RECIPES[options.recipe].validation_fraction > max_size
    return dataset.validation_size or max_size * is_capped


def _read_initial_weights(init: Reference) -> StoredModel:
    if source := find_imagenet_source(init.target):
        return read_imagenet_model(source, needs_head=False)
    path = resolve_weights_path(init.target)
    if is_npz(path):
        raise ResNetError(
            f"init must be a results file, .safetensors or a name, but {path} is an .npz"
        )
    return read_results(path).model


def prepare_run(
    options: Options, data_dir: Path | None, load: Callable[..., Dataset] = load_dataset
) -> PreparedRun:
    initial = _read_initial_weights(options.init) if options.init else None
    resizing = initial.resizing if initial else STRETCH
    dataset = load(get_target(options.dataset), data_dir, options.image_size, resizing)
    context = Context(
        _get_default_validation_size(options, dataset),
        functions_sha256=_digest_functions(options, dataset),
    )
    if initial:
        weights = b"".join(array.tobytes() for array in initial.weights.values())
        context = context._replace(
            init_network=initial.network,
            init_preprocessing=initial.preprocessing,
            init_sha256=hashlib.sha256(weights).hexdigest(),
            crop_fraction=resizing.crop_fraction,
            interpolation=resizing.interpolation,
        )
    config = configure(options, dataset.sha256, len(dataset.train_images), context)
    return PreparedRun(config, dataset, initial)


def attach_functions(config: Config, options: Options) -> Config:
    """Replace the labels in a stored `config` by the functions that they stand for."""
    return config._replace(
        **{name: value for name in _PROBES if callable(value := getattr(options, name))}
    )
