"""The call path adapts the arguments of every variant in the same way, with and without a mode."""

import contextlib

import numpy as np
import pytest

import ctensor


@pytest.fixture(
    params=[contextlib.nullcontext, lambda: ctensor.autocast("cpu"), ctensor.profiler.profile], autouse=True
)
def enter_mode(request):
    with request.param():
        yield


def test_out_keyword_is_accepted_in_any_order():
    x, out = ctensor.tensor([[1.0, 3.0]]), ctensor.empty(0)
    assert ctensor.amax(x, out=out, dim=1) is out and out.tolist() == [3]
    assert ctensor.amin(x, keepdims=False, out=out, axis=1) is out and out.tolist() == [1]
    assert ctensor.sum(x, out=out, dim=1, dtype=np.float32) is out and out.tolist() == [4]
    assert ctensor.amax.__call__(x, dim=1, out=None).tolist() == [3]


def test_in_place_variant_accepts_keywords_and_rejects_out():
    x = ctensor.ones(2)
    assert x.add_(other=x, alpha=2) is x and x.tolist() == [3, 3]
    with pytest.raises(TypeError, match=r"^add_\(\): an in-place operator"):
        x.add_(out=x, other=x)
    with pytest.raises(TypeError, match="must be called on a tensor"):
        ctensor.Tensor.add_(1, x)
    with pytest.raises(TypeError, match="at most 16, but got 41"):
        x.add_(*range(40))


def test_in_place_variant_saves_the_original_for_keyword_operands():
    x, other = ctensor.full((1, 1), 2.0), ctensor.full((1, 1), 3.0, requires_grad=True)
    x.addmm_(mat1=x, mat2=other).backward()
    assert x.item() == 8 and other.grad.item() == 2


def test_reflected_operator_swaps_a_keyword_operand():
    x = ctensor.tensor([5])
    assert x.__rsub__(other=1).tolist() == [-4]
    with pytest.raises(TypeError, match="must have 2 operands, but got 1"):
        x.__rsub__()


def test_errors_name_the_outermost_operator():
    x = ctensor.ones(2, 3)
    with pytest.raises(RuntimeError, match=r"^add\(\): "):
        x + x.T
    with pytest.raises(TypeError, match=r"^mse_loss\(\): 'target' must be a tensor, but got int"):
        ctensor.nn.functional.mse_loss(x, target=1)
    with pytest.raises(IndexError, match=r"^__getitem__\(\): "):
        x[2]
