"""`utils.checkpoint`. A checkpointed function must give the gradients of the same function without checkpointing."""

import contextlib
import gc
import itertools
import random
import weakref

import pytest
import torch.utils.checkpoint

import ctensor
from ctensor import nn
from ctensor.autograd import grad
from ctensor.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential, set_checkpoint_early_stop
from tests.autograd.helpers import make_function, make_leaf
from tests.autograd.test_views_and_inplace import STEPS
from tests.support.reference import assert_both_raise, assert_matches_torch

parametrize_use_reentrant = pytest.mark.parametrize("use_reentrant", [False, True])


def assert_identical(actual, expected):
    ctensor.testing.assert_close(actual, expected, rtol=0, atol=0)


def run_checkpointed(function, *args, **kwargs):
    return checkpoint(function, *args, use_reentrant=False, **kwargs)


def make_model():
    ctensor.manual_seed(0)
    layers = [nn.Linear(4, 8), nn.Dropout(), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2)]
    return nn.Sequential(*layers)


@parametrize_use_reentrant
@pytest.mark.parametrize("segments", [1, 2, 3, 7])
@pytest.mark.parametrize("uses_autocast", [False, True])
def test_checkpoint_sequential_restores_rng_and_autocast(use_reentrant, segments, uses_autocast):
    def run_step(call):
        model, x = make_model(), ctensor.randn(5, 4, requires_grad=True)
        with ctensor.autocast("cpu", enabled=uses_autocast):
            output = call(model, x)
        ctensor.rand(3)
        output.float().square().sum().backward()
        return output, x.grad, *[parameter.grad for parameter in model.parameters()], ctensor.rand(3)

    actual = run_step(lambda model, x: checkpoint_sequential(model, segments, x, use_reentrant))
    assert_identical(actual, run_step(lambda model, x: model(x)))


@parametrize_use_reentrant
def test_checkpoint_without_preserve_rng_state_generates_new_random_values(use_reentrant):
    x = ctensor.ones(20, requires_grad=True)
    y = checkpoint(lambda x: x * ctensor.rand(20), x, use_reentrant=use_reentrant, preserve_rng_state=False)
    y.sum().backward()
    assert not x.grad.equal(y)


@parametrize_use_reentrant
def test_checkpoint_with_mixed_arguments_and_results_matches_pytorch(use_reentrant):
    def compute_gradients(library):
        x, weight = make_leaf(library, 3), make_leaf(library, 3)

        def compute_outputs(x, scale, none_argument, index):
            return (x[index] * weight).sin() * scale, "text", x.argmax(), x, weight.exp()

        module = torch.utils.checkpoint if library is torch else ctensor.utils.checkpoint
        results = module.checkpoint(
            compute_outputs, x * 2, 3, None, library.tensor([2, 0, 0]), use_reentrant=use_reentrant
        )
        (results[0] * results[3]).sum().backward()
        return results, x.grad, weight.grad

    assert_matches_torch(compute_gradients)


def test_checkpoint_supports_nested_containers_keyword_arguments_and_second_derivatives():
    def compute_product(pair, *, options):
        return {"product": [(pair[0] * pair[1]).tanh() * options["scale"].exp()]}

    def compute_results(call):
        leaves = [make_leaf(ctensor, 2) for _ in range(3)]
        loss = call(compute_product, [leaves[0] / 3, leaves[1]], options={"scale": leaves[2]})["product"][0].sum()
        partial_grad = grad(loss, leaves[2], retain_graph=True)
        first_order_grads = grad(loss, leaves, create_graph=True)
        return partial_grad, first_order_grads, grad(sum(first_order_grads).square().sum(), leaves)

    assert_identical(
        compute_results(run_checkpointed), compute_results(lambda function, *args, **kwargs: function(*args, **kwargs))
    )


def test_nested_checkpoints_of_random_programs_match_gradients_without_checkpointing():
    def run_steps(call, seed, depth, x):
        generator, tensors = random.Random(seed), [x.sin()]
        for i in range(4):
            if depth and generator.random() < 0.4:
                tensors.append(call(run_steps, call, seed * 5 + i, depth - 1, tensors[-1].clone()))
            else:
                tensors.append(generator.choice(STEPS)(ctensor, tensors[-1].clone(), tensors[0], generator))
        return tensors[-1] * tensors[0].sum()

    def compute_results(call, seed):
        x = make_leaf(ctensor, 2, 3)
        (first_order_grad,) = grad(call(run_steps, call, seed, 2, x).sum().real, x, create_graph=True)
        return first_order_grad, grad(first_order_grad.square().sum(), x)

    for seed in range(60):
        assert_identical(
            compute_results(run_checkpointed, seed), compute_results(lambda function, *args: function(*args), seed)
        )


@pytest.mark.parametrize("early_stop", [False, True])
def test_checkpointed_function_may_run_a_backward_pass(early_stop):
    def compute_penalty(x):
        return grad((x.sin() * x).sum(), x, create_graph=True)[0].exp()

    x = make_leaf(ctensor, 3)
    actual = grad(run_checkpointed(compute_penalty, x, early_stop=early_stop).sum(), x)
    assert_identical(actual, grad(compute_penalty(x).sum(), x))


@pytest.mark.parametrize("exposed_call", [0, 1])
def test_checkpoint_saves_same_tensors_whether_or_not_memory_is_private(exposed_call):
    call_indices = itertools.count()

    def fill_masked(x):
        y = x * 2
        if next(call_indices) == exposed_call:
            y.data_ptr()
        y[ctensor.tensor([True, False, True])] = 0.5
        return y.square()

    x = make_leaf(ctensor, 3)
    assert grad(run_checkpointed(fill_masked, x).sum(), x)[0].tolist() == [0, 16, 0]


def test_checkpoint_allows_inplace_operation_between_rows():
    def multiply_rows(x):
        (y := x * 1)[0].mul_(y[1])
        return y.sin()

    x = make_leaf(ctensor, 2, 2)
    assert_identical(grad(run_checkpointed(multiply_rows, x).sum(), x), grad(multiply_rows(x).sum(), x))


@parametrize_use_reentrant
def test_checkpoint_frees_intermediates_and_arguments_without_garbage_collection(use_reentrant):
    def apply_sines(x):
        for _ in range(20):
            x = x.sin()
        return x

    x = ctensor.ones(1 << 16, requires_grad=True)
    gc.collect()
    gc.disable()
    try:
        initial_bytes = ctensor.cpu.memory_allocated()
        loss = checkpoint(apply_sines, argument := x * 2, use_reentrant=use_reentrant).sum()
        reference = weakref.ref(argument)
        del argument
        assert ctensor.cpu.memory_allocated() - initial_bytes < 2 * x.nbytes
        loss.backward()
        x.grad = None
        assert reference() is None and ctensor.cpu.memory_allocated() - initial_bytes < x.nbytes
    finally:
        gc.enable()


@pytest.mark.parametrize(("early_stop", "expected"), [(True, []), (False, ["end"])])
def test_recomputation_runs_once_in_its_context(early_stop, expected):
    events = []

    @contextlib.contextmanager
    def record_context_entry(name):
        events.append(name)
        yield

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    def compute_output(x):
        square = make_function(ctensor, forward, lambda ctx, g: g * (ctx.saved_tensors[0] + ctx.saved_tensors[0]))
        result = square.apply(x).exp()
        events.append("end")
        return result

    with set_checkpoint_early_stop(early_stop):
        y = run_checkpointed(
            compute_output,
            make_leaf(ctensor, 1),
            context_fn=lambda: map(record_context_entry, ["forward", "recompute"]),
        )
    y.backward()
    assert events == ["forward", "end", "recompute", *expected]


@pytest.mark.parametrize(
    ("recompute", "options", "message"),
    [
        (lambda x: x.sin(), {}, "2 in the forward pass and 1 in"),
        (lambda x: x.sin().sin().sin(), {"early_stop": False}, "2 in the forward pass and 3 in"),
        (lambda x: x.sin()[:1].sin(), {}, r"tensor 1 .* shape \[2\] on cpu in the forward pass and .* shape \[1\]"),
        (lambda x: x.float().sin().sin(), {"debug": True}, r"test_checkpoint.py:\d+, and is ctensor.float32"),
    ],
)
def test_different_recomputation_raises(recompute, options, message):
    functions = iter([lambda x: x.sin().sin(), recompute])
    loss = run_checkpointed(lambda x: next(functions)(x), make_leaf(ctensor, 2), **options).sum()
    with pytest.raises(CheckpointError, match=message):
        loss.backward()


@parametrize_use_reentrant
def test_modified_argument_or_intermediate_raises(use_reentrant):
    x = make_leaf(ctensor, 2) * 1
    loss = checkpoint(lambda x: (x + 1).sin(), x, use_reentrant=use_reentrant).sum()
    x.add_(1)
    for output in (loss, checkpoint(lambda x: x.exp().add_(1).sin(), x, use_reentrant=use_reentrant).sum()):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            output.backward()


@pytest.mark.parametrize(
    "call",
    [
        lambda library, checkpoint_function, x: library.autograd.grad(
            checkpoint_function(library.sin, x, use_reentrant=True), x
        ),
        lambda library, checkpoint_function, x: checkpoint_function(library.sin, x, use_reentrant=True).backward(
            inputs=[x]
        ),
        lambda library, checkpoint_function, x: checkpoint_function(library.sum, x, dim=0, use_reentrant=True),
        lambda library, checkpoint_function, x: checkpoint_function(
            library.sin, x, use_reentrant=True, context_fn=lambda: None
        ),
        lambda library, checkpoint_function, x: checkpoint_function(
            library.sin, x, use_reentrant=False, determinism_check="all"
        ),
        lambda library, checkpoint_function, x: checkpoint_function(
            lambda x: x.detach() * 2, x, use_reentrant=True
        ).backward(),
    ],
)
def test_checkpoint_rejects_invalid_use(call):
    assert_both_raise(lambda library: call(library, library.utils.checkpoint.checkpoint, make_leaf(library, 1)))


def test_checkpoint_warns_of_defaults_and_checks_segments():
    with pytest.warns(UserWarning, match="use_reentrant"):
        checkpoint(ctensor.sin, make_leaf(ctensor, 1))
    with pytest.warns(UserWarning, match="None of the inputs"):
        checkpoint(ctensor.sin, ctensor.ones(1), use_reentrant=True)
    with pytest.raises(ValueError, match=r"segments must be in \[1, 1\]"):
        checkpoint_sequential([ctensor.sin], 2, ctensor.ones(1), use_reentrant=False)
