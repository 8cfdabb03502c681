"""Factories that create tensors from data, from a constant, and from evenly spaced values."""

import collections
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import torch

import ctensor
from tests.support.reference import ALL_DTYPES, TORCH_DTYPES, assert_both_raise, assert_results_close, get_dtype_name


def evaluate_code(library, code):
    return eval(code, vars(library) | {"np": np, "deque": collections.deque, "Fraction": Fraction})


def assert_matches_pytorch(code):
    actual, expected = evaluate_code(ctensor, code), evaluate_code(torch, code)
    assert_results_close(actual, expected)
    assert (actual.stride(), actual.requires_grad) == (expected.stride(), expected.requires_grad)


@pytest.mark.parametrize(
    "code",
    [
        "tensor(True)", "tensor([])", "tensor([[], []])", "tensor([1, 2.5, True])", "tensor([1j, 1])", "tensor([1e39])",
        "tensor([2**63, 1.0])", "tensor([2**63], dtype=uint64)", "tensor([0.1, np.float64(1)])",
        "tensor([np.float16(1), 2.0])", "tensor([np.uint8(1), np.int8(2)])", "tensor([np.ones(2), [1, 2]])",
        "tensor([ones(1), ones(1)])", "tensor(deque([(1, 2)]))", "tensor(bytearray(b'ab'))", "tensor(np.float64(2))",
        "tensor(np.ones((2, 3), order='F'))", "tensor([Fraction(1, 2)], dtype=float32)", "tensor([1j], dtype=bool)",
        "tensor([-1.7, 2.9], dtype=int8)", "tensor([1.0], requires_grad=True)", "tensor(ones(2, requires_grad=True))",
        "tensor([1], dtype=type(1.0))", "as_tensor(ones(2, requires_grad=True), dtype=float64)", "asarray([1, 2])",
        "tensor([np.longdouble(1)], dtype=float64)", "tensor([np.array([-128, 127])], dtype=int8)",
        "arange(2).new_tensor([1.5])", "zeros(())", "zeros(size=(2,))", "ones(np.int64(2), tensor(3))",
        "zeros(2, out=arange(3))", "full((2,), True)", "full((2,), 1j)", "full((2,), np.float64(2))",
        "full_like(arange(2), 2.5)", "arange(2).new_full((1, 2), 7)", "arange(2).new_ones(2, 3)",
        "zeros_like(ones(2, 3).t())", "ones_like(ones(2, 3, 4)[:, ::2].permute(2, 0, 1))",
        "zeros_like(ones(3).expand(2, 3))", "zeros_like(ones(2, 3).t(), memory_format=contiguous_format)",
        "empty(2, 3, 4, 5, memory_format=channels_last).zero_()", "empty_strided((2, 3), (1, 5)).zero_()",
        "arange(2).new_empty_strided((2, 3), (1, 2)).zero_()", "eye(0)", "eye(2, np.int64(3), dtype=bool)",
        "complex(ones(2), arange(3.0)[:, None])", "arange(0)", "arange(end=3)", "arange(1, 2, 0.1)", "arange(5, 0, -2)",
        "arange(0, 5, 1.5, dtype=int64)", "arange(0.5, 4, dtype=int32)", "arange(tensor(3.0))", "linspace(0, 1, 0)",
        "linspace(2, 3, 1)", "linspace(0, inf, 1)", "linspace(10, -10, 7, dtype=int8)", "linspace(0, 1j, 3)",
        "linspace(-1, 1, 8, requires_grad=True)", "logspace(0, 3, 4)", "logspace(0, 1j, 3)",
        "logspace(0, 15, 16, dtype=int64)", "logspace(50, 55, 6, 2, dtype=int64)", "logspace(0, 2, 5, dtype=int32)",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_factory_matches_pytorch(code):
    assert_matches_pytorch(code)


@pytest.mark.parametrize("dtype", TORCH_DTYPES)
def test_factories_support_every_dtype(dtype):
    for call_prefix in [
        "zeros(2, 3",
        "ones(2",
        "full((2,), 3",
        "eye(2, 3",
        "tensor([[0, 1], [2, 3]]",
        "ones_like(ones(2)",
    ]:
        assert_matches_pytorch(f"{call_prefix}, dtype={dtype})")


@pytest.mark.parametrize(
    "code",
    [
        "tensor([[1], [2, 3]])", "tensor([[1], 2])", "tensor([1, [2]])", "tensor('a')", "tensor(['a'])", "tensor(None)",
        "tensor([None])", "tensor([None], dtype=float32)", "tensor({1})", "tensor([2**63])", "tensor([ones(2)])",
        "tensor([128], dtype=int8)", "tensor([nan], dtype=int32)", "tensor([1j], dtype=float32)",
        "tensor([np.array([0, 128])], dtype=int8)", "tensor([np.array([0, nan])], dtype=int32)",
        "tensor(np.array([None]))", "tensor([1], requires_grad=True)", "tensor([1.0], requires_grad='no')",
        "tensor([1], memory_format=contiguous_format)", "zeros()", "zeros(-1)", "zeros(2.5)", "zeros(2**62, 4)",
        "zeros(2, color=1)", "zeros(2, dtype='float32')", "zeros(2, out=arange(2), dtype=float32)", "eye(-1)",
        "eye(2, 2.5)", "full((2,), 300, dtype=uint8)", "full((2,), 1e39)", "full((2,), 'a')", "arange(5, 1)",
        "arange(0, 3, 0)", "arange(inf)", "arange(3, dtype=bool)", "linspace(0, 1, -1)", "linspace(0, 1, 2.0)",
        "logspace(0, 1, 3, dtype=bool)", "complex(ones(1), ones(1).double())", "empty(2, memory_format=channels_last)",
    ],
)  # fmt: skip
def test_invalid_arguments_raise_as_in_pytorch(code):
    assert_both_raise(lambda library: evaluate_code(library, code))


@pytest.mark.parametrize(
    ("code", "error_type"),
    [
        ("tensor([[], [1]])", ValueError),
        ("arange(254, 258, dtype=uint8)", RuntimeError),
        ("zeros(2, out=ones(2), requires_grad=True)", RuntimeError),
        ("complex(ones(1).half(), ones(1).half())", RuntimeError),
    ],
)
def test_invalid_arguments_raise_where_pytorch_differs(code, error_type):
    with pytest.raises(error_type):
        evaluate_code(ctensor, code)


def test_mixed_lists_promote_as_in_pytorch():
    rng = random.Random(0)
    items = ["True", "3", "-7", "0.1", "np.int16(300)", "np.uint8(200)", "np.float64(0.1)", "np.float32(2.5)"]
    for _ in range(200):
        assert_matches_pytorch("tensor([[{}, {}], ({}, {})])".format(*rng.choices(items, k=4)))


def test_tensor_rejects_recursive_or_shrinking_list():
    class ListClearingFloat:
        def __float__(self):
            data.clear()
            return 1.0

    data = [1.0, ListClearingFloat(), 2.0]
    with pytest.raises(ValueError, match="ragged"):
        ctensor.tensor(data, dtype=ctensor.float32)
    data.append(data)
    with pytest.raises(ValueError, match="deep"):
        ctensor.tensor(data)


@pytest.mark.parametrize("dtype", [name for name in ALL_DTYPES if "int" in name])
def test_integer_ranges_are_exact(dtype):
    rng, limits, options = random.Random(0), np.iinfo(dtype), {"dtype": getattr(ctensor, dtype)}
    for _ in range(50):
        start, end = (rng.choice([limits.min, limits.max, rng.randint(limits.min, limits.max)]) for _ in range(2))
        steps = rng.randint(2, 20)
        expected = [int(start + Fraction((end - start) * i, steps - 1)) for i in range(steps)]
        assert ctensor.linspace(start, end, steps, **options).tolist() == expected
        step = (end - start) // steps or 1
        assert ctensor.arange(start, end, step, **options).tolist() == list(range(start, end, step))


def test_float_ranges_match_reference_and_have_exact_endpoints():
    rng = random.Random(0)
    for _ in range(100):
        start, length, dtype = rng.uniform(-9, 9), rng.uniform(-9, 9), rng.choice(["float16", "float32", "float64"])
        assert_matches_pytorch(f"arange({start}, {start + length}, {length / rng.uniform(1, 40)}, dtype={dtype})")
        actual = ctensor.linspace(start, start + length, 11, dtype=ctensor.float64).tolist()
        assert actual == pytest.approx(np.linspace(start, start + length, 11))
        assert (actual[0], actual[-1]) == (start, start + length)
    for expected in ([-1e308, 1e308], [-1e308, -5e307, 0, 5e307, 1e308]):
        assert ctensor.linspace(-1e308, 1e308, len(expected), dtype=ctensor.float64).tolist() == expected


@pytest.mark.parametrize(
    "call_prefix",
    ["zeros(2, 3", "randn((2, 3)", "full((2,), 1", "eye(2", "arange(3", "linspace(0, 1, 3", "tensor([1]", "randperm(3",
     "randint(5, (2,)", "ones_like(ones(2)", "ones(1).new_zeros(2"],
)  # fmt: skip
def test_factories_accept_trailing_device_and_dtype(call_prefix):
    for options in ["float64", "'cpu', float64", "float64, device('cpu')"]:
        assert get_dtype_name(evaluate_code(ctensor, f"{call_prefix}, {options})")) == "float64"
    with pytest.raises(RuntimeError, match="cuda:99"):
        evaluate_code(ctensor, f"{call_prefix}, 'cuda:99')")
    with pytest.raises(TypeError, match="more than one dtype"):
        evaluate_code(ctensor, f"{call_prefix}, float64, dtype=float32)")


def test_trailing_integer_is_not_parsed_as_device():
    assert ctensor.zeros(2, 0).shape == (2, 0)
    with pytest.raises(TypeError):
        ctensor.zeros((2, 3), 0)


def test_float32_linspace_rounds_its_step_like_pytorch():
    rng = np.random.default_rng(0)
    for start, end, steps in [(1, 0, 31), (0, 0.9, 10), *zip(*rng.normal(size=(2, 50)), range(2, 400, 8), strict=True)]:
        first, last = np.float32(start), np.float32(end)
        step, index = float((last - first) / np.float32(steps - 1)), np.arange(steps)
        expected = np.where(index < steps // 2, first + step * index, last - step * index[::-1]).astype(np.float32)
        np.testing.assert_array_equal(ctensor.linspace(start, end, steps).numpy(), expected, strict=True)
    np.testing.assert_array_equal(ctensor.linspace(-3e38, 3e38, 3).numpy(), np.float32([-3e38, 0, 3e38]))


def test_tensor_converts_exact_numbers_to_integers_without_rounding():
    values = [Decimal(2**60 + 1), Fraction(2**60 + 3), Decimal("-2.7")]
    assert ctensor.tensor(values, dtype=ctensor.int64).tolist() == [2**60 + 1, 2**60 + 3, -2]
