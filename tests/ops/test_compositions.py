"""Edge cases of composite operators that their OpInfo samples do not cover."""

import math

import numpy as np
import pytest

import ctensor
from tests.support.reference import assert_both_raise, assert_matches_torch

VECTOR, MATRIX = np.array([3.0, 1, 2, 1], np.float32), np.arange(6, dtype=np.float32).reshape(2, 3)
SPECIAL_VALUES = np.array([1, math.nan, -math.inf, math.nan, math.inf, 0], np.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda library, vector, matrix, special_values: (
            vector.tensor_split(sections=2),
            vector.tensor_split(indices=[1]),
        ),
        lambda library, vector, matrix, special_values: library.tensor_split(
            vector, tensor_indices_or_sections=library.tensor([1, 0])
        ),
        lambda library, vector, matrix, special_values: (
            matrix.vsplit(sections=2),
            matrix.hsplit(indices=[1]),
            matrix.hsplit(1, 2),
        ),
        lambda library, vector, matrix, special_values: library.repeat_interleave(repeats=library.tensor([1, 2])),
        lambda library, vector, matrix, special_values: (
            library.isin(vector, test_element=1),
            library.isin(element=1, test_elements=vector),
            library.isin(special_values, special_values),
        ),
        lambda library, vector, matrix, special_values: (
            library.block_diag(),
            matrix.T.tril().view(-1),
            matrix.triu(-(2**63)),
        ),
        lambda library, vector, matrix, special_values: library.tril_indices(10**5, 10**12, 2 - 10**5),
        lambda library, vector, matrix, special_values: library.triu_indices(10**5, 10**12, 10**12 - 2),
        lambda library, vector, matrix, special_values: special_values.nan_to_num(-0.0).signbit(),
        lambda library, vector, matrix, special_values: (
            vector.double().float_power_(2),
            library.float_power(2, vector),
        ),
        lambda library, vector, matrix, special_values: vector.scatter_reduce(0, library.tensor([1, 0]), vector, "max"),
        lambda library, vector, matrix, special_values: (
            library.tensor([1e20]).histc(3),
            special_values.histc(3, -1, 1),
        ),
        lambda library, vector, matrix, special_values: (
            special_values.unique(return_counts=True),
            special_values.nanmedian(0),
            special_values.median(),
            special_values.nanquantile(0.4),
        ),
        lambda library, vector, matrix, special_values: (
            vector[0].quantile(0.5, 0, True),
            vector[0].median(0),
            vector[0].mode(),
            vector[:0].unique(),
            vector[:0].diff(),
        ),
    ],
)
def test_edge_cases_match_pytorch(function):
    assert_matches_torch(function, VECTOR, MATRIX, SPECIAL_VALUES)


@pytest.mark.parametrize(
    "function",
    [
        lambda library: library.hstack([]),
        lambda library: library.vstack(library.ones(2)),
        lambda library: library.cartesian_prod([library.ones(2)]),
        lambda library: library.block_diag(1),
        lambda library: library.ones(4).tensor_split(library.tensor(2.0)),
        lambda library: library.ones(4).tensor_split(2, sections=2),
        lambda library: library.ones(4).rot90(),
        lambda library: library.ones(()).repeat_interleave(2, 3),
        lambda library: library.ones(2).repeat_interleave(library.tensor([[2]])),
        lambda library: library.repeat_interleave(library.tensor([1]), dim=3),
        lambda library: library.float_power(2, 2),
        lambda library: library.ones(2).float_power_(2),
        lambda library: library.ones(2).index_copy(0, library.tensor([2]), library.ones(1)),
        lambda library: library.ones(2).index_copy(0, library.tensor([0]), library.ones(2)),
        lambda library: library.ones(2).index_reduce(0, library.tensor([0]), library.ones(1), "sum"),
        lambda library: library.ones(2).index_reduce(0, library.tensor([2]), library.ones(1), "prod"),
        lambda library: library.ones(2).index_fill(0, library.ones(1), 1),
        lambda library: library.ones(2).index_fill(0, library.tensor([0]), [1]),
        lambda library: library.ones(2).bool().scatter_reduce(0, library.tensor([0]), library.ones(1).bool(), "mean"),
        lambda library: library.tensor([2**63 - 1]).bincount(),
        lambda library: library.tensor([1]).bincount(minlength=1.5),
        lambda library: library.ones(2).median(keepdim=True),
        lambda library: library.ones(()).quantile(0.5, 4),
        lambda library: library.trapezoid(library.ones(2), library.ones(2), dx=1),
        lambda library: library.trapezoid(library.ones(2), library.ones(2).bool()),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_composite_operators_reject_invalid_arguments(function):
    assert_both_raise(function)


def test_tril_indices_and_triu_indices_match_numpy():
    for rows, columns, offset in np.random.default_rng(0).integers([0, 0, -7], [6, 6, 8], (100, 3)).tolist():
        for name in ("tril_indices", "triu_indices"):
            expected = getattr(np, name)(rows, offset, columns)
            np.testing.assert_array_equal(getattr(ctensor, name)(rows, columns, offset), expected)


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16])
def test_reduced_precision_scatter_accumulates_in_float32(dtype):
    target, index, ones = ctensor.zeros(1, dtype), ctensor.zeros(4096).long(), ctensor.ones(4096, dtype)
    assert target.scatter_add(0, index, ones).item() == 4096
    assert target.scatter_reduce(0, index, ones * 1024, "mean", include_self=False).item() == 1024


@pytest.mark.parametrize(("dtype", "max_value"), [(ctensor.float32, 3e38), (ctensor.float64, 1e308)])
def test_histc_does_not_overflow_for_a_huge_range(dtype, max_value):
    assert (ctensor.tensor([-1, -0.4, 0.1, 0.2, 1], dtype) * max_value).histc(4).tolist() == [1, 1, 2, 1]


def test_trapezoid_does_not_wrap():
    assert ctensor.trapezoid(ctensor.tensor([240, 80, 160, 80], ctensor.uint8)).item() == 400


def test_take_does_not_copy_its_input():
    expanded_tensor = ctensor.arange(3).expand(10**12, 3)
    assert expanded_tensor.take(ctensor.tensor([-1, 4])).tolist() == [2, 1]
    with pytest.raises(IndexError, match="out of bounds"):
        expanded_tensor.take(ctensor.tensor(3 * 10**12))
