"""Products and convolutions that apply the operators after them, on every path of the CPU kernels."""

import math

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from tests.support.fusion import fuse_small_tensors, list_kernels

DTYPES = [ctensor.float32, ctensor.float64, ctensor.bfloat16]
MEMORY_FORMATS = [ctensor.contiguous_format, ctensor.channels_last]


def make_random_tensor(shape, dtype=ctensor.float32):
    generator = ctensor.Generator().manual_seed(sum(shape))
    return (4 * ctensor.randn(shape, generator=generator)).to(dtype)


def check_epilogue(compute_product):
    """Check a chain that overwrites the product, so that an element is wrong unless it is passed on exactly once."""
    product = compute_product()
    residual = ctensor.empty_like(product).copy_(make_random_tensor(product.shape))
    offsets = make_random_tensor([size if dim == 1 else 1 for dim, size in enumerate(product.shape)], product.dtype)

    def compute_chain():
        return (compute_product() * 3 + offsets).add_(residual)

    expected = compute_chain()
    with fuse_small_tensors():
        for thread_count in (1, 3):
            ctensor.set_num_threads(thread_count)
            ctensor.testing.assert_close(
                ctensor.compile(compute_chain)(), expected, rtol=0, atol=0, equal_nan=True, check_stride=True
            )
        assert ("+fused_" in list_kernels(ctensor.compile(compute_chain))[-1]) == product.is_floating_point()


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", [*DTYPES, ctensor.int32, ctensor.complex64], ids=str)
@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [
        pytest.param((), 20, 21, 22, id="one kernel call"),
        pytest.param((), 110, 1100, 30, id="blocks of columns"),
        pytest.param((), 150, 70, 530, id="passes over k"),
        pytest.param((), 21, 530, 270, id="transposed result"),
        pytest.param((), 3, 1100, 80, id="few rows"),
        pytest.param((), 700, 1, 90, id="one column"),
        pytest.param((2000,), 3, 2, 3, id="tiny matrices"),
        pytest.param((3, 40), 9, 17, 8, id="small matrices"),
        pytest.param((2,), 70, 90, 60, id="large matrices"),
    ],
)
def test_matmul_passes_each_element_to_epilogue_once(batch, m, n, k, dtype):
    left, weight = make_random_tensor((*batch, m, k), dtype), make_random_tensor((*batch[-1:], n, k), dtype)
    for right in (weight.mT, weight.mT.contiguous()):
        check_epilogue(lambda right=right: left @ right)


def test_linear_passes_each_element_to_epilogue_once():
    weight, bias = make_random_tensor((300, 280)), make_random_tensor((300,))
    for length in (1, 13, 200):
        input = make_random_tensor((2, length, 280))
        check_epilogue(lambda input=input: F.linear(input, weight, bias))


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("memory_format", MEMORY_FORMATS, ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("input_shape", "out_channels", "kernel_size", "options"),
    [
        pytest.param((2, 3, 41, 37), 40, 5, {"stride": 2, "padding": 2}, id="direct"),
        pytest.param((1, 80, 13, 9), 70, 3, {"stride": 2}, id="direct in chunks"),
        pytest.param((2, 6, 40, 41), 3, 3, {"padding": 1}, id="planar"),
        pytest.param((1, 20, 9, 300), 36, 2, {"stride": 3, "groups": 2}, id="phases without taps"),
        pytest.param((2, 24, 16, 17), 40, 1, {"groups": 2}, id="pointwise"),
        pytest.param((1, 96, 3, 3), 128, 3, {"padding": 1, "groups": 2}, id="few pixels"),
        pytest.param((2, 48, 35, 38), 40, 3, {"padding": 1}, id="winograd"),
        pytest.param((2, 3, 30, 31), 32, 4, {"stride": 2}, id="scatter"),
        pytest.param((2, 83, 45, 70), 83, 3, {"groups": 83, "padding": 1}, id="depthwise"),
        pytest.param((1, 320, 19, 20), 320, 3, {"groups": 320, "stride": 2}, id="strided depthwise"),
        pytest.param((2, 72, 20, 21), 72, 3, {"groups": 24}, id="narrow groups"),
    ],
)
def test_convolution_passes_each_element_to_epilogue_once(
    input_shape, out_channels, kernel_size, options, dtype, memory_format
):
    input = make_random_tensor(input_shape, dtype).contiguous(memory_format=memory_format)
    weight_shape = (out_channels, input_shape[1] // options.get("groups", 1), kernel_size, kernel_size)
    weight, bias = make_random_tensor(weight_shape, dtype), make_random_tensor((out_channels,), dtype)
    output = F.conv2d(input, weight, bias, **options)
    check_epilogue(lambda: F.conv2d(input, weight, bias, **options))
    check_epilogue(lambda: F.conv_transpose2d(output, weight, **options))


@pytest.mark.parametrize("ndim", [1, 3])
@pytest.mark.parametrize("groups", [1, 32])
def test_convolution_of_other_ranks_passes_each_element_to_epilogue_once(ndim, groups):
    input = make_random_tensor((2, 32, *([900] if ndim == 1 else [5, 18, 19])))
    weight = make_random_tensor((32, 32 // groups, *[3] * ndim))
    check_epilogue(lambda: getattr(F, f"conv{ndim}d")(input, weight, padding=1, groups=groups))


def test_winograd_passes_recomputed_elements_to_epilogue_once():
    input, weight = make_random_tensor((1, 64, 28, 28)), make_random_tensor((48, 64, 3, 3))
    input[0, 3, 5, 6], input[0, 9, 20, 21], input[0, :, 12:] = math.inf, 1e20, 0
    check_epilogue(lambda: F.conv2d(input, weight, padding=1))


def create_residual_block(library, arrays, dtype, memory_format):
    """Return a function of the input, and the tensors that have gradients."""
    weight, *parameters = [library.tensor(array) for array in arrays]
    weight = weight.to(dtype, memory_format=memory_format).requires_grad_()
    mean, variance, scale, shift = parameters
    functional = library.nn.functional

    def run_block(input):
        x = functional.batch_norm(functional.conv2d(input, weight, padding=1), mean, variance.abs(), scale, shift)
        x = functional.dropout(x, 0.5, training=False).contiguous(memory_format=memory_format).to(dtype)
        x += input
        return functional.relu(x, inplace=True)

    return run_block, [weight, scale.requires_grad_(), shift.requires_grad_()]


@pytest.mark.parametrize("memory_format", ["contiguous_format", "channels_last"])
def test_residual_block_is_one_launch_and_matches_pytorch(memory_format):
    rng = np.random.default_rng(0)
    image, *arrays = [rng.standard_normal(shape, np.float32) for shape in [(4, 24, 30, 31), (24, 24, 3, 3), *[24] * 4]]
    outcomes = []
    for library in (torch, ctensor):
        run_block, leaves = create_residual_block(library, arrays, library.float32, getattr(library, memory_format))
        input = library.tensor(image).contiguous(memory_format=getattr(library, memory_format))
        output = (ctensor.compile(run_block) if library is ctensor else run_block)(input)
        outcomes.append([output.detach(), *library.autograd.grad(output.square().sum(), leaves)])
    for expected, actual in zip(*outcomes, strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 0, 1e-4 * expected.abs().max().item())
    with ctensor.no_grad():
        *vector_kernels, kernel_name = list_kernels(ctensor.compile(run_block), input)
    assert kernel_name.startswith("convolution+fused_")
    assert set(vector_kernels) == {"pointwise.pointwise"}


@pytest.mark.parametrize("dtype", [*DTYPES, ctensor.float16], ids=str)
@pytest.mark.parametrize("shape", [(50, 6), (1, 6, 1, 1), (3, 6, 17), (2, 6, 3, 4, 5), (0, 6, 4)])
@pytest.mark.parametrize("has_parameters", [False, True])
def test_compiled_batch_norm_in_evaluation_mode_matches_eager(shape, dtype, has_parameters):
    input = make_random_tensor(shape, dtype) + 100
    mean, variance, weight, bias = (make_random_tensor((4, 12), dtype)[:, ::2] + 100).unbind()
    arguments = (input, mean, variance, *((weight, bias) if has_parameters else ()))
    with fuse_small_tensors():
        actual = ctensor.compile(F.batch_norm)(*arguments)
    tolerance = 400 * ctensor.finfo(ctensor.promote_types(dtype, ctensor.float32)).eps  # terms near 100 may cancel
    ctensor.testing.assert_close(
        actual, F.batch_norm(*arguments), rtol=2 * ctensor.finfo(dtype).eps, atol=tolerance, check_stride=True
    )


@pytest.mark.parametrize("uses_numpy", [False, True])
def test_compiled_model_reads_the_current_weights(uses_numpy):
    model = ctensor.nn.Sequential(ctensor.nn.Conv2d(16, 32, 3), ctensor.nn.BatchNorm2d(32), ctensor.nn.ReLU()).eval()
    input, compiled = make_random_tensor((2, 16, 40, 40)), ctensor.compile(model)
    tensors = [model[0].weight, model[1].running_mean, model[1].running_var, model[1].weight]
    aliases = [tensor.detach().numpy() if uses_numpy else tensor.data for tensor in tensors]
    with ctensor.no_grad():
        for alias in aliases:
            previous = compiled(input)
            alias += 1
            assert not compiled(input).equal(previous)
            ctensor.testing.assert_close(compiled(input), model(input), rtol=1e-4, atol=1e-3)
