"""A user's own data, network, functions and initial weights, through `train` and the commands."""

import pickle
import shlex
import shutil

import numpy as np
import pytest
import scipy.special
from PIL import Image

from lasagne_resnet import ResNetError, basicblock, convLayer, load_dataset, load_model, train
from lasagne_resnet.compat import T, lasagne, theano
from lasagne_resnet.serialization.results import read_results
from lasagne_resnet.training.fine_tuning import fit_logistic_regression
from tests.helpers import read_state, run_cli, run_expecting_error, run_json

SHAPES = load_dataset("shapes")
IS_KEPT = np.isin(SHAPES.train_labels[:400], [1, 5, 7])
X, Y = SHAPES.train_images[:400][IS_KEPT], SHAPES.train_labels[:400][IS_KEPT]
GREY = X[:, 0, ::2, 2:-2:2]
NETWORK_SOURCE = """
from lasagne.layers import *
from lasagne.nonlinearities import softmax

def build(l, class_count):
    l = MaxPool2DLayer(Conv2DLayer(l, 4, 3, name="first / conv"), 2)
    return DenseLayer(DropoutLayer(l), class_count, nonlinearity=softmax)
"""


def test_own_network_on_an_npz_dataset_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NETWORK_SOURCE)
    np.savez("my data.npz", x_train=GREY, y_train=Y)
    network = "--network", "net.py:build"
    arguments = ["train", "--dataset", "my data.npz", *network, "--epochs", 3]
    expected = run_json(*arguments, "--out", "expected", "--keep-every", 2)
    path = run_json(*arguments, "--stop-after", 5)["file"]
    assert path == "results/blog-custom-build-seed3-my_data-epochs3.h5"
    assert run_json(*shlex.split(run_json("info", path)["command"])[1:])["resumed_from"] == 5
    assert read_state(path) == read_state(expected["file"])
    assert str(tmp_path).encode() not in (tmp_path / path).read_bytes()

    assert "pass --network" in run_cli("evaluate", path).stderr
    (kept_path,) = tmp_path.glob("expected/*.checkpoints/*")
    final, kept = run_json("evaluate", path, kept_path, *network)
    assert final["test_accuracy"] == expected["test_accuracy"] and final["top5_accuracy"] is None
    assert (kept_path.name, kept["finished"]) == ("epoch0002.h5", False)

    model = pickle.loads(pickle.dumps(load_model(path, network="net.py:build")))
    Image.fromarray(GREY[0]).save("grey.png")
    (prediction,) = run_json("predict", path, "grey.png", *network)
    np.testing.assert_allclose(
        [*prediction["probabilities"].values()], model.predict_proba(GREY[0])
    )
    assert model.class_names == ("1", "5", "7")

    np.savez("my data.npz", x_train=GREY[:, ::-1], y_train=Y)
    assert "the data has changed" in run_expecting_error(*arguments)
    assert "name it with --dataset" in run_cli("evaluate", path, *network).stderr
    other = run_json("evaluate", path, *network, "--dataset", "my data.npz")
    assert other["other_data"] and other["validation_accuracy"] is None
    assert read_state(path) == read_state(expected["file"])


def train_briefly(output_directory, **options):
    return train(**{"dataset": (GREY, Y), "depth": 8, "epochs": 1, **options}, out=output_directory)


def test_functions_equal_the_built_in_choices_that_they_restate(tmp_path):
    def block(l, num_filters, stride):
        return basicblock(l, num_filters, stride)

    options = {
        "block": block,
        "loss": lambda p, labels: -T.log(p[T.arange(labels.shape[0]), labels]),
        "optimiser": lasagne.updates.nesterov_momentum,
        "augmentation": lambda X, rng: X,
    }
    custom = train_briefly(tmp_path, **options)
    expected = train_briefly(tmp_path, optimiser="nesterov", augmentation="none")
    assert custom.history["loss"] == pytest.approx(expected.history["loss"], rel=1e-3)
    assert load_model(custom.file, block=block).parameters == expected.model.parameters
    assert train_briefly(tmp_path, **options).file == custom.file
    for name, function in [
        ("loss", lambda p, labels: -p[T.arange(labels.shape[0]), labels]),
        ("augmentation", lambda X, rng: X[..., ::-1]),
    ]:
        with pytest.raises(ResNetError, match="function has changed"):
            train_briefly(tmp_path, **options | {name: function})


def test_changed_threshold_in_an_update_rule_is_detected(tmp_path):
    def clip_gradients(max_norm):
        def update(gradients, params, learning_rate):
            clipped = lasagne.updates.total_norm_constraint(gradients, max_norm)
            return lasagne.updates.sgd(clipped, params, learning_rate)

        return update

    run = train_briefly(tmp_path, optimiser=clip_gradients(10), stop_after=0)
    assert (
        "needs train() in Python, for its dataset, optimiser"
        in run_json("info", run.file)["command"]
    )
    with pytest.raises(ResNetError, match="function has changed"):
        train_briefly(tmp_path, optimiser=clip_gradients(1000))


@pytest.mark.needs("numba")
def test_numpy_random_streams_and_integer_state_resume_bitwise(tmp_path):
    def decaying_sgd(gradients, params, learning_rate):
        count = theano.shared(1)
        noise = theano.sandbox.rng_mrg.MRG_RandomStreams(1).uniform((1,), dtype="float32")[0]
        rate = T.cast(learning_rate * noise / count, params[0].dtype)
        return {**lasagne.updates.sgd(gradients, params, rate), count: count + 1}

    def build_network(l, class_count):
        streams = theano.tensor.shared_randomstreams.RandomStreams(1)
        l = lasagne.layers.NonlinearityLayer(l, lambda x: x + streams.normal(x.shape))
        return lasagne.layers.DenseLayer(l, class_count, nonlinearity=T.nnet.softmax)

    options = {"depth": None, "network": build_network, "optimiser": decaying_sgd}
    runs = [train_briefly(tmp_path, stop_after=step, backend="numba", **options) for step in (1, 3)]
    expected = train_briefly(tmp_path / "expected", stop_after=3, backend="numba", **options)
    assert read_state(runs[1].file) == read_state(expected.file)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"network": lambda l, n: None}, "must return a Lasagne layer"),
        ({"network": lambda l, n: convLayer(l, n)}, r"output must be \(None, 3\)"),
        ({"network": lambda l, n: lasagne.layers.DenseLayer(l, n)}, "end it with a softmax"),
        ({"network": lambda l, n: lasagne.layers.InputLayer((None, n))}, "that it is given"),
        ({"network": f"{__file__}:absent"}, "defines no function absent"),
        ({"network": __file__}, "FILE.py:FUNCTION"),
        ({"network": print, "depth": 8}, "do not apply"),
        ({"optimiser": print, "momentum": 0.5}, "momentum does not apply"),
        ({"augmentation": lambda X, rng: X + np.random.rand()}, "from its argument rng"),
        ({"augmentation": lambda X, rng: X[..., 1:]}, "must return shape"),
        ({"augmentation": lambda X, rng: None}, "must return shape"),
        ({"loss": lasagne.objectives.squared_error}, "integer labels"),
        ({"block": lambda l, n, stride: basicblock(l, n)}, "must apply stride"),
        ({"freeze": True}, "requires init"),
        ({"init": "blog-32", "depth": 20}, "is a ResNet-32"),
    ],
)
def test_invalid_customization_is_named(tmp_path, options, message):
    with pytest.raises(ResNetError, match=message):
        train_briefly(tmp_path, **{"depth": None, **options})


def test_frozen_fine_tuning_changes_only_the_head(finished_path, tmp_path):
    initial_path = shutil.copy(finished_path, tmp_path / "initial.h5")
    options = {"dataset": (X, Y), "init": initial_path, "freeze": True, "epochs": 2}
    run = train(**options, out=tmp_path)
    initial, tuned = read_results(initial_path), read_results(run.file)
    assert run.file.name == "finetune-initial-seed3-arrays-freeze-epochs2.h5"
    *body, _, b = tuned.weights.values()
    assert all(map(np.array_equal, body, initial.weights.values())) and b.shape == (3,)
    assert np.array_equal(tuned.mean, initial.mean) and run.test_accuracy > 0.9
    initial_path.unlink()
    assert load_model(run.file).class_names == ("1", "5", "7")


def test_fine_tuning_adapts_to_greyscale_and_another_size(finished_path, tmp_path):
    run = train(dataset=(X[:, 0, 2:-2, 2:-2], Y), init=finished_path, epochs=3, out=tmp_path)
    first_filters = (
        next(iter(read_results(p).weights.values())) for p in (finished_path, run.file)
    )
    assert [W.shape[1] for W in first_filters] == [3, 1] and run.test_accuracy > 0.8


def test_logistic_regression_reaches_a_stationary_point():
    rng = np.random.RandomState(0)
    features, labels = rng.normal(size=(50, 4)) + 3, rng.randint(3, size=50)
    W, b = fit_logistic_regression(features, labels, 3, penalty=2)
    errors = scipy.special.softmax(features @ W + b, axis=1) - np.eye(3)[labels]
    np.testing.assert_allclose((features - features.mean(axis=0)).T @ errors, -2 * W, atol=1e-2)


def test_thousands_of_classes(tmp_path):
    def build_network(l, class_count):
        return lasagne.layers.DenseLayer(l, class_count, nonlinearity=T.nnet.softmax)

    images = np.random.RandomState(0).randint(256, size=(4101, 4, 4), dtype=np.uint8)
    names = np.array([f"class {index:04} \N{SNOWMAN}" for index in range(4100)])
    options = {"epochs": 1, "validation_size": 0, "augmentation": "none", "out": tmp_path}
    run = train(
        dataset=((images, np.resize(names, 4101)), (images[:9], names[:9])),
        network=build_network,
        **options,
    )
    assert read_results(run.file).class_names == tuple(names) and run.finished
    assert not np.isnan(run.history["test_accuracy"]).any()  # the held-out curve
