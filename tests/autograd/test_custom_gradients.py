"""Function, hooks, retain_grad and gradcheck. Most tests run the same code in ctensor and PyTorch."""

import gc
import weakref

import numpy as np
import pytest

import ctensor
from ctensor.autograd import Function, gradcheck, gradgradcheck
from ctensor.autograd.gradcheck import GradcheckError
from tests.autograd.helpers import make_function
from tests.support.reference import assert_both_raise, assert_matches_torch

INPUT_VALUES = np.array([0.5, -1.0, 2.0])


def make_exp_and_product_function(library):
    def forward(ctx, x, scale, y):
        power, order = x.exp(), x.argsort()
        ctx.save_for_backward(power, None, x, y)
        ctx.mark_non_differentiable(order)
        ctx.scale = scale
        return power, "text", x * y * scale, order

    def backward(ctx, grad_power, grad_text, grad_product, grad_order):
        power, saved_none, x, y = ctx.saved_tensors
        assert grad_text is saved_none is None
        grad_y = grad_product * x * ctx.scale if ctx.needs_input_grad[2] else None
        return grad_power * power + grad_product * y * ctx.scale, None, grad_y

    return make_function(library, forward, backward)


@pytest.mark.parametrize("used_outputs", [(0,), (2,), (0, 2)])
def test_function_with_multiple_outputs_has_second_derivative(used_outputs):
    def compute_gradients(library, x, y):
        results = make_exp_and_product_function(library).apply(x.requires_grad_(), 3, y.requires_grad_())
        assert results[0].grad_fn.name() == "CustomBackward"
        loss = sum(results[output_index].square().sum() for output_index in used_outputs)
        del results
        first_order_grads = library.autograd.grad(loss, [x, y], create_graph=True)
        return first_order_grads, library.autograd.grad(first_order_grads[0].sum(), [x, y], materialize_grads=True)

    assert_matches_torch(compute_gradients, INPUT_VALUES, np.array(1.5))


def test_setup_context_can_disable_materialized_grads():
    def compute_gradients(library, x):
        def setup_context(ctx, inputs, output):
            ctx.set_materialize_grads(False)

        def backward(ctx, first_grad, second_grad):
            assert second_grad is None
            return first_grad * 2

        make_function(library, lambda x: (x * 2, x * 3), backward, setup_context=setup_context).apply(
            x.requires_grad_()
        )[0].sum().backward()
        return x.grad

    assert_matches_torch(compute_gradients, INPUT_VALUES)


@pytest.mark.parametrize("make_output", [lambda x: x, lambda x: x.view_as(x)])
def test_function_returning_input_preserves_its_history(make_output):
    def compute_gradients(library, x):
        intermediate = x.requires_grad_() * 2
        reversal_output = make_function(library, lambda ctx, x: make_output(x), lambda ctx, grad: -grad).apply(
            intermediate
        )
        (reversal_output * 5 + intermediate).sum().backward()
        with pytest.raises(RuntimeError, match="view"):
            reversal_output.mul_(2)
        intermediate.mul_(2)
        with pytest.raises(RuntimeError, match="view"):
            reversal_output.sum()
        return x.grad

    assert_matches_torch(compute_gradients, INPUT_VALUES)


def test_mark_dirty_records_inplace_operation():
    def compute_gradients(library, x):
        def forward(ctx, x):
            ctx.mark_dirty(x.exp_())
            ctx.save_for_backward(x)
            return x

        base = x.requires_grad_() * 2
        view = base[1:]
        assert make_function(library, forward, lambda ctx, grad: grad * ctx.saved_tensors[0]).apply(view) is view
        return base, library.autograd.grad(base.sum(), x)

    assert_matches_torch(compute_gradients, INPUT_VALUES)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, grad: grad, "1 gradients"),
        (lambda ctx, grad: (grad, grad), "argument 1"),
        (lambda ctx, grad: (grad[:2], None), r"\[2\]"),
    ],
)
def test_function_rejects_invalid_gradients(backward, message):
    def run_operations(library):
        function_class = make_function(library, lambda ctx, x, n: x * n, backward)
        function_class.apply(library.ones(3, requires_grad=True), 2).sum().backward()

    assert_both_raise(run_operations, message)


def test_saved_tensors_are_version_checked_and_freed():
    x, y = ctensor.ones(3, requires_grad=True), ctensor.ones(3)
    reference = weakref.ref(y)
    loss = make_exp_and_product_function(ctensor).apply(x, 1, y)[2].sum()
    del y
    loss.backward(retain_graph=True)
    assert reference() is not None
    loss.backward()
    assert reference() is None
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    power = make_exp_and_product_function(ctensor).apply(x, 1, x)[0]
    with pytest.raises(RuntimeError, match="inplace"):
        power.add_(1).sum().backward()


@pytest.mark.parametrize(
    "change_geometry",
    [
        lambda w: w.t_(),
        lambda w: w.resize_(1, 2),
        lambda w: w.set_(ctensor.tensor([[9.0, 9], [9, 9]])),
    ],
)
def test_saved_tensor_keeps_values_after_geometry_change(change_geometry):
    def forward(ctx, x):
        ctx.save_for_backward(weight)
        return x @ weight

    x, weight = ctensor.ones(2, requires_grad=True), ctensor.tensor([[0.0, 1], [2, 3]])
    loss = make_function(ctensor, forward, lambda ctx, grad: ctx.saved_tensors[0] @ grad).apply(x).sum()
    change_geometry(weight)
    assert ctensor.autograd.grad(loss, x)[0].tolist() == [1, 5]


@pytest.mark.parametrize("modified_index", [0, 1])
def test_aliased_outputs_reject_inplace_operations(modified_index):
    def run_operations(library):
        function_class = make_function(
            library,
            lambda ctx, x: ((y := x * 2), y[:]),
            lambda ctx, first_grad, second_grad: 2 * (first_grad + second_grad),
        )
        results = function_class.apply(library.ones(2, requires_grad=True))
        results[modified_index].mul_(3)
        results[1 - modified_index].sum().backward()

    assert_both_raise(run_operations, "view")


def test_unrecorded_function_has_no_history_and_increments_versions():
    def overwrite_constant(ctx, constant):
        constant.numpy()[:] = 7
        ctx.mark_dirty(constant)
        return constant

    def compute_gradients(library, x, constant):
        loss = (x.requires_grad_() * constant).sum()
        assert make_function(library, overwrite_constant, None).apply(constant) is constant
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
        with library.no_grad():
            identity_output = make_function(library, lambda ctx, x: x, None).apply(x)
        return identity_output.requires_grad, make_function(library, lambda ctx, _: x, None).apply(
            constant
        ).requires_grad

    assert assert_matches_torch(compute_gradients, INPUT_VALUES, INPUT_VALUES) == (False, False)


def test_context_allows_private_attributes_and_receives_defaults():
    names = ["_inputs", "_outputs", "_saved", "_node", "_function", "_backward", "_record", "_call"]

    def compute_gradients(library, x):
        def setup_context(ctx, inputs, output):
            for name in names:
                setattr(ctx, name, inputs[1])

        def backward(ctx, grad):
            return grad * sum(getattr(ctx, name) for name in names), None

        function_class = make_function(library, lambda x, scale=3: x * scale, backward, setup_context=setup_context)
        return library.autograd.grad(function_class.apply(x.requires_grad_()).sum(), x)

    assert_matches_torch(compute_gradients, INPUT_VALUES)


def test_function_output_keeps_attributes_and_is_not_parameter():
    def forward(ctx, x):
        (doubled := x * 2).unit = "meters"
        return doubled, x

    def compute_results(library, x):
        doubled, identity_output = make_function(library, forward, None).apply(library.nn.Parameter(x))
        return doubled.unit, type(identity_output).__name__

    assert_matches_torch(compute_results, INPUT_VALUES)


def test_function_supports_sparse_inputs_and_outputs():
    def compute_gradients(library, x):
        densify = make_function(library, lambda ctx, s: s.to_dense(), lambda ctx, grad: (grad * 2).to_sparse())
        sparsify = make_function(library, lambda ctx, x: x.to_sparse(), lambda ctx, grad: grad.to_dense() * 3)
        return library.autograd.grad(densify.apply(sparsify.apply(x.requires_grad_())).square().sum(), x)

    assert_matches_torch(compute_gradients, INPUT_VALUES)


def test_strict_jacobian_rejects_constant_derivative():
    assert_both_raise(
        lambda library: library.autograd.functional.jacobian(lambda x: x * 2, library.ones(2), True, True), "strict"
    )


def test_set_grad_enabled_sets_its_mode_on_entry():
    def compute_results(library):
        mode = library.set_grad_enabled(False)
        library.set_grad_enabled(True)
        with mode:
            is_enabled_in_context = library.is_grad_enabled()
        return is_enabled_in_context, library.is_grad_enabled()

    assert_matches_torch(compute_results)


def test_once_differentiable_rejects_second_derivative():
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    backward = ctensor.autograd.function.once_differentiable(lambda ctx, grad: 2 * grad * ctx.saved_tensors[0])
    x = ctensor.tensor(INPUT_VALUES, requires_grad=True)
    (derivative,) = ctensor.autograd.grad(
        make_function(ctensor, forward, backward).apply(x).sum(), x, create_graph=True
    )
    assert derivative.tolist() == (2 * INPUT_VALUES).tolist()
    with pytest.raises(RuntimeError, match="once_differentiable"):
        derivative.sum().backward()


def test_function_backward_is_reentrant():
    def compute_gradients(library, x, w):
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return (x * w).sin()

        def backward(ctx, grad):
            with library.enable_grad():
                recomputed_input = ctx.saved_tensors[0].detach().requires_grad_()
                (recomputed_input * w).sin().backward(grad)
            return recomputed_input.grad

        w.requires_grad_()
        (make_function(library, forward, backward).apply(x.requires_grad_()) * w).sum().backward()
        return x.grad, w.grad

    assert_matches_torch(compute_gradients, INPUT_VALUES, INPUT_VALUES + 1)


def test_hooks_receive_and_replace_accumulated_gradients():
    def compute_gradients(library, x):
        recorded_grads = []
        intermediate = x.requires_grad_() * 2
        intermediate.register_hook(lambda grad: grad * 10)
        intermediate.register_hook(recorded_grads.append)
        intermediate.register_hook(lambda grad: grad * 0).remove()
        intermediate.retain_grad()
        x.register_hook(lambda grad: grad + 1)
        x.register_post_accumulate_grad_hook(lambda leaf: recorded_grads.append(leaf.grad.clone()))
        for _ in range(2):
            (intermediate[:2].sum() + intermediate.square().sum() + x.sum()).backward(retain_graph=True)
        return (
            recorded_grads,
            intermediate.grad,
            x.grad,
            intermediate.retains_grad,
            x.retains_grad,
            library.autograd.grad(x.sum(), x),
        )

    assert_matches_torch(compute_gradients, INPUT_VALUES)


def test_retain_grad_follows_inplace_operations_unlike_hooks():
    def compute_gradients(library, x):
        recorded_grads = []
        intermediate = x.requires_grad_().view(1, 3) * 2
        intermediate.retain_grad()
        intermediate.register_hook(recorded_grads.append)
        intermediate.mul_(5).sum().backward()
        return recorded_grads, intermediate.grad

    assert_matches_torch(compute_gradients, INPUT_VALUES)


def test_invalid_hooks_raise():
    assert_both_raise(lambda library: library.ones(2).register_hook(print))
    assert_both_raise(lambda library: library.ones(2).retain_grad())
    for hook in (lambda grad: grad[:1], lambda grad: grad.double(), lambda grad: 1):
        x = ctensor.ones(2, requires_grad=True)
        x.register_hook(hook)
        with pytest.raises((RuntimeError, TypeError), match="hook"):
            x.sum().backward()
        assert x.grad is None


def test_cycles_through_the_graph_are_collected():
    class StoreContainer(Function):
        @staticmethod
        def forward(ctx, x, container):
            ctx.container = container
            return x * 2

    def create_cycles():
        leaf, non_leaf, container = ctensor.ones(2, requires_grad=True), ctensor.ones(2, requires_grad=True) * 2, []
        leaf.register_hook(lambda grad: grad * leaf)
        non_leaf.register_hook(lambda grad: grad * non_leaf)
        container.append(StoreContainer.apply(leaf, container))
        leaf.square().sum().backward(create_graph=True)
        return [weakref.ref(tensor) for tensor in (leaf, non_leaf, container[0])]

    references = create_cycles()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("apply_operator", [lambda x: x.unique(), lambda x: x.heaviside(x)])
def test_operator_without_derivative_raises(apply_operator):
    result = apply_operator(ctensor.tensor(INPUT_VALUES, requires_grad=True))
    with pytest.raises(NotImplementedError, match=r"derivative .* is not implemented"):
        result.sum().backward()


@pytest.mark.parametrize("dtype", [ctensor.float64, ctensor.complex128])
def test_gradcheck_accepts_correct_gradients(dtype):
    a, b = (ctensor.randn(2, 3, dtype=dtype).T.requires_grad_() for _ in range(2))
    original_values, state = a.detach().clone(), ctensor.get_rng_state()

    def compute_outputs(a, power, b):
        return (a**power * b.conj()).exp(), b.abs().sum(), a.real.argmax()

    assert gradcheck(compute_outputs, (a, 2, b))
    assert gradgradcheck(compute_outputs, (a, 2, b))
    assert a.equal(original_values) and a.grad is None and state.equal(ctensor.get_rng_state())


def test_gradcheck_detects_incorrect_gradients():
    x = ctensor.tensor(INPUT_VALUES, requires_grad=True)

    def forward(ctx, x):
        ctx.derivative = 2 * x
        return x * x

    apply_constant_derivative = make_function(ctensor, forward, lambda ctx, grad: grad * ctx.derivative).apply
    assert gradcheck(apply_constant_derivative, x)
    assert not gradgradcheck(apply_constant_derivative, x, raise_exception=False)
    assert not gradcheck(lambda x: x.detach() * 2, x, raise_exception=False)
    with pytest.raises(GradcheckError, match="input 0"):
        gradcheck(make_function(ctensor, forward, lambda ctx, grad: grad).apply, x)


@pytest.mark.parametrize("has_setup_context", [False, True])
def test_apply_accepts_keywords(has_setup_context):
    def compute_gradients(library):
        def forward(ctx, x, scale, unused=None):
            ctx.save_for_backward(x, scale)
            return x * scale

        def backward(ctx, grad):
            x, scale = ctx.saved_tensors
            return grad * scale, grad * x, None

        function_class = make_function(library, forward, backward)
        if has_setup_context:
            function_class.forward = staticmethod(lambda x, scale, unused=None: x * scale)
            function_class.setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]))
        x, scale = (library.full((2,), value, requires_grad=True) for value in (2.0, 3.0))
        return library.autograd.grad(function_class.apply(scale=scale, x=x).sum(), (x, scale))

    assert_matches_torch(compute_gradients)


def test_apply_rejects_a_keyword_after_an_omitted_parameter():
    function_class = make_function(ctensor, lambda ctx, x, shift=0, scale=1: x * scale + shift, None)
    with pytest.raises(TypeError, match="consecutive positional parameters"):
        function_class.apply(ctensor.ones(2), scale=2)


def test_dirty_non_differentiable_input_is_returned_with_a_new_version():
    def forward(ctx, x, counter):
        counter.data.add_(1)
        ctx.mark_dirty(counter)
        ctx.mark_non_differentiable(counter)
        return x * 2, counter

    x, counter = ctensor.ones(2, requires_grad=True), ctensor.ones(2)
    product = (x * counter).sum()
    assert make_function(ctensor, forward, None).apply(x, counter)[1] is counter
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
