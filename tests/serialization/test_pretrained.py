"""The shipped runs."""

import re
import shutil

import pytest

from lasagne_resnet.config.naming import format_run_name
from lasagne_resnet.config.run import configure
from lasagne_resnet.serialization.pretrained import list_pretrained, resolve_weights_path
from lasagne_resnet.serialization.results import read_results
from tests.helpers import ROOT, run_cli, run_expecting_error, run_json

PATHS = sorted(ROOT.glob("pretrained/**/*.h5"))


@pytest.mark.parametrize("name", list_pretrained())
def test_weights_give_their_stored_accuracy(name, real_data):
    evaluation, stored = run_json("evaluate", name, "--data-dir", real_data), run_json("info", name)
    tolerance = 0 if stored["precision"] == "float32" else 0.001
    for key in ("validation_accuracy", "test_accuracy"):
        assert evaluation[key] == pytest.approx(stored[key], abs=tolerance)
    assert bool(evaluation["comparison"]) == bool(stored["comparison"])


@pytest.mark.parametrize("name", ["blog-32", "fast-32", "speedrun"])
def test_readme_states_the_stored_accuracy(name):
    stored = run_json("info", name)
    validation = f"{value:.2%}" if (value := stored["validation_accuracy"]) else "none"
    row = f"| `{name}` | {validation} | {stored['test_accuracy']:.2%} |"
    assert row in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_file_is_a_finished_run_of_the_current_recipe(path):
    results = read_results(path)
    assert results.config == configure(results.options)
    assert not (results.weights and results.options.changes_training)
    assert path.stem == format_run_name(results.options, results.config)
    assert results.finished and results.fingerprint is not None and not results.optimiser
    assert not re.search(rb"/(home|root|tmp|usr|opt|work)/", path.read_bytes())


def test_existing_file_takes_precedence_over_a_name(finished_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve_weights_path("blog-32") == ROOT / "pretrained" / "blog-32-seed3.h5"
    shutil.copy(finished_path, "blog-32")
    assert run_json("info", "blog-32")["depth"] == 8
    assert "shipped weights are blog-32" in run_expecting_error("info", "blog-33")


def test_evaluate_says_that_a_run_is_unfinished():
    output = run_cli("evaluate", ROOT / "tests" / "files" / "format-1-paused.h5").stdout
    assert "unfinished, at step 25 of 44" in output
