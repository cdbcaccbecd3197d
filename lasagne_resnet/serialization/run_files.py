"""Which file belongs to a run, and who may write to it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from ..config.naming import format_run_name
from ..config.options import NETWORK, TRAINING, Options
from ..config.recipes import DATASETS
from ..config.references import HUB_PREFIX, Reference
from ..config.run import Config, infer_options
from ..errors import ResNetError
from ..utils.text import escape_unprintable
from .records import Results
from .results import PathLike, read_results

KEPT_DIRECTORY_SUFFIX = ".checkpoints"
_INPUT_MISMATCHES = {
    **dict.fromkeys(["crop_fraction", "interpolation"], "the resizing of --init has changed"),
    "data_sha256": "the data has changed",
    "init_sha256": "the weights of --init have changed",
    "functions_sha256": "the loss, optimiser or augmentation function has changed",
}


def _describe_mismatch(saved: Results, options: Options, config: Config) -> str | None:
    """Why `saved` is not the run that `options` request, whatever its recipe says today."""
    if saved.config == config:
        return None
    stored_overrides, requested = saved.options.get_values(), options.get_values()
    for name, stored in saved.config.get_option_values().items():
        if name in requested and requested[name] != stored:
            return f"{name} is {stored}, not {requested[name]}"
        if name not in requested and name in stored_overrides:
            return f"{name} is {stored}, not the recipe's"
    for name, message in _INPUT_MISMATCHES.items():
        if getattr(saved.config, name) != getattr(config, name):
            return message
    return None


def find_run_path(options: Options, config: Config, directory: Path) -> Path:
    """The file that the run has, or will have.

    A name shows the overrides of the recipe as it was when the run began. If the recipe has been
    corrected since, the file is found by its stored options.
    """
    path = directory / f"{format_run_name(infer_options(config), config)}.h5"
    if not path.exists() and options.get_values(NETWORK, TRAINING):
        for candidate in sorted(directory.glob(f"{options.recipe}-*.h5")):
            if f"-seed{options.seed}-" in f"{candidate.stem}-":
                with contextlib.suppress(ResNetError, OSError):
                    saved = read_results(candidate)
                    is_renamed = format_run_name(saved.options, saved.config) != candidate.stem
                    if not is_renamed and not _describe_mismatch(saved, options, config):
                        return candidate
    return path


def describe_sources(options: Options, results_path: Path) -> dict[str, str]:
    """The files that `options` point to, relative to the results file, so no home is named."""
    directory = os.path.dirname(os.path.realpath(results_path))

    def make_relative(path: str) -> str:
        with contextlib.suppress(ValueError):  # on another Windows drive
            path = os.path.relpath(os.path.realpath(path), directory)
        return escape_unprintable(Path(path).as_posix())

    references = {n: v for n, v in options.get_values().items() if isinstance(v, Reference)}
    return {
        name: text for name, value in references.items() if (text := value.rebase(make_relative))
    }


def resolve_sources(saved: Results, results_path: PathLike) -> dict[str, str]:
    """`saved.sources`, relative to the working directory."""
    directory = os.path.dirname(os.path.realpath(results_path))
    return {
        name: text if text.startswith(HUB_PREFIX) else os.path.relpath(Path(directory, text))
        for name, text in saved.sources.items()
    }


def locate_dataset(saved: Results, results_path: PathLike) -> str | Path:
    """The name or path to give `load_dataset`."""
    if saved.config.dataset in DATASETS:
        return saved.config.dataset
    path = resolve_sources(saved, results_path).get("dataset")
    if path is None or not os.path.exists(path):
        location = f"is no longer at {path}" if path else "was passed from Python"
        raise ResNetError(f"the dataset of {results_path} {location}: give its path with --dataset")
    return Path(path)


def get_kept_path(results_path: Path, epoch_number: int) -> Path:
    return results_path.with_suffix(KEPT_DIRECTORY_SUFFIX) / f"epoch{epoch_number:04}.h5"


def load_checkpoint(path: Path, options: Options, config: Config) -> Results | None:
    """The run's saved state, if any. It resumes with its own `config`."""
    if not path.exists():
        return None
    saved = read_results(path)
    if mismatch := _describe_mismatch(saved, options, config):
        raise ResNetError(
            f"{path} belongs to another run ({mismatch}): move it, or choose another --out"
        )
    return saved


@contextlib.contextmanager
def lock_run_file(results_path: Path) -> Iterator[None]:
    target = Path(os.path.realpath(results_path))
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ResNetError(
            f"another process is training {results_path}; if none is, delete {lock.lock_file}"
        ) from None
    except (OSError, NotImplementedError) as error:
        raise ResNetError(
            f"cannot lock {lock.lock_file} ({getattr(error, 'strerror', error)}): "
            "choose an --out on a file system that supports file locks"
        ) from None
    try:
        yield
    finally:
        lock.release()
