"""Run the same code on ctensor and on PyTorch, and compare."""

import ml_dtypes
import numpy as np
import pytest
import torch

import ctensor

INTEGER_DTYPES = ["uint8", "int8", "int16", "int32", "int64"]
FLOAT_DTYPES = ["float16", "bfloat16", "float32", "float64"]
COMPLEX_DTYPES = ["complex64", "complex128"]
TORCH_DTYPES = ["bool", *INTEGER_DTYPES, *FLOAT_DTYPES, *COMPLEX_DTYPES]  # PyTorch has most operators for these
ALL_DTYPES = [*TORCH_DTYPES, "uint16", "uint32", "uint64"]
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "complex64": 1e-5}


def get_dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def make_random_array(rng, shape, dtype="float32"):
    """Return a random ndarray with values of both signs, small enough for any dtype."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if "int" in dtype:
        return np.asarray(rng.integers(0 if dtype.startswith("u") else -9, 10, shape)).astype(dtype)
    values = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype in COMPLEX_DTYPES else 0)
    return np.asarray(values).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def make_normal_array(*shape):
    """Return float32 standard normal samples, which are the same in every call."""
    return make_random_array(np.random.default_rng(0), shape)


def make_tensor(library, array):
    """Return a tensor of `library` with a copy of the values of `array`."""
    if array.dtype == ml_dtypes.bfloat16:
        return library.tensor(array.astype(np.float32)).bfloat16()
    return library.tensor(array.copy())


def to_numpy(tensor):
    """Return the values of either library's tensor as an ndarray."""
    return (tensor.detach().float() if get_dtype_name(tensor) == "bfloat16" else tensor).numpy(force=True)


def assert_results_close(actual, expected, tolerance=None):
    """Compare a ctensor result with either library's: a tensor, a sequence of results, or a plain value."""
    if isinstance(expected, torch.Tensor | ctensor.Tensor):
        assert isinstance(actual, ctensor.Tensor)
        assert (get_dtype_name(actual), tuple(actual.shape)) == (get_dtype_name(expected), tuple(expected.shape))
        if expected.dtype.is_floating_point or expected.dtype.is_complex:
            tolerance = TOLERANCES.get(get_dtype_name(expected), 1e-10) if tolerance is None else tolerance
            np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(to_numpy(actual), to_numpy(expected))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_results_close(*pair, tolerance)
    else:
        assert type(actual) is type(expected)
        assert actual == expected or (actual != actual and expected != expected)


def assert_matches_torch(function, *arrays, tolerance=None):
    """Assert that `function(library, *tensors)` gives the same result in both libraries, and return ctensor's."""
    expected = function(torch, *(make_tensor(torch, array) for array in arrays))
    actual = function(ctensor, *(make_tensor(ctensor, array) for array in arrays))
    assert_results_close(actual, expected, tolerance)
    return actual


def assert_both_raise(function, match=None):
    """Assert that `function(library)` raises the same built-in exception type in both libraries."""
    with pytest.raises(Exception) as exception_info:
        function(torch)
    error_type = next(cls for cls in exception_info.type.__mro__ if cls.__module__ == "builtins")
    with pytest.raises(RuntimeError if error_type is NotImplementedError else error_type, match=match):
        function(ctensor)
