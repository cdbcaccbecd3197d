"""Evaluates a weights file on the dataset that it was trained on."""

import reprlib
from typing import Any, NamedTuple

from ..backends import Backend
from ..config.architecture import Architecture
from ..config.options import Options
from ..config.references import get_target
from ..datasets import Dataset, load_dataset
from ..errors import ResNetError
from ..serialization.records import Results
from ..serialization.results import PathLike
from ..serialization.run_files import locate_dataset
from .loading import load_weights
from .metrics import Metrics, compute_metrics
from .model import Model


class Evaluation(NamedTuple):
    architecture: Architecture
    model: Model
    dataset: Dataset
    saved: Results | None  # an .npz holds no run
    validation_accuracy: float | None
    metrics: Metrics  # on test

    @property
    def is_other_data(self) -> bool:
        return bool(self.saved and self.saved.config.data_sha256 != self.dataset.sha256)

    @property
    def test_accuracy(self) -> float:
        return self.metrics.accuracy


def _check_compatible(model: Model, dataset: Dataset) -> None:
    for name, actual, expected in [
        ("classes", dataset.class_names, model.class_names),
        ("image shape", dataset.test_images.shape[1:], model.mean.shape),
    ]:
        if actual != expected:
            actual_text, expected_text = map(reprlib.repr, (actual, expected))
            raise ResNetError(f"{dataset.name} has the {name} {actual_text}, not {expected_text}")


def evaluate_file(
    path: PathLike, data_dir: PathLike | None, backend: Backend, **options: Any
) -> Evaluation:
    """`options` are those of `load_model`."""
    model, architecture, source = load_weights(path, backend, data_dir, options)
    saved = validation_accuracy = None
    if isinstance(source, Dataset):
        dataset = source
    else:
        saved, config, override = source, source.config, options.get("dataset")
        target = get_target(Options(dataset=override).dataset) if override else None
        target = target or locate_dataset(saved, path)
        dataset = load_dataset(target, data_dir, saved.image_size, saved.resizing)
        if dataset.sha256 != config.data_sha256:
            if not override:
                raise ResNetError(
                    f"the dataset differs from the one that {path} was trained on: to evaluate on "
                    "its test split all the same, name it with --dataset"
                )
            _check_compatible(model, dataset)
        elif config.validation_images:
            rows = slice(config.training_images, None)
            images, labels = dataset.train_images[rows], dataset.train_labels[rows]
            validation_accuracy = compute_metrics(model, images, labels).accuracy
    metrics = compute_metrics(model, dataset.test_images, dataset.test_labels)
    return Evaluation(architecture, model, dataset, saved, validation_accuracy, metrics)
