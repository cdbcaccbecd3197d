"""Chooses the reader for each source of data whose images are put in stratified order."""

import os
import reprlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..config.recipes import DATASETS
from ..config.references import CUSTOM_PREFIX
from ..config.resizing import Resizing
from ..errors import ResNetError
from ..utils.text import escape_unprintable, format_error
from . import DatasetSource, cifar, cifar100
from .arrays import create_array_samples, name_arrays, read_npz
from .class_directories import list_class_directories
from .csv_listing import CSV_SUFFIXES, list_csv_files
from .dataset import Dataset
from .samples import Samples, build_dataset, create_file_samples, normalize_text

ACCEPTED_SOURCES = (
    f"dataset must be {', '.join(DATASETS)}, a directory of class directories, "
    "a .csv or .npz file, or (from Python) a mapping or tuple of arrays"
)


def _read_path(path: Path, image_size: int | None, resizing: Resizing) -> Samples:
    if path.is_dir():
        return create_file_samples(list_class_directories(path), image_size, resizing)
    if path.is_file() and path.suffix.lower() in CSV_SUFFIXES:
        return create_file_samples(list_csv_files(path), image_size, resizing)
    if path.is_file() and path.suffix.lower() == ".npz":
        return create_array_samples(read_npz(path), image_size, resizing)
    cause = "is another type of file" if path.exists() else "does not exist"
    raise ResNetError(f"{ACCEPTED_SOURCES}, got '{escape_unprintable(path)}', which {cause}")


def _read_cifar100(
    label_key: str,
    data_dir: str | os.PathLike[str] | None,
    image_size: int | None,
    resizing: Resizing,
) -> Samples:
    arrays = cifar.load_arrays(cifar100.LAYOUT, label_key, data_dir)
    samples = create_array_samples(name_arrays((arrays[:2], arrays[2:])), image_size, resizing)
    class_names = cifar100.LAYOUT.class_names[label_key]
    labels = np.concatenate(arrays[1::2])
    return samples._replace(class_names=class_names, labels=labels)


def _get_dataset_name(path: Path) -> str:
    """Return the stem, with a suffix if the dataset would be mistaken for a built-in one."""
    stem = normalize_text(Path(os.path.abspath(path)).stem)
    return CUSTOM_PREFIX + stem if stem in DATASETS else stem


def load_source(
    source: DatasetSource,
    data_dir: str | os.PathLike[str] | None,
    image_size: int | None,
    resizing: Resizing,
) -> Dataset:
    match source:
        case str() if label_key := cifar100.LABEL_KEYS.get(source):
            return build_dataset(source, _read_cifar100(label_key, data_dir, image_size, resizing))
        case str() | os.PathLike() if source:
            path = Path(os.path.expanduser(source))
            try:
                return build_dataset(
                    _get_dataset_name(path), _read_path(path, image_size, resizing)
                )
            except OSError as error:
                raise ResNetError(f"cannot read the dataset: {format_error(error)}") from None
        case Mapping():
            return build_dataset("arrays", create_array_samples(source, image_size, resizing))
        case tuple():
            return build_dataset(
                "arrays", create_array_samples(name_arrays(source), image_size, resizing)
            )
    raise ResNetError(f"{ACCEPTED_SOURCES}, got {reprlib.repr(source)}")
