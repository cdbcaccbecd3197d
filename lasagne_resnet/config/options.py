"""Every option of `train`, declared once.

The command's flags, the keywords of `train()`, a run's file name, its stored options and the
command that `info` prints all derive from these fields.
"""

import dataclasses
import numbers
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ResNetError
from ..utils.backend_names import BACKENDS, PRECISIONS
from . import architecture, recipes
from .references import CUSTOM_PREFIX, FunctionReference, Reference
from .resizing import MAX_IMAGE_SIZE

# Groups, with their titles in `--help`.
RUN = "which run"
NETWORK = "changes to the recipe's network"
DATASET = "dataset"
DATA_LOCATION = "data location"
TRAINING = "changes to its training, which forgo the verdict"
BACKEND = "backend"
OUTPUT = "output"
GROUPS = RUN, NETWORK, DATASET, TRAINING, DATA_LOCATION, BACKEND, OUTPUT


@dataclass(frozen=True)
class Declaration:
    group: str
    value_type: type
    help: str
    choices: Collection[str] = ()
    bounds: tuple[float, float] | None = None
    metavar: str | None = None
    name_part: str = "{name}{value}"  # in the run's file name
    is_sequence: bool = False
    bare_value: str | None = None  # of the flag with no argument
    reference: type[Reference] | None = None  # takes the values that are not in `choices`
    # Values that are flags of their own, with their help.
    switches: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def is_scalar(self) -> bool:
        """Whether its flag takes one value, so that several make a sweep."""
        return not (self.is_sequence or self.value_type is bool)

    def describe_values(self) -> str:
        choices = [f"one of {', '.join(self.choices)}"] * bool(self.choices)
        if self.reference:
            is_function = self.reference is FunctionReference
            return ", or ".join([*choices, "FILE.py:FUNCTION" if is_function else "a path"])
        nouns = {int: "an integer", float: "a number", Path: "a path", bool: "True or False"}
        bounds = " from {} to {:,}".format(*self.bounds) if self.bounds else ""
        return choices[0] if choices else nouns[self.value_type] + bounds

    def convert_item(self, value: Any) -> Any:
        """Return one value in its canonical form. Raise `ValueError` if it is invalid."""
        if isinstance(value, Reference) or (isinstance(value, str) and value in self.choices):
            return value
        if self.reference:
            reference = self.reference.create(value)
            if reference in self.choices:  # such as a user's directory named cifar10
                return Reference(CUSTOM_PREFIX + reference, reference.target)
            return reference
        expected: Any = {int: numbers.Integral, float: numbers.Real, Path: str | os.PathLike}
        if (
            not isinstance(value, expected.get(self.value_type, self.value_type))
            or isinstance(value, bool) != (self.value_type is bool)
            or self.choices
            or (self.bounds and not self.bounds[0] <= value <= self.bounds[1])
        ):
            raise ValueError(value)
        return self.value_type(os.path.expanduser(value) if self.value_type is Path else value)

    def convert(self, name: str, value: Any) -> Any:
        """Return `value` in its canonical form. Raise `ResNetError` if it is invalid."""
        value = self.bare_value if value is True and self.bare_value else value
        try:
            if self.value_type is bool:
                return self.convert_item(value) or None  # False is the default
            if not self.is_sequence:
                return self.convert_item(value)
            first, *others = value if isinstance(value, Iterable) else [value]
            return tuple(sorted(map(self.convert_item, [first, *others])))
        except ValueError:
            raise ResNetError(f"{name} must be {self.describe_values()}, got {value!r}") from None


def _declare(group: str, value_type: type, help: str, default: Any = None, **details: Any) -> Any:
    declaration = Declaration(group, value_type, help, **details)
    return dataclasses.field(default=default, metadata={Declaration: declaration})


def _declare_choice(group: str, name: str, help: str, **details: Any) -> Any:
    choices = {**architecture.CHOICES, **recipes.CHOICES}[name]
    return _declare(group, str, help, choices=choices, **details)


def get_declarations(cls: Any, *groups: str) -> dict[str, Declaration]:
    """Those of the dataclass `cls` by field name: all of them, or those in `groups`."""
    declarations = {field.name: field.metadata[Declaration] for field in dataclasses.fields(cls)}
    return {name: d for name, d in declarations.items() if not groups or d.group in groups}


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _Declared:
    def __post_init__(self) -> None:
        for name, declaration in get_declarations(self).items():
            value = getattr(self, name)
            value = getattr(type(self), name) if value is None else declaration.convert(name, value)
            object.__setattr__(self, name, value)

    def get_values(self, *groups: str) -> dict[str, Any]:
        """The options that are not None: all of them, or those in `groups`."""
        values = {name: getattr(self, name) for name in get_declarations(self, *groups)}
        return {name: value for name, value in values.items() if value is not None}


_COUNT, _FRACTION = (1, 10**6), (0, 1)


@dataclass(frozen=True)
class Options(_Declared):
    """What identifies a run. None stands for the recipe's value.

    An option may change the default of one that is declared after it.
    """

    recipe: str = _declare(
        RUN, str, f"{', '.join(recipes.RECIPES)} (default blog, or finetune with --init)",
        choices=recipes.RECIPES, metavar="RECIPE", name_part="{value}",
    )  # fmt: skip
    depth: int | None = _declare(
        RUN, int, "6n+2, or 9n+2 with bottlenecks (default 32); for speedrun, 3n+5 (default 8)",
        name_part="{value}",
    )  # fmt: skip
    init: Reference | None = _declare(
        RUN, str,
        "fine-tune these weights with a new head: a Hugging Face name such as "
        "timm/resnet18.a1_in1k, a .safetensors or results file, or a shipped name",
        reference=Reference, metavar="WEIGHTS", name_part="{value}",
    )  # fmt: skip
    network: FunctionReference | None = _declare(
        NETWORK, str, "your own network: function(input layer, class count) -> output layer",
        reference=FunctionReference, metavar="FILE.py:FUNCTION", name_part="{value}",
    )  # fmt: skip
    block: str | None = _declare_choice(
        NETWORK, "block", "residual block", reference=FunctionReference, name_part="{value}"
    )
    shortcut: str | None = _declare_choice(
        NETWORK, "shortcut", "zero padding, projection, or a plain network"
    )
    order: str | None = _declare_choice(
        NETWORK, "order", "of batch norm, ReLU and the sum", name_part="{value}",
        switches={"preact": "pre-activation", "extra-bn": "batch norm after each sum"},
    )  # fmt: skip
    se: str | None = _declare_choice(
        NETWORK, "se", "squeeze-and-excitation on the branch, or as Kan has it, on the shortcut",
        name_part="se-{value}", bare_value="branch",
    )  # fmt: skip
    widen: int | None = _declare(
        NETWORK, int, "multiply each stage's channels, as in wide ResNets", bounds=(1, 64),
        metavar="K",
    )  # fmt: skip
    seed: int = _declare(
        RUN, int, "decides initial weights, batches and crops", 3, bounds=(0, 2**32 - 1)
    )
    dataset: str = _declare(
        DATASET, str, "built in, or a directory of class directories, a CSV or an .npz", "cifar10",
        choices=recipes.DATASETS, reference=Reference, name_part="{value}",
    )  # fmt: skip
    image_size: int | None = _declare(
        TRAINING, int,
        "height and width (default 32 for image files, the arrays' own, or up to 224 with "
        "ImageNet weights)",
        bounds=(4, MAX_IMAGE_SIZE), metavar="PIXELS", name_part="size{value}",
    )  # fmt: skip
    freeze: bool | None = _declare(
        TRAINING, bool, "with --init, train the head alone", name_part="{name}"
    )
    tune: str | None = _declare_choice(
        TRAINING, "tune", "the parameters to train; norms is batch norm's and the head's",
        name_part="tune-{value}",
    )  # fmt: skip
    validation_size: int | None = _declare(
        TRAINING, int, "images held out from the end of the training set",
        bounds=(0, 10**6), metavar="N", name_part="validation{value}",
    )  # fmt: skip
    preprocessing: str | None = _declare_choice(
        TRAINING, "preprocessing", "per-pixel normalization", name_part="prep-{value}"
    )
    augmentation: str | None = _declare_choice(
        TRAINING,
        "augmentation",
        "shifts, crops and flips",
        reference=FunctionReference,
        name_part="aug-{value}",
    )
    cutout: int | None = _declare(
        TRAINING, int, "zero a square of this size in each training image", bounds=(0, 1024),
        metavar="PIXELS",
    )  # fmt: skip
    batch_size: int | None = _declare(
        TRAINING, int, "the number of epochs stays", bounds=_COUNT, name_part="batch{value}"
    )
    epochs: int | None = _declare(TRAINING, int, "scale the schedule to this length", bounds=_COUNT)
    optimiser: str | None = _declare_choice(
        TRAINING, "optimiser", "update rule", reference=FunctionReference, name_part="{value}"
    )
    momentum: float | None = _declare(TRAINING, float, "or Adam's beta1", bounds=(0, 0.9999))
    rate: float | None = _declare(TRAINING, float, "the initial learning rate", bounds=(0, 1000))
    schedule: str | None = _declare_choice(
        TRAINING, "schedule", "of the learning rate", name_part="{value}"
    )
    drops: tuple[float, ...] | None = _declare(
        TRAINING, float, "fractions of the run at which the learning rate is divided by 10",
        bounds=_FRACTION, metavar="FRACTION", is_sequence=True,
    )  # fmt: skip
    decay: float | None = _declare(
        TRAINING, float, "the factor on a weight in its gradient", bounds=_FRACTION
    )
    label_smoothing: float | None = _declare(
        TRAINING, float, "the fraction of each target that is spread over all classes",
        bounds=_FRACTION, metavar="FRACTION", name_part="smoothing{value}",
    )  # fmt: skip

    loss: FunctionReference | None = _declare(
        TRAINING, str, "in place of cross-entropy: function(probabilities, labels) -> losses",
        reference=FunctionReference, metavar="FILE.py:FUNCTION", name_part="loss-{value}",
    )  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "recipe", self.recipe or ("finetune" if self.init else "blog"))
        if self.depth is None and not (self.init or self.network):  # those have their own
            object.__setattr__(self, "depth", recipes.RECIPES[self.recipe].network.depth)

    def format_arguments(
        self, with_seed: bool = True, sources: Mapping[str, str] | None = None
    ) -> list[str]:
        """The arguments of `train` that give these options, with `sources` in place of labels."""
        argv, declarations = [], get_declarations(self)
        for name, value in {**self.get_values(), **(sources or {})}.items():
            if (name == "seed" and not with_seed) or (name, value) == ("dataset", Options.dataset):
                continue
            if value in declarations[name].switches:
                argv.append(format_flag(value))
            elif value is True:
                argv.append(format_flag(name))
            else:
                values = value if declarations[name].is_sequence else [value]
                argv += [format_flag(name), *map(str, values)]
        return argv

    @property
    def changes_training(self) -> bool:
        """Whether the data or the training differs from the recipe's. The network may."""
        return self.dataset != Options.dataset or bool(self.init or self.get_values(TRAINING))


@dataclass(frozen=True)
class Settings(_Declared):
    """Where and how far a run is trained. These may change each time it is resumed."""

    data_dir: Path | None = _declare(
        DATA_LOCATION, Path,
        "where CIFAR is, or is downloaded to "
        "(default: $CIFAR10_DIR, else data/ in a checkout, else your cache directory)",
        metavar="DIR",
    )  # fmt: skip
    backend: str = _declare(
        BACKEND, str, "auto takes xla or stock Theano on a GPU, else Numba, else stock Theano",
        "auto", choices=BACKENDS,
    )  # fmt: skip
    precision: str = _declare(
        BACKEND, str, "of the convolutions; the last two need the xla backend", "float32",
        choices=PRECISIONS,
    )  # fmt: skip
    threads: int | None = _declare(
        BACKEND, int, "(default: the cores that this process may use)", bounds=(1, 1024)
    )
    out: Path = _declare(OUTPUT, Path, "for the results files", Path("results"), metavar="DIR")
    stop_after: int | None = _declare(
        OUTPUT, int, "save and pause at this total step count; the schedule is unchanged",
        bounds=(0, 10**12), metavar="STEP",
    )  # fmt: skip
    keep_every: int | None = _declare(
        OUTPUT, int, "keep a copy of the results file after every N epochs", bounds=_COUNT,
        metavar="N",
    )  # fmt: skip


# What loading may need to be told. An .npz records neither its network nor its preprocessing, and a
# results file has only the labels of a user's functions and dataset.
LOADING_OPTIONS = {
    name: declaration
    for name, declaration in get_declarations(Options).items()
    if declaration.group in (NETWORK, DATASET)
    or name in ("recipe", "depth", "preprocessing", "augmentation")
}


def parse_keywords(keywords: Mapping[str, Any]) -> tuple[Options, Settings]:
    """Read keywords that are named as the flags are, switches such as `preact=True` included."""
    remaining = dict(keywords)
    for name, declaration in get_declarations(Options).items():
        for switch in declaration.switches:
            if remaining.pop(switch.replace("-", "_"), False):
                if remaining.get(name) not in (None, switch):
                    raise ResNetError(f"{switch} conflicts with {name}={remaining[name]!r}")
                remaining[name] = switch
    options, settings = (
        {name: remaining.pop(name) for name in get_declarations(cls) if name in remaining}
        for cls in (Options, Settings)
    )
    if remaining:
        known = ", ".join([*get_declarations(Options), *get_declarations(Settings)])
        raise TypeError(f"unknown option {min(remaining)!r}: the options are {known}")
    return Options(**options), Settings(**settings)
