"""Copies, concatenation and index generation at boundary sizes."""

import numpy as np
import pytest

import ctensor
from tests.ops.helpers import BOUNDARY_LENGTHS
from tests.support.reference import (
    assert_both_raise,
    assert_matches_torch,
    make_random_array,
)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "complex128"])
@pytest.mark.each_instruction_set
def test_copy_of_short_rows_matches_numpy(dtype):
    for width in BOUNDARY_LENGTHS:
        x = make_random_array(np.random.default_rng(width), (5, width + 3), dtype)
        target = ctensor.zeros(5, width + 5, dtype=getattr(ctensor, dtype))
        target[:, 2:-3] = ctensor.tensor(x)[:, 1:-2]
        np.testing.assert_array_equal(target.numpy(), np.pad(x[:, 1:-2], ((0, 0), (2, 3))))


@pytest.mark.parametrize("name", ["tril", "triu"])
@pytest.mark.each_instruction_set
def test_tril_and_triu_match_pytorch_for_any_shape(name):
    for shape in [(1, 1), (2, 9), (9, 2), (3, 5, 5), (0, 4), (4, 0), (0, 2, 2)]:
        for diagonal in (-(1 << 40), -9, -2, -1, 0, 1, 2, 8, 1 << 40):
            x = make_random_array(np.random.default_rng(5), shape)
            assert assert_matches_torch(
                lambda _, tensor, diagonal=diagonal: getattr(tensor.mT, name)(diagonal), x
            ).is_contiguous()


@pytest.mark.each_instruction_set
def test_nonzero_is_not_a_view_and_unravel_index_checks_empty_shape():
    assert ctensor.ones(3).nonzero()._base is None
    assert_matches_torch(lambda library, indices: library.unravel_index(indices, (2, 0)), np.zeros(0, np.int64))
    assert_both_raise(lambda library: library.unravel_index(library.tensor([3]), (2, 0)))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.each_instruction_set
def test_concatenate_preserves_strides_of_transposed_inputs(axis):
    x = np.arange(24.0).reshape(2, 3, 4).T
    actual, expected = np.concatenate([ctensor.from_numpy(x)] * 2, axis), np.concatenate([x, x], axis)
    assert actual.strides == expected.strides
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "complex64", "complex128"])
def test_permuted_copy_matches_numpy(dtype):
    """The sizes straddle those of the register blocks, and the limits of the table of offsets."""
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = rng.permutation([*rng.choice([2, 3, 4, 7, 8, 15, 16, 17, 33, 70], 2), *rng.integers(1, 6, 2)])
        x, order = make_random_array(rng, tuple(shape), dtype), rng.permutation(4).tolist()
        np.testing.assert_array_equal(ctensor.tensor(x).permute(order).contiguous().numpy(), x.transpose(order))
