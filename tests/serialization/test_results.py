import errno
import os
import shutil
import stat
from pathlib import Path

import filelock
import h5py
import numpy as np
import pytest

from lasagne_resnet import ResNetError, load_dataset, load_model, train
from lasagne_resnet.compat import lasagne
from lasagne_resnet.serialization import hdf5
from lasagne_resnet.serialization.results import parse_results, read_results, write_results
from lasagne_resnet.serialization.run_files import lock_run_file
from tests.helpers import ROOT, make_fake_results, read_state

SHAPES = load_dataset("shapes")
FORMAT_1, FORMAT_2 = (ROOT / "tests" / "files" / f"format-{n}-paused.h5" for n in (1, 2))
BLOCK_BYTES = 4096


def test_plain_h5py_finds_the_documented_content(finished_path):
    model = load_model(finished_path)
    with h5py.File(finished_path, "r") as file:
        keys = "recipe", "seed", "steps", "format_version"
        assert [file.attrs[key] for key in keys] == ["blog", 3, 44, 3]
        weights = [file["weights"][name][()] for name in sorted(file["weights"])]
        assert [W.shape for W in weights[:6]] == [(16, 3, 3, 3), *[(16,)] * 4, (16, 16, 3, 3)]
        values = lasagne.layers.get_all_param_values(model.network)
        assert len(weights) == len(values) and all(map(np.array_equal, weights, values))
        mean = (SHAPES.train_images[:2700] / 255).mean(axis=0)
        np.testing.assert_allclose(file["preprocessing/mean"][()], mean, rtol=1e-6)
        assert file["history/rate"][()].tolist() == [0.1, 0.001]
        assert all(len(file["history"][key]) == 2 for key in ("loss", "accuracy", "seconds"))
        assert tuple(file["conventions"].attrs["class_names"]) == SHAPES.class_names
        assert file["environment"].attrs["theano"].startswith("1.0.5")
        is_correct = model.predict(SHAPES.test_images) == SHAPES.test_labels
        assert is_correct.mean() == file.attrs["test_accuracy"]
    assert str(finished_path.parent).encode() not in finished_path.read_bytes()


def test_file_holds_its_own_preprocessing(tmp_path):
    options = {"recipe": "kan", "se": True, "validation_size": 0, "epochs": 1, "batch_size": 64}
    run, pixels = train(dataset="shapes", depth=8, out=tmp_path, **options), SHAPES.train_images
    model, results = load_model(run.file), read_results(run.file)
    expected = ((pixels - pixels.mean(axis=0)) / pixels.std(axis=0))[:9]
    np.testing.assert_allclose(model.preprocess(pixels[:9]), expected, atol=1e-5)
    confusion = np.zeros((10, 10))
    np.add.at(confusion, (SHAPES.test_labels, model.predict(SHAPES.test_images)), 1)
    assert np.array_equal(results.confusion, confusion) and run.validation_accuracy is None
    assert results.best_test_accuracy == run.test_accuracy


@pytest.mark.parametrize("fill", [b"\0", b"\xa5"])
def test_each_corrupt_block_is_rejected_or_harmless(finished_path, fill):
    content, expected = finished_path.read_bytes(), read_results(finished_path)
    starts, rejected_count = range(0, len(content), BLOCK_BYTES), 0
    for start in starts:
        corrupt = content[:start] + fill * BLOCK_BYTES + content[start + BLOCK_BYTES :]
        try:
            actual = parse_results(corrupt[: len(content)], "corrupt.h5")
        except ResNetError:
            rejected_count += 1
        else:
            np.testing.assert_equal(tuple(actual), tuple(expected))
    assert rejected_count > 0.9 * len(starts)


@pytest.mark.parametrize(
    "confusion, expected",
    [
        ([[36, 0], [0, 4]], False),
        ([[2, 0], [0, 2]], False),
        ([[5, 0], [0, 0]], False),
        ([[108, 0], [12, 0]], True),
        ([[0, 1], [0, 0]], False),
        ([[530, 470], [470, 530]], True),
        ([[540, 460], [460, 540]], False),
    ],
)
def test_only_chance_level_counts_as_diverged(confusion, expected):
    assert make_fake_results()._replace(confusion=np.array(confusion)).diverged == expected


def test_with_a_tiny_test_set_the_training_accuracy_decides():
    results = make_fake_results()._replace(confusion=np.array([[5, 0], [5, 0]]))
    assert not results.diverged
    assert results._replace(history=[results.history[-1]._replace(accuracy=0.1)]).diverged


def replace_member(name, value):
    def edit(file):
        del file[name]
        file[name] = value

    return edit


def set_attribute(group, name, value):
    return lambda file: file[group].attrs.create(name, value)


@pytest.mark.parametrize(
    "edit, message",
    [
        (set_attribute("/", "format_version", 99), "format 99: upgrade"),
        (set_attribute("config", "batch_size", "many"), "batch_size is 'many'"),
        (set_attribute("config", "recipe", "other"), "recipe must be one of"),
        (set_attribute("progress", "steps", 70), "does not fit step 70"),
        (lambda file: file.attrs.clear(), "format.version"),
        (lambda file: file["weights"].pop("00001_beta"), "36 arrays, expected 37"),
        (lambda file: file["optimiser"].clear(), "lacks weights or optimiser"),
        (replace_member("history", h5py.SoftLink("/weights")), "history is a link"),
        (replace_member("history/loss", np.zeros(0)), "differ in length"),
        (replace_member("weights/00001_beta", np.zeros(15)), "array 1 has shape"),
        (replace_member("weights/00001_beta", np.full(16, np.nan)), "finite"),
        (replace_member("weights/00004_inv_std", np.zeros(16)), "positive"),
        (replace_member("optimiser/00001_velocity", np.full(16, np.inf)), "finite"),
        (replace_member("preprocessing/mean", np.zeros(3)), "mean image has shape"),
        (replace_member("weights", h5py.ExternalLink("other.h5", "weights")), "weights is a link"),
        (
            lambda file: file["weights"].create_dataset("huge", (10**6, 10**6), "f", chunks=True),
            "not stored",
        ),
    ],
)
def test_invalid_file_without_a_digest_is_rejected(tmp_path, edit, message):
    path = shutil.copy(FORMAT_1, tmp_path)
    with h5py.File(path, "r+") as file:
        edit(file)
    with pytest.raises(ResNetError, match=message):
        load_model(path)


@pytest.mark.parametrize(
    "edit",
    [
        set_attribute("/", "test_accuracy", 0.99),
        set_attribute("/", "format_version", 2),
        set_attribute("config", "rate", 0.2),
        replace_member("preprocessing/mean", np.zeros((3, 32, 32), np.float32)),
    ],
)
def test_digest_detects_edits_but_allows_notes(finished_path, tmp_path, edit):
    path = shutil.copy(finished_path, tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["note"], file["notes/predictions"] = "the best so far", np.arange(3)
    assert read_results(path).finished
    with h5py.File(path, "r+") as file:
        edit(file)
    with pytest.raises(ResNetError, match="SHA-256"):
        read_results(path)


@pytest.mark.parametrize("old_path", [FORMAT_1, FORMAT_2])
def test_released_format_keeps_every_value(old_path, tmp_path):
    write_results(tmp_path / "new.h5", read_results(old_path))
    with old_path.open("rb") as old_stream, (tmp_path / "new.h5").open("rb") as new_stream:
        old, new = hdf5.decode_content(old_stream), hdf5.decode_content(new_stream)
    assert old[hdf5.ROOT].attributes.pop("format_version") < 3
    for name, group in old.items():
        for old_values, new_values in zip(group, new[name]):
            np.testing.assert_equal({key: new_values[key] for key in old_values}, old_values)


def test_format_1_resumes(finished_path, tmp_path):
    """Version 0.1.0 wrote it, at step 25 of the run that `finished_path` holds."""
    shutil.copy(FORMAT_1, tmp_path / finished_path.name)
    options = {"dataset": "shapes", "depth": 8, "epochs": 2, "out": tmp_path}
    assert train(**options, stop_after=0).steps == 25
    expected = read_results(finished_path).history[1].loss
    assert train(**options).history["loss"][1] == pytest.approx(expected, rel=0.01)


def test_format_2_resumes_with_adam_and_its_stored_schedule(tmp_path):
    """Version 0.3.0 wrote it, at step 2. Its recipe dropped the learning rate earlier."""
    path = shutil.copy(FORMAT_2, tmp_path / "keras-8-seed3-shapes-epochs1.h5")
    run = train(recipe="keras", dataset="shapes", depth=8, epochs=1, out=tmp_path, stop_after=4)
    results = read_results(path)
    assert (run.file, run.steps, results.config.drops) == (path, 4, (0.4, 0.6, 0.8, 0.9))
    assert list(results.optimiser.values())[-1] == 4 and results.fingerprint is not None


def test_failed_save_keeps_the_old_file(finished_path, tmp_path, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = Path(shutil.copy(finished_path, tmp_path))
    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(ResNetError, match="No space left"):
        write_results(path, read_results(FORMAT_1))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == finished_path.read_bytes()


def test_save_follows_a_symbolic_link_and_syncs_the_directory(finished_path, tmp_path, monkeypatch):
    link, target, is_directory = tmp_path / "link.h5", tmp_path / "target.h5", []
    link.symlink_to(target)
    monkeypatch.setattr(os, "fsync", lambda fd: is_directory.append(stat.S_ISDIR(os.stat(fd)[0])))
    write_results(link, read_results(finished_path))
    assert link.is_symlink() and read_state(target) == read_state(finished_path)
    assert is_directory == [False, True]
    with lock_run_file(target), pytest.raises(ResNetError, match=r"delete .*\.target\.h5\.lock"):
        lock_run_file(link).__enter__()


def test_file_system_without_locks_is_named(tmp_path, monkeypatch):
    def raise_no_locks(*arguments, **keywords):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", raise_no_locks)
    with pytest.raises(ResNetError, match=r"cannot lock .*No locks available.*--out"):
        lock_run_file(tmp_path / "run.h5").__enter__()
