"""Conversions between dtypes."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import ctensor
from tests.support.layouts import get_edge_values, make_random_shape, randomize_layout, wrap_array
from tests.support.reference import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    FLOAT_DTYPES,
    assert_matches_torch,
    make_random_array,
    to_numpy,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
REDUCED_DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual)[expected == 0], np.signbit(expected)[expected == 0])


@pytest.mark.parametrize("source_dtype", ALL_DTYPES)
def test_cast_matches_pytorch(source_dtype):
    for target_dtype in ALL_DTYPES:
        array = get_edge_values(source_dtype)
        if source_dtype in COMPLEX_DTYPES:
            array = array.astype(source_dtype)
            array.imag = array.real[::-1]
        if source_dtype in FLOAT_DTYPES + COMPLEX_DTYPES and "int" in target_dtype:  # overflow is platform-dependent
            array = array[(array.real > (-1 if target_dtype.startswith("u") else -100)) & (array.real < 100)]
        assert_matches_torch(
            lambda library, x, target_dtype=target_dtype: x.to(getattr(library, target_dtype)),
            np.tile(array, 3),
            tolerance=0,
        )


@pytest.mark.parametrize("source_dtype", ALL_DTYPES)
@pytest.mark.each_instruction_set
def test_cast_preserves_values_in_any_layout(source_dtype):
    rng = np.random.default_rng(ALL_DTYPES.index(source_dtype))
    for target_dtype, max_numel in itertools.product(ALL_DTYPES, (100, 30_000)):
        values = rng.integers(
            0, 2 if "bool" in (source_dtype, target_dtype) else 100, make_random_shape(rng, max_numel)
        )
        x, out = (
            wrap_array(randomize_layout(rng, values.astype(make_random_array(rng, 1, dtype).dtype)))
            for dtype in (source_dtype, target_dtype)
        )
        np.testing.assert_array_equal(to_numpy(x.to(out.dtype)), values)
        np.testing.assert_array_equal(to_numpy(out.zero_().copy_(x)), values)


@pytest.mark.parametrize("dtype_name", REDUCED_DTYPES)
@pytest.mark.each_instruction_set
def test_reduced_precision_upcast_is_exact(dtype_name):
    values = np.arange(1 << 16, dtype=np.uint16).view(REDUCED_DTYPES[dtype_name])
    for wide_dtype in ("float32", "float64"):
        assert_same_floats(wrap_array(values).to(getattr(ctensor, wide_dtype)).numpy(), values.astype(wide_dtype))
    assert_same_floats(np.array(wrap_array(values).tolist()), values.astype(float))


@pytest.mark.parametrize("dtype_name", REDUCED_DTYPES)
@pytest.mark.each_instruction_set
def test_downcast_rounds_ties_to_even(dtype_name):
    exact_bits = np.arange(1 << 16, dtype=np.uint16).view(REDUCED_DTYPES[dtype_name]).astype(np.float32).view(np.uint32)
    steps = np.diff(exact_bits.view(np.float32), append=np.float32(0))
    tie_bits = (exact_bits.view(np.float32) + steps / 2).view(np.uint32)
    overflow_bits = np.array([65519.996, 65520, 3.39e38, 3.4e38], np.float32).view(np.uint32)
    float_values = np.concatenate(
        [exact_bits, exact_bits + 1, tie_bits - 1, tie_bits, tie_bits + 1, overflow_bits]
    ).view(np.float32)
    expected = float_values.astype(REDUCED_DTYPES[dtype_name]).astype(np.float32)
    for source in (float_values, float_values.astype(np.float64)):
        assert_same_floats(wrap_array(source).to(getattr(ctensor, dtype_name)).float().numpy(), expected)


@pytest.mark.parametrize("source_dtype", ["float32", "float64"])
@pytest.mark.parametrize(("target_dtype", "expected"), [("int32", -(2**31)), ("int64", -(2**63)), ("uint64", 2**63)])
def test_out_of_range_float_casts_to_sign_bit(source_dtype, target_dtype, expected):
    out_of_range_values = ctensor.tensor(
        [np.nan, np.inf, -np.inf, 2.0**64, -1e30] * 13, dtype=getattr(ctensor, source_dtype)
    )
    assert out_of_range_values.to(getattr(ctensor, target_dtype)).tolist() == [expected] * 65


@pytest.mark.parametrize("source_dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("target_dtype", ["uint8", "int8", "int16", "int32", "int64"])
@pytest.mark.each_instruction_set
def test_cast_to_integer_truncates_a_large_value_at_any_index(source_dtype, target_dtype):
    limit = 2.0**62 if target_dtype == "int64" else 2.0**31
    for index in (0, 31, 32, 70, 99):
        values = ctensor.linspace(-300, 300, 100, dtype=getattr(ctensor, source_dtype))
        values[index], values[index - 1] = -limit, limit * 0.75
        expected = values.double().numpy().astype(np.int64).astype(target_dtype)
        np.testing.assert_array_equal(values.to(getattr(ctensor, target_dtype)).numpy(), expected)


def test_large_float_casts_exactly_to_wide_integer():
    for dtype, value in [("uint32", 2**32 - 256), ("int64", -(2**63)), ("uint64", 2**64 - 2**40)]:
        assert ctensor.full((19,), float(value)).to(getattr(ctensor, dtype)).tolist() == [value] * 19


def test_nonzero_bool_byte_is_true():
    bool_tensor = wrap_array(np.array([0, 1, 2, 128, 255] * 20, np.uint8).view(bool))
    expected = [0, 1, 1, 1, 1] * 20
    for dtype in ALL_DTYPES:
        assert bool_tensor.to(getattr(ctensor, dtype)).tolist() == expected
    assert (
        (bool_tensor & ctensor.tensor(True)).tolist()
        == (bool_tensor == 1).tolist()
        == (~~bool_tensor).tolist()
        == expected
    )
    assert bool_tensor.sum().item() == 80
