"""Inference and fine-tuning from a small-image ResNet-18 with random weights."""

import shutil

import numpy as np
import pytest
from PIL import Image

from lasagne_resnet import (
    ResNetError,
    bottlestack,
    choose_backend,
    convLayer,
    load_dataset,
    load_model,
    train,
)
from lasagne_resnet.compat import lasagne
from lasagne_resnet.config.options import Options
from lasagne_resnet.config.run import configure
from lasagne_resnet.nn.network import TORCHVISION
from lasagne_resnet.serialization.results import read_results
from lasagne_resnet.training.statistics import get_batch_norm_layers
from lasagne_resnet.training.trainer import Trainer
from tests.conftest import make_backend_params
from tests.datasets.test_resizing import make_image, write_classes
from tests.helpers import compute_relative_error, read_state, run_json
from tests.serialization.safetensors_files import write_model

pytestmark = pytest.mark.needs("numba")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("weights") / "resnet18.a1")


@pytest.fixture(scope="module")
def model(weights):
    return load_model(weights, "numba")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    sizes = [(20 + 7 * index, 150 - 5 * index) for index in range(24)]
    return write_classes(tmp_path_factory.mktemp("photos"), sizes)


def test_arrays_of_any_size_are_resized_as_files_are(model, tmp_path):
    image = make_image(50, 70)
    image.save(tmp_path / "a.png")
    expected, pixels = model.predict_logits(tmp_path / "a.png"), np.asarray(image)
    for source in image, pixels, pixels.transpose(2, 0, 1) / 255:
        assert np.array_equal(model.predict_logits(source), expected)
    assert np.array_equal(model.predict_logits(pixels[None]), [expected])


def test_options_of_an_npz_are_rejected(weights):
    with pytest.raises(ResNetError, match="describes its own network: depth"):
        load_model(weights, depth=20)


def test_fine_tuned_file_resumes_and_opens_without_its_initial_weights(
    weights, model, photos, tmp_path
):
    copy = shutil.copytree(weights, tmp_path / "copy")
    options = {"dataset": photos, "init": copy, "epochs": 1, "backend": "numba"}
    run = train(**options, out=tmp_path / "uninterrupted")
    train(**options, out=tmp_path, stop_after=1)
    assert read_state(train(**options, out=tmp_path).file) == read_state(run.file)
    shutil.rmtree(copy)

    summary = run_json("evaluate", run.file)
    assert summary["test_accuracy"] == run.test_accuracy and not summary["other_data"]
    tuned, image = run.model, make_image(33, 90)
    assert np.array_equal(tuned.preprocess(image), model.preprocess(image))
    changed = {
        new.name
        for new, old in zip(tuned.params[:-2], model.params)
        if not np.array_equal(new.get_value(), old.get_value())
    }
    assert changed == {"beta", "gamma"}


def test_rescaled_filters_give_the_same_features(weights, model, photos, tmp_path):
    run = train(dataset=photos, init=weights, tune="all", out=tmp_path, stop_after=0)
    image = Image.open(next(photos.glob("a/*")))
    actual, expected = (m.compute_activations(image, "features") for m in (run.model, model))
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
    filters = run.model.params[0].get_value()
    assert np.sum(filters**2) / len(filters) == pytest.approx(1, rel=1e-4)


def test_first_adam_step_of_a_filter_is_relative_to_its_scale():
    config = configure(Options(dataset="shapes", batch_size=8, optimiser="adam"), "", 3000)
    config = config._replace(freezes_statistics=True)
    trainer = Trainer(config, load_dataset("shapes"), build_miniature_network, choose_backend())
    params = trainer.model.params[:2]  # the stem's filters and beta
    initial = [param.get_value() for param in params]
    trainer.train(1)
    steps = [abs(param.get_value() - old).max() for param, old in zip(params, initial)]
    np.testing.assert_allclose(steps, [1e-3 / 16 / 147**0.5, 1e-3], rtol=0.1)


def test_a_loaded_dataset_is_not_resized_again(model, photos):
    resizing = model.resizing._replace(default_size=640)
    for source in photos, (np.arange(240, dtype=np.uint8).reshape(15, 1, 4, 4), np.arange(15) % 2):
        expected = load_dataset(source, image_size=16, resizing=resizing)
        actual = load_dataset(expected, resizing=resizing)
        assert actual.sha256 == expected.sha256
        assert actual.uncropped_images is expected.uncropped_images


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": "norms"}, "tune=norms requires init"),
        ({"init": "a", "freeze": True, "tune": "norms"}, "conflicts"),
    ],
)
def test_tune_is_rejected_where_it_cannot_apply(options, message):
    with pytest.raises(ResNetError, match=message):
        configure(Options(**options))


def test_greyscale_arrays_at_another_size(weights, tmp_path):
    shapes = load_dataset("shapes")
    dataset = shapes.train_images[:30, 0], shapes.train_labels[:30] % 2
    run = train(dataset=dataset, init=weights, image_size=40, epochs=1, out=tmp_path)
    mean = read_results(run.file).mean
    assert mean.shape == (1, 40, 40) and np.allclose(mean, 0.4)
    assert run.model.predict(dataset[0][:4]).shape == (4,)


def build_miniature_network(l, class_count):
    """Each kind of layer in an ImageNet ResNet, with statistics that are not the identity."""
    l = convLayer(l, 8, (7, 7), (2, 2), **TORCHVISION)
    l = lasagne.layers.MaxPool2DLayer(l, 3, 2, pad=1, ignore_border=True)
    l = bottlestack(l, 2, 4, (2, 2), stride_on_3x3=True, **TORCHVISION)
    for layer in get_batch_norm_layers(l):
        layer.mean.set_value(layer.mean.get_value() - np.float32(0.1))
        layer.inv_std.set_value(layer.inv_std.get_value() * np.float32(1.5))
    l = lasagne.layers.GlobalPoolLayer(l)
    return lasagne.layers.DenseLayer(l, class_count, nonlinearity=lasagne.nonlinearities.softmax)


# Not xla beside stock Theano: the last JAX for NumPy 1.23 crashes on this graph.
@pytest.mark.parametrize("other_backend", make_backend_params("theano", "xla"))
def test_steps_with_frozen_statistics_agree_between_backends(other_backend):
    options = Options(dataset="shapes", batch_size=8, augmentation="resized_crop")
    config = configure(options, "", 3000)._replace(freezes_statistics=True)
    changes = []
    for name in "numba", other_backend:
        trainer = Trainer(
            config, load_dataset("shapes"), build_miniature_network, choose_backend(name)
        )
        initial = [param.get_value() for param in trainer.model.params]
        trainer.train(2)
        changes.append([p.get_value() - old for p, old in zip(trainer.model.params, initial)])
    for param, actual, expected in zip(trainer.model.params, *changes):
        assert expected.any() == (param.name not in ("mean", "inv_std"))
        assert compute_relative_error(actual, expected) < 1e-3
