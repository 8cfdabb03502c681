"""ctensor.testing against torch.testing."""

import numpy as np
import pytest
import torch

import ctensor

NAN, INF = float("nan"), float("inf")


def make_coo(library, indices, values):
    return library.sparse_coo_tensor([indices], values, (3,), check_invariants=True)


PAIR_FACTORIES = [
    lambda library: (library.tensor([1.0, 2.0]), library.tensor([1.0, 2.000001])),
    lambda library: (library.tensor([[1.0, 2.0], [3.0, 0.5]]), library.tensor([[1.0, 2.5], [4.0, 0.25]])),
    lambda library: (library.tensor([1.0]).half(), library.tensor([1.001]).half()),
    lambda library: (library.tensor([1.0]).bfloat16(), library.tensor([1.01])),
    lambda library: (library.tensor([1.0]).double(), library.tensor([1.000001]).double()),
    lambda library: (library.tensor([1j]), library.tensor([1.000001j])),
    lambda library: (library.tensor([1j]), library.tensor([2j])),
    lambda library: (library.tensor([NAN, INF]), library.tensor([NAN, INF])),
    lambda library: (library.tensor([INF]), library.tensor([-INF])),
    lambda library: (library.tensor([1, 2]), library.tensor([1, 3])),
    lambda library: (library.tensor([2**62]), library.tensor([2**62 + 1])),
    lambda library: (library.tensor([1, 2]), library.tensor([1.0, 2.0])),
    lambda library: (library.tensor([True]), library.tensor([False])),
    lambda library: (library.tensor(1.0), library.tensor(2.0)),
    lambda library: (library.ones(2), library.ones(2, 1)),
    lambda library: (library.ones(0), library.ones(0)),
    lambda library: (library.ones(2, 2).t(), library.ones(2, 2, requires_grad=True)),
    lambda library: (library.ones(2), np.ones(2, "f")),
    lambda library: (library.ones(()), 1.0),
    lambda library: (library.ones(2), [1.0, 1.0]),
    lambda library: (np.ones(2), np.ones(2) + 1e-9),
    lambda library: (np.float32(1), np.float32(1.000001)),
    lambda library: (1, 1.0),
    lambda library: (1.0, 1.0 + 1e-9),
    lambda library: (1.0, 1.1),
    lambda library: (True, False),
    lambda library: (None, None),
    lambda library: (None, 1),
    lambda library: ("a", "a"),
    lambda library: ([1, {"a": library.ones(1)}], (1, {"a": library.ones(1)})),
    lambda library: ([1, {"a": library.ones(1)}], [1, {"a": library.zeros(1)}]),
    lambda library: ([1], [1, 2]),
    lambda library: ({"a": 1}, {"b": 1}),
    lambda library: (library.ones(1).as_subclass(type("Subclass", (library.Tensor,), {})), library.ones(1)),
    lambda library: (make_coo(library, [1, 0, 1], [1.0, 2.0, 3.0]).coalesce(), make_coo(library, [0, 1], [2.0, 4.0])),
    lambda library: (make_coo(library, [0, 1], [2.0, 5.0]), make_coo(library, [0, 1], [2.0, 4.0])),
    lambda library: (make_coo(library, [0, 2], [2.0, 4.0]), make_coo(library, [0, 1], [2.0, 4.0])),
    lambda library: (make_coo(library, [0, 1], [2.0, 0.0]), make_coo(library, [0], [2.0])),
    lambda library: (make_coo(library, [0], [NAN]), make_coo(library, [0], [NAN])),
    lambda library: (make_coo(library, [0], [2.0]), library.tensor([2.0, 0, 0])),
]
OPTION_CASES = [
    {}, {"equal_nan": True}, {"check_dtype": False}, {"check_layout": False}, {"check_stride": True},
    {"allow_subclasses": False}, {"rtol": 0.5, "atol": 0}, {"rtol": 0, "atol": 0},
]  # fmt: skip


def get_raised_error(library, make_pair, options):
    try:
        library.testing.assert_close(*make_pair(library), **options)
    except (AssertionError, TypeError, ValueError) as error:
        return error


@pytest.mark.parametrize("make_pair", PAIR_FACTORIES)
def test_assert_close_raises_like_pytorch(make_pair):
    actual, expected = (
        [type(get_raised_error(library, make_pair, options)) for options in OPTION_CASES]
        for library in (ctensor, torch)
    )
    assert actual == expected


def test_assert_close_requires_both_tolerances():
    assert [type(get_raised_error(library, PAIR_FACTORIES[0], {"rtol": 1})) for library in (ctensor, torch)] == [
        ValueError
    ] * 2


def test_assert_close_coalesces_sparse_tensors():
    assert (
        get_raised_error(
            ctensor,
            lambda library: (make_coo(library, [1, 0, 1], [1.0, 2.0, 3.0]), make_coo(library, [0, 1], [2.0, 4.0])),
            {},
        )
        is None
    )


def test_assert_close_message_matches_pytorch():
    for options in ({}, {"msg": "custom message"}, {"msg": str.upper}):
        assert str(get_raised_error(ctensor, PAIR_FACTORIES[1], options)) == str(
            get_raised_error(torch, PAIR_FACTORIES[1], options)
        )
    assert str(get_raised_error(ctensor, lambda library: ([{"a": 1}], [{"a": 2}]), {})).endswith("item [0]['a']")
