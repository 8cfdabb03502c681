"""An assignment to the `.data` of a saved tensor, between the forward and the backward pass."""

import itertools

import numpy as np
import pytest
import torch

import ctensor
from tests.autograd.helpers import make_function, make_leaf
from tests.opinfo import CALLS
from tests.opinfo.calls import list_tensors, run_call


def multiply_in_function(library, x, weight):
    def forward(ctx, x, weight):
        ctx.save_for_backward(weight)
        return x * weight

    return make_function(library, forward, lambda ctx, grad: (grad * ctx.saved_tensors[0], None)).apply(x, weight)


OPERATIONS = {
    "mul": lambda library, x, weight: x * weight,
    "mul by a view": lambda library, x, weight: x * weight.T,
    "mm": lambda library, x, weight: x @ weight,
    "conv1d": lambda library, x, weight: library.conv1d(x[None], weight.view(2, 2, 1)),
    "layer_norm": lambda library, x, weight: library.layer_norm(x.expand(3, 2, 2), (2, 2), weight),
    "rnn_tanh_cell": lambda library, x, weight: library.rnn_tanh_cell(x / 9, x.detach() / 9, weight, weight),
    "linear": lambda library, x, weight: library.nn.functional.linear(x, weight),
    "einsum": lambda library, x, weight: library.einsum("ij,jk->ik", x, weight),
    "Function": multiply_in_function,
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_gradient_after_data_assignment_matches_pytorch(operation, requires_grad):
    def run(library):
        x, weight = make_leaf(library, 2, 2), make_leaf(library, 2, 2).requires_grad_(requires_grad)
        first = OPERATIONS[operation](library, x, weight)
        weight.data = weight.data * -0.5
        second = OPERATIONS[operation](library, x, weight)
        weight.data = (weight.data + 0.25).T
        weight.data *= 2
        (first.sum() + 3 * second.sum()).backward()
        return x.grad.flatten().tolist()

    assert run(ctensor) == pytest.approx(run(torch))


def test_saved_result_keeps_its_values():
    x = make_leaf(ctensor, 2)
    result = x.exp()
    result.data = ctensor.zeros_like(result)
    result.sum().backward()
    assert x.grad.equal(x.exp())


def test_backward_detects_write_after_data_assignment():
    x, weight = make_leaf(ctensor, 2), ctensor.ones(2)
    loss = (x * weight).sum()
    weight.data = ctensor.zeros(2)
    weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_backward_rejects_assigned_data_of_another_shape():
    x, weight = make_leaf(ctensor, 2), ctensor.ones(2)
    loss = (x * weight).sum()
    weight.data = ctensor.zeros(1)
    with pytest.raises(RuntimeError, match=r"must keep its shape \[2\], but got \[1\]"):
        loss.backward()


def compute_gradients(call, library, assigned_index=None):
    """Return the concatenated gradients of `call`, after an assignment to the `.data` of one operand."""
    leaves, rng = [], np.random.default_rng(0)
    results = [x for x in list_tensors(run_call(call, library, "float64", leaves=leaves)) if x.requires_grad]
    if not results or (assigned_index or 0) >= len(leaves):
        return None
    grad_outputs = [library.tensor(rng.random(tuple(result.shape))).to(result.dtype) for result in results]
    if assigned_index is not None:
        leaves[assigned_index].data = leaves[assigned_index].data * 0.9 + 0.01
    grads = library.autograd.grad(results, leaves, grad_outputs, allow_unused=True)
    return np.concatenate([np.zeros(0) if grad is None else grad.to_dense().numpy().ravel() for grad in grads])


@pytest.mark.filterwarnings("ignore")
def test_data_assignment_changes_no_gradient_that_pytorch_keeps():
    changed_operands, changed_gradient_count = [], 0
    for call in [call for call in CALLS if call.derivatives and "f" in call.kinds]:
        try:
            compute_gradients(call, torch)
        except (RuntimeError, TypeError, AttributeError):  # PyTorch rejects the call in float64
            continue
        original = compute_gradients(call, ctensor)
        for index in itertools.count():
            if (actual := compute_gradients(call, ctensor, index)) is None:
                break
            if not np.allclose(actual, original, equal_nan=True):
                changed_gradient_count += 1
                if np.allclose(compute_gradients(call, torch, index), original, equal_nan=True):
                    changed_operands.append((call.name, index))
    assert changed_operands == []
    assert changed_gradient_count > 100
