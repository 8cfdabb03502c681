"""`saved_tensors_hooks` and `save_on_cpu`."""

import threading
import weakref

import pytest

import ctensor
from ctensor.autograd.graph import save_on_cpu, saved_tensors_hooks
from tests.autograd.helpers import make_function, make_leaf
from tests.support.reference import assert_both_raise, assert_matches_torch


def test_hooks_replace_inputs_and_outputs_and_keep_their_history():
    def compute_gradients(library):
        x, packed_shapes = make_leaf(library, 2, 3), []

        def pack_tensor(tensor):
            packed_shapes.append((*tensor.shape, library.is_grad_enabled()))
            return tensor.tolist()

        def forward(ctx, input):
            ctx.save_for_backward(input, result := input.square())
            return result

        square = make_function(library, forward, lambda ctx, grad: 2 * grad * ctx.saved_tensors[1] / x)
        with library.autograd.graph.saved_tensors_hooks(pack_tensor, lambda rows: x.new_tensor(rows)):
            loss = (square.apply(x).tanh() * 2 * x[0].sin()).sum()
        (first_order_grad,) = library.autograd.grad(loss, x, create_graph=True)
        return sorted(packed_shapes), first_order_grad, library.autograd.grad(first_order_grad.sum(), x)

    assert_matches_torch(compute_gradients)


def test_only_the_innermost_hooks_of_the_current_thread_apply():
    x, events = make_leaf(ctensor, 2), []
    with saved_tensors_hooks(lambda tensor: events.append("outer"), None):
        with saved_tensors_hooks(lambda tensor: events.append("inner"), None):
            x.sin()
            (thread := threading.Thread(target=x.sin)).start()
            thread.join()
        x.sin()
    x.sin()
    assert events == ["inner", "outer"]


def test_packed_object_is_unpacked_once_and_freed_by_backward():
    x, references, unpacked_ids = make_leaf(ctensor, 2), [], []

    def pack_tensor(tensor):
        references.append(weakref.ref(copy := tensor.clone()))
        return copy

    with saved_tensors_hooks(pack_tensor, lambda copy: unpacked_ids.append(id(copy)) or copy):
        loss = x.atan2(x * 2).sum()
    loss.backward()
    assert len(unpacked_ids) == len(set(unpacked_ids)) == 2
    assert [reference() for reference in references] == [None, None]
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize(
    "hooks",
    [(lambda tensor: tensor.detach().mul_(2), lambda tensor: tensor), (lambda tensor: 1, lambda number: number)],
)
def test_invalid_hooks_raise(hooks):
    def run_operations(library):
        with library.autograd.graph.saved_tensors_hooks(*hooks):
            (make_leaf(library, 2) * 2).sin().sum().backward()

    assert_both_raise(run_operations)


@pytest.mark.parametrize("pin_memory", [False, True])
def test_save_on_cpu_keeps_gradients_and_detects_inplace_changes(pin_memory):
    x = make_leaf(ctensor, 3)
    with save_on_cpu(pin_memory):
        y = x.exp()
    assert ctensor.autograd.grad(y.sum(), x, retain_graph=True)[0].equal(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.add_(1).sum().backward()


def compute_fused_gradient(unpack_hook):
    ctensor.manual_seed(0)
    weight, functional = ctensor.randn(16, 24, requires_grad=True), ctensor.nn.functional
    with saved_tensors_hooks(ctensor.Tensor.detach, unpack_hook):
        output = functional.dropout(functional.embedding(ctensor.randint(16, (40,)), weight))
    output.backward(ctensor.randn(40, 24))
    return weight.grad


@pytest.mark.parametrize(
    "unpack_hook", [lambda t: t.double(), lambda t: ctensor.stack([t, t], -1)[..., 0]], ids=["dtype", "strides"]
)
def test_unpack_hook_may_change_the_dtype_and_strides(unpack_hook):
    assert ctensor.equal(compute_fused_gradient(unpack_hook), compute_fused_gradient(lambda t: t))


def test_unpack_hook_that_changes_the_shape_raises():
    with pytest.raises(RuntimeError, match="must keep its shape"):
        compute_fused_gradient(lambda t: t.flatten()[:1])
