"""What a results file holds. Field names of `Epoch` and `Progress` are HDF5 keys."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..config.architecture import Architecture
from ..config.options import Options
from ..config.resizing import STRETCH, Resizing
from ..config.run import Config
from ..utils.backend_names import PRECISIONS

# The fingerprint is computed in float64, where machines differ by about 1e-13.
FINGERPRINT_TOLERANCE = 1e-7
MIN_DECISIVE_TEST_SIZE = 100  # with fewer images, a good network may be at chance level
CHANCE_MARGIN_STDS = 3


def get_lowest_precision(precisions: Iterable[str]) -> str:
    return max(precisions, key=PRECISIONS.index)


def number_arrays(names: Sequence[str], arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Key the arrays so that sorting the keys keeps their order."""
    return {f"{index:05d}_{name}": array for index, (name, array) in enumerate(zip(names, arrays))}


class Epoch(NamedTuple):
    steps: int  # taken by its end
    loss: float  # mean over its images, with the L2 penalty
    accuracy: float  # on those images, as augmented and while training
    validation_accuracy: float  # NaN where not measured
    test_accuracy: float  # likewise
    rate: float  # of its last step
    seconds: float
    backend: str  # of its last step
    precision: str  # the lowest of its steps
    cross_entropy: float = math.nan  # `loss` without the penalty; NaN in formats 1 and 2


class Progress(NamedTuple):
    steps: int = 0
    recent_accuracy: float = 0.0  # a moving average, which ends the warm-up and then stays constant
    # Of the current epoch.
    images: int = 0
    loss_sum: float = 0.0
    correct: int = 0
    seconds: float = 0.0
    rate: float = 0.0  # of the last step
    precision: str = PRECISIONS[0]  # the lowest of its steps
    cross_entropy_sum: float = 0.0


class StoredModel(NamedTuple):
    """What inference and fine-tuning need, from a results file or from ImageNet weights."""

    network: Architecture
    weights: dict[str, np.ndarray]  # in `get_all_params` order
    class_names: tuple[str, ...]
    preprocessing: str
    mean: np.ndarray
    std: np.ndarray | None
    resizing: Resizing
    fingerprint: np.ndarray | None = None

    def matches_fingerprint(self, fingerprint: np.ndarray | None) -> bool:
        """An unknown fingerprint matches any."""
        if self.fingerprint is None or fingerprint is None:
            return True
        return self.fingerprint.shape == fingerprint.shape and np.allclose(
            self.fingerprint, fingerprint, FINGERPRINT_TOLERANCE, FINGERPRINT_TOLERANCE
        )


class Results(NamedTuple):
    options: Options  # as few as give `config`
    config: Config
    class_names: tuple[str, ...]
    mean: np.ndarray
    std: np.ndarray | None
    fingerprint: np.ndarray | None  # formats 1 and 2 have none
    parameters: int
    weights: dict[str, np.ndarray]  # in `get_all_params` order; a finished file may omit them
    optimiser: dict[str, np.ndarray]  # likewise
    progress: Progress
    history: list[Epoch]
    test_accuracy: float | None  # measured once, when the run ends
    confusion: np.ndarray | None  # then, by true and predicted class, up to 1,000 classes
    conventions: dict[str, Any]
    environment: dict[str, Any]
    # Where the options that are labels point to, relative to the file's directory.
    sources: Mapping[str, str] = {}
    random_state: Mapping[str, np.ndarray] = {}  # of layers such as dropout
    # Columns index, prediction and probability, for the most confident errors on test.
    test_errors: Mapping[str, np.ndarray] = {}

    @property
    def resizing(self) -> Resizing:
        config = self.config
        if not config.crop_fraction:
            return STRETCH
        return Resizing(config.crop_fraction, config.interpolation, self.mean.shape[-1])

    @property
    def image_size(self) -> int | None:
        """With `resizing`, the argument of `load_dataset` that gives this run's images."""
        return self.mean.shape[-1] if self.config.crop_fraction else self.config.image_size or None

    @property
    def model(self) -> StoredModel:
        return StoredModel(
            self.config.network, self.weights, self.class_names, self.config.preprocessing,
            self.mean, self.std, self.resizing, self.fingerprint,
        )  # fmt: skip

    @property
    def finished(self) -> bool:
        return self.test_accuracy is not None

    @property
    def diverged(self) -> bool:
        """Whether its mean per-class accuracy on test is a constant prediction's, within noise."""
        if self.test_accuracy is None:
            return False
        if self.confusion is None:
            return self.test_accuracy < 1.5 / len(self.class_names)
        is_present = self.confusion.any(axis=1)
        class_sizes = self.confusion.sum(axis=1)[is_present]
        accuracy = np.mean(self.confusion.diagonal()[is_present] / class_sizes)
        has_learned = self.history[-1].accuracy > (1 + 1 / len(self.class_names)) / 2
        if has_learned and class_sizes.sum() < MIN_DECISIVE_TEST_SIZE:
            return False
        chance = 1 / len(class_sizes)
        std = chance * math.sqrt(chance * (1 - chance) * np.sum(1 / class_sizes))
        # On a tiny test set, the margin alone would include a perfect result.
        return bool(accuracy < min(chance + CHANCE_MARGIN_STDS * std, (1 + chance) / 2))

    @property
    def precision(self) -> str:
        """The lowest that any step used."""
        return get_lowest_precision([self.progress.precision, *(e.precision for e in self.history)])

    @property
    def validation_accuracy(self) -> float | None:
        """Of these weights, so None inside an epoch."""
        ends_epoch = self.history and self.history[-1].steps == self.progress.steps
        is_measured = ends_epoch and self.config.validation_images
        return self.history[-1].validation_accuracy if is_measured else None

    @property
    def best_test_accuracy(self) -> float | None:
        """Over the epochs, where the recipe's source reports that."""
        is_measured = self.finished and self.config.tests_each_epoch
        return max(epoch.test_accuracy for epoch in self.history) if is_measured else None

    def has_reached(self, stop_step: int) -> bool:
        """Whether a run that is to stop at `stop_step` has nothing left to do."""
        steps = self.progress.steps
        awaits_evaluation = steps == self.config.get_epoch_end(len(self.history))
        return self.finished or steps > stop_step or (steps == stop_step and not awaits_evaluation)
