import numpy as np
import pytest

from lasagne_resnet import ResNetError, choose_backend, export_onnx, load_dataset, load_model, train
from lasagne_resnet.backends.reference import evaluate_with_numpy
from lasagne_resnet.compat import lasagne, theano
from lasagne_resnet.config.options import Options
from lasagne_resnet.config.run import configure
from lasagne_resnet.datasets import Dataset
from lasagne_resnet.nn.builder import get_network_builder
from lasagne_resnet.nn.whitening import WhiteningLayer
from lasagne_resnet.serialization.results import read_results
from lasagne_resnet.training.trainer import Trainer
from tests.helpers import compute_relative_error, read_state

TINY = {"recipe": "speedrun", "dataset": "shapes", "widen": 1, "epochs": 3}


@pytest.mark.parametrize("channel_count", [1, 3])
def test_whitened_patches_are_uncorrelated(channel_count):
    noise = np.random.default_rng(0).normal(size=(40, channel_count, 9, 8))
    images = noise.cumsum(1).cumsum(3).astype(np.float32)
    layer = WhiteningLayer(lasagne.layers.InputLayer((None, *images.shape[1:])))
    layer.fit(images)
    output = evaluate_with_numpy(lasagne.layers.get_output(layer, theano.shared(images)))
    assert output.shape == (40, 24, 9, 8)
    size = 4 * channel_count
    features = np.moveaxis(output[:, : 2 * size, :-1, :-1], 1, 0).reshape(2 * size, -1)
    expected = np.kron([[1, -1], [-1, 1]], np.eye(size))
    np.testing.assert_allclose(features @ features.T / features.shape[1], expected, atol=0.05)


def take_steps(backend_name, shape):
    images = np.random.default_rng(0).integers(256, size=(24, *shape), dtype=np.uint8)
    labels = np.arange(24, dtype=np.int32) % 3
    dataset = Dataset("shapes", ("a", "b", "c"), images, labels, images, labels, "")
    config = configure(Options(**TINY, batch_size=8), "", 24)
    build_network = get_network_builder(config.network)
    trainer = Trainer(config, dataset, build_network, choose_backend(backend_name))
    rng = np.random.default_rng(1)
    for W in trainer.model.params:  # identity filters give tied maxima, which rounding decides
        W.set_value(W.get_value() + rng.normal(0, 0.01, W.get_value().shape).astype("f"))
    trainer.train(1)
    return [param.get_value() for param in trainer.model.params]


@pytest.mark.needs("numba")
@pytest.mark.parametrize("shape", [(3, 16, 16), pytest.param((1, 4, 7), marks=pytest.mark.slow)])
def test_a_step_agrees_between_backends(backend, shape):
    for actual, expected in zip(take_steps(backend, shape), take_steps("numba", shape)):
        assert compute_relative_error(actual, expected) < 5e-3


@pytest.mark.slow
def test_it_learns_resumes_exactly_and_exports(tmp_path):
    onnxruntime, shapes = pytest.importorskip("onnxruntime"), load_dataset("shapes")
    run = train(**TINY, out=tmp_path / "whole")
    train(**TINY, out=tmp_path / "paused", stop_after=7)
    assert read_state(train(**TINY, out=tmp_path / "paused").file) == read_state(run.file)
    export_onnx(load_model(run.file), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(None, {"images": shapes.test_images / np.float32(255)})
    assert np.mean(probabilities.argmax(axis=1) == shapes.test_labels) > 0.9


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 0), ({"validation_size": 5000}, 5000), ({"dataset": "cifar100"}, 5000)],
)
def test_only_cifar10_has_no_validation_by_default(options, expected):
    assert configure(Options("speedrun", **options)).validation_images == expected


def test_the_test_set_is_evaluated_only_at_the_end(tmp_path):
    run = train(**TINY | {"epochs": 1}, image_size=8, validation_size=0, out=tmp_path)
    (epoch,) = read_results(run.file).history
    assert np.isnan(epoch.test_accuracy) and run.test_accuracy > 0


def test_a_small_dataset_gets_more_epochs():
    config = configure(Options("speedrun", dataset="photos"), "", 500)
    assert config.batch_size == 31 and config.total_steps >= 500


@pytest.mark.parametrize(
    ("options", "message"), [({"depth": 9}, "3n\\+5"), ({"block": "bottleneck"}, "its own block")]
)
def test_options_of_the_other_networks_are_rejected(options, message):
    with pytest.raises(ResNetError, match=message):
        configure(Options("speedrun", **options))
