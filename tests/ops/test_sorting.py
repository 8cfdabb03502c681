"""Sorting and selection at the sizes where they switch algorithms."""

import numpy as np
import pytest
import torch

import ctensor
from tests.ops.helpers import BOUNDARY_LENGTHS
from tests.support.processes import get_python_output
from tests.support.reference import (
    INTEGER_DTYPES,
    assert_results_close,
    make_random_array,
)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float16", "float32", "float64"])
@pytest.mark.each_instruction_set
def test_selection_matches_stable_sort(dtype):
    rng = np.random.default_rng(1)
    extreme_values = (
        [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype in INTEGER_DTYPES else [-np.inf, np.inf, np.nan]
    )
    for length in BOUNDARY_LENGTHS:
        x = make_random_array(rng, (int(rng.choice([2, 8, 37])), length), dtype).round()
        x[rng.random(x.shape) < 0.4] = extreme_values[length % len(extreme_values)]
        for largest in (False, True):
            expected = torch.tensor(x).sort(dim=1, descending=largest, stable=True)
            assert_results_close(ctensor.tensor(x).sort(1, largest), expected)
            for k in {1, min(2, length), min(9, length)}:
                assert_results_close(ctensor.tensor(x).topk(k, 1, largest), [output[:, :k] for output in expected])
        median_indices = torch.tensor(x).sort(dim=1, stable=True).indices[:, length // 2]
        assert_results_close(ctensor.tensor(x).kthvalue(length // 2 + 1, 1).indices, median_indices)


@pytest.mark.parametrize("shape", [(33,), (600_001,), (3, 200_001), (1, 9_000_000)])
def test_sort_without_indices_matches_numpy(shape):
    x = np.random.default_rng(2).standard_normal(shape, np.float32).round(2)
    x.flat[::97] = np.nan
    tensor = ctensor.tensor(x)
    np.testing.assert_array_equal(np.sort(tensor), np.sort(x))
    np.testing.assert_array_equal(tensor.unique().numpy(), np.unique(x, equal_nan=False))
    np.testing.assert_array_equal(tensor.numpy(), x)


@pytest.mark.each_instruction_set
def test_sort_succeeds_during_interpreter_shutdown():
    script = "import atexit, ctensor; atexit.register(lambda: print(len(ctensor.arange(6e5).flip(0).unique())))"
    assert get_python_output(script) == "600000"


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("length", [130, 3000, 70_000])
def test_kthvalue_finds_any_rank_among_extreme_and_repeated_keys(dtype, length):
    rng = np.random.default_rng(length)
    random_bits = np.frombuffer(rng.bytes(8 * length), dtype)[:length]
    for values in random_bits, rng.choice(random_bits[:5], length), rng.geometric(0.01, length).astype(dtype):
        values = np.where(values == values, values, 0)
        order = np.argsort(values, kind="stable")
        for rank in 0, length - 1, *rng.integers(length, size=6).tolist():
            assert ctensor.from_numpy(values).kthvalue(rank + 1).indices.item() == order[rank]
