"""View operators, compared with PyTorch and checked with extreme arguments."""

import random

import numpy as np
import pytest
import torch

import ctensor
from tests.support.reference import (
    assert_both_raise,
    assert_matches_torch,
    assert_results_close,
    make_random_array,
    make_tensor,
    to_numpy,
)

EXTREME_VALUES = [0, 1, -1, 2, 3, 2**31, 2**61, 2**62, -(2**62), 2**63 - 1, -(2**63)]


def generate_view_call(python_rng, shape, generate_int):
    """Return the name and random, often invalid, arguments of a view method."""

    def generate_dim():
        return (
            python_rng.randint(-len(shape) - 1, len(shape))
            if python_rng.random() < 0.2
            else python_rng.randrange(max(len(shape), 1))
        )

    def generate_ints(length):
        return [generate_int() for _ in range(length)]

    sizes = [
        *python_rng.sample(shape, python_rng.randint(0, len(shape))),
        python_rng.choice([-1, -1, 1, generate_int()]),
    ]
    python_rng.shuffle(sizes)
    ndim = python_rng.randint(0, 3)
    calls = {
        "view": (sizes,),
        "reshape": (sizes,),
        "permute": (python_rng.sample(range(len(shape)), len(shape)),),
        "transpose": (generate_dim(), generate_dim()),
        "t": (),
        "movedim": (generate_dim(), generate_dim()),
        "flatten": (generate_dim(), generate_dim()),
        "ravel": (),
        "unflatten": (generate_dim(), [generate_int(), -1]),
        "squeeze": python_rng.choice([(), (generate_dim(),), ((generate_dim(), generate_dim()),)]),
        "unsqueeze": (generate_dim(),),
        "expand": (
            generate_ints(python_rng.randint(0, 1)) + [python_rng.choice([n, -1, generate_int()]) for n in shape],
        ),
        "select": (generate_dim(), generate_int()),
        "narrow": (generate_dim(), generate_int(), generate_int()),
        "diagonal": (generate_int(), generate_dim(), generate_dim()),
        "unfold": (generate_dim(), generate_int(), generate_int()),
        "as_strided": (generate_ints(ndim), [abs(n) // 2 for n in generate_ints(ndim)], generate_int()),
        "split": (python_rng.choice([generate_int(), generate_ints(2)]), generate_dim()),
        "chunk": (generate_int(), generate_dim()),
        "unbind": (generate_dim(),),
    }
    return python_rng.choice(list(calls.items()))


def get_layout(x):
    strides = [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]
    return (strides, x.storage_offset(), x.is_contiguous()) if x.numel() else None


def check_view_chain(seed):
    python_rng = random.Random(seed)
    array = make_random_array(
        np.random.default_rng(seed),
        [python_rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 4, 6]) for _ in range(python_rng.randint(0, 4))],
    )
    actual, expected = leaves = [make_tensor(library, array).requires_grad_() for library in (ctensor, torch)]
    for _ in range(8):
        name, args = generate_view_call(python_rng, list(expected.shape), lambda: python_rng.randint(-2, 4))
        if name == "as_strided" and (expected is not leaves[1] or not expected.numel()):
            continue  # as_strided could read elements outside the view, which receive no gradient
        try:
            expected_result = getattr(expected, name)(*args)
        except (RuntimeError, IndexError, ValueError):
            with pytest.raises((RuntimeError, IndexError), match=name):
                getattr(actual, name)(*args)
            continue
        if not isinstance(expected_result, tuple) and min(expected_result.shape, default=0) < 0:
            continue  # PyTorch accepts a negative size for an empty tensor
        actual_result = getattr(actual, name)(*args)
        assert_results_close(actual_result, expected_result)
        if isinstance(expected_result, tuple):
            actual_result, expected_result = (
                (actual_result[-1], expected_result[-1]) if expected_result else (actual, expected)
            )
        actual, expected = actual_result, expected_result
        assert get_layout(actual) == get_layout(expected), (name, args)
    weights = make_random_array(np.random.default_rng(seed), expected.shape)
    actual.backward(make_tensor(ctensor, weights))
    expected.backward(make_tensor(torch, weights))
    assert_results_close(leaves[0].grad, leaves[1].grad)


def test_random_view_chains_match_pytorch():
    for seed in range(1000):
        check_view_chain(seed)


def check_extreme_view_chain(seed):
    python_rng = random.Random(seed)
    x = ctensor.arange(24.0).view(2, 3, 4)
    for _ in range(40):
        name, args = generate_view_call(python_rng, list(x.shape), lambda: python_rng.choice(EXTREME_VALUES))
        if python_rng.random() < 0.3:
            name, args = "__getitem__", (slice(*[python_rng.choice([None, *EXTREME_VALUES]) for _ in range(3)]),)
        elif python_rng.random() < 0.1:
            name, args = "view", (python_rng.choice([ctensor.uint8, ctensor.float32, ctensor.complex128]),)
        if name in ("split", "chunk", "unbind", "reshape", "flatten", "ravel") and (
            max(x.shape, default=0) > 99 or not x.numel()
        ):
            continue  # these would succeed, but their results would not fit in memory
        try:
            x = getattr(x, name)(*args)
        except (RuntimeError, IndexError, ValueError):
            continue
        x = x[-1] if isinstance(x, tuple) else x
        assert min(x.shape, default=0) >= 0 and x.numel() == x.shape.numel()
        if x.numel():
            extents = [(size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True)]
            assert x.storage_offset() + sum(min(n, 0) for n in extents) >= 0
            assert (x.storage_offset() + sum(max(n, 0) for n in extents)) * x.itemsize < x.untyped_storage().nbytes()


def test_views_stay_within_storage_for_extreme_arguments():
    for seed in range(500):
        check_extreme_view_chain(seed)


@pytest.mark.parametrize(
    "function",
    [
        lambda library, x: (
            x.mT,
            x[0].T,
            x.swapaxes(0, 2),
            library.movedim(x, (0, 1), (2, 0)),
            x.permute(dims=(2, 0, 1)),
        ),
        lambda library, x: (x.view(size=(6, 4)), x.view_as(x.mT), x.mT.reshape_as(x), library.reshape(x, shape=[-1])),
        lambda library, x: (x[0].expand_as(x), library.broadcast_to(x, (2, 2, 3, 4)), list(x), list(reversed(x))),
        lambda library, x: (x.split(split_size=3, dim=2), library.split(x, split_size_or_sections=[1, 2], dim=1)),
        lambda library, x: (
            x.view(library.int32),
            x.view(library.uint8),
            x[:, 1:, 2:].view(library.int64),
            x.view(dtype=library.int16),
        ),
        lambda library, x: (
            z := library.view_as_complex(x[..., 2:]),
            z.stride(),
            z.real,
            z.imag.stride(),
            library.view_as_real(z.mT),
        ),
        lambda library, x: (x._base, x[0][1]._base is x, x.flatten(1, 1) is x, x.real is x),
        lambda library, x: (x.shape[1:] == (3, 4), x.shape.numel(), isinstance(x.shape + (1,), library.Size)),  # noqa: RUF005
    ],
)
def test_view_variants_match_pytorch(function):
    assert_matches_torch(function, make_random_array(np.random.default_rng(0), (2, 3, 4)))


@pytest.mark.parametrize(
    "function",
    [
        lambda library, x: x.t().view(6),
        lambda library, x: x.view(-1, -1),
        lambda library, x: x.view(2**62, 4),
        lambda library, x: x.view(2.0, 3),
        lambda library, x: x.view(library.float64),
        lambda library, x: x.t().view(library.uint8),
        lambda library, x: x.view(size=(6,), dtype=library.int32),
        lambda library, x: x.permute(0, 0),
        lambda library, x: x.permute(0),
        lambda library, x: x.transpose(0, 2),
        lambda library, x: x.expand(3, 3),
        lambda library, x: x.select(0, 2),
        lambda library, x: x.narrow(1, 4, 0),
        lambda library, x: x.narrow(1, 2, 2),
        lambda library, x: x.split([1, 2]),
        lambda library, x: x.split(),
        lambda library, x: x.as_strided((7,), (1,)),
        lambda library, x: x.as_strided((2,), (1,), -1),
        lambda library, x: x.as_strided((2, 2), (1,)),
        lambda library, x: x.imag,
        lambda library, x: library.view_as_complex(x),
        lambda library, x: iter(x[0, 0]),
    ],
)
def test_invalid_arguments_raise_as_in_pytorch(function):
    assert_both_raise(lambda library: function(library, library.ones(2, 3)))


def test_more_than_64_dimensions_raises():
    x = ctensor.ones([1] * 64)
    for add_dim in (lambda: x.unsqueeze(0), lambda: x[None], lambda: x.unfold(0, 1, 1), lambda: ctensor.stack([x])):
        with pytest.raises(RuntimeError, match="64 dimensions"):
            add_dim()


def test_negative_steps_return_views():
    array = np.arange(24).reshape(2, 3, 4)
    x = make_tensor(ctensor, array)
    for make_view in (
        lambda a: a[::-1, :, ::-2],
        lambda a: a[::-1, ::-1, ::-1].reshape(4, 6),
        lambda a: a[0, ::-1].diagonal(),
    ):
        np.testing.assert_array_equal(to_numpy(make_view(x)), make_view(array))
        assert make_view(x).stride() == tuple(stride // 8 for stride in make_view(array).strides)
        assert make_view(x)._base is x
    assert x.as_strided((3,), (-2,), 4).tolist() == [4, 2, 0]
    with pytest.raises(RuntimeError, match="out of bounds"):
        x.as_strided((3,), (-2,), 3)
    for empty_view in (x[::-1][2:], x[::-1].narrow(0, 2, 0)):
        assert empty_view.resize_(2).shape == (2,)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, index: x[index:],
        lambda x, index: x.split([index, 99]),
        lambda x, index: x.permute(index, 0),
        lambda x, index: x.movedim(0, [index]),
    ],
)
def test_view_raises_if_argument_conversion_mutates_tensor(call):
    x = ctensor.ones(100, 100)

    class ShrinkingIndex:
        def __index__(self):
            x.set_(ctensor.ones(1))
            return 1

    with pytest.raises(RuntimeError):
        call(x, ShrinkingIndex())
