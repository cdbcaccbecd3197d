"""Describes a results file."""

import shlex
from pathlib import Path
from typing import Any

from ..config.options import Settings
from ..config.references import Reference
from ..errors import ResNetError
from ..serialization.npz import is_npz
from ..serialization.pretrained import find_imagenet_source, resolve_weights_path
from ..serialization.records import Results
from ..serialization.results import read_results
from ..serialization.run_files import resolve_sources
from ..utils.text import escape_unprintable
from . import messages


def _format_command(results: Results, path: Path) -> str:
    sources = resolve_sources(results, path)
    argv = ["lasagne-resnet", "train", *results.options.format_arguments(sources=sources)]
    if results.precision != Settings.precision:
        argv += ["--backend", "xla", "--precision", results.precision]
    values = results.options.get_values()
    in_memory = [
        name
        for name, value in values.items()
        if isinstance(value, Reference) and name not in (*sources, "init")
    ]
    note = f"  # needs train() in Python, for its {', '.join(in_memory)}" if in_memory else ""
    return shlex.join(argv) + note


def describe_file(path_or_name: str) -> tuple[dict[str, Any], str]:
    if find_imagenet_source(path_or_name):
        raise ResNetError(f"{path_or_name} is no results file, so it holds no run to describe")
    path = resolve_weights_path(path_or_name)
    if is_npz(path):
        raise ResNetError(
            f"{path} holds only weights, and no run: `evaluate` describes its network"
        )
    results = read_results(path)
    config, environment, history = results.config, results.environment, results.history
    seconds = results.progress.seconds + sum(epoch.seconds for epoch in history)
    backends = {f"{epoch.backend} in {epoch.precision}" for epoch in history}
    if results.progress.images or not history:
        backends.add(f"{environment['backend']} in {results.progress.precision}")
    fields = {
        **messages.summarize_run(path, results, 0),
        "epochs": len(history),
        "seconds": seconds,
        "config": config.flatten(),
        "environment": environment,
        "command": _format_command(results, path),
    }
    del fields["resumed_from"]
    state = "diverged" if results.diverged else "finished" if results.finished else "unfinished"
    lines = [
        f"File:     {path}",
        *messages.format_config(config),
        *[messages.ALTERED] * config.data_is_altered,
        f"Training: {config.optimiser} from rate {config.rate:g}, schedule {config.schedule}, "
        f"decay {2 * config.l2_penalty:g}, preprocessing {config.preprocessing}, augmentation "
        f"{config.augmentation}",
        f"State:    {state} at step {results.progress.steps:,}, {results.parameters:,} parameters, "
        f"{len(history)} epochs in {seconds / 60:.1f} minutes",
        f"Backend:  {', '.join(sorted(backends))}",
        "Saved by: " + ", ".join(f"{name} {value}" for name, value in environment.items()),
    ]
    if results.finished:
        lines += messages.format_final_result(results)
    elif history:
        lines.append(messages.format_epoch(len(history), config.epochs, history[-1]))
    lines.append(f"Command:  {fields['command']}")
    return fields, "\n".join(map(escape_unprintable, lines))
