"""Reduction kernels at the sizes where they switch algorithms."""

import numpy as np
import pytest
import torch

import ctensor
from tests.ops.helpers import BOUNDARY_LENGTHS
from tests.support.reference import (
    FLOAT_DTYPES,
    assert_matches_torch,
    make_random_array,
)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64", "float32", "float64"])
@pytest.mark.each_instruction_set
def test_row_reductions_match_pytorch_at_boundary_lengths(dtype):
    rng = np.random.default_rng(0)
    for length in BOUNDARY_LENGTHS:
        x = make_random_array(rng, (int(rng.choice([1, 3, 33, 70])), length), dtype)
        assert_matches_torch(
            lambda _, tensor: (
                tensor.sum(1),
                tensor.amax(1),
                tensor.amin(1),
                tensor.all(1),
                tensor.any(1),
                tensor.count_nonzero(1),
            ),
            x,
            tolerance=1e-4,
        )
        assert_matches_torch(lambda _, tensor: (tensor.max(1), tensor.min(1)), x)
        if dtype in FLOAT_DTYPES:
            assert_matches_torch(
                lambda _, tensor: (
                    tensor.var(1, correction=0),
                    tensor.norm(2, 1),
                    tensor.softmax(1),
                    tensor.log_softmax(1),
                ),
                x,
            )
            x[rng.random(x.shape) < 0.1] = np.nan
            assert_matches_torch(
                lambda _, tensor: (
                    tensor.nansum(1),
                    tensor.nanmean(1),
                    tensor.amax(1),
                    tensor.argmax(1),
                    tensor.argmin(1),
                ),
                x,
                tolerance=1e-4,
            )


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64", "complex128"])
@pytest.mark.parametrize("width", range(2, 9))
@pytest.mark.each_instruction_set
def test_column_reductions_of_narrow_rows_match_pytorch(width, dtype):
    for height in (15, 16, 17, 1024, 1041, 70_000):
        x = make_random_array(np.random.default_rng(height), (height, width), dtype)
        assert_matches_torch(lambda _, tensor: tensor.sum(0), x, tolerance=1e-3)
        if dtype != "complex128":
            assert_matches_torch(lambda _, tensor: (tensor.amax(0), tensor.argmin(0)), x)
        if dtype in FLOAT_DTYPES:
            assert_matches_torch(
                lambda _, tensor: (tensor.mean(0), tensor.std(0), tensor.norm(2, 0)), x, tolerance=1e-4
            )


@pytest.mark.each_instruction_set
def test_cumprod_gradient_is_accurate_when_the_result_underflows():
    for x in (np.full(400, 0.5, np.float32), np.array([1e-30, 1e-30, 2], np.float32)):
        actual_tensor, reference = (
            ctensor.tensor(x, requires_grad=True),
            torch.tensor(x, dtype=torch.float64, requires_grad=True),
        )
        actual_tensor.cumprod(0)[1:].sum().backward()
        reference.cumprod(0)[1:].sum().backward()
        np.testing.assert_allclose(actual_tensor.grad.numpy(), reference.grad.numpy(), rtol=1e-5, atol=1e-40)


@pytest.mark.each_instruction_set
def test_any_and_all_short_circuit_at_any_index():
    for size in (5000, 300_000):
        for index in (0, 4096, size // 2, size - 1):
            x = np.zeros(size, np.float32)
            assert_matches_torch(lambda _, tensor: (tensor.any(), tensor.bool().amax(), (tensor == 0).all()), x)
            x[index] = 2
            assert_matches_torch(
                lambda _, tensor: (
                    tensor.any(),
                    tensor.bool().amax(),
                    (tensor == 0).all(),
                    tensor.view(4, -1).bool().any(1),
                ),
                x,
            )


@pytest.mark.parametrize("dtype", ["bool", "int64", "complex64"])
@pytest.mark.each_instruction_set
def test_l2_norm_rejects_dtype_without_kernel(dtype):
    with pytest.raises(NotImplementedError, match="floating-point dtype"):
        ctensor.ones(3, dtype=getattr(ctensor, dtype))._l2_norm(0, True)
