"""One run from its options to its results file: starting, saving, pausing and resuming."""

import functools
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..backends.choice import choose_backend, limit_blas_threads
from ..config.options import Options, Settings
from ..config.run import Config, infer_options, resolve_architecture
from ..errors import ResNetError
from ..inference.fingerprint import check_fingerprint, compute_fingerprint
from ..inference.model import create_model
from ..nn.builder import get_network_builder
from ..serialization.records import Results
from ..serialization.results import write_results
from ..serialization.run_files import (
    describe_sources,
    find_run_path,
    get_kept_path,
    load_checkpoint,
    lock_run_file,
)
from ..utils.atomic_write import ensure_writable_directory
from ..utils.signals import defer_signals, get_termination_signals
from .checkpoint import create_checkpoint, restore_checkpoint
from .events import (
    CompilationStarted,
    EpochFinished,
    Event,
    EventHandler,
    RunPlanned,
    TrainingStarted,
)
from .fine_tuning import initialize_from
from .preparation import attach_functions, prepare_run
from .trainer import DivergenceError, Trainer

logger = logging.getLogger(__name__)


class TrainingResult(NamedTuple):
    path: Path
    results: Results
    resumed_from: int
    signal_number: int | None = None  # that stopped it


def _log_recipe_changes(stored: Config, current: Config) -> None:
    values = current.flatten()
    changes = [f"{k} {v}, not {values[k]}" for k, v in stored.flatten().items() if v != values[k]]
    if changes:
        logger.warning("The run keeps its stored configuration: %s", "; ".join(changes))


def _train_and_save(
    trainer: Trainer, stop_step: int, save: Callable[..., Results], on_event: EventHandler
) -> tuple[Results, int | None]:
    """Save after each epoch and at the end. Return the last save, and a signal that arrived."""
    handler_errors: list[BaseException] = []

    def handle_event(event: Event) -> None:
        if isinstance(event, EpochFinished):
            save(event.number)
        try:
            if not handler_errors:
                on_event(event)
        except BaseException as error:  # such as a closed pipe: finish the steps in flight first
            handler_errors.append(error)
            trainer.stop_requested.set()

    # A signal in the middle of a step would leave half of the weights updated.
    with defer_signals(get_termination_signals(), trainer.stop_requested.set) as received_signals:
        handle_event(TrainingStarted(trainer.progress.steps, stop_step))
        trainer.train(stop_step, handle_event)
        results = save()
    if handler_errors:
        raise handler_errors[0]
    return results, next(iter(received_signals), None)


def run_experiment(
    options: Options,
    settings: Settings,
    on_event: EventHandler,
    stop_requested: threading.Event | None = None,
) -> TrainingResult:
    """Start, resume or only read the run. A signal or `stop_requested` pauses it."""
    resolve_architecture(options)
    backend = choose_backend(settings.backend, settings.threads, settings.precision)
    ensure_writable_directory(settings.out)
    config, dataset, initial = prepare_run(options, settings.data_dir)
    path = find_run_path(options, config, settings.out)

    with lock_run_file(path), limit_blas_threads(backend):
        saved = load_checkpoint(path, options, config)
        stored_options = saved.options if saved else infer_options(config)
        if saved:
            _log_recipe_changes(saved.config, config)
            config = saved.config
        on_event(RunPlanned(config, path, backend.name, str(backend)))
        build_network = get_network_builder(config.network, options)
        shapes = dataset.train_images.shape[1:], len(dataset.class_names)
        get_fingerprint = functools.cache(lambda: compute_fingerprint(build_network, *shapes))
        start_step = saved.progress.steps if saved else 0
        stop_step = config.get_stop_step(settings.stop_after)
        if saved:
            check_fingerprint(saved.model, get_fingerprint(), path)
            if saved.has_reached(stop_step):
                return TrainingResult(path, saved, start_step)

        on_event(CompilationStarted(backend.name, start_step))
        initial_model = None
        if initial:
            initial_model = create_model(initial, str(options.init), backend, options)
        trainer = Trainer(
            attach_functions(config, options), dataset, build_network, backend,
            stored_options.changes_training, initial_model,
        )  # fmt: skip
        trainer.stop_requested = stop_requested or trainer.stop_requested
        if saved:
            restore_checkpoint(trainer, saved, path)
        elif initial_model:
            initialize_from(initial_model, trainer.model, trainer.X_train, trainer.y_train, config)
        # Only now, so that a network that is too large is rejected quickly.
        fingerprint, sources = get_fingerprint(), describe_sources(options, path)

        def save(epoch_number: int | None = None) -> Results:
            results = create_checkpoint(trainer, stored_options, fingerprint, sources)
            if epoch_number and settings.keep_every and epoch_number % settings.keep_every == 0:
                kept_path = get_kept_path(path, epoch_number)
                ensure_writable_directory(kept_path.parent)
                write_results(
                    kept_path, results._replace(sources=describe_sources(options, kept_path))
                )
            write_results(path, results)
            return results

        try:
            results, signal_number = _train_and_save(trainer, stop_step, save, on_event)
        except DivergenceError as error:
            state = (
                f"{path} keeps the last finite checkpoint" if path.exists() else "nothing was saved"
            )
            raise ResNetError(f"{error}; {state}") from None
        return TrainingResult(path, results, start_step, signal_number)
