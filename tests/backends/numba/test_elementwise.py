"""Grouped element-wise nodes, copies and reductions, at sizes that reach their kernels."""

import numpy as np
import pytest

from lasagne_resnet import choose_backend, compile_function
from lasagne_resnet.backends.lowering import NUMPY, lower
from lasagne_resnet.backends.numba.kernels import elementwise, mrg, reduction, strided
from lasagne_resnet.backends.numba.kernels.feature_maps import to_channels_last
from lasagne_resnet.backends.numba.matrix_product import multiply_matrices
from lasagne_resnet.compat import T, lasagne, theano

pytestmark = pytest.mark.legacy
PERFORM = theano.Mode("py", optimizer=None)
x, y, bias = T.ftensor4("x"), T.ftensor4("y"), T.fvector("bias")


def make_strided(rng, shape):
    """Return normal values with a random axis order, and a random step along each axis."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, -1, 2], len(shape))
    memory = rng.normal(size=(shape * abs(steps))[order]).astype(np.float32)
    return memory.transpose(order.argsort())[tuple(slice(None, None, step) for step in steps)]


def draw_large_shape(rng):
    shape = np.ones(rng.randint(1, 6), int)
    while shape.prod() < strided.MIN_KERNEL_SIZE:
        shape[rng.randint(len(shape))] *= rng.choice([2, 2, 3, 4, 7])
    return shape


def test_copies_between_any_layouts():
    rng = np.random.RandomState(0)
    for trial in range(60):
        shape, accumulate = draw_large_shape(rng), trial % 2
        out = make_strided(rng, shape)
        source = make_strided(rng, np.where(rng.rand(len(shape)) < 0.2, 1, shape))
        expected_base = out.base.copy()
        offset = out.ctypes.data - out.base.ctypes.data
        np.ndarray(shape, "f", expected_base, offset, out.strides)[...] = accumulate * out + source
        strided.copy_array(out, source, 1 + trial % 3, accumulate)
        assert np.array_equal(out.base, expected_base)  # including the elements around `out`


def test_a_copy_larger_than_the_cache():
    source = np.arange(elementwise.CACHE_ELEMENT_COUNT + 17, dtype=np.float32)
    out = strided.allocate_array(source.shape, channels_last=False)
    strided.copy_array(out, source, 2)
    assert np.array_equal(out, source)


@pytest.mark.parametrize("channel_count", [1, 3, 12, 17, 32, 44])
def test_channels_are_padded_with_zeros(channel_count):
    rng, pixel_stride = np.random.RandomState(6), -(-channel_count // 16) * 16
    shape = (3, channel_count, 7, 800 // channel_count + 1)
    channels_last = rng.normal(size=np.take(shape, [0, 2, 3, 1])).astype("f").transpose(0, 3, 1, 2)
    for tensor in make_strided(rng, np.array(shape)), channels_last:
        expected = np.pad(np.moveaxis(tensor, 1, 3), [(0, 0)] * 3 + [(0, pixel_stride - shape[1])])
        assert np.array_equal(to_channels_last(tensor, shape, 2), expected.ravel())


def test_reductions_over_any_axes():
    rng = np.random.RandomState(1)
    for trial in range(40):
        values, is_max = make_strided(rng, draw_large_shape(rng)), trial % 2
        values[(0,) * values.ndim] = np.nan if trial % 4 > 1 else 0
        axes = tuple(np.flatnonzero(rng.rand(values.ndim) < 0.5))
        expected = values.max(axes) if is_max else values.sum(axes, np.float64)
        actual = reduction.reduce_axes(values, axes, is_max, 1 + trial % 3)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize(
    "sizes", [(301, 200, 110), (99, 300, 231), (5, 120, 110, 100), (2, 90, 200, 180)]
)
def test_matrix_products_on_three_threads(sizes):
    rng, (*stack, rows, depth, columns) = np.random.RandomState(5), sizes
    a, b = (make_strided(rng, np.array([*stack, *s])) for s in [(rows, depth), (depth, columns)])
    np.testing.assert_allclose(multiply_matrices(a, b, 3), a.astype(np.float64) @ b, atol=1e-4)


FUNCTIONS = {
    T.exp: np.exp,
    T.expm1: np.expm1,
    T.log: np.log,
    T.log1p: np.log1p,
    T.tanh: np.tanh,
    T.sqrt: np.sqrt,
    T.sgn: np.sign,
    T.inv: np.reciprocal,
    T.nnet.sigmoid: lambda z: 1 / (1 + np.exp(-z)),
    T.nnet.softplus: lambda z: np.logaddexp(0, z),
    lambda z: T.maximum(z, 1) + T.minimum(z, 2): lambda z: np.maximum(z, 1) + np.minimum(z, 2),
    lambda z: z.clip(-1, 2): lambda z: z.clip(-1, 2),
    lambda z: T.switch(T.neq(z, z) | (z >= 1), z**2, -z): lambda z: np.where(z < 1, -z, z**2),
}


def test_functions_match_float64_on_every_magnitude():
    rng, vector = np.random.RandomState(2), T.fvector()
    bit_patterns = rng.randint(2**32, size=30000, dtype=np.uint32).view(np.float32)
    special_values = [0, -1, 1, np.inf, -np.inf, np.nan, 88.7, 88.8, -103, 1e-45]
    values = np.float32([*special_values, *rng.normal(size=30001) * np.logspace(-1, 2, 30001)])
    values = np.concatenate([values, bit_patterns])
    results = compile_function([vector], [f(vector) for f in FUNCTIONS], "numba")(values)
    for actual, function in zip(results, FUNCTIONS.values()):
        with np.errstate(all="ignore"):
            expected = function(values.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=4 * 2**-23, atol=1e-38)


def build_random_expression(rng):
    """Return a graph with shared terms, broadcasts, Booleans and nodes that split its groups."""
    operations = [
        lambda a, b: a * b,
        lambda a, b: T.add(a, b, 0.5) / 2,
        lambda a, b: T.tanh(a) - b,
        lambda a, b: T.switch(a > 0.125, a, b),
        lambda a, b: a * (b < 0).sum(axis=1, keepdims=True).astype("float32").clip(0, 1),
        lambda a, b: T.sin(a) + b,
        lambda a, b: a + (b**2).mean(),
        lambda a, b: a + b.mean(axis=(0, 2), keepdims=True),
        lambda a, b: a + T.ones_like(b),
    ]
    terms = [x, y, T.exp(bias / 4).dimshuffle("x", 0, "x", "x")]
    for _ in range(8):
        a, b = rng.choice(len(terms), 2)
        terms.append(operations[rng.randint(len(operations))](terms[a], terms[b]))
    return T.add(*terms[-3:], x * y)


EXPRESSIONS = {
    **{
        f"random {seed}": lambda seed=seed: build_random_expression(np.random.RandomState(seed))
        for seed in range(4)
    },
    "activations": lambda: lasagne.nonlinearities.leaky_rectify(x) + T.nnet.elu(y),
    "join": lambda: T.concatenate([T.concatenate([x, y[:, :3]], 1)] * 2, -1),
    "pad": lambda: T.inc_subtensor(
        T.set_subtensor(T.zeros((5, 24, 11, 32))[:, 2:-2, 1:-1, ::2], x)[:, :20, 2:, 1::2], y[0]
    ),
    "flip": lambda: x[:, :, ::-1, ::-1] * y,
    "repeat": lambda: T.extra_ops.repeat(T.extra_ops.repeat(x * y, 2, 3), 2, 2),
    "flatten": lambda: (x + y).flatten(2),
    "global pooling": lambda: x.flatten(3).max(2) + y.flatten(3).mean(2),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_and_gradients_match_theano(name, monkeypatch):
    rng = np.random.RandomState(3)
    for module in "strided", "kernel_lowering", "group_function":
        package = "lasagne_resnet.backends.numba" + ".kernels" * (module == "strided")
        monkeypatch.setattr(f"{package}.{module}.MIN_KERNEL_SIZE", 1)
    output = EXPRESSIONS[name]()
    outputs = [output, *theano.grad(T.sin(output).sum(), [x, y])]
    arguments = [
        rng.normal(size=(5, 9, 16, 20)).astype(np.float32).transpose(0, 3, 1, 2),
        rng.normal(size=(5, 20, 9, 16)).astype(np.float32),
        rng.normal(size=20).astype(np.float32),
    ]
    reference = theano.function([x, y, bias], outputs, PERFORM, on_unused_input="ignore")
    actual_values = compile_function([x, y, bias], outputs, "numba")(*arguments)
    for actual, expected in zip(actual_values, reference(*arguments)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("factor, image_count", [(y, 1), (T.addbroadcast(y, 0), 2)])
def test_mismatched_shapes_raise(factor, image_count):
    function = compile_function([x, y], T.tanh(x) * factor, "numba")
    with pytest.raises(ValueError, match=r"mis-match|broadcast"):
        function(np.ones((8, 16, 16, 16), "f"), np.ones((image_count, 16, 16, 16), "f"))


def test_the_mean_operation_is_not_a_sum():
    assert compile_function([bias], T.mean(bias, op=True), "numba")([1, 2]) == 1.5


def test_an_update_changes_no_borrowed_value():
    initial_value = np.arange(40000, dtype=np.float32)
    first, second = theano.shared(initial_value), theano.shared(initial_value)
    mode = choose_backend("numba").mode
    function = theano.function([], first * 2, mode, [(first, first * 2), (second, first * 2)])
    result = function()
    borrowed = first.get_value(borrow=True)
    result[:] = second.get_value(borrow=True)[:] = -1
    for _ in range(3):
        function()
    assert np.array_equal(borrowed, 2 * initial_value)
    assert np.array_equal(second.get_value(), 16 * initial_value)


@pytest.mark.parametrize("stream_count, shape", [(700, (3, 1001)), (300, (10,)), (1, (50,))])
def test_random_samples_match_the_modular_recurrence(stream_count, shape):
    state = np.random.RandomState(4).randint(mrg.M2, size=(stream_count, 6)).astype(np.int32)
    node = theano.sandbox.rng_mrg.mrg_uniform.new(state, len(shape), "float32", shape)[0].owner
    expected_values = lower(node.op, node, NUMPY)(state, shape)
    for actual, expected in zip(mrg.sample_uniform(state, shape, 2), expected_values):
        assert np.array_equal(actual, expected)
