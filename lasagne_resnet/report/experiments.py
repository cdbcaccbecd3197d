"""Groups results files into experiments: runs that differ only in their seed."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..config.naming import format_name_part, format_run_name
from ..config.options import Options, Settings
from ..config.published import PublishedResult, compare_accuracy, get_published_results
from ..config.run import Config
from ..errors import ResNetError
from ..serialization.records import Results
from ..serialization.results import read_results
from ..serialization.run_files import KEPT_DIRECTORY_SUFFIX
from ..utils.filesystem import find_files
from ..utils.text import escape_unprintable, format_error

Runs = dict[Path, Results]


class Accuracy(NamedTuple):
    """Over seeds, in percent."""

    mean: float | None
    std: float | None  # the sample standard deviation, which requires two seeds


def _aggregate_accuracies(fractions: Sequence[float | None]) -> Accuracy:
    percentages = [100 * fraction for fraction in fractions if fraction is not None]
    return Accuracy(
        round(statistics.mean(percentages), 4) if percentages else None,
        round(statistics.stdev(percentages), 4) if len(percentages) > 1 else None,
    )


class Experiment(NamedTuple):
    name: str
    runs: list[Results]  # sorted by seed
    paths: list[Path]  # of `runs`
    note: str | None  # what distinguishes it from others with the same options

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def options(self) -> Options:
        return self.runs[0].options

    @property
    def precision(self) -> str:
        return self.runs[0].precision

    @property
    def finished_runs(self) -> list[Results]:
        return [run for run in self.runs if run.finished]

    def format_name_without(self, *option_names: str) -> str:
        """The name that it shares with the experiments that differ only in these options."""
        name = self.name
        for option_name, value in self.options.get_values().items():
            if option_name in option_names:
                name = name.replace(f"-{format_name_part(option_name, value)}", "", 1)
        return name

    def get_accuracy(self, split: str) -> Accuracy:
        """Of the final weights. Diverged runs count, or the mean would be biased upward."""
        return _aggregate_accuracies([getattr(r, f"{split}_accuracy") for r in self.finished_runs])

    def compare(self, published: PublishedResult) -> dict[str, Any]:
        fields = {"published": str(published), "source": published.credit, "split": published.split}
        mean = self.get_accuracy(published.split).mean
        if mean is None:
            return {**fields, "gap": None, "verdict": None}
        comparison = compare_accuracy(published, mean / 100)
        return {**fields, "gap": round(comparison.gap, 4), "verdict": comparison.verdict}

    def summarize(self) -> dict[str, Any]:
        """Its object in `report --json`."""
        published_results = sorted(get_published_results(self.config), key=lambda p: p.split)
        best = _aggregate_accuracies([run.best_test_accuracy for run in self.finished_runs])
        shows_best = any(published.best_over_epochs for published in published_results)
        test = self.get_accuracy("test")
        return {
            "experiment": self.name,
            "recipe": self.config.recipe,
            "depth": None if self.config.network.builder else self.config.network.depth,
            "seeds": len(self.finished_runs),
            "validation_mean": self.get_accuracy("validation").mean,
            "test_mean": test.mean,
            "test_std": test.std,
            "best_over_epochs_mean": best.mean if shows_best else None,
            "figures": list(map(self.compare, published_results)),
            "unfinished": [
                f"seed {run.config.seed} at step {run.progress.steps} of {run.config.total_steps}"
                for run in self.runs
                if not run.finished
            ],
            "precision": self.precision,
            "diverged": [f"seed {run.config.seed}" for run in self.runs if run.diverged],
            "note": self.note,
        }


class Report(NamedTuple):
    experiments: list[Experiment]
    skipped: list[str]  # a message for each file that is in no experiment

    @property
    def notes(self) -> list[str]:
        notes = [f"Note: {e.name} {e.note}" for e in self.experiments if e.note]
        return notes + [f"Skipped: {message}" for message in self.skipped]


def _split_by_config(runs: Runs) -> Iterator[tuple[str, list[str], Runs]]:
    """Yield each group's name suffix, its distinguishing values, and its runs."""
    groups: dict[Config, Runs] = defaultdict(dict)
    for path, run in runs.items():
        groups[run.config._replace(seed=0)][path] = run
    for number, (config, group) in enumerate(groups.items(), 1):
        differences = [
            f"{name} {value}"
            for name, value in config.flatten().items()
            if any(other.flatten()[name] != value for other in groups)
        ]
        yield f"-config{number}" if differences else "", differences, group


def _split_by_network(runs: Runs) -> Iterator[tuple[str, list[str], Runs]]:
    """Like `_split_by_config`. Runs with no fingerprint join the others only if those agree."""
    networks: list[Results] = []  # the first run of each
    groups: dict[int | None, Runs] = defaultdict(dict)
    for path, run in runs.items():
        index = None
        if run.fingerprint is not None:
            matches = [network.model.matches_fingerprint(run.fingerprint) for network in networks]
            index = [*matches, True].index(True)
            if index == len(networks):
                networks.append(run)
        groups[index][path] = run
    if len(networks) <= 1:
        yield "", [], runs
        return
    for index, group in groups.items():
        if index is None:
            yield "-network-unknown", ["no network fingerprint"], group
        else:
            yield f"-network{index + 1}", ["a network that computes a different function"], group


def _select_one_run_per_seed(name: str, runs: Runs, skipped: list[str]) -> list[Path]:
    """Prefer the run with the most progress. Append a message to `skipped` for each other."""
    by_seed: dict[int, Path] = {}
    for path in sorted(runs, key=lambda p: (not runs[p].finished, -runs[p].progress.steps)):
        seed = runs[path].config.seed
        if by_seed.setdefault(seed, path) != path:
            skipped.append(escape_unprintable(f"{path} repeats seed {seed} of {name}"))
    return [by_seed[seed] for seed in sorted(by_seed)]


def _format_experiment_name(run: Results) -> str:
    name = escape_unprintable(format_run_name(run.options, run.config, with_seed=False))
    return name if run.precision == Settings.precision else f"{name}-{run.precision}"


def collect_experiments(directory: Path) -> Report:
    """From the results files in and below `directory`. Raise `ResNetError` if there are none."""
    list(directory.iterdir())  # raises the OSError that `find_files` would not
    runs_by_name: dict[str, Runs] = defaultdict(dict)
    experiments, skipped = [], []
    for path in map(Path, find_files(str(directory), (".h5", ".hdf5"))):
        if any(part.endswith(KEPT_DIRECTORY_SUFFIX) for part in path.relative_to(directory).parts):
            continue
        try:
            run = read_results(path)._replace(weights={}, optimiser={})  # to bound memory
            runs_by_name[_format_experiment_name(run)][path] = run
        except (ResNetError, OSError) as error:
            skipped.append(format_error(error))
    if not runs_by_name:
        raise ResNetError("; ".join([f"there are no results files in {directory}", *skipped]))

    for base_name, named_runs in runs_by_name.items():
        for config_suffix, config_differences, config_runs in _split_by_config(named_runs):
            for network_suffix, network_differences, runs in _split_by_network(config_runs):
                name, note = base_name + config_suffix + network_suffix, None
                if differences := ", ".join(config_differences + network_differences):
                    note = escape_unprintable(f"has {differences}: {', '.join(map(str, runs))}")
                paths = _select_one_run_per_seed(name, runs, skipped)
                experiments.append(Experiment(name, [runs[path] for path in paths], paths, note))
    experiments.sort(key=lambda e: (e.config.recipe, e.config.network.depth, e.name))
    return Report(experiments, skipped)
