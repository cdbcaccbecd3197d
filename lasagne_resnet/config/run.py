"""A run's configuration: its options, applied to their recipe and dataset."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

from ..errors import ResNetError
from .architecture import Architecture, get_default_shortcut
from .options import NETWORK, TRAINING, Options, get_declarations
from .recipes import RECIPES, Recipe, get_copy_count, get_recipe
from .references import Reference
from .resizing import STRETCH

# `Dataset.sha256` of the official files.
CIFAR10_SHA256 = "12905e2294a118af66e24fbdd6866952929e55767dc26496623369214a511425"
CIFAR10_IMAGE_COUNT = 50000
# From this depth on, 0.1 is too high to start with (He et al., section 4.2).
WARM_UP_DEPTH, WARM_UP_RATE, WARM_UP_UNTIL_ACCURACY = 110, 0.01, 0.2
ADAM_RATE = 1e-3
SHAPES_EPOCHS = 8
# On a small dataset, the default batch size is halved until an epoch has this many steps.
MIN_STEPS_PER_EPOCH, MIN_BATCH_SIZE = 12, 8


class Context(NamedTuple):
    """What a configuration takes from the user's dataset, initial weights and functions."""

    default_validation_images: int = 0  # 0 for the recipe's fraction
    init_network: Architecture | None = None
    init_preprocessing: str | None = None
    init_sha256: str = ""
    functions_sha256: str = ""  # of what a custom loss, optimiser and augmentation compute
    crop_fraction: float = STRETCH.crop_fraction
    interpolation: str = STRETCH.interpolation


EMPTY_CONTEXT = Context()


class Config(NamedTuple):
    """Everything that decides a run's result. A run resumes from the stored copy.

    Field names are HDF5 keys. A new field needs a default, which older files then take.
    """

    recipe: str
    network: Architecture
    seed: int
    dataset: str
    data_sha256: str
    training_images: int
    validation_images: int
    preprocessing: str
    augmentation: str
    batch_size: int
    total_steps: int
    optimiser: str
    momentum: float
    l2_penalty: float  # times the sum of squares, so half the decay
    decay_on: str
    label_smoothing: float
    rate: float
    filter_rate_share: float
    schedule: str
    drops: tuple[float, ...]
    drop_steps: tuple[int, ...]
    drop_divisors: tuple[float, ...]
    ramp_steps: int
    warm_up_rate: float
    warm_up_until_accuracy: float  # 0 where there is no warm-up
    tests_each_epoch: bool
    image_size: int = 0  # 0 for the dataset's default
    default_validation_images: int = 0
    cutout: int = 0
    init: str = ""
    init_sha256: str = ""
    freeze: bool = False
    loss: str = ""
    functions_sha256: str = ""
    dense_rate_share: float = 1.0
    vector_rate_share: float = 1.0
    filter_momentum: float = 0.0
    newton_schulz_iterations: int = 5
    tests_without_validation: bool = True
    crop_fraction: float = STRETCH.crop_fraction
    interpolation: str = STRETCH.interpolation
    tune: str = "all"
    freezes_statistics: bool = False
    head_penalty: float = 1.0

    @property
    def image_count(self) -> int:
        """Before the validation split."""
        return self.training_images + self.validation_images

    @property
    def steps_per_epoch(self) -> int:
        return -(-get_copy_count(self.augmentation) * self.training_images // self.batch_size)

    @property
    def epochs(self) -> int:
        """The last one may be incomplete."""
        return -(-self.total_steps // self.steps_per_epoch)

    @property
    def data_is_altered(self) -> bool:
        """Whether the files have CIFAR-10's format but other content."""
        is_cifar10 = self.dataset == "cifar10" and not (self.image_size or self.crop_fraction)
        return is_cifar10 and self.data_sha256 != CIFAR10_SHA256

    def get_stop_step(self, stop_after: int | None) -> int:
        return self.total_steps if stop_after is None else min(stop_after, self.total_steps)

    def get_epoch_end(self, epoch_index: int) -> int:
        """The step count at the end of the zero-based epoch."""
        return min((epoch_index + 1) * self.steps_per_epoch, self.total_steps)

    def flatten(self) -> dict[str, Any]:
        fields = self._asdict()
        return {**fields.pop("network")._asdict(), **fields}

    def get_option_values(self) -> dict[str, Any]:
        """The value that each option has in this run, or None if no value expresses it."""
        values = {
            **self.flatten(),
            **{
                name: getattr(self, name) or None
                for name in ("image_size", "init", "freeze", "loss")
            },
            "network": self.network.builder or None,
            "validation_size": self.validation_images,
            "epochs": None if self.total_steps % self.steps_per_epoch else self.epochs,
            "drops": self.drops or None,
            "decay": 2 * self.l2_penalty,
        }
        return {name: values[name] for name in get_declarations(Options)}


def _override_architecture(network: Architecture, options: Options) -> Architecture:
    if options.block and options.block != network.block:
        shortcut = "B" if network.style == "keras" else get_default_shortcut(options.block)
        network = network._replace(shortcut=shortcut, width="full")
    overrides = options.get_values(NETWORK)
    builder = overrides.pop("network", network.builder)
    return network._replace(**overrides, builder=builder, depth=options.depth or network.depth)


def resolve_architecture(
    options: Options, init_network: Architecture | None = None
) -> Architecture:
    """Raise `ResNetError` for options that describe no run on any dataset."""
    base = init_network or RECIPES[options.recipe].network
    network = _override_architecture(base, options)
    if init_network and network != init_network:
        raise ResNetError(
            f"init={options.init} is a {init_network}, but the options give {network}"
        )
    if network.builder and network._replace(builder=base.builder) != base:
        raise ResNetError(
            "network replaces the ResNet, so depth and its other options do not apply"
        )
    if init_network or not options.init:
        network.get_stage_sizes()
    recipe = get_recipe(options.recipe, network)
    if options.drops and options.schedule not in (None, "steps"):
        raise ResNetError(f"the {options.schedule} schedule has no drops")
    if options.freeze and not options.init:
        raise ResNetError("freeze requires init, the weights to keep")
    if options.tune == "norms" and not options.init:
        raise ResNetError("tune=norms requires init, the filters to keep")
    if options.freeze and options.tune not in (None, recipe.tune):
        raise ResNetError(f"freeze trains the head alone, and conflicts with tune={options.tune}")
    has_own_momentum = options.momentum not in (None, recipe.momentum)
    if has_own_momentum and isinstance(options.optimiser, Reference):
        raise ResNetError("momentum does not apply to a custom optimiser: bind it in the function")
    if options.loss and options.label_smoothing:
        raise ResNetError("label_smoothing does not apply to a custom loss")
    return network


def _adapt_recipe(recipe: Recipe, dataset: str, training_size: int) -> Recipe:
    """Keep the number of epochs that it has on CIFAR-10, with enough steps in each."""
    if dataset == "cifar10":
        return recipe
    cifar10_size = CIFAR10_IMAGE_COUNT * (1 - recipe.validation_fraction)
    epochs = recipe.epochs or round(recipe.steps * recipe.batch_size / cifar10_size)
    batch_size = recipe.batch_size
    while batch_size > max(MIN_BATCH_SIZE, training_size / MIN_STEPS_PER_EPOCH):
        batch_size //= 2
    batch_size = min(batch_size, training_size)
    if dataset == "shapes":
        return recipe._replace(epochs=SHAPES_EPOCHS, batch_size=batch_size)
    epochs = max(epochs, recipe.min_steps * batch_size // training_size)
    return recipe._replace(epochs=epochs, batch_size=batch_size)


def _override_recipe(recipe: Recipe, options: Options) -> Recipe:
    if options.optimiser and (options.optimiser == "adam") != (recipe.optimiser == "adam"):
        rate = ADAM_RATE if options.optimiser == "adam" else recipe.non_adam_rate
        recipe = recipe._replace(rate=rate)
    if options.batch_size:  # keep the number of images that the run sees
        recipe = recipe._replace(steps=round(recipe.steps * recipe.batch_size / options.batch_size))
    if options.drops and (options.drops != recipe.drops or recipe.schedule != "steps"):
        divisors = tuple(10 ** (index + 1) for index in range(len(options.drops)))
        recipe = recipe._replace(schedule="steps", drop_divisors=divisors)
    if options.loss:
        recipe = recipe._replace(label_smoothing=0.0)
    overrides = options.get_values(TRAINING)
    recipe = recipe._replace(**{k: v for k, v in overrides.items() if k in Recipe._fields})
    return recipe if recipe.schedule == "steps" else recipe._replace(drops=(), drop_divisors=())


def configure(
    options: Options,
    data_sha256: str = CIFAR10_SHA256,
    image_count: int = CIFAR10_IMAGE_COUNT,
    context: Context = EMPTY_CONTEXT,
) -> Config:
    """Apply `options` to their recipe, for a dataset with `image_count` training images."""
    network = resolve_architecture(options, context.init_network)
    recipe, validation_size = get_recipe(options.recipe, network), options.validation_size
    if context.init_preprocessing:
        if options.preprocessing not in (None, context.init_preprocessing):
            raise ResNetError(
                f"init={options.init} needs preprocessing={context.init_preprocessing}"
            )
        recipe = recipe._replace(preprocessing=context.init_preprocessing)
    if recipe.trains_on_all_of_cifar10 and options.dataset == "cifar10":
        recipe = recipe._replace(validation_fraction=0)
    if validation_size is None:
        default_size = round(image_count * recipe.validation_fraction)
        validation_size = context.default_validation_images or default_size
    training_size = image_count - validation_size
    if training_size < 1:
        raise ResNetError(
            f"a validation size of {validation_size} leaves none of the {image_count} images"
        )
    recipe = _override_recipe(_adapt_recipe(recipe, options.dataset, training_size), options)
    if recipe.batch_size > training_size:
        raise ResNetError(
            f"batch size {recipe.batch_size} exceeds the {training_size} training images"
        )
    warms_up = recipe.warms_up and network.depth >= WARM_UP_DEPTH
    fields = recipe._replace(network=network)._asdict() | context._asdict()
    config = Config(
        **{name: value for name, value in fields.items() if name in Config._fields},
        recipe=options.recipe,
        seed=options.seed,
        dataset=options.dataset,
        data_sha256=data_sha256,
        training_images=training_size,
        validation_images=validation_size,
        total_steps=recipe.steps,
        l2_penalty=recipe.decay / 2,
        drop_steps=(),
        warm_up_rate=WARM_UP_RATE,
        warm_up_until_accuracy=WARM_UP_UNTIL_ACCURACY if warms_up else 0.0,
        image_size=options.image_size or 0,
        init=options.init or "",
        freeze=bool(options.freeze),
        loss=options.loss or "",
    )
    step_count = recipe.epochs * config.steps_per_epoch if recipe.epochs else recipe.steps
    return config._replace(
        total_steps=step_count,
        drop_steps=tuple(max(1, round(fraction * step_count)) for fraction in recipe.drops),
        ramp_steps=min(recipe.ramp_steps, step_count // 10),
    )


def infer_options(config: Config) -> Options:
    """The fewest options that give `config` with the current recipes. Equal runs share them."""
    context = Context(config.default_validation_images)
    if config.init:
        context = Context(config.default_validation_images, config.network, config.preprocessing)
    values = config.get_option_values()
    if config.init or config.network.builder:
        del values["depth"]
    options = Options(**values)
    expected = configure(options, "", config.image_count, context)
    for name in reversed(options.get_values(NETWORK, TRAINING)):
        candidate = dataclasses.replace(options, **{name: None})  # type: ignore[arg-type]
        with contextlib.suppress(ResNetError):  # the default may not fit the other options
            if configure(candidate, "", config.image_count, context) == expected:
                options = candidate
    return options
