"""Scans and statistics in float16 and bfloat16 compute in float32 and round once."""

import numpy as np
import pytest
import torch

import ctensor

OPERATIONS = {
    "cumsum": lambda library, x: x.cumsum(1),
    "cumprod": lambda library, x: x[:, :8].cumprod(1),
    "diff": lambda library, x: x.diff(4),
    "trapezoid": lambda library, x: library.trapezoid(x, dx=0.3),
    "long_trapezoid": lambda library, x: library.trapezoid(library.nn.functional.pad(x, (0, 40_000)), dx=0.3),
    "trapezoid_at_points": lambda library, x: library.trapezoid(x[:2], x[2:]),
    "cumulative_trapezoid": lambda library, x: library.cumulative_trapezoid(x, dx=0.3),
    "quantile": lambda library, x: x[:, :12].quantile(0.37, 1),  # 12 values are unlikely to have ties
    "var_mean": lambda library, x: library.stack(library.var_mean(x, 1)),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16], ids=str)
def test_result_and_gradient_are_rounded_once(name, dtype):
    tensor = ctensor.randn(4, 600).to(dtype).requires_grad_()
    reference = torch.tensor(tensor.tolist(), dtype=torch.float64, requires_grad=True)
    actual, expected = OPERATIONS[name](ctensor, tensor), OPERATIONS[name](torch, reference)
    grad = ctensor.randn(actual.shape).to(dtype)
    actual.backward(grad)
    expected.backward(torch.tensor(grad.tolist(), dtype=torch.float64))
    for rounded_tensor, exact_tensor in ((actual, expected), (tensor.grad, reference.grad)):
        assert rounded_tensor.dtype is dtype
        np.testing.assert_allclose(
            rounded_tensor.tolist(), exact_tensor.tolist(), rtol=0.51 * ctensor.finfo(dtype).eps, atol=2e-5
        )


def test_cumprod_gradient_is_finite_when_the_float16_result_overflows():
    tensor = ctensor.tensor([300, 300, 2**-6], dtype=ctensor.float16, requires_grad=True)
    tensor.cumprod(0).backward(ctensor.tensor([0, 0, 0.5], dtype=ctensor.float16))
    assert tensor.grad.equal(ctensor.tensor([150 / 64, 150 / 64, 45_000], dtype=ctensor.float16))


def test_trapezoid_does_not_overflow_in_float16():
    samples = ctensor.full((3,), 40_000, dtype=ctensor.float16)
    assert ctensor.trapezoid(samples, dx=0.25).item() == 20_000
    assert ctensor.cumulative_trapezoid(samples, dx=0.25).tolist() == [10_000, 20_000]
