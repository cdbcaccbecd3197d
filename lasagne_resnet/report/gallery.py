"""The most confident errors on test, with their images if the data is on this machine."""

from pathlib import Path
from typing import NamedTuple

from ..config.recipes import DATASETS
from ..datasets import Dataset, cifar, cifar10, cifar100, load_dataset
from ..errors import ResNetError
from ..serialization.records import Results
from ..serialization.run_files import locate_dataset, resolve_sources
from ..utils.text import format_error
from .comparison import DatasetGroup
from .images import encode_data_uri

ERROR_COUNT = 16
MAX_IMAGE_SIZE = 96
CIFAR_LAYOUTS = {"cifar10": cifar10.LAYOUT, **dict.fromkeys(cifar100.LABEL_KEYS, cifar100.LAYOUT)}


class ConfidentError(NamedTuple):
    seed: int
    test_index: int
    true_class: str | None  # None without the data
    predicted_class: str
    probability: float
    data_uri: str | None  # likewise


def _find_cifar(layout: cifar.Layout, data_dir: Path | None) -> Path:
    """A `data_dir` for which `load_dataset` starts no download, and resumes none."""
    source = cifar.find_source(layout, (data_dir or cifar.get_default_data_dir()).expanduser())
    if source is None or (source / layout.partial_archive_name).exists():
        raise ResNetError(f"{layout.title} was not found: give its directory with --data-dir")
    return source


def _locate_source(run: Results, path: Path) -> str | Path:
    try:
        source = locate_dataset(run, path)
    except ResNetError:  # its message names a flag that `report` does not have
        location = resolve_sources(run, path).get("dataset")
        cause = f"is no longer at {location}" if location else "was passed from Python"
        raise ResNetError(f"the dataset {cause}") from None
    return source if run.config.dataset in DATASETS else Path(source).resolve()


def _load_matching_dataset(runs: list[tuple[Results, Path]], data_dir: Path | None) -> Dataset:
    """From the first of the runs' sources that still holds their data."""
    messages, tried_sources = [], set()
    for run, path in runs:
        try:
            if (source := _locate_source(run, path)) in tried_sources:
                continue
            tried_sources.add(source)
            if layout := CIFAR_LAYOUTS.get(run.config.dataset):
                data_dir = _find_cifar(layout, data_dir)
            dataset = load_dataset(source, data_dir, run.image_size, run.resizing)
            if dataset.sha256 == run.config.data_sha256:
                return dataset
            messages.append("the data has changed since training")
        except (ResNetError, OSError) as error:
            messages.append(format_error(error))
    raise ResNetError(messages[0])


def _list_errors(run: Results, dataset: Dataset | None) -> list[ConfidentError]:
    names, errors = run.class_names, []
    columns = [run.test_errors[key][:ERROR_COUNT] for key in ("index", "prediction", "probability")]
    for index, prediction, probability in zip(*(column.tolist() for column in columns)):
        true_class = data_uri = None
        if dataset:
            true_class = names[dataset.test_labels[index]]
            data_uri = encode_data_uri(dataset.test_images[index], MAX_IMAGE_SIZE)
        fields = run.config.seed, index, true_class, names[prediction], probability, data_uri
        errors.append(ConfidentError(*fields))
    return errors


def collect_errors(
    group: DatasetGroup, data_dir: Path | None
) -> tuple[dict[str, list[ConfidentError]], str | None]:
    """The errors of each experiment's first seed that has them, and why there are no images."""
    runs: dict[str, tuple[Results, Path]] = {}
    for experiment in group.experiments:
        for run, path in zip(experiment.runs, experiment.paths):
            if run.test_errors:
                runs.setdefault(experiment.name, (run, path))
    dataset = message = None
    try:
        dataset = _load_matching_dataset(list(runs.values()), data_dir) if runs else None
    except ResNetError as error:
        message = str(error)
    return {name: _list_errors(run, dataset) for name, (run, _) in runs.items()}, message
