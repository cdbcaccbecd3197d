"""What a sweep has to do."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..config.options import Options, Settings
from ..config.references import get_target
from ..config.run import Config
from ..datasets import load_dataset
from ..errors import ResNetError
from ..serialization.records import Results
from ..serialization.run_files import find_run_path, load_checkpoint
from ..utils.text import format_error


class SweepRun(NamedTuple):
    options: Options
    config: Config
    fingerprint: np.ndarray | None
    path: Path
    start_step: int  # of its file, before the sweep
    stop_step: int
    is_pending: bool
    error_message: str | None = None  # about its file


class SweepResult(NamedTuple):
    """It has `results` or an `error_message`."""

    run: SweepRun
    results: Results | None
    error_message: str | None


def plan_sweep(grid: Sequence[Options], settings: Settings) -> list[SweepRun]:
    """Options that give the same run count once."""
    # These import Theano, whose errors a worker process must be ready to report first.
    from ..inference.fingerprint import check_fingerprint, compute_fingerprint
    from ..nn.builder import get_network_builder
    from ..training.preparation import prepare_run

    get_dataset = functools.lru_cache(1)(load_dataset)  # any download happens once, here
    fingerprints: dict[tuple[object, ...], np.ndarray | None] = {}

    def plan_run(options: Options) -> SweepRun:
        config, dataset, _ = prepare_run(options, settings.data_dir, get_dataset)
        path = find_run_path(options, config, settings.out)
        shapes = dataset.train_images.shape[1:], len(dataset.class_names)
        key = config.network, get_target(options.network or options.block or ""), *shapes
        if key not in fingerprints:
            fingerprints[key] = compute_fingerprint(
                get_network_builder(config.network, options), *shapes
            )
        run = SweepRun(options, config, fingerprints[key], path, 0, 0, is_pending=False)
        try:
            if saved := load_checkpoint(path, options, config):
                check_fingerprint(saved.model, run.fingerprint, path)
                run = run._replace(config=saved.config, start_step=saved.progress.steps)
        except (ResNetError, OSError) as error:
            return run._replace(error_message=format_error(error))
        stop_step = run.config.get_stop_step(settings.stop_after)
        return run._replace(
            stop_step=stop_step, is_pending=not (saved and saved.has_reached(stop_step))
        )

    runs: dict[Path, SweepRun] = {}
    for run in map(plan_run, grid):
        first = runs.setdefault(run.path, run)
        if first.config != run.config or repr(first.fingerprint) != repr(run.fingerprint):
            raise ResNetError(f"two runs would share {run.path}: rename a dataset or a function")
    return list(runs.values())
