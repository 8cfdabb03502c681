"""The pooling operators and layers."""

import numpy as np
import pytest

import ctensor
import ctensor.nn.functional as F
from tests.support.modules import assert_module_matches_torch
from tests.support.pooling import FAMILIES, check_random_call
from tests.support.reference import assert_both_raise, assert_matches_torch, make_normal_array

SHAPES = {1: (2, 3, 9), 2: (2, 3, 7, 8), 3: (2, 3, 6, 7, 6)}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("dtype", "count"), [("float32", 30), ("float64", 6), ("bfloat16", 8), ("float16", 3)])
def test_pooling_matches_torch_on_random_calls(family, dtype, count):
    for seed in range(count):
        check_random_call(family, dtype, seed)


@pytest.mark.parametrize("name", ["max_pool1d", "avg_pool1d"])
@pytest.mark.parametrize(
    ("kernel_size", "stride", "padding"), [(3, 1, 1), (4, 3, 2), (2, 5, 0), (100, 50, 7), (2, 3000, 1), (1, 30000, 0)]
)
def test_pooling_matches_torch_on_long_signal(name, kernel_size, stride, padding):
    def run_pooling(library, x):
        output = getattr(library.nn.functional, name)(x.requires_grad_(), kernel_size, stride, padding, ceil_mode=True)
        return output, library.autograd.grad(output, x, output)

    assert_matches_torch(run_pooling, make_normal_array(2, 20011))


@pytest.mark.parametrize("output_size", [7, 1201, 4999, 5003, 30011])
def test_adaptive_avg_pool_matches_torch_on_one_long_row(output_size):
    def run_pooling(library, x):
        output = library.nn.functional.adaptive_avg_pool1d(x.requires_grad_(), output_size)
        return output, library.autograd.grad(output, x, output)

    assert_matches_torch(run_pooling, make_normal_array(1, 20011))


@pytest.mark.parametrize("new_shape", [(1, 2, 2, 2), (1, 50, 9, 9)])
def test_fractional_max_pool_raises_if_input_is_resized_during_the_call(new_shape):
    input = ctensor.ones(1, 2, 9, 9)

    class ResizingSize:
        def __index__(self):
            input.resize_(new_shape)
            return 4

    with pytest.raises(RuntimeError, match=r"an operand must have shape \[1, 2, 9, 9\]"):
        F.fractional_max_pool2d(input, 3, (ResizingSize(), 4), _random_samples=ctensor.zeros(1, 2, 2))


@pytest.mark.parametrize("return_indices", [False, True])
def test_max_pool3d_has_torch_dtype_under_autocast(return_indices):
    def run_pooling(library):
        with library.autocast("cpu"):
            x = library.ones(1, 2, 2, 2, dtype=library.bfloat16)
            result = library.nn.functional.max_pool3d(x, 2, return_indices=return_indices)
        return str((result[0] if return_indices else result).dtype).partition(".")[2]

    assert_matches_torch(run_pooling)


@pytest.mark.parametrize(
    "expression",
    [
        *(
            expression.format(ndim)
            for expression in (
                "MaxPool{}d(3, 2, 1, ceil_mode=True)",
                "MaxPool{}d(2, dilation=2, return_indices=True)",
                "AvgPool{}d(3, 2, 1, count_include_pad=False)",
                "LPPool{}d(2, 3, 2, True)",
                "AdaptiveMaxPool{}d(4, True)",
                "AdaptiveAvgPool{}d(4)",
            )
            for ndim in SHAPES
        ),
        "AvgPool2d((3, 2), divisor_override=5)",
        "AdaptiveAvgPool2d((None, 1))",
        "LPPool2d(float('-inf'), 2)",
        "FractionalMaxPool2d(2, output_ratio=0.6)",
        "FractionalMaxPool3d(2, (3, 2, 4), return_indices=True)",
    ],
)
def test_pooling_layer_matches_torch(expression):
    assert_module_matches_torch(expression, make_normal_array(*SHAPES[int(expression.partition("d(")[0][-1])]))


@pytest.mark.parametrize("ndim", SHAPES)
def test_max_unpool_layer_matches_torch(ndim):
    def pool_and_unpool(module, x):
        return module[1](*module[0](x), x.shape)

    expression = f"ModuleList([MaxPool{ndim}d(2, return_indices=True), MaxUnpool{ndim}d(2)])"
    assert_module_matches_torch(expression, make_normal_array(*SHAPES[ndim]), call=pool_and_unpool)


@pytest.mark.parametrize("ndim", SHAPES)
def test_pooling_keeps_channels_last_where_torch_does(ndim):
    def get_strides(library, x):
        x, functions = x.movedim(1, -1).contiguous().movedim(-1, 1), vars(library.nn.functional)
        results = [functions[f"{name}_pool{ndim}d"](x, 2) for name in ("max", "avg", "adaptive_max", "adaptive_avg")]
        values, indices = functions[f"max_pool{ndim}d_with_indices"](x, 2)
        results.append(functions[f"max_unpool{ndim}d"](values, indices, 2, output_size=x.shape))
        return [result.stride() for result in results]

    assert_matches_torch(get_strides, make_normal_array(*SHAPES[ndim]))


@pytest.mark.parametrize("size", [1, 2, 7, 12])
def test_global_pooling_matches_torch_for_many_planes(size):
    def run_pooling(library, x):
        functions = library.nn.functional
        maxima, means = functions.adaptive_max_pool2d(x, 1), functions.adaptive_avg_pool2d(x.requires_grad_(), 1)
        return maxima, means, library.autograd.grad(means, x, maxima)

    assert_matches_torch(run_pooling, make_normal_array(3, 301, size, size))


@pytest.mark.parametrize("shape", [(1, 1, 3, 40000), (2, 70, 20, 20), (1, 5, 90, 130)])
def test_pooling_gives_same_bits_for_any_thread_count(shape):
    def run_pooling(thread_count):
        ctensor.set_num_threads(thread_count)
        output = F.avg_pool2d(x, 3, 2, 1) + F.max_pool2d(x, 3, 2, 1)
        return output.detach().tobytes(), ctensor.autograd.grad(output, x, output)[0].tobytes()

    x = ctensor.tensor(make_normal_array(*shape), requires_grad=True)
    assert run_pooling(1) == run_pooling(3)


def test_pooling_is_exact_for_large_int64():
    def run_pooling(library, x):
        functions = library.nn.functional
        return functions.max_pool2d_with_indices(x, 3, 2, 1), functions.avg_pool2d(x, 2, 1, 1, True, False)

    assert_matches_torch(
        run_pooling, np.random.default_rng(0).integers(-9, 9, (2, 5, 6)) + np.array([[[2**60]], [[-(2**60)]]])
    )


def test_max_pool_gives_no_gradient_for_window_without_elements():
    x = ctensor.ones(1, 2, 1, requires_grad=True)
    values, indices = F.max_pool2d_with_indices(x, (1, 2), 1, (0, 1), (1, 2))
    assert (values.flatten().tolist(), indices.flatten().tolist()) == ([-np.inf] * 2, [-1] * 2)
    assert not ctensor.autograd.grad(values.sum(), x)[0].any()


def test_max_pool_backward_skips_overwritten_indices():
    x = ctensor.ones(1, 4, requires_grad=True)
    values, indices = F.max_pool1d_with_indices(x, 2)
    indices.data[0, 0] = 1 << 40
    assert ctensor.autograd.grad(values.sum(), x)[0].tolist() == [[0, 0, 1, 0]]


def test_lp_pool_gradient_is_zero_where_window_is():
    x = ctensor.tensor([[0.0, 0, 3, 4]], requires_grad=True)
    np.testing.assert_allclose(ctensor.autograd.grad(F.lp_pool1d(x, 2, 2).sum(), x)[0], [[0, 0, 0.6, 0.8]], 1e-6)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("F.max_pool2d(x, 0)", "kernel_size must be positive"),
        ("F.max_pool2d(x, 2.0)", "kernel_size must be an int"),
        ("F.max_pool2d(x, (2, 2, 2))", "kernel_size must be one int or 2 ints"),
        ("F.max_pool2d(x, 2, 0)", "stride must be positive"),
        ("F.max_pool2d(x, 2, dilation=0)", "dilation must be positive"),
        ("F.max_pool2d(x, 2, 1, 2)", "padding must be at most half"),
        ("F.max_pool2d(x, 5)", "Output size is too small"),
        ("F.max_pool1d(x, 2)", "input must have 2 or 3 dimensions"),
        ("F.max_pool2d(x[:, :0], 2)", "at least one channel"),
        ("F.max_pool2d(x.bool(), 2)", "dtype"),
        ("F.avg_pool2d(x.int(), 2)", "dtype"),
        ("F.avg_pool2d(x, 2, divisor_override=0)", "divisor_override must be nonzero"),
        ("F.adaptive_avg_pool2d(x, -1)", "output_size must be non-negative"),
        ("F.adaptive_avg_pool2d(x, (2,))", "output_size must be"),
        ("F.adaptive_max_pool2d(x[..., :0], 2)", "non-empty spatial dimensions"),
        ("F.fractional_max_pool2d(x, 2)", "one of output_size and output_ratio"),
        ("F.fractional_max_pool2d(x, 2, 4)", r"output_size=\(4, 4\)"),
        ("F.fractional_max_pool2d(x, 2, 2, _random_samples=x[0])", "_random_samples must have"),
        ("F.max_unpool2d(x, x.int(), 2)", "indices must be int64"),
        ("F.max_unpool2d(x, x.long() * 64, 2)", "64"),
        ("F.max_unpool2d(x, -x.long(), 2)", "-1"),
        ("F.max_unpool2d(x, x.long(), 2, output_size=(8, 10))", "output_size must differ"),
        ("nn.FractionalMaxPool2d(2, output_ratio=1.5)", "output_ratio must be between"),
    ],
)
def test_pooling_rejects_invalid_arguments(expression, message):
    assert_both_raise(lambda T: eval(expression, {"nn": T.nn, "F": T.nn.functional, "x": T.ones(2, 3, 4, 4)}), message)
