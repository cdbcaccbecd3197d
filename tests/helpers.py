import contextlib
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

from lasagne_resnet import cli
from lasagne_resnet.config.options import Options
from lasagne_resnet.config.run import CIFAR10_SHA256, configure
from lasagne_resnet.datasets.cifar10 import CLASS_NAMES
from lasagne_resnet.serialization.records import Epoch, Progress, Results

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "lasagne_resnet"]
TINY = ["--dataset", "shapes", "--depth", "8"]  # 22 steps an epoch
TIMEOUT_SECONDS = 900


def start(command, cwd=ROOT, **environment):
    return subprocess.Popen(
        [str(argument) for argument in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
    )


def run(command, **options):
    process = start(command, **options)
    stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def check_output(command, **options):
    completed_process = run(command, **options)
    assert completed_process.returncode == 0, completed_process.stdout + completed_process.stderr
    return completed_process.stdout


def run_cli(*arguments, **options):
    """In this process, unless `options` set a working directory or environment variables."""
    if options:
        return run([*COMMAND, *arguments], **options)
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            exit_code = cli.main(list(map(str, arguments)))
        except SystemExit as error:
            exit_code = error.code
    return subprocess.CompletedProcess(arguments, exit_code, stdout.getvalue(), stderr.getvalue())


def run_json(*arguments, **options):
    completed_process = run_cli(*arguments, "--json", **options)
    assert completed_process.returncode == 0, completed_process.stderr
    return json.loads(completed_process.stdout)


def run_expecting_error(*arguments, **options):
    """Return the one line with which the command fails."""
    completed_process = run_cli(*arguments, **options)
    assert completed_process.returncode > 0  # not a crash
    assert len(completed_process.stderr.splitlines()) == 1, completed_process.stderr
    return completed_process.stderr


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_state(path):
    """All of a results file's state that does not depend on the clock."""
    with h5py.File(path, "r") as file:
        groups = [file[name] for name in ("weights", "optimiser", "history")]
        state = {data.name: data[()].tobytes() for group in groups for data in group.values()}
        state.update(file.attrs)
    return {key: value for key, value in state.items() if key not in ("/history/seconds", "sha256")}


def compute_relative_error(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    return np.linalg.norm(np.subtract(actual, expected)) / max(np.linalg.norm(expected), 1e-30)


def make_fake_results(test_accuracy=0.9187, sha256=CIFAR10_SHA256, **keywords):
    """Valid results with placeholder weights. `test_accuracy=None` gives an unfinished run."""
    options = Options(**keywords)
    config = configure(options, sha256)
    history = [
        Epoch(config.get_epoch_end(index), 0.2, 0.99, 0.927, 0.9301, 1e-3, 50.0, "numba", "float32")
        for index in range(config.epochs if test_accuracy else 1)
    ]
    image, correct_count = np.ones((3, 32, 32), np.float32), round(1000 * (test_accuracy or 0.9))
    return Results(
        options=options,
        config=config,
        class_names=CLASS_NAMES,
        mean=image,
        std=image,
        fingerprint=np.zeros(20),
        parameters=1,
        weights={"00000_W": np.ones(1, np.float32)},
        optimiser={"00000_velocity": np.ones(1, np.float32)},
        progress=Progress(history[-1].steps),
        history=history,
        test_accuracy=test_accuracy,
        confusion=np.where(np.eye(10), correct_count, (1000 - correct_count) // 9),
        conventions={},
        environment={"backend": "numba", "precision": "float32"},
    )
