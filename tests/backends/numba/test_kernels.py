import itertools
import sys

import numpy as np
import pytest

from lasagne_resnet.backends.numba.kernels import buffers, gradients, layout, prefetching, simd
from lasagne_resnet.backends.numba.kernels.plan import ConvParams
from lasagne_resnet.backends.numba.kernels.scratch import make_scratch
from lasagne_resnet.backends.numba.kernels.unit import Norm, Unit
from tests.backends.numba import float64_unit as reference
from tests.helpers import check_output, compute_relative_error

EPSILON = 1e-4
GUARD = 4096
SAME = ConvParams(pad=(1, 1))


@pytest.fixture(autouse=True)
def guarded_memory(monkeypatch):
    """Fill each acquired buffer with NaN, and surround it with NaN guards.

    An out-of-bounds read or an unwritten value then corrupts the result, and a write a guard.
    """
    blocks, gaps = [], []

    def allocate_guarded(shape, get_free_list=None):
        blocks.append(buffers.allocate_zeros(int(np.prod(shape)) + 2 * GUARD))
        blocks[-1][:] = np.nan
        return blocks[-1][GUARD:-GUARD].reshape(shape)

    def make_guarded_scratch(plan, thread_count):
        scratches = make_scratch(plan, thread_count)
        for arrays in scratches:
            arrays.a.base[:] = np.nan
        for arrays in scratches:
            for array in arrays:
                array[:] = 0
        memory = scratches[0].a.base
        gaps.append((memory, np.isnan(memory)))
        return scratches

    monkeypatch.setattr(layout, "make_scratch", make_guarded_scratch)
    monkeypatch.setattr(buffers, "acquire_kernel_buffer", allocate_guarded)
    layout._get_workspace.cache_clear()
    layout.get_layout.cache_clear()
    yield
    assert all(np.isnan(memory[is_gap]).all() for memory, is_gap in gaps)
    assert all(np.isnan(block[:GUARD]).all() and np.isnan(block[-GUARD:]).all() for block in blocks)


def sample_normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def make_random_case(seed):
    rng = np.random.RandomState(seed)
    channel_counts = [int(n) for n in rng.choice([1, 3, 5, 16, 17, 32, 48, 64], 3)]
    if seed % 2:  # shapes for Winograd's method
        size, kernel, conv_params = 4 * rng.randint(1, 10, 2), (3, 3), SAME
        if seed % 4 == 3:  # with partial tiles and any padding
            pad, end_pad = rng.randint(0, 3, (2, 2))
            size = rng.randint(6, 24, 2)
            conv_params = ConvParams(pad=tuple(pad), extra_end_pad=tuple(end_pad - pad))
    else:
        kernel, stride, pad, dilation = (
            rng.randint(*span, 2) for span in [(1, 5), (1, 4), (0, 4), (1, 3)]
        )
        size = (kernel - 1) * dilation + rng.randint(2, 20, 2)
        extra_end_pad = rng.randint(0, 3, 2) - pad if seed % 4 else 0 * pad
        conv_params = ConvParams(
            *(tuple(pair.tolist()) for pair in (stride, pad, dilation, extra_end_pad))
        )
    batch_size = int(rng.choice([2, 3, 7, 13, 21]))
    return (
        rng,
        (batch_size, channel_counts[0], *size),
        channel_counts[1:],
        kernel,
        conv_params,
        int(rng.randint(1, 6)),
    )


def check_two_units(
    rng, shape, widths, kernel, conv_params, thread_count, offset=0.0, tolerance=3e-5
):
    """x, 1x1, norm, residual, ReLU, the convolution under test and norm; forward and backward."""
    x = sample_normal(rng, *shape) + np.float32(offset)
    W = [
        sample_normal(rng, widths[0], shape[1], 1, 1),
        sample_normal(rng, widths[1], widths[0], *kernel),
    ]
    norms = [Norm(sample_normal(rng, n), sample_normal(rng, n), epsilon=EPSILON) for n in widths]
    windows = [ConvParams(), conv_params]
    residual, d_activations = (
        sample_normal(rng, shape[0], widths[0], *shape[2:]) for _ in range(2)
    )

    def forward(layer, a):
        y = reference.convolve(a, W[layer], windows[layer])
        gamma, beta = map(reference.as_channel_column, norms[layer][:2])
        return y, reference.standardize(y, EPSILON)[0] * gamma + beta

    y0, z = forward(0, x)
    residual[abs(z + residual) < 0.05] += 0.2  # away from 0, where rounding decides the slope
    a = np.maximum(z + residual, 0)
    y1, out = forward(1, a)
    g = sample_normal(rng, *out.shape)
    dy1, *d_norm1 = reference.normalize_backward(y1, norms[1].gamma, EPSILON, g.astype(float))
    da, dW1 = reference.convolve_backward(a, W[1], conv_params, dy1)
    dz = (da + d_activations) * (a > 0)
    dy0, *d_norm0 = reference.normalize_backward(y0, norms[0].gamma, EPSILON, dz)
    dx, dW0 = reference.convolve_backward(x, W[0], windows[0], dy0)

    first = Unit(x, W=W[0], norm=norms[0], thread_count=thread_count)
    second = Unit(first.output, residual, True, W[1], conv_params, norms[1], True, thread_count)
    last = Unit(second.output, save_activations=True, thread_count=thread_count)
    actual1 = second.backward(last.backward(None, g).input, d_activations)
    actual0 = first.backward(actual1.input)
    pairs = {
        "a": (second.activated, a),
        "out": (last.activated, out),
        "inv_std": (first.inv_std, reference.standardize(y0, EPSILON)[1].ravel()),
        "dW1": (actual1.W, dW1),
        "d_norm1": ([actual1.gamma, actual1.beta], d_norm1),
        "d_residual": (actual1.residual, dz),
        "d_norm0": ([actual0.gamma, actual0.beta], d_norm0),
    }
    if shape[1] > 1 and not offset:  # else these are dominated by cancellation
        pairs.update(dx=(actual0.input, dx), dW0=(actual0.W, dW0))
    errors = {name: compute_relative_error(*pair) for name, pair in pairs.items()}
    assert all(error < tolerance for error in errors.values()), errors


@pytest.mark.parametrize("seed", range(40))
def test_units_match_float64(seed):
    check_two_units(*make_random_case(seed))


def test_filters_that_threads_share_match_float64():
    check_two_units(np.random.RandomState(0), (5, 200, 7, 8), [100, 90], (3, 3), SAME, 2)
    check_two_units(np.random.RandomState(0), (3, 520, 2, 3), [530, 20], (1, 1), ConvParams(), 3)


@pytest.mark.parametrize("seed", range(24))
def test_plain_convolution_matches_float64(seed):
    rng, shape, widths, kernel, conv_params, thread_count = make_random_case(seed)
    x, W = (
        sample_normal(rng, 1 + seed % 3, *shape[1:]),
        sample_normal(rng, widths[0], shape[1], *kernel),
    )
    convolution = Unit(x, W=W, conv_params=conv_params, thread_count=thread_count)
    assert compute_relative_error(convolution.output, reference.convolve(x, W, conv_params)) < 1e-5
    dy = sample_normal(rng, *convolution.output.shape)
    dx, dW = reference.convolve_backward(x, W, conv_params, dy)
    assert compute_relative_error(convolution.backward(dy, needs_input_gradient=False).W, dW) < 1e-5
    assert compute_relative_error(convolution.backward(dy).input, dx) < 1e-5
    actual_dx = gradients.compute_input_gradient(dy, W, conv_params, x.shape, thread_count)
    actual_dW = gradients.compute_filter_gradient(x, dy, conv_params, W.shape, thread_count)
    assert compute_relative_error(actual_dx, dx) < 1e-5
    assert compute_relative_error(actual_dW, dW) < 1e-5


@pytest.mark.parametrize("seed", [*range(16), "nontemporal"])
def test_a_normalized_sum_matches_float64(seed):
    """By a convolution with an addend, and by a unit with no filters."""
    rng, shape, widths, kernel, conv_params, thread_count = make_random_case(
        seed if seed in range(16) else 0
    )
    if seed == "nontemporal":
        shape, widths = (prefetching.CACHE_ELEMENT_COUNT // 2**16 + 1, 64, 32, 32), [64]
        kernel, conv_params = (1, 1), ConvParams()
    x, W = sample_normal(rng, *shape), sample_normal(rng, widths[0], shape[1], *kernel)
    norm = Norm(sample_normal(rng, len(W)), sample_normal(rng, len(W)), epsilon=EPSILON)
    branch = reference.convolve(x, W, conv_params)
    addend, g, d_y = (sample_normal(rng, *branch.shape) for _ in range(3))
    y = branch + addend
    out = reference.standardize(y, EPSILON)[0] * reference.as_channel_column(
        norm.gamma
    ) + reference.as_channel_column(norm.beta)
    dy = reference.normalize_backward(y, norm.gamma, EPSILON, g.astype(float))[0] + d_y

    sum_unit = Unit(
        x, W=W, conv_params=conv_params, norm=norm, thread_count=thread_count, addend=addend
    )
    identity_unit = Unit(branch.astype("f"), addend, norm=norm, thread_count=thread_count)
    final_units = [
        Unit(first.output, save_activations=True, thread_count=thread_count)
        for first in (sum_unit, identity_unit)
    ]
    actual = sum_unit.backward(final_units[0].backward(None, g).input, None, d_y)
    actual_identity = identity_unit.backward(final_units[1].backward(None, g).input, d_y)
    pairs = [
        (sum_unit.summed, y),
        (identity_unit.activated, y),
        *((last.activated, out) for last in final_units),
    ]
    pairs += [(actual.addend, dy), (actual_identity.input, dy), (actual_identity.residual, dy)]
    pairs += zip((actual.input, actual.W), reference.convolve_backward(x, W, conv_params, dy))
    assert max(compute_relative_error(*pair) for pair in pairs) < 3e-5


@pytest.mark.parametrize("size", [8, 30, 32])
def test_statistics_with_a_mean_of_1000_standard_deviations(size):
    # float32 holds such values to about 1e-4 of their std. Uncentered sums of squares lose the std.
    rng = np.random.RandomState(size)
    check_two_units(rng, (16, 16, size, size), [16, 16], (3, 3), SAME, 2, 1000, tolerance=1e-3)


def test_relu_has_slope_one_half_at_zero_and_keeps_nan():
    x = np.resize(np.float32([-1, 0, 2, np.nan]), (1, 16, 1, 4))
    relu = Unit(x, relu=True, save_activations=True)
    np.testing.assert_array_equal(relu.activated[0, 0, 0], [0, 0, 2, np.nan])
    assert relu.backward(None, np.ones_like(x)).input[0, 0, 0, :3].tolist() == [0, 0.5, 1]


@pytest.mark.skipif(not simd._X86, reason="only x86 is slowed by denormals")
def test_denormals_are_flushed_inside_kernels_only():
    tiny = np.full((2, 16, 4, 4), 1e-40, np.float32)
    assert not Unit(tiny, W=np.ones((16, 16, 3, 3), np.float32), conv_params=SAME).output.any()
    assert (tiny * np.float32(2)).all()


def test_results_are_bitwise_independent_of_scheduling():
    rng = np.random.RandomState(0)
    x, W = sample_normal(rng, 64, 16, 16, 16), sample_normal(rng, 16, 16, 3, 3)

    def compute_gradient():
        return Unit(x, W=W, conv_params=SAME, thread_count=4).backward(x).W.tobytes()

    assert len({compute_gradient() for _ in range(20)}) == 1


@pytest.mark.parametrize("thread_count", [1, 2, 3, 16, 64])
def test_chunks_cover_the_batch_and_every_thread(thread_count):
    for image_count, is_backward in itertools.product([*range(1, 70), 299], (False, True)):
        shapes = (image_count, 32, 32, 32), (32, 32, 3, 3)
        plan, _, _, chunks, counters, _ = layout.get_layout(
            *shapes, SAME, thread_count, False, False, is_backward
        )
        coverage = np.zeros((image_count, plan.block_count, 32), int)
        for ranges in chunks:
            coverage[tuple(itertools.starmap(slice, ranges.reshape(3, 2)))] += 1
        assert (coverage == 1).all()
        assert min(thread_count, image_count) <= len(counters) <= thread_count


def make_ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize(
    "invalid_arguments",
    [
        {"input": make_ones(2, 16, 8, 8, dtype=float)},
        {"input": make_ones(0, 16, 8, 8)},
        {"input": make_ones(16, 8, 8)},
        {"input": make_ones(2, 16, 2, 8)},
        {"W": make_ones(16, 15, 3, 3)},
        {"W": make_ones(16, 16, 3, 3, dtype=float)},
        {"residual": make_ones(1, 16, 8, 8)},
        {"norm": Norm(make_ones(15), make_ones(16))},
        {"conv_params": ConvParams(stride=(0, 1))},
        {"conv_params": ConvParams(pad=(-1, 0))},
    ],
)
def test_arguments_that_would_overrun_a_buffer_raise(invalid_arguments):
    with pytest.raises(ValueError):
        Unit(**{"input": make_ones(2, 16, 8, 8), "W": make_ones(16, 16, 3, 3), **invalid_arguments})


def test_a_gradient_of_the_wrong_shape_raises():
    with pytest.raises(ValueError):
        Unit(make_ones(2, 16, 8, 8), W=make_ones(16, 16, 3, 3)).backward(make_ones(2, 16, 5, 6))


def test_memory_is_reused_only_after_its_last_view(monkeypatch):
    monkeypatch.undo()
    view = buffers.acquire_buffer((4, 999))[1:].T
    address = view.ctypes.data - 4 * 999
    other = buffers.acquire_buffer((4, 999))
    assert not np.shares_memory(view, other)
    del view
    assert buffers.acquire_buffer((3, 999)).ctypes.data == address


@pytest.mark.slow
def test_the_other_register_width():
    """Run this module's other tests on the AVX2 tiles if the CPU has AVX-512, and vice versa."""
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-m", "not slow"]
    environment = {"LASAGNE_RESNET_LANES": str(24 - simd.LANES), "PYTEST_ADDOPTS": ""}
    assert " passed" in check_output(command, **environment)
