"""Loads a `Model` from shipped or ImageNet weights, a results file or a Lasagne .npz."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends import Backend
from ..config.architecture import BLOG_BOTTLENECK_STAGES, Architecture
from ..config.options import LOADING_OPTIONS, NETWORK, Options, parse_keywords
from ..config.recipes import RECIPES
from ..config.references import Reference
from ..config.run import resolve_architecture
from ..datasets import Dataset, compute_pixel_mean, compute_pixel_std, load_dataset
from ..datasets.cifar import IMAGE_SHAPE
from ..errors import ResNetError
from ..nn.builder import get_network_builder
from ..serialization.imagenet import read_imagenet_model
from ..serialization.npz import SAVE_CALL, is_npz, read_npz
from ..serialization.pretrained import find_imagenet_source, resolve_weights_path
from ..serialization.records import Results
from ..serialization.results import PathLike, read_results
from .model import Model, create_model, set_values
from .npz_checks import orient_and_verify


class LoadedWeights(NamedTuple):
    model: Model
    architecture: Architecture
    source: Results | Dataset  # the stored run, or the dataset that an .npz was verified on


def infer_architecture(
    values: Sequence[np.ndarray], options: Options, has_depth: bool
) -> Architecture:
    """Apply `options`, with the block and the depth from the filters' shapes unless given."""
    if RECIPES[options.recipe].network.layout != "cifar":
        return resolve_architecture(options)
    filter_sizes = [value.shape[2:] for value in values if value.ndim == 4]
    is_bottleneck = filter_sizes[1:2] == [(1, 1)]
    # The stem's, and two in a basic block or one in a bottleneck.
    count = filter_sizes.count((3, 3))
    depth = 3 * (count - 1) + 2 if is_bottleneck else count + 1
    if is_bottleneck and count - 1 == sum(BLOG_BOTTLENECK_STAGES):
        depth = 32
    block = options.block or ("bottleneck" if is_bottleneck else "basic")
    depth = (has_depth and options.depth) or depth
    return resolve_architecture(dataclasses.replace(options, block=block, depth=depth))


def _load_npz(
    path: PathLike, backend: str | Backend, data_dir: PathLike | None, keywords: Mapping[str, Any]
) -> LoadedWeights:
    options, values = parse_keywords(keywords)[0], read_npz(path)
    if options.network or callable(options.block) or isinstance(options.dataset, Reference):
        raise ResNetError(f"{path} is an .npz, which must be of a built-in network and dataset")
    try:
        architecture = infer_architecture(values, options, "depth" in keywords)
    except ResNetError as error:
        raise ResNetError(f"the filters in {path} fit no supported ResNet: {error}") from None
    mean, placeholders = np.zeros(IMAGE_SHAPE, np.float32), [""] * values[-1].size
    model = Model(get_network_builder(architecture), mean, None, placeholders, backend)
    try:
        set_values(model.params, values, path)  # before the dataset, which may need a download
    except ResNetError as error:
        raise ResNetError(
            f"{error}, for {architecture}. For another network, pass its options, such as "
            f"--shortcut B, --se or --recipe. {SAVE_CALL} includes batch norm's mean and inv_std"
        ) from None
    dataset = load_dataset(options.dataset, data_dir)
    if len(dataset.class_names) != len(placeholders):
        raise ResNetError(f"{path} has {len(placeholders)} classes, unlike {dataset.name}")
    model.class_names = dataset.class_names
    recipe = RECIPES[options.recipe]
    preprocessing = options.preprocessing or recipe.preprocessing
    if preprocessing != "none":
        model.mean = compute_pixel_mean(dataset.train_images)
    if preprocessing == "std_norm":
        model.std = compute_pixel_std(dataset.train_images)
    orient_and_verify(model, dataset, options.augmentation or recipe.augmentation, path)
    return LoadedWeights(model, architecture, dataset)


def _get_overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    switches = [
        name.replace("-", "_") for option in LOADING_OPTIONS.values() for name in option.switches
    ]
    if unknown := options.keys() - {*LOADING_OPTIONS, *switches}:
        known = ", ".join([*LOADING_OPTIONS, *switches])
        raise TypeError(f"unknown option {min(unknown)!r}: the options are {known}")
    return {name: value for name, value in options.items() if value is not None}


def load_weights(
    path: PathLike, backend: str | Backend, data_dir: PathLike | None, options: Mapping[str, Any]
) -> LoadedWeights:
    """As `load_model`, with what `evaluate` also needs."""
    overrides = _get_overrides(options)
    if find_imagenet_source(path):
        raise ResNetError(
            f"{path} holds no run to evaluate: use it with predict or export, or fit it to your "
            "classes with train --init"
        )
    path = resolve_weights_path(path)
    if is_npz(path):
        return _load_npz(path, backend, data_dir, overrides)
    saved = read_results(path)
    parsed = parse_keywords(overrides)[0]
    needed = {"dataset", *(name for name, v in parsed.get_values(NETWORK).items() if callable(v))}
    if redundant := sorted(overrides.keys() - needed):
        raise ResNetError(
            f"{path} is a results file, which records its own options: "
            f"{', '.join(redundant)} can be given only for an .npz"
        )
    model = create_model(saved.model, path, backend, parsed)
    return LoadedWeights(model, saved.config.network, saved)


def load_model(
    path: PathLike,
    backend: str | Backend = "auto",
    data_dir: PathLike | None = None,
    **options: Any,
) -> Model:
    """Load shipped weights by name, a results file, or an .npz of `get_all_param_values`.

    Or load a timm or torchvision ResNet: a Hugging Face name such as `timm/resnet18.a1_in1k`, a
    .safetensors file, or its directory. The config.json beside it gives the preprocessing.

    An .npz records neither its network nor its preprocessing. `options` give them, as in `train`:
    for example `preact=True`, `shortcut="none"`, `recipe="kan"` or `preprocessing="none"`. They
    are verified on the training images in `data_dir`, which also supply the mean image.
    A results file of your own `network` or `block` needs that function again.
    """
    if not (source := find_imagenet_source(path)):
        return load_weights(path, backend, data_dir, options).model
    if overrides := _get_overrides(options):
        raise ResNetError(
            f"{path} describes its own network: {', '.join(sorted(overrides))} can be given only "
            "for an .npz"
        )
    return create_model(read_imagenet_model(source), path, backend)
