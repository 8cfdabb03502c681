"""repr and format, against PyTorch's."""

import numpy as np
import pytest
import torch

import ctensor
from tests.support.reference import ALL_DTYPES, make_random_array, make_tensor

PRINT_OPTION_VALUES = {
    "precision": [0, 1, 2, 8],
    "threshold": [0, 5, 50, float("inf")],
    "edgeitems": [0, 1, 2, 4],
    "linewidth": [1, 20, 45, 200],
    "sci_mode": [True, False],
    "profile": ["short", "full"],
}


def assert_same_text(function):
    """Compare texts. ctensor's dtype names are two characters longer, so a line may wrap where PyTorch's does not."""
    actual, expected = function(ctensor).replace("ctensor.", "torch."), function(torch)
    if "dtype=" in expected:
        actual, expected = (
            (head.rstrip(), tail.split())
            for head, _, tail in (actual.partition("dtype="), expected.partition("dtype="))
        )
    assert actual == expected


def make_random_values(rng):
    dtype = str(rng.choice([*ALL_DTYPES, *["float32", "float64"] * 5]))
    values = make_random_array(
        rng, tuple(rng.choice([0, 1, 2, 3, 7, 12], rng.integers(4), p=[0.05, *[0.19] * 5])), dtype
    )
    if "float" in dtype or "complex" in dtype:
        scaled_values = values.astype(np.complex128 if "complex" in dtype else np.float64) * 10.0 ** rng.choice(
            [0, 0, -5, 2, 9]
        )
        scaled_values = np.array(scaled_values.round() if rng.random() < 0.3 else scaled_values)
        scaled_values[rng.random(scaled_values.shape) < rng.choice([0, 0, 0.2, 1])] = rng.choice(
            [0, -0.0, np.nan, np.inf, -np.inf]
        )
        with np.errstate(over="ignore"):
            values = scaled_values.astype(values.dtype)
    return values


@pytest.mark.parametrize("seed", range(10))
def test_repr_matches_pytorch_with_random_options(seed):
    rng = np.random.default_rng(seed)
    for _ in range(80):
        values = make_random_values(rng)
        options = {
            name: choices[rng.integers(len(choices))]
            for name, choices in PRINT_OPTION_VALUES.items()
            if rng.random() < 0.25
        }
        for library in (ctensor, torch):
            library.set_printoptions(**{"profile": "default"} | options)
        assert_same_text(lambda library, values=values: repr(make_tensor(library, values)))


@pytest.mark.parametrize(
    "code",
    [
        "arange(2000)", "arange(4000.0).view(2, 50, 40).mT", "ones(1).expand(10**6, 10**6)", "ones([1] * 63 + [2000])",
        "ones(2, requires_grad=True)", "ones(30, requires_grad=True).sin()", "ones(2, requires_grad=True) * 2",
        "empty(0, 3, dtype=int64)", "tensor([-2**63, 2**63 - 1])", "tensor([1e-320, 1e308], dtype=float64)",
        "(set_default_dtype(float64), ones(1), ones(1).float(), tensor(1j), tensor(1j).cfloat())",
        "(set_printoptions(edgeitems=0, threshold=1), ones(3), ones(2, 2))", "ones(2, 2).max(0)",
        "type('Sub', (Tensor,), {})([[1, 2], [3, 4]])", "format(type('Sub', (Tensor,), {})([1])[0])",
        "f'{tensor(1.5):.2f} {tensor(3):03d} {ones(2)} {tensor(True)}'", "arange(2).storage()",
        "ones(1).untyped_storage()",
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_str_matches_pytorch(code):
    assert_same_text(lambda library: str(eval(code, dict(vars(library)))))


def test_repr_supports_negative_strides():
    assert repr(ctensor.arange(2000)[::-1]) == repr(torch.arange(2000).flip(0))


@pytest.mark.parametrize("options", [{"precision": -1}, {"precision": "2"}, {"edgeitems": 1.5}, {"profile": "long"}])
def test_invalid_print_options_leave_state_unchanged(options):
    with pytest.raises((TypeError, ValueError)):
        ctensor.set_printoptions(linewidth=1, **options)
    assert repr(ctensor.tensor([0.5, 1])) == "tensor([0.5000, 1.0000])"
