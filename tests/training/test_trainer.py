"""The trainer, on a network and a dataset that are not CIFAR-10's."""

import itertools

import numpy as np
import pytest

from lasagne_resnet import (
    ResNetError,
    choose_backend,
    compile_function,
    compile_train_fn,
    convLayer,
    load_dataset,
    stepped_rate,
    train_epoch,
)
from lasagne_resnet.compat import T, lasagne, theano
from lasagne_resnet.config.options import Options
from lasagne_resnet.config.recipes import CHOICES
from lasagne_resnet.config.run import configure
from lasagne_resnet.datasets import Dataset
from lasagne_resnet.datasets.minibatches import iterate_minibatches
from lasagne_resnet.nn.builder import get_network_builder
from lasagne_resnet.serialization.results import read_results, write_results
from lasagne_resnet.training.checkpoint import create_checkpoint, restore_checkpoint
from lasagne_resnet.training.events import StepFinished
from lasagne_resnet.training.inputs import DevicePipeline, HostPipeline
from lasagne_resnet.training.statistics import get_batch_norm_layers
from lasagne_resnet.training.trainer import Trainer
from tests.helpers import read_state

IMAGES = np.random.RandomState(0).randint(256, size=(56, 2, 10, 12), dtype=np.uint8)
LABELS = np.arange(56, dtype=np.int32) % 3
DATASET = Dataset("shapes", ("a", "b", "c"), IMAGES[:48], LABELS[:48], IMAGES[48:], LABELS[48:], "")
# Together these have every value of every choice.
COMBINATIONS = [
    {name: values[index % len(values)] for name, values in CHOICES.items()}
    | {"cutout": index % 2 * 5}
    for index in range(max(map(len, CHOICES.values())))
]


def build_network(l, class_count):
    l = lasagne.layers.GlobalPoolLayer(convLayer(l, 4, (3, 3)))
    return lasagne.layers.DenseLayer(l, class_count, nonlinearity=lasagne.nonlinearities.softmax)


def build_network_with_dropout(l, class_count):
    return build_network(lasagne.layers.DropoutLayer(l, 0.1), class_count)


def build_trainer(backend="auto", reestimates_statistics=False, builder=build_network, **keywords):
    defaults = {"dataset": "shapes", "epochs": 2, "batch_size": 8, "validation_size": 8}
    tune = keywords.pop("tune", "all")  # as an option, it needs initial weights
    config = configure(Options(**defaults | keywords), "", 48)._replace(tune=tune)
    return Trainer(config, DATASET, builder, choose_backend(backend), reestimates_statistics)


def save(trainer, path):
    write_results(path, create_checkpoint(trainer, Options(), np.zeros(1)))
    return path


@pytest.mark.parametrize(
    "choices", COMBINATIONS, ids=lambda choices: "-".join(map(str, choices.values()))
)
def test_resumed_run_is_bitwise_identical_to_uninterrupted_run(backend, choices, tmp_path):
    builder = build_network_with_dropout if choices is COMBINATIONS[0] else build_network
    uninterrupted = build_trainer(backend, builder=builder, **choices)
    initial = read_results(save(uninterrupted, tmp_path / "initial.h5"))
    uninterrupted.train(100)
    expected = read_state(save(uninterrupted, tmp_path / "uninterrupted.h5"))

    resumed, path = build_trainer(backend, builder=builder, **choices), tmp_path / "resumed.h5"
    save(resumed, path)
    for stop_step in (2, 4, resumed.config.steps_per_epoch, 100):
        restore_checkpoint(resumed, initial, "")  # so that nothing survives but through the file
        restore_checkpoint(resumed, read_results(path), path)
        resumed.train(stop_step)
        assert resumed.progress.steps == min(stop_step, resumed.config.total_steps)
        save(resumed, path)
    assert read_state(path) == expected


@pytest.mark.needs("numba")
def test_trainer_equals_the_blogs_loop():
    trainer, model = build_trainer("numba", batch_size=16), build_trainer("numba").model
    trainer.train(100)

    labels, rate = T.ivector(), theano.shared(np.float32(0))
    output = lasagne.layers.get_output(model.network)
    loss = lasagne.objectives.categorical_crossentropy(output, labels).mean()
    l2 = lasagne.regularization.l2
    loss += 1e-4 * lasagne.regularization.regularize_network_params(model.network, l2)
    params = lasagne.layers.get_all_params(model.network, trainable=True)
    rule = lasagne.updates.momentum
    step = compile_train_fn([model.input_var, labels], loss, params, rule, learning_rate=rate)
    step_indices = itertools.count()

    def train_fn(*batch):
        rate.set_value(np.float32(stepped_rate(next(step_indices), 0.1, drops=(3, 4))))
        return step(*batch)

    X = (IMAGES[:40] / 255 - (IMAGES[:40] / 255).mean(axis=0)).astype(np.float32)
    costs = [train_epoch(X, LABELS[:40], train_fn, 16, seed=3) for _ in range(2)]
    assert costs == pytest.approx([epoch.loss for epoch in trainer.history], rel=1e-5)
    assert all(0 < epoch.loss - epoch.cross_entropy < 0.005 for epoch in trainer.history)
    for actual, expected in zip(trainer.model.params, model.params):
        np.testing.assert_allclose(actual.get_value(), expected.get_value(), atol=1e-5)


@pytest.mark.parametrize(
    "choices",
    [choices for choices in COMBINATIONS if choices["augmentation"] != "resized_crop"],
    ids=lambda choices: choices["augmentation"],
)
def test_device_pipeline_gives_the_host_batches(backend, choices):
    trainer, name = build_trainer(**choices), choices["augmentation"]
    host, device = (
        cls(IMAGES, LABELS, trainer.model, trainer.config) for cls in (HostPipeline, DevicePipeline)
    )
    function = compile_function(device.variables, [device.images, device.labels], backend)
    for batches in zip(*(iterate_minibatches(56, 28, name, 5, 1) for _ in range(2))):
        expected_images, expected_labels = host.get_arguments(batches[0])
        images, labels = function(*device.get_arguments(batches[1]))
        np.testing.assert_allclose(images, expected_images, atol=2e-6)
        assert images.dtype == np.float32 and np.array_equal(labels, expected_labels)


@pytest.mark.needs("xla")
def test_dataset_that_exceeds_the_device_stays_on_the_host():
    backend = choose_backend("xla")
    trainers = [build_trainer(b) for b in (backend, backend._replace(dataset_capacity=100))]
    assert [type(trainer.pipeline) for trainer in trainers] == [DevicePipeline, HostPipeline]
    for trainer in trainers:
        trainer.train(5)
    assert trainers[0].history[0].loss == pytest.approx(trainers[1].history[0].loss, rel=1e-5)


def test_stop_request_leaves_metrics_and_weights_at_the_same_step(accelerated_backend, tmp_path):
    stopped, expected = (build_trainer(accelerated_backend, batch_size=1) for _ in range(2))
    stopped.train(80, lambda event: event == StepFinished(2) and stopped.stop_requested.set())
    assert 2 <= stopped.progress.steps < 40
    expected.train(stopped.progress.steps)
    assert read_state(save(stopped, tmp_path / "a")) == read_state(save(expected, tmp_path / "b"))


def test_statistics_are_reestimated_for_the_final_weights(backend):
    trainer = build_trainer(backend, True, batch_size=40, augmentation="none")
    (norm,) = get_batch_norm_layers(trainer.model.network)
    trainer.train(100)
    output = lasagne.layers.get_output(norm.input_layer)
    maps = compile_function([trainer.model.input_var], output)(
        trainer.model.normalize_pixels(IMAGES[:40])
    )
    np.testing.assert_allclose(norm.mean.get_value(), maps.mean(axis=(0, 2, 3)), atol=1e-5)
    expected = (maps.var(axis=(0, 2, 3)) + norm.epsilon) ** -0.5
    np.testing.assert_allclose(norm.inv_std.get_value(), expected, rtol=1e-4)


def test_warm_up_ends_permanently_once_the_error_is_under_80_percent():
    config = configure(Options(depth=8, batch_size=32, dataset="shapes"), "", 3000)
    config = config._replace(warm_up_until_accuracy=0.2)
    builder, steps = get_network_builder(config.network), []
    trainer = Trainer(config, load_dataset("shapes"), builder, choose_backend())
    trainer.train(84, lambda event: steps.append(trainer.progress))
    last = next(index for index, step in enumerate(steps) if step.recent_accuracy >= 0.2)
    assert 3 < last < 83
    assert [step.rate for step in steps] == [0.01] * (last + 1) + [0.1] * (83 - last)


def test_batch_that_cannot_fit_in_memory_is_rejected(monkeypatch):
    monkeypatch.setattr("lasagne_resnet.training.memory.get_memory_limit", lambda: 8 * 1920 - 1)
    with pytest.raises(ResNetError, match="GB of memory, and the limit here is"):
        build_trainer()
    assert build_trainer(batch_size=7).config.batch_size == 7
