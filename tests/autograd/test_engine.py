"""`backward` and `grad`: their arguments, the order of accumulation, and the lifetime of a graph."""

import gc
import random
import tracemalloc
import weakref

import pytest
import torch

import ctensor
from tests.autograd.helpers import make_leaf
from tests.support.reference import assert_both_raise, assert_matches_torch, assert_results_close

GRADIENT_SHARING_FUNCTIONS = [
    lambda a, b: a + b,
    lambda a, b: (a + b) * 2,
    lambda a, b: (a + b + a).view(-1).view(2, 3),
    lambda a, b: (a.t() + b.t()).t() * 3,
    lambda a, b: (a * 1).copy_(b) + a[0],
    lambda a, b: (a + b).index_put_(((a[:, 0] > 1),), b[0]),
    lambda a, b: (a + b).index_put_(((a[:, 0] > 1),), b[0], accumulate=True),
    lambda a, b: (a + b)[0].copy_(b[1])._base,
    lambda a, b: (a + b)[:].add_(b)._base * 2,
]


@pytest.mark.parametrize("function", GRADIENT_SHARING_FUNCTIONS)
@pytest.mark.parametrize("create_graph", [False, True])
def test_gradients_have_separate_storages(function, create_graph):
    def compute_gradients(library):
        a, b, grad_output = make_leaf(library, 2, 3), make_leaf(library, 2, 3), make_leaf(library, 2, 3).detach()
        y = function(a, b)
        grads = library.autograd.grad(y, [a, b, a, y], grad_output, retain_graph=True, create_graph=create_graph)
        if library is torch:  # in PyTorch, a leaf's grad may share the memory of grad_output
            return [a, b, grad_output, y, 2 * grads[0], 2 * grads[1], *grads]
        for _ in range(2):
            y.backward(grad_output, retain_graph=True, create_graph=create_graph)
        return [a, b, grad_output, y, a.grad, b.grad, *grads]

    actual = compute_gradients(ctensor)
    assert_results_close(actual, compute_gradients(torch))
    assert len({x.untyped_storage().data_ptr() for x in actual}) == len(actual)


def test_backward_accepts_leaf_grad_as_gradient():
    a, b = make_leaf(ctensor, 2), make_leaf(ctensor, 2)
    a.grad, b.grad = ctensor.ones_like(a), ctensor.ones_like(b)
    (a + b).backward(a.grad)
    assert a.grad.tolist() == b.grad.tolist() == [2, 2]


def test_backward_inputs_select_accumulating_tensors():
    def compute_gradients(library):
        a, b, unused_leaf = make_leaf(library, 3), make_leaf(library, 3), make_leaf(library, 2)
        intermediate = a * b
        y = intermediate.clone()
        y[0] = 0
        total = (y * a).sum()
        total.backward(inputs=[a, intermediate, unused_leaf], retain_graph=True)
        intermediate_grad = intermediate.grad.clone()  # PyTorch keeps accumulating into intermediate.grad
        options = [{"allow_unused": True}, {"materialize_grads": True}]
        grads = [library.autograd.grad(total, [b, y, unused_leaf], retain_graph=True, **option) for option in options]
        return a.grad, b.grad, intermediate_grad, unused_leaf.grad, grads

    assert_matches_torch(compute_gradients)


def test_grad_has_the_layout_and_dtype_of_its_leaf():
    def compute_gradients(library):
        x = library.ones(3, 4).t().requires_grad_()
        (x.double() * library.ones(2, 4, 3)).sum().backward()
        return x.grad, x.grad.stride(), x.grad.requires_grad

    assert_matches_torch(compute_gradients)


def run_backward_twice(library):
    y = make_leaf(library, 2).exp().sum()
    y.backward()
    y.backward()


def write_to_untracked_view(library):
    y = make_leaf(library, 2) * 1
    with library.no_grad():
        view = y[0]
    view.add_(1)


@pytest.mark.parametrize(
    "function",
    [
        run_backward_twice,
        write_to_untracked_view,
        lambda library: library.ones(()).backward(),
        lambda library: make_leaf(library, 2).backward(),
        lambda library: (make_leaf(library, 1) * 1j).backward(),
        lambda library: make_leaf(library, 2).backward(library.ones(3)),
        lambda library: make_leaf(library, 2).backward([1.0]),
        lambda library: make_leaf(library, 1).backward(inputs=[]),
        lambda library: make_leaf(library, 1).backward(inputs=[library.ones(1)]),
        lambda library: library.autograd.grad(make_leaf(library, 1) * 2, make_leaf(library, 1)),
        lambda library: library.autograd.grad(
            x := make_leaf(library, 1), x, allow_unused=False, materialize_grads=True
        ),
        lambda library: make_leaf(library, 2).add_(1),
        lambda library: make_leaf(library, 2)[0].zero_(),
        lambda library: make_leaf(library, 2).__setitem__([0], 1),
        lambda library: make_leaf(library, 2, 2).t_(),
        lambda library: (make_leaf(library, 2) * 1).requires_grad_(False),
        lambda library: library.ones(2).long().requires_grad_(),
        lambda library: setattr(make_leaf(library, 2), "grad", library.ones(2)),
        lambda library: setattr(make_leaf(library, 2), "grad", library.ones(3).double()),
        lambda library: setattr(x := make_leaf(library, 2), "grad", x),
        lambda library: setattr(make_leaf(library, 2), "data", library.ones(2).long()),
        lambda library: library.no_grad(1)(2)(),
        lambda library: library.set_grad_enabled("no"),
    ],
)
def test_autograd_rejects_invalid_use(function):
    assert_both_raise(function)


def test_backward_keeps_the_gradients_completed_before_an_error():
    def compute_gradients(library):
        a, b = make_leaf(library, 2), make_leaf(library, 2)
        modified_output = a.exp()
        modified_output.add_(1)
        with pytest.raises(RuntimeError, match="inplace"):
            (modified_output + b).sum().backward()
        return a.grad, b.grad

    assert assert_matches_torch(compute_gradients)[0] is None


def test_data_and_detach_match_pytorch():
    def compute_gradients(library):
        x = make_leaf(library, 3)
        x.data.mul_(2)
        x.detach().add_(1)
        x.data = x.data[1:] * 2
        y = x * x
        y.sum().backward()
        flags = [(z.requires_grad, z.is_leaf, z.grad_fn is None) for z in (x, x.data, y, y.detach(), y[0])]
        return x, x.grad, flags, y.detach_().requires_grad, y.is_leaf

    assert_matches_torch(compute_gradients)


# Long chains and cycles


@pytest.mark.parametrize("step", [lambda y: y * 1, lambda y: y.add_(1), lambda y: y.view(1)])
def test_long_chain_runs_and_frees_without_recursion(step):
    x = make_leaf(ctensor, 1)
    y = x * 1
    for _ in range(300_000):
        y = step(y)
    y.backward(retain_graph=True)
    assert x.grad.item() == 1
    reference = weakref.ref(x)
    del x, y
    assert reference() is None


def test_graph_cycles_are_collected():
    x = make_leaf(ctensor, 3)
    y = x.exp()
    y[0].mul_(2)
    x.cycle_reference = y
    (x * x).sum().backward(create_graph=True)
    references = [weakref.ref(item) for item in (x, y, x.grad, y.grad_fn)]
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


# Accumulation order and cost


@pytest.mark.parametrize("seed", range(30))
def test_leaf_hooks_run_as_soon_as_the_gradient_is_complete(seed):
    def compute_gradients(library):
        generator, events = random.Random(seed), []
        leaves = [make_leaf(library, 2) for _ in range(4)]
        for index, tensor in enumerate(leaves):
            tensor.register_hook(lambda grad, index=index: events.append(("leaf", index, grad.clone())))
            tensor.register_post_accumulate_grad_hook(lambda tensor: events.append(tensor.grad.clone()))
        values = [leaves[0].sin()]
        for index in range(10):
            values.append(generator.choice(values[-3:]) * generator.choice(leaves + values))
            values[-1].register_hook(lambda grad, index=index: events.append(("node", index)))
        inputs = generator.choice([None, generator.sample(leaves, 2)])
        for _ in range(2):
            (values[-1].sum() + values[-2].sum()).backward(retain_graph=True, inputs=inputs)
        return events

    assert_matches_torch(compute_gradients)


def test_post_accumulate_hook_can_update_and_free_each_gradient():
    def compute_gradients(library):
        weights, live_counts = [make_leaf(library, 2, 2) for _ in range(3)], []

        def update_weight(weight):
            live_counts.append(sum(other.grad is not None for other in weights))
            weight.detach().sub_(weight.grad)
            weight.grad = None

        output = library.ones(2, dtype=library.float64)
        for weight in (*weights, weights[1]):
            output = output @ weight
        for weight in weights:
            weight.register_post_accumulate_grad_hook(update_weight)
        output.sum().backward()
        return weights, live_counts

    assert_matches_torch(compute_gradients)


def test_backward_frees_each_gradient_after_accumulating_it():
    weights, references, live_counts = [make_leaf(ctensor, 2) for _ in range(5)], [], []

    def record_gradient(grad):
        live_counts.append(sum(reference() is not None for reference in references))
        references.append(weakref.ref(grad))

    output = ctensor.ones(2)
    for weight in weights:
        weight.grad = ctensor.zeros_like(weight)
        weight.register_hook(record_gradient)
        output = output * weight
    output.sum().backward()
    assert live_counts == [0] * 5


def test_leaf_accumulates_when_its_last_consumer_receives_no_gradient():
    def compute_gradients(library):
        class StopGradient(library.autograd.Function):
            forward = staticmethod(lambda ctx, input: input.clone())
            backward = staticmethod(lambda ctx, grad: None)

        x, unreached_leaf = make_leaf(library, 2), make_leaf(library, 2)
        (StopGradient.apply(x * unreached_leaf) + x * 3).sum().backward()
        return x.grad, unreached_leaf.grad

    assert_matches_torch(compute_gradients)


@pytest.mark.parametrize("source", ["argument", "hook", "function"])
def test_pending_gradient_that_aliases_a_grad_keeps_its_values(source):
    a, b = make_leaf(ctensor, 2), make_leaf(ctensor, 2)
    a.grad = ctensor.ones_like(a)

    class ReturnGrad(ctensor.autograd.Function):
        forward = staticmethod(lambda ctx, input: input.clone())
        backward = staticmethod(lambda ctx, grad: a.grad if source == "function" else grad)

    total = ReturnGrad.apply(b * 3) + a
    if source == "hook":
        total.register_hook(lambda grad: a.grad[:])
    ReturnGrad.apply(total).backward(a.grad if source == "argument" else ctensor.ones_like(a))
    assert a.grad.tolist() == [2, 2]
    assert b.grad.tolist() == ([6, 6] if source == "function" else [3, 3])  # the inner call reads the new a.grad


def test_backward_raises_if_a_hook_resizes_a_leaf_with_a_pending_gradient():
    x = make_leaf(ctensor, 2)
    x.register_hook(lambda grad: setattr(x, "data", ctensor.ones(50, 2, dtype=x.dtype)))
    with pytest.raises(RuntimeError, match="must keep its shape"):
        x.sum().backward()


def test_retain_grad_is_filled_by_grad_and_set_by_backward_inputs():
    def compute_gradients(library):
        x = make_leaf(library, 2)
        first_intermediate = x * 2
        second_intermediate = first_intermediate * 3
        second_intermediate.retain_grad()
        total = second_intermediate.square().sum()
        library.autograd.grad(total, x, retain_graph=True)
        total.backward(inputs=[first_intermediate], retain_graph=True)
        total.backward()
        return x.grad, first_intermediate.grad, second_intermediate.grad, first_intermediate.retains_grad

    assert_matches_torch(compute_gradients)


def test_grad_of_intermediates_matches_pytorch():
    def compute_gradients(library):
        generator, values, results = random.Random(0), [make_leaf(library, 2), make_leaf(library, 2)], []
        for _ in range(30):
            values.append((generator.choice(values) * generator.choice(values[-4:])).sin())
        for _ in range(50):
            outputs, inputs = [value.sum() for value in generator.sample(values, 2)], generator.sample(values, 3)
            results.append(library.autograd.grad(outputs, inputs, retain_graph=True, allow_unused=True))
        return results

    assert_matches_torch(compute_gradients)


def test_grad_memory_is_independent_of_history_before_input():
    state = make_leaf(ctensor, 1)
    for _ in range(20_000):
        state = state * 1
    total = state * state
    tracemalloc.start()
    try:
        (grad,) = ctensor.autograd.grad(total, state)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert grad.item() == 2 and peak_bytes < 20_000  # listing the history would take 8 bytes per node
