"""Scans and searches that read narrow dtypes without converting them whole, compared with the CPU."""

import numpy as np
import pytest

import ctensor
from tests.support.reference import make_random_array, make_tensor, to_numpy


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16"])
def test_narrow_scan_matches_cpu(dtype):
    tensor = make_tensor(ctensor, make_random_array(np.random.default_rng(0), (3, 700), dtype))
    for function in (lambda x: x.cumsum(1, dtype=x.dtype), lambda x: x.cumsum(0), lambda x: x.cummax(1).indices):
        np.testing.assert_allclose(to_numpy(function(tensor.cuda())), to_numpy(function(tensor)), rtol=1e-3)


@pytest.mark.parametrize("dtype", [ctensor.uint8, ctensor.float16], ids=str)
def test_searchsorted_of_scalar_matches_cpu(dtype):
    sequence = ctensor.linspace(0, 250, 100_000).to(dtype)
    for scalar in (7, 100.5, 300):
        assert ctensor.searchsorted(sequence.cuda(), scalar).item() == ctensor.searchsorted(sequence, scalar).item()
