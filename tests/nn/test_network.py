import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lasagne_resnet import (
    ResNetError,
    basicstack,
    bottleneck,
    bottlestack,
    compile_function,
    convLayer,
    resnet,
)
from lasagne_resnet.compat import lasagne
from lasagne_resnet.config.options import Options
from lasagne_resnet.config.run import resolve_architecture
from lasagne_resnet.nn.init import INITIALIZERS, use_rng
from lasagne_resnet.nn.layers import ZeroPadShortcutLayer

L = lasagne.layers


def make_input_layer(channel_count=16):
    return L.InputLayer((None, channel_count, 8, 8))


def get_param_names(layer, **tags):
    return [param.name for param in L.get_all_params(layer, **tags)]


DEPTHS = (20, 32, 44, 56, 110, 164)
KERAS_SE = (275439, 471901, 668363, 864825, 1748904, 2632983)


@pytest.mark.parametrize(
    "options, depths, counts",
    [
        (Options("blog"), DEPTHS, (269722, 464154, 658586, 853018, 1727962, 2602906)),
        (Options("fast"), [32], [464154]),
        (Options("he", shortcut="none"), [32], [464154]),
        (Options("keras"), DEPTHS, (273066, 467946, 662826, 857706, 1734666, 2611626)),
        (Options("keras", se="branch"), DEPTHS, KERAS_SE),
        (Options("kan", se="shortcut"), DEPTHS, KERAS_SE),
        (Options("blog-bottleneck"), (32, 47), (38874, 33466)),
        (Options("blog-bottleneck-half"), (32, 47), (108314, 92186)),
        (Options("he", block="bottleneck", order="preact"), [164], [1703258]),
    ],
)
def test_parameter_counts(options, depths, counts):
    for depth, count in zip(depths, counts):
        network = resnet(
            **resolve_architecture(dataclasses.replace(options, depth=depth))._asdict()
        )
        assert L.count_params(network, trainable=True) == count


@pytest.mark.parametrize(
    "depth, count",  # torchvision's
    [
        (18, 11689512),
        (34, 21797672),
        (50, 25557032),
        *(pytest.param(*row, marks=pytest.mark.slow) for row in [(101, 44549160), (152, 60192808)]),
    ],
)
def test_imagenet_parameter_counts(depth, count):
    network = resnet(depth, layout="imagenet", W=lasagne.init.Constant(0))
    assert L.count_params(network, trainable=True) == count
    assert network.input_layer.input_shape[2:] == (7, 7)


def test_the_blogs_bottlenecks_report_their_true_depth():
    assert "really 50 layers" in str(resolve_architecture(Options("blog-bottleneck")))


def test_keras_pads_a_stride_at_the_end(accelerated_backend):
    source, ones = L.InputLayer((None, 1, 4, 4)), lasagne.init.Constant(1)
    layer = convLayer(source, 2, 3, 2, None, "same-end", ones, norm=None)
    function = compile_function([source.input_var], L.get_output(layer), accelerated_backend)
    assert function(np.ones((1, 1, 4, 4), "f"))[0, 0].tolist() == [[9, 6], [6, 4]]


def test_keras_truncates_he_normal():
    W = INITIALIZERS["truncated-he"][0]((64, 64, 3, 3)) / np.sqrt(2 / 576)
    assert W.std() == pytest.approx(1, rel=0.02) and 2.2 < abs(W).max() < 2.28


def test_the_gates_weights_do_not_decay():
    with_se, without = resnet(8, se="branch"), resnet(8)
    assert get_param_names(with_se, regularizable=True) == get_param_names(
        without, regularizable=True
    )


@pytest.mark.parametrize(
    "depth, block", [(31, "basic"), (2, "basic"), (32, "bottleneck"), (8, "x")]
)
def test_invalid_depth_or_block_raises(depth, block):
    with pytest.raises(ResNetError):
        resnet(depth, block)


def test_conv_layer_has_lasagnes_parameters_and_a_bias_only_if_asked():
    assert get_param_names(convLayer(make_input_layer(), 4)) == [
        "W",
        "beta",
        "gamma",
        "mean",
        "inv_std",
    ]
    assert get_param_names(convLayer(make_input_layer(), 4), regularizable=True) == ["W", "gamma"]
    layer = convLayer(make_input_layer(), 4, W=lasagne.init.Constant(2), b=lasagne.init.Constant(3))
    W, b = L.get_all_param_values(layer)[:2]
    assert (W == 2).all() and b.tolist() == [3] * 4


@pytest.mark.parametrize(
    "overrides, variance", [({}, 4 / (64 + 32)), ({"W": lasagne.init.HeNormal}, 1 / 64)]
)
def test_initializers(overrides, variance):
    lasagne.random.set_rng(np.random.RandomState(0))
    W = L.get_all_param_values(convLayer(make_input_layer(64), 32, (3, 3), **overrides))[0]
    assert W.var() == pytest.approx(variance / 9, rel=0.05)


def test_bottleneck_is_the_branch_alone():
    branch = bottleneck(make_input_layer(), 8, stride=(2, 2))
    filters = [W.shape for W in L.get_all_param_values(branch) if W.ndim == 4]
    assert filters == [(8, 16, 1, 1), (8, 8, 3, 3), (32, 8, 1, 1)]
    assert branch.output_shape == (None, 32, 4, 4)
    assert type(branch).__name__ == "BatchNormLayer"


@pytest.mark.parametrize("channel_count, convolutions", [(16, 9), (8, 10)])
def test_bottlestack_projects_only_where_the_shape_changes(channel_count, convolutions):
    stack = bottlestack(make_input_layer(channel_count), 3, 4)
    assert sum(isinstance(layer, L.ElemwiseSumLayer) for layer in L.get_all_layers(stack)) == 3
    assert get_param_names(stack).count("W") == convolutions


def test_shortcut_a_is_exactly_slicing_and_padding(backend):
    source = L.InputLayer((None, 16, 7, 8))
    layer = ZeroPadShortcutLayer(source, 32, 2)
    X = np.random.RandomState(0).normal(size=(3, 16, 7, 8)).astype(np.float32)
    output = compile_function([source.input_var], L.get_output(layer), backend)(X)
    assert np.array_equal(output, np.pad(X[:, :, ::2, ::2], [(0, 0), (8, 8), (0, 0), (0, 0)]))
    assert layer.output_shape[1:] == output.shape[1:]


@pytest.mark.parametrize("stack, channel_count", [(basicstack, 16), (bottlestack, 4)])
def test_a_strided_stack_accepts_any_image_size(accelerated_backend, stack, channel_count):
    X = np.random.RandomState(0).normal(size=(2, 16, 7, 10)).astype(np.float32)
    outputs = []
    for shape in (None, 16, None, None), X.shape:
        source = L.InputLayer(shape)
        lasagne.random.set_rng(np.random.RandomState(0))
        output = L.get_output(stack(source, 2, channel_count, stride=(2, 2)))
        outputs.append(compile_function([source.input_var], output, accelerated_backend)(X))
    assert outputs[0].shape == (2, 16, 4, 5)
    np.testing.assert_allclose(*outputs, atol=1e-5)


def test_same_end_padding_with_a_stride_needs_the_image_size():
    with pytest.raises(ValueError, match="needs a fixed image size"):
        convLayer(L.InputLayer((None, 3, None, None)), 4, 3, 2, pad="same-end")


def test_concurrent_threads_draw_weights_from_their_own_generators():
    def draw_weights(seed):
        with use_rng(np.random.RandomState(seed)):
            return np.concatenate([W.ravel() for W in L.get_all_param_values(resnet(20))])

    global_rng = lasagne.random.get_rng()
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(draw_weights, range(4)))
    assert np.array_equal(actual, [draw_weights(seed) for seed in range(4)])
    assert lasagne.random.get_rng() is global_rng
