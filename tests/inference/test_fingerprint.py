import functools
import itertools

import numpy as np
import pytest

from lasagne_resnet import BatchNormLayer, compile_function, convLayer
from lasagne_resnet.backends.reference import evaluate_with_numpy
from lasagne_resnet.compat import T, lasagne, theano
from lasagne_resnet.config.architecture import CHOICES, Architecture
from lasagne_resnet.inference.fingerprint import compute_fingerprint
from lasagne_resnet.nn.builder import get_network_builder
from lasagne_resnet.serialization.pretrained import resolve_weights_path
from lasagne_resnet.serialization.results import read_results
from tests.helpers import make_fake_results

RESULTS = make_fake_results()


def is_match(first, second):
    return RESULTS._replace(fingerprint=first).model.matches_fingerprint(second)


def get_fingerprint(extra_layer=lambda l: l, **arguments):
    def build_network(l, class_count):
        l = convLayer(extra_layer(convLayer(l, 4, (3, 3), **arguments)), 4, (3, 3))
        l = lasagne.layers.GlobalPoolLayer(l)
        return lasagne.layers.DenseLayer(l, class_count, nonlinearity=T.nnet.softmax)

    return compute_fingerprint(build_network, (3, 8, 8), 5)


def test_edits_to_the_computation_change_it():
    fingerprints = [
        get_fingerprint(),
        get_fingerprint(nonlinearity=T.tanh),
        get_fingerprint(nonlinearity=lasagne.nonlinearities.leaky_rectify),
        get_fingerprint(nonlinearity=None),
        get_fingerprint(stride=2),
        get_fingerprint(pad="valid"),
        get_fingerprint(norm=functools.partial(BatchNormLayer, epsilon=1e-3)),
        get_fingerprint(lasagne.layers.DropoutLayer),
    ]
    assert not any(itertools.starmap(is_match, itertools.combinations(fingerprints, 2)))


def test_nonlinearity_without_batch_norm_changes_it():
    def compute_dense_fingerprint(nonlinearity):
        def build_network(l, class_count):
            l = lasagne.layers.DenseLayer(l, 4, nonlinearity=nonlinearity)
            return lasagne.layers.DenseLayer(l, class_count, nonlinearity=T.nnet.softmax)

        return compute_fingerprint(build_network, (1, 4, 4), 2)

    nonlinearities = None, lasagne.nonlinearities.rectify, lasagne.nonlinearities.leaky_rectify
    fingerprints = map(compute_dense_fingerprint, nonlinearities)
    assert not any(itertools.starmap(is_match, itertools.combinations(fingerprints, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("shortcut", ["A", "none"])
def test_rounding_errors_do_not_change_it_in_a_deep_network(shortcut):
    builder = get_network_builder(Architecture(602, shortcut=shortcut))

    def build_perturbed(l, class_count):
        return builder(lasagne.layers.NonlinearityLayer(l, lambda x: x + 1e-13 * x**2), class_count)

    assert is_match(*(compute_fingerprint(b, (3, 16, 16), 10) for b in (builder, build_perturbed)))


def test_refactoring_and_initializers_do_not_change_it():
    for equivalent in (
        get_fingerprint(nonlinearity=lambda x: T.maximum(x, 0)),
        get_fingerprint(lambda l: lasagne.layers.NonlinearityLayer(l, None)),
        get_fingerprint(W=lasagne.init.HeNormal),
    ):
        assert is_match(get_fingerprint(), equivalent)


def test_each_variant_has_its_own():
    variants = {Architecture(8), Architecture(14), Architecture(11, "bottleneck")} | {
        Architecture(8)._replace(**{name: value})
        for name in ("shortcut", "order", "se", "style")
        for value in CHOICES[name]
    }
    fingerprints = [compute_fingerprint(get_network_builder(v), (3, 16, 16), 10) for v in variants]
    assert not any(itertools.starmap(is_match, itertools.combinations(fingerprints, 2)))


@pytest.mark.legacy
def test_it_is_the_same_on_every_stack():
    saved = read_results(resolve_weights_path("blog-32"))
    actual = compute_fingerprint(get_network_builder(Architecture(32)), (3, 32, 32), 10)
    np.testing.assert_allclose(actual, saved.fingerprint, rtol=1e-10)


@pytest.mark.needs("xla")
@pytest.mark.parametrize("filter_flip", [False, True])
def test_reference_convolution_matches_xla(filter_flip):
    rng = np.random.RandomState(0)
    x, W = (theano.shared(rng.normal(size=shape)) for shape in [(2, 4, 9, 8), (6, 2, 3, 2)])
    output = T.nnet.conv2d(
        x, W, border_mode=((0, 1), (2, 1)), subsample=(2, 1), filter_dilation=(1, 2), num_groups=2,
        filter_flip=filter_flip,
    )  # fmt: skip
    np.testing.assert_allclose(evaluate_with_numpy(output), compile_function([], output, "xla")())
