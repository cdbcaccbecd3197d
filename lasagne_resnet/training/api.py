"""The `train` command, from Python."""

import functools
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..backends import choose_backend
from ..config.options import Options, Settings, parse_keywords
from ..inference.model import Model, create_model
from ..serialization.records import Results
from ..serialization.results import get_history_columns, read_results
from .events import EpochFinished, Event, RunPlanned
from .experiment import run_experiment


class Run:
    """A run as it was saved. Later training does not change this object."""

    def __init__(self, file: Path, results: Results, options: Options, settings: Settings) -> None:
        self.file = file
        self.history = get_history_columns(results.history)
        self.steps, self.finished = results.progress.steps, results.finished
        self.validation_accuracy = results.validation_accuracy
        self.test_accuracy, self.diverged = results.test_accuracy, results.diverged
        self._results, self._options, self._settings = results, options, settings

    @functools.cached_property
    def model(self) -> Model:
        settings = self._settings
        backend = choose_backend(settings.backend, settings.threads, settings.precision)
        return create_model(self._results.model, self.file, backend, self._options)

    def __repr__(self) -> str:
        names = "steps", "finished", "diverged", "validation_accuracy", "test_accuracy"
        values = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"Run(file={str(self.file)!r}, {values})"


def train(*, callback: Callable[[Run], object] | None = None, **options: Any) -> Run:
    """Start or resume a run. `options` are the command's flags, with underscores for hyphens.

    `callback` receives the run after each epoch is saved. If it raises, the run pauses and the
    exception propagates; so does KeyboardInterrupt.

    >>> run = train(dataset="shapes", depth=8, epochs=2)
    >>> run.history["loss"], run.model.predict(images)
    """
    run_options, settings = parse_keywords(options)
    path = Path()

    def handle_event(event: Event) -> None:
        nonlocal path
        if isinstance(event, RunPlanned):
            path = event.path
        elif isinstance(event, EpochFinished) and callback:
            callback(Run(path, read_results(path), run_options, settings))

    result = run_experiment(run_options, settings, handle_event)
    if result.signal_number:  # the run is saved, so the program's own handler may act
        signal.raise_signal(result.signal_number)
    return Run(result.path, result.results, run_options, settings)
