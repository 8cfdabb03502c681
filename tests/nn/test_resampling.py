"""Interpolation, grid sampling, padding and the shuffles, on random shapes in both memory formats."""

import itertools
import math
import random

import numpy as np
import pytest

import ctensor
from ctensor.nn import functional as F
from tests.support.modules import assert_module_matches_torch
from tests.support.reference import assert_both_raise, assert_matches_torch

INTERPOLATIONS = [
    *itertools.product(("nearest", "nearest-exact"), (1, 2, 3), [False]),
    *itertools.product(("bilinear", "bicubic"), [2], (False, True)),
    ("linear", 1, False), ("trilinear", 3, False), ("lanczos", 2, True), ("area", 2, False),
]  # fmt: skip
GRID_OPTIONS = list(itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")))
TOLERANCES = {"uint8": 0, "float32": 5e-5, "float64": 1e-11}


def draw_sizes(rng, *limits):
    return [round(math.exp(rng.uniform(0, math.log(limit)))) for limit in limits]


def make_array(shape, dtype="float64"):
    generator = np.random.default_rng(shape)
    return (generator.integers(256, size=shape) if dtype == "uint8" else generator.normal(size=shape)).astype(dtype)


def assert_function_matches_torch(function, *arrays, is_channels_last=False, order=1):
    """Compare the result of `function(library.nn.functional, *tensors)`, its layout, and derivatives up to `order`."""

    def compute_derivatives(library, input, *others):
        input = input.movedim(1, -1).contiguous().movedim(-1, 1) if is_channels_last else input
        leaves = [tensor.requires_grad_(tensor.is_floating_point()) for tensor in (input, *others)]
        outputs = [function(library.nn.functional, *leaves)]
        results = [outputs, outputs[0].is_contiguous()]
        for remaining_orders in reversed(range(order * input.is_floating_point())):
            loss = sum((output * output.detach().sin()).sum() for output in outputs)
            outputs = library.autograd.grad(loss, leaves, create_graph=bool(remaining_orders), materialize_grads=True)
            results.append(outputs)
        return results

    assert_matches_torch(compute_derivatives, *arrays, tolerance=TOLERANCES[arrays[0].dtype.name])


@pytest.mark.parametrize(("mode", "ndim", "antialias"), INTERPOLATIONS)
def test_interpolate_matches_torch(mode, ndim, antialias):
    rng, limits = random.Random(mode), [(600, 90, 12)[ndim - 1]] * ndim
    dtypes = ["float32", "float64", *["uint8"] * (mode not in ("linear", "trilinear", "area"))]
    for dtype, is_channels_last, channel_limit in itertools.product(dtypes, (False, True), (3, 5, 40)):
        size = [size + antialias for size in draw_sizes(rng, *limits)]  # PyTorch antialiases a width of 1 wrongly
        options = {"size": size, "mode": mode, "antialias": antialias}
        if "linear" in mode or mode == "bicubic":
            options["align_corners"] = rng.random() < 0.3
        assert_function_matches_torch(
            lambda F, x, options=options: F.interpolate(x, **options),
            make_array(draw_sizes(rng, 3, channel_limit, *limits), dtype),
            is_channels_last=is_channels_last,
        )


@pytest.mark.parametrize(("mode", "ndim", "antialias"), INTERPOLATIONS)
@pytest.mark.parametrize("recompute", [None, True])
def test_interpolate_by_scale_factor_has_its_adjoint_as_gradient(mode, ndim, antialias, recompute):
    """Where the size stays or doubles, PyTorch's gradient is not that of its own result."""
    array = make_array((1, 2, 9, 7, 5)[: 2 + ndim])
    arguments = (None, (2.05, 1.05, 0.7)[:ndim], mode, None, recompute, antialias)
    assert_matches_torch(lambda library, x: library.nn.functional.interpolate(x, *arguments), array)
    x = ctensor.tensor(array, requires_grad=True)
    (squared_norm := F.interpolate(x, *arguments).square().sum()).backward()
    assert (x.grad * x).sum().item() == pytest.approx(2 * squared_norm.item(), rel=1e-12)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_interpolate_rounds_a_tie_between_nearest_pixels_as_torch(dtype):
    array = make_array((1, 1, 8), dtype)
    assert_matches_torch(lambda library, x: library.nn.functional.interpolate(x, 1583, mode="nearest-exact"), array)


def test_interpolate_divides_long_rows_among_tasks():
    for shape in ((1, 1, 9001), (1, 9, 9001)):
        assert_function_matches_torch(lambda F, x: F.interpolate(x, 17000, mode="linear"), make_array(shape))


def test_interpolate_of_wide_image_to_tall_one_matches_torch():
    """Resampling the rows first would take 2**34 operations."""
    assert_function_matches_torch(
        lambda F, input: F.interpolate(input, (2**17, 2), mode="bilinear"), make_array((1, 1, 2, 2**17))
    )


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_interpolate_spreads_nan_only_over_its_taps(mode):
    array = make_array((1, 2, 20, 20), "float32")
    array[0, 0, 7, 9] = np.nan
    assert_matches_torch(lambda library, x: library.nn.functional.interpolate(x, (33, 47), mode=mode), array)


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16])
@pytest.mark.parametrize("size", [(5, 40, 9), (2, 7, 50)])
def test_interpolate_rounds_reduced_precision_once(dtype, size):
    x = ctensor.tensor(make_array((2, 3, 4, 20, 19))).to(dtype)
    assert F.interpolate(x, size, mode="trilinear").equal(F.interpolate(x.float(), size, mode="trilinear").to(dtype))


@pytest.mark.parametrize(("mode", "padding_mode"), GRID_OPTIONS)
def test_grid_sample_matches_torch(mode, padding_mode):
    rng = random.Random(mode + padding_mode)
    for channel_count, dtype in itertools.product((1, 3, 11, 70), ("float32", "float64")):
        ndim, options = 2 if mode == "bicubic" else rng.choice((2, 3)), (mode, padding_mode, rng.random() < 0.5)
        assert_function_matches_torch(
            lambda F, x, grid, options=options: F.grid_sample(x, grid, *options),
            make_array((2, channel_count, *draw_sizes(rng, *[9] * ndim)), dtype) / channel_count**0.5,
            make_array((2, *draw_sizes(rng, *[4] * (ndim - 1), 50), ndim), dtype),
            is_channels_last=rng.random() < 0.5,
            order=2 if dtype == "float64" and mode != "nearest" and channel_count == 3 else 1,
        )


@pytest.mark.parametrize(("mode", "padding_mode"), GRID_OPTIONS)
def test_grid_sample_of_extreme_coordinates_matches_torch(mode, padding_mode):
    grid = np.zeros((1, 1, 7, 2), np.float32)
    grid[..., 0] = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2**31, -(2**31)]
    array = make_array((1, 9, 1, 4), "float32")
    assert_matches_torch(
        lambda T, x, grid: T.nn.functional.grid_sample(x, grid, mode, padding_mode, False), array, grid
    )
    x = ctensor.tensor(array, requires_grad=True)
    F.grid_sample(x, ctensor.tensor(grid), mode, padding_mode, False).sum().backward()
    assert padding_mode != "zeros" or not x.grad.any()


@pytest.mark.parametrize("channel_count", [2, 3, 7, 8])
def test_nearest_grid_sample_of_few_channels_last_matches_torch(channel_count):
    assert_function_matches_torch(
        lambda F, input, grid: F.grid_sample(input, grid, "nearest", align_corners=False),
        make_array((2, channel_count, 5, 6), "float32"), make_array((2, 9, 11, 2), "float32"), is_channels_last=True,
    )  # fmt: skip


def test_grid_sample_differentiates_grid_that_depends_on_input():
    assert_function_matches_torch(
        lambda F, x: F.grid_sample(x, x.permute(0, 2, 3, 1), align_corners=True), make_array((1, 2, 3, 4)), order=2
    )


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_pad_matches_torch(mode):
    rng = random.Random(mode)
    for ndim, dtype, is_channels_last in itertools.product((1, 2, 3), TOLERANCES, (False, True)):
        sizes = [size + 2 for size in draw_sizes(rng, *[(30000, 90, 14)[ndim - 1]] * ndim)]
        pad = [rng.choice((-1, 0, 1, size - 2)) for size in reversed(sizes) for _ in range(2)]
        assert_function_matches_torch(
            lambda F, x, pad=pad: F.pad(x, pad, mode, 3 if mode == "constant" else None),
            make_array((*draw_sizes(rng, 3, 12), *sizes), dtype),
            is_channels_last=is_channels_last,
        )


@pytest.mark.parametrize("name", ["pixel_shuffle", "pixel_unshuffle", "channel_shuffle"])
def test_shuffle_matches_torch(name):
    for factor, is_channels_last in itertools.product((1, 2, 3, 5), (False, True)):
        assert_function_matches_torch(
            lambda F, x, factor=factor: getattr(F, name)(x, factor),
            make_array((2, 3 * factor**2, 2 * factor, 9 * factor), "float32"),
            is_channels_last=is_channels_last,
        )


@pytest.mark.parametrize(
    "expression",
    [
        *(f"{kind}Pad{ndim}d(1)" for kind in ("Zero", "Reflection", "Replication", "Circular") for ndim in (1, 2, 3)),
        "ConstantPad1d((2, -1), 0.5)", "ConstantPad2d(1, 2)", "ConstantPad3d(1, -1.0)", "PixelShuffle(2)",
        "PixelUnshuffle(2)", "ChannelShuffle(2)", "Upsample(scale_factor=(2, 3), mode='bicubic')", "Upsample(5)",
        "UpsamplingNearest2d(scale_factor=2)", "UpsamplingBilinear2d((3, 7))",
    ],
)  # fmt: skip
def test_module_matches_torch(expression):
    assert_module_matches_torch(expression, make_array((2, 4, 4, 6)["1d" in expression :], "float32"))


@pytest.mark.parametrize("name", ["upsample", "upsample_nearest", "upsample_bilinear"])
def test_deprecated_upsample_warns_and_matches_torch(name):
    def resize_input(library, x):
        with pytest.warns(UserWarning, match="deprecated"):
            return getattr(library.nn.functional, name)(x, 5)

    assert_matches_torch(resize_input, make_array((1, 2, 3, 4)))


@pytest.mark.parametrize(
    "expression",
    [
        "F.interpolate(x)", "F.interpolate(x, 2, 2)", "F.interpolate(x, (2,))", "F.interpolate(x, (2.5, 2))",
        "F.interpolate(x, 0)", "F.interpolate(x, scale_factor=-1)", "F.interpolate(x, 2, mode='linear')",
        "F.interpolate(x, 2, align_corners=True)", "F.interpolate(x, 2, antialias=True)", "F.interpolate(x[0, 0], 2)",
        "F.interpolate(x, 2, mode='lanczos')", "F.interpolate(x.long(), 2)", "F.interpolate(x[:, :0], 2)",
        "F.interpolate(x, 2**40)", "F.interpolate(x, scale_factor=1e30)", "F.grid_sample(x, x, align_corners=True)",
        "F.grid_sample(x, x[..., :2].double(), align_corners=True)", "F.grid_sample(x, x[..., :2], 'linear')",
        "F.grid_sample(x[..., :0], x[..., :2], align_corners=True)", "F.affine_grid(x[0], (2, 1, 2, 2), True)",
        "F.pixel_shuffle(x, 2)", "F.pixel_shuffle(x, 0)", "F.pixel_unshuffle(x, 2)", "F.channel_shuffle(x, 3)",
        "F.pad(x, (4, 0, 0, 0), 'reflect')", "F.pad(x, (5, 0, 0, 0), 'circular')", "F.pad(x, (-5, 3))",
        "F.pad(x, (2**62, 2**62))", "F.pad(x, (1.5, 1))", "F.pad(x.byte(), (1, 1), value=300)",
    ],
)  # fmt: skip
def test_invalid_arguments_raise_as_in_torch(expression):
    assert_both_raise(lambda library: eval(expression, {"F": library.nn.functional, "x": library.ones(1, 2, 3, 4)}))


def test_results_and_gradients_do_not_depend_on_thread_count():
    def compute_derivatives(thread_count):
        ctensor.set_num_threads(thread_count)
        x = ctensor.tensor(make_array((2, 40, 45, 50), "float32"), requires_grad=True)
        resized = F.interpolate(F.pad(x, (3, 2, 5, 4), "reflect"), (77, 31), mode="bicubic", antialias=True)
        result = F.grid_sample(resized, x[..., :2], align_corners=False)
        return result, ctensor.autograd.grad(result, x, result.detach())

    ctensor.testing.assert_close(compute_derivatives(1), compute_derivatives(5), rtol=0, atol=0)


def test_empty_tensors_match_torch():
    def apply_to_empty_tensors(library):
        F, x = library.nn.functional, library.ones(0, 4, 2, 2, requires_grad=True)
        results = [
            F.interpolate(x, 3), F.pad(x, (1, 1, 1, 1), "reflect"), F.channel_shuffle(x, 2),
            F.grid_sample(x, x, align_corners=True), F.pad(x, (0, 0, 0, 0, 0, 0, 1, 0), value=2),
        ]  # fmt: skip
        return results, library.autograd.grad(sum(result.sum() for result in results), x)

    assert_matches_torch(apply_to_empty_tensors)
