"""The depthwise convolution kernels of the CPU."""

import math

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from tests.support.convolution import check_random_convolution
from tests.support.reference import FLOAT_DTYPES

pytestmark = pytest.mark.each_instruction_set


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize(
    ("groups", "multiplier", "max_sizes"),
    [(1, 1, (9000, 150, 20)), (3, 2, (300, 40, 9)), (19, 1, (40, 40, 6)), (80, 1, (9, 20, 4))],
)
def test_depthwise_convolution_is_exact(groups, multiplier, max_sizes, dtype):
    for seed in range(20 if dtype == "float32" else 4):
        check_random_convolution(seed + groups, dtype, groups, 1, multiplier, max_sizes)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize(
    ("groups", "in_channels", "out_channels"),
    [(20, 2, 2), (13, 3, 3), (16, 4, 4), (3, 7, 7), (9, 1, 5), (11, 8, 1), (5, 7, 2), (2, 3, 6)],
)
def test_channels_last_convolution_with_narrow_groups_is_exact(groups, in_channels, out_channels, dtype):
    for seed in range(groups, groups + (4 if dtype == "float32" else 1)):
        check_random_convolution(
            seed, dtype, groups, in_channels, out_channels, (9, 30, 5), channels_last_probability=1
        )


@pytest.mark.parametrize("memory_format", [ctensor.contiguous_format, ctensor.channels_last])
@pytest.mark.parametrize(("value", "groups"), [(math.inf, 16), (math.nan, 16), (math.inf, 4)])
def test_depthwise_non_finite_input_reaches_only_its_own_terms(value, groups, memory_format):
    array = np.ones((2, 16, 10, 11), np.float32)
    array[1, 3, -1, -1] = array[0, 5, 0, -1] = value

    def run_convolution(library, input):
        weight = library.ones(16, 16 // groups, 3, 3, dtype=input.dtype, requires_grad=True)
        output = library.conv2d(input, weight, groups=groups)
        return output.detach().numpy(), library.autograd.grad(output.sum(), weight)[0].numpy()

    actual = run_convolution(ctensor, ctensor.tensor(array).contiguous(memory_format=memory_format))
    np.testing.assert_equal(actual, run_convolution(torch, torch.tensor(array).double()))


@pytest.mark.parametrize("memory_format", [ctensor.contiguous_format, ctensor.channels_last])
def test_depthwise_bits_do_not_depend_on_thread_count(memory_format):
    input = ctensor.randn(3, 20, 45, 70).contiguous(memory_format=memory_format)
    leaves = [tensor.requires_grad_() for tensor in (input, ctensor.randn(20, 1, 3, 5), ctensor.randn(20))]
    results = []
    for thread_count in (1, 3):
        ctensor.set_num_threads(thread_count)
        output = F.conv2d(*leaves, padding=1, groups=20)
        results.append([output, *ctensor.autograd.grad(output, leaves, output.detach())])
    assert all(map(ctensor.equal, *results))


def test_depthwise_weight_grad_of_long_input_is_accurate():
    input, grad = ctensor.full((1, 1, 1 << 21), 0.1), ctensor.ones(1, 1, (1 << 21) - 1)
    actual = ctensor.nn.grad.conv1d_weight(input, (1, 1, 2), grad)
    np.testing.assert_allclose(actual.numpy(), 0.1 * grad.numel(), rtol=2e-5)


def test_depthwise_convolution_accepts_huge_padding_and_dilation():
    input, weight, size = ctensor.rand(1, 2, 5), ctensor.rand(2, 1, 3), 1 << 30
    assert ctensor.equal(F.conv1d(input, weight, None, 1, size, size, 2), input * weight[:, :, 1])
    assert F.conv1d(input, weight, None, size, size, 1, 2)[..., ::2].tolist() == [[[0, 0], [0, 0]]]
