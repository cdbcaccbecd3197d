"""The recipes: plain data, one entry each. docs/recipes.md gives their sources."""

from typing import NamedTuple

from .architecture import Architecture

# What a recipe, or an option that overrides it, may choose.
CHOICES = {
    "schedule": ("steps", "constant", "linear", "cosine"),
    "optimiser": ("momentum", "nesterov", "adam", "muon"),
    "augmentation": (
        "none", "crop", "mirrored_copies", "keras_shift", "random_translation", "alternating",
        "resized_crop",
    ),
    "preprocessing": ("none", "mean", "std_norm"),
    "tune": ("all", "norms"),
}  # fmt: skip
DATASETS = ("cifar10", "cifar100", "cifar100-coarse", "shapes")


def get_copy_count(augmentation: str) -> int:
    """How often an epoch shows each image."""
    return 2 if augmentation == "mirrored_copies" else 1


class Recipe(NamedTuple):
    """The defaults are the blog's."""

    source: str
    network: Architecture = Architecture()
    validation_fraction: float = 0.1  # held out from the end of the training images
    trains_on_all_of_cifar10: bool = False  # and holds that fraction out of other datasets only
    preprocessing: str = "mean"
    augmentation: str = "crop"
    cutout: int = 0  # the size of a square that is set to zero
    batch_size: int = 128
    steps: int = 64000  # at that batch size
    epochs: int | None = None  # in place of `steps`
    min_steps: int = 0  # a small dataset gets more epochs
    optimiser: str = "momentum"
    momentum: float = 0.9
    decay: float = 2e-4  # the factor on w in its gradient
    decay_on: str = "regularizable"  # as Lasagne tags parameters; "filters"; or "others"
    label_smoothing: float = 0.0
    rate: float = 0.1
    non_adam_rate: float = 0.1  # replaces `rate` if an option replaces Adam
    # Under Muon: multiples of `rate`, and the filters' own settings.
    filter_rate_share: float = 0.2
    dense_rate_share: float = 1.0
    vector_rate_share: float = 1.0
    filter_momentum: float = 0.0  # 0 for `momentum`
    newton_schulz_iterations: int = 5
    schedule: str = "steps"
    drops: tuple[float, ...] = (0.5, 0.75)  # fractions of the run
    drop_divisors: tuple[float, ...] = (10, 100)  # of the first rate
    ramp_steps: int = 0  # over which the rate rises from 0
    warms_up: bool = True  # if the network is deep
    tests_each_epoch: bool = False  # where the published figure is the best over epochs
    tests_without_validation: bool = True  # after each epoch, for a held-out curve
    # With initial weights.
    tune: str = "all"  # or "norms": batch norm's gamma and beta, and the head
    freezes_statistics: bool = False  # batch norm keeps their statistics, and trains with them
    head_penalty: float = 1.0  # times half the sum of squares, beside a loss summed over images


_BOTTLENECK = Architecture(block="bottleneck", shortcut="B", width="quarter")
_HE = Architecture(initialiser="he")
_KERAS = Recipe(
    "Keras's cifar10_resnet.py, version 1",
    Architecture(shortcut="B", style="keras", initialiser="truncated-he"),
    decay_on="filters",
    warms_up=False,
    tests_each_epoch=True,
)

RECIPES = {
    "blog": Recipe("Nanxin Chen's blog post: its result"),
    "blog-bottleneck-plain": Recipe(
        "the blog's first attempt", _BOTTLENECK, augmentation="none", schedule="constant"
    ),
    "blog-bottleneck": Recipe("the blog, with its stepped rate and crop", _BOTTLENECK),
    "blog-bottleneck-half": Recipe(
        "the blog, with wider bottlenecks", _BOTTLENECK._replace(width="half")
    ),
    "he": Recipe(
        "He et al., arXiv 1512.03385 and 1603.05027", _HE, validation_fraction=0, decay=1e-4
    ),
    "oygard": Recipe(
        "Audun Oygard, in Lasagne/Recipes",
        _HE,
        validation_fraction=0,
        augmentation="mirrored_copies",
        epochs=82,
        drops=(41 / 82, 61 / 82),
        warms_up=False,
    ),
    "keras": _KERAS._replace(
        validation_fraction=0,
        augmentation="keras_shift",
        batch_size=32,
        epochs=200,
        optimiser="adam",
        rate=1e-3,
        drops=(81 / 200, 121 / 200, 161 / 200, 181 / 200),  # zero-based epoch > 80, ...
        drop_divisors=(10, 100, 1000, 2000),
    ),
    "kan": _KERAS._replace(
        source="Kan Huang, in AI-Huang/CV_Playground",
        preprocessing="std_norm",
        augmentation="random_translation",
        epochs=182,
        drops=(91 / 182, 137 / 182),
    ),
    "fast": Recipe(
        "ours: the blog's network in a fifth of the steps",
        Architecture(last_gamma=0.3),
        epochs=40,
        optimiser="muon",
        decay=1e-4,
        label_smoothing=0.1,
        schedule="linear",
        ramp_steps=100,
        warms_up=False,
    ),
    "speedrun": Recipe(
        "ours: a wide, shallow ResNet, after Keller Jordan, arXiv 2404.00498",
        Architecture(depth=8, widen=4, layout="shallow"),
        trains_on_all_of_cifar10=True,
        tests_without_validation=False,
        augmentation="alternating",
        batch_size=500,
        epochs=12,
        min_steps=500,
        optimiser="muon",
        momentum=0.85,
        decay=0.008,
        decay_on="others",
        label_smoothing=0.2,
        rate=0.12,
        filter_rate_share=1.0,
        dense_rate_share=0.04,
        vector_rate_share=220.0,
        filter_momentum=0.6,
        newton_schulz_iterations=3,
        schedule="linear",
        warms_up=False,
    ),
    "finetune": Recipe(
        "ours: the default with --init",
        cutout=12,
        batch_size=32,
        epochs=24,
        optimiser="adam",
        label_smoothing=0.1,
        rate=1e-3,
        non_adam_rate=0.01,
        schedule="linear",
        warms_up=False,
    ),
}
# `finetune`, for an ImageNet ResNet.
IMAGENET_FINETUNE = RECIPES["finetune"]._replace(
    augmentation="resized_crop",
    cutout=0,
    epochs=5,
    decay=0.0,
    rate=8e-3,
    non_adam_rate=1e-3,
    ramp_steps=100,
    tune="norms",
    freezes_statistics=True,
    head_penalty=10.0,
)


def get_recipe(name: str, network: Architecture) -> Recipe:
    is_imagenet_finetune = (name, network.layout) == ("finetune", "imagenet")
    return IMAGENET_FINETUNE if is_imagenet_finetune else RECIPES[name]
