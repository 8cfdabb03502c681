"""The CPU convolution kernels, on shapes that reach each of their methods, compared with PyTorch in float64."""

import math
import random

import numpy as np
import pytest
import torch

import ctensor

pytestmark = pytest.mark.each_instruction_set

TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}  # relative to the largest result


def run_convolution(library, arrays, dtype="float32", is_channels_last=(False, False), is_transposed=False, **options):
    """Return the result, and the gradients of the input, the weight and the bias, as float64 arrays."""
    tensors = [library.tensor(array).to(getattr(library, dtype)) for array in arrays]
    for index in range(2):
        if is_channels_last[index]:
            tensors[index] = tensors[index].movedim(1, -1).contiguous().movedim(-1, 1)
    leaves = [tensor.requires_grad_() for tensor in tensors[:3]]
    name = f"conv{'_transpose' * is_transposed}{leaves[0].ndim - 2}d"
    result = getattr(library.nn.functional, name)(*leaves, **options)
    grads = library.autograd.grad(result, leaves, tensors[3])
    return [tensor.detach().double().numpy() for tensor in (result, *grads)]


def make_arrays(seed, input_shape, weight_shape, is_transposed=False, **options):
    """Return an input, a weight, a bias and the result's gradient, which are exact in every dtype."""
    name = f"conv{'_transpose' * is_transposed}{len(input_shape) - 2}d"
    shape = getattr(ctensor, name)(
        ctensor.empty(input_shape, device="meta"), ctensor.empty(weight_shape, device="meta"), **options
    ).shape
    rng = np.random.default_rng(seed)
    return [rng.integers(-255, 256, size) / 1024 for size in (input_shape, weight_shape, shape[1], shape)]


def check_convolution(arrays, dtype="float32", is_channels_last=(False, False), **options):
    expected = run_convolution(torch, arrays, "float64", **options)
    actual = run_convolution(ctensor, arrays, dtype, is_channels_last, **options)
    for name, a, b in zip(("result", "input", "weight", "bias"), actual, expected, strict=True):
        message = f"{name}: {[array.shape for array in arrays]}, {dtype}, {is_channels_last}, {options}"
        np.testing.assert_allclose(a, b, rtol=0, atol=TOLERANCES[dtype] * np.abs(b).max(), err_msg=message)


def draw_convolution(rng, max_work=3_000_000):
    while True:
        ndim, groups = rng.choice((1, 2, 2, 2, 3)), rng.choice((1, 1, 1, 2, 3))
        channels = [rng.choice((1, 2, 3, 4, 5, 8, 9, 16, 19, 33, 70, 140, 300)) for _ in range(2)]
        is_pointwise = rng.random() < 0.15
        kernel, stride, dilation, padding = (
            [values[0] if is_pointwise else rng.choice(values) for _ in range(ndim)]
            for values in ((1, 2, 3, 3, 4, 5, 11), (1, 1, 1, 2, 2, 3, 4), (1, 1, 1, 2, 3, 7), (0, 0, 1, 1, 2, 6))
        )
        sizes = [rng.choice((1, 2, 3, 5, 8, 13, 30, 70, 1500)) for _ in range(ndim)]
        batch_size = rng.choice((1, 1, 2, 5, 17))
        counts = [
            (size + 2 * p - d * (k - 1) - 1) // s + 1
            for size, k, s, d, p in zip(sizes, kernel, stride, dilation, padding, strict=True)
        ]
        work = batch_size * groups * math.prod(channels + counts + kernel)
        if min(counts) > 0 and work <= max_work and batch_size * groups * channels[0] * math.prod(sizes) < 100_000:
            options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
            weight_shape = (groups * channels[1], channels[0], *kernel)
            if rng.random() < 0.25 and all(
                (count - 1) * s + d * (k - 1) >= 2 * p
                for count, k, s, d, p in zip(counts, kernel, stride, dilation, padding, strict=True)
            ):
                return (batch_size, weight_shape[0], *counts), weight_shape, options | {"is_transposed": True}
            return (batch_size, groups * channels[0], *sizes), weight_shape, options


@pytest.mark.parametrize(("dtype", "count"), [("float32", 120), ("float64", 30), ("float16", 15), ("bfloat16", 15)])
def test_convolution_matches_pytorch_on_random_shapes(dtype, count):
    rng = random.Random(dtype)
    for seed in range(count):
        input_shape, weight_shape, options = draw_convolution(rng)
        arrays = make_arrays(seed, input_shape, weight_shape, **options)
        check_convolution(arrays, dtype, (rng.random() < 0.3, rng.random() < 0.2), **options)


@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "options"),
    [
        ((1, 32, 24, 24), (32, 32, 3, 3), {"padding": 1}),
        ((3, 20, 27, 38), (44, 20, 3, 3), {}),  # partial tiles and panels, several boxes and splits
        ((9, 148, 4, 4), (84, 148, 3, 3), {"padding": 1}),  # several chunks and blocks
        ((1, 64, 6, 250), (48, 32, 3, 3), {"padding": (2, 0), "groups": 2}),
        ((2, 32, 3, 8, 12), (32, 32, 1, 3, 3), {"padding": (1, 1, 1)}),
        ((1, 36, 5, 12, 16), (32, 36, 3, 3, 3), {"padding": (2, 1, 1), "dilation": (2, 1, 1)}),
    ],
)
@pytest.mark.parametrize(("dtype", "is_channels_last"), [("float32", False), ("float32", True), ("bfloat16", False)])
def test_winograd_matches_pytorch(input_shape, weight_shape, options, dtype, is_channels_last):
    check_convolution(make_arrays(0, input_shape, weight_shape, **options), dtype, [is_channels_last] * 2, **options)


@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "options"),
    [
        ((3, 600, 15, 15), (280, 300, 1, 1), {"groups": 2}),  # the plain GEMM, with several blocks and splits
        ((5, 300, 1, 1), (40, 300, 1, 1), {}),
        ((2, 32, 60, 20), (32, 3, 7, 7), {"stride": 2, "padding": 3, "is_transposed": True}),  # scatters, in parts
        ((1, 6, 900), (128, 3, 10), {"stride": 5, "groups": 2}),
        ((1, 3, 64, 48), (70, 3, 16, 16), {"stride": 16}),
        ((2, 100, 4, 5), (80, 50, 3, 3), {"stride": 2, "padding": 1, "groups": 2}),  # few pixels
        ((3, 70, 1, 2), (70, 20, 4, 4), {"stride": 2, "padding": 1, "is_transposed": True}),
        ((2, 40, 40, 50), (3, 40, 3, 3), {"padding": 1}),  # lanes hold pixels
        ((1, 1, 2000), (2, 1, 700), {}),  # a sum in parts
        ((1, 4, 3, 3), (9, 4, 2, 2), {"padding": 1000, "stride": 1000, "dilation": 1000}),
    ],
)
@pytest.mark.parametrize("is_channels_last", [False, True])
def test_convolution_matches_pytorch_on_special_shapes(input_shape, weight_shape, options, is_channels_last):
    arrays = make_arrays(0, input_shape, weight_shape, **options)
    check_convolution(arrays, "float32", [is_channels_last] * 2, **options)


def make_winograd_arrays():
    return make_arrays(0, (2, 32, 32, 32), (32, 32, 3, 3), padding=1)


def test_winograd_shape_gives_exact_results_for_integers():
    arrays = [np.round(array * 32) for array in make_winograd_arrays()]
    expected = run_convolution(torch, arrays, "float64", padding=1)
    for a, b in zip(run_convolution(ctensor, arrays, padding=1), expected, strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e30, 1e8])
@pytest.mark.parametrize("operand", [0, 3])
def test_winograd_shape_confines_outlier_to_dependent_results(operand, value):
    arrays = make_winograd_arrays()
    arrays[operand][1, 5, 13, 18] = value
    expected = run_convolution(torch, arrays, "float64", padding=1)
    for a, b in zip(run_convolution(ctensor, arrays, padding=1), expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("input_shape", "weight_shape"), [((2, 140, 10, 18), (84, 70, 3, 3)), ((1, 40, 4, 10, 14), (40, 20, 3, 3, 3))]
)
def test_winograd_recomputes_results_near_outliers(input_shape, weight_shape):
    arrays = make_arrays(0, input_shape, weight_shape, groups=2)
    for operand in (0, 3):
        arrays[operand].flat[np.random.default_rng(operand).integers(arrays[operand].size, size=4)] = math.nan
    expected = run_convolution(torch, arrays, "float64", groups=2)
    for a, b in zip(run_convolution(ctensor, arrays, groups=2), expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-4)


def test_winograd_shape_gives_exact_zeros_outside_receptive_field():
    arrays = make_winograd_arrays()
    arrays[1][:, :, 2] = 0  # a causal mask
    arrays[3] *= np.arange(32 * 32).reshape(32, 32) == 15 * 32 + 6
    expected = run_convolution(torch, arrays, "float64", padding=1)[1]
    np.testing.assert_array_equal(run_convolution(ctensor, arrays, padding=1)[1] == 0, expected == 0)


@pytest.mark.parametrize(
    ("input_shape", "weight_shape", "options"),
    [
        ((3, 40, 20, 20), (72, 40, 3, 3), {"padding": 1}),
        ((3, 40, 30, 30), (72, 40, 3, 3), {"padding": 1, "stride": 2}),
        ((2, 300, 19, 19), (70, 300, 1, 1), {}),
        ((2, 3, 50, 50), (2, 3, 5, 5), {}),
    ],
)
def test_convolution_gives_same_bits_for_any_thread_count(input_shape, weight_shape, options):
    arrays = [np.sin(array * 1000) for array in make_arrays(0, input_shape, weight_shape, **options)]
    arrays[0][0, 0, 3, 3] = 1e9
    default_count, results = ctensor.get_num_threads(), []
    try:
        for thread_count in (1, 3, 16):
            ctensor.set_num_threads(thread_count)
            results.append([array.tobytes() for array in run_convolution(ctensor, arrays, **options)])
    finally:
        ctensor.set_num_threads(default_count)
    assert results[0] == results[1] == results[2]
