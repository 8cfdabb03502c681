"""The `backward` form of Derivative, which fused operators use, and the reuse of gradient memory."""

import weakref

import pytest

import ctensor
from ctensor._runtime.autograd_graph import Derivative
from ctensor.autograd import Function, grad, gradcheck, gradgradcheck


def make_leaf(*shape):
    return ctensor.linspace(0.5, 2, ctensor.Size(shape).numel(), dtype=ctensor.float64).view(shape).requires_grad_()


def test_backward_runs_once_with_the_required_inputs():
    calls = []

    def affine_backward(grad, input, weight, bias_shape, needs_input_grad):
        calls.append((bias_shape, needs_input_grad))
        return grad * weight, grad * input, grad

    derivative = Derivative("affine", "input weight bias", backward=affine_backward, inputs="input weight bias")

    def affine(input, weight, bias):
        result = input.detach() * weight.detach() + (0 if bias is None else bias.detach())
        return derivative.record(result, input, weight, bias)

    input, weight, bias = make_leaf(2, 3), make_leaf(3), make_leaf(1)
    affine(input, weight, None).sum().backward()
    grad(affine(input, weight, bias).sum(), bias)
    affine(input.detach(), weight, bias).sum().backward()
    assert calls == [(None, (True, True, False)), ((1,), (False, False, True)), ((1,), (False, True, True))]
    assert gradcheck(affine, (input, weight, bias))
    assert gradgradcheck(affine, (input, weight, bias))


def test_backward_receives_a_gradient_for_each_output():
    grad_presence = []

    def sincos_backward(grads, sine, index, cosine):
        grad_presence.append([item is not None for item in grads])
        assert (index.tolist(), index.requires_grad) == ([7], False)
        terms = [factor * item for factor, item in ((cosine, grads[0]), (-sine, grads[2])) if item is not None]
        return (sum(terms),)

    derivative = Derivative("sincos", "input", backward=sincos_backward, inputs="input", outputs="sine index cosine")

    def sincos(input):
        return derivative.record((input.detach().sin(), ctensor.tensor([7]), input.detach().cos()), input)[::2]

    input = make_leaf(3)
    sine, cosine = sincos(input)
    assert sine.grad_fn is cosine.grad_fn
    assert (cosine * sine).grad_fn.next_functions == ((sine.grad_fn, 2), (sine.grad_fn, 0))
    cosine.sum().backward()
    assert grad_presence == [[False, False, True]]
    assert gradcheck(sincos, input)
    assert gradgradcheck(lambda input: ctensor.mul(*sincos(input)), input)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("unshared", (True, True)),
        ("retain_graph", (True, False)),
        ("create_graph", (False, False)),
        ("result kept", (True, False)),
        ("view kept", (True, False)),
        ("ndarray kept", (True, False)),
        ("storage kept", (True, False)),
        ("grad kept by a hook", (False, True)),
        ("grad expanded", (False, True)),
    ],
)
@pytest.mark.parametrize("size", [3, 1000])
def test_backward_may_overwrite_only_unshared_memory(case, expected, size):
    flags, references = [], []

    def exp_backward(grad, result, can_overwrite_grad, can_overwrite_result):
        flags.append((can_overwrite_grad, can_overwrite_result))
        return (grad * result,)

    input = make_leaf(size)
    result = Derivative("exp", "input", backward=exp_backward, inputs="input").record(input.detach().exp(), input)
    reference_factories = {
        "result kept": lambda tensor: tensor,
        "view kept": lambda tensor: tensor[1:],
        "ndarray kept": lambda tensor: tensor.detach().numpy(),
        "storage kept": lambda tensor: tensor.untyped_storage(),
        "grad kept by a hook": lambda tensor: tensor.register_hook(references.append),
    }
    references.append(reference_factories[case](result) if case in reference_factories else None)
    loss = result.sum() if case == "grad expanded" else (result * 2).sum()
    del result
    grad(loss, input, retain_graph=case == "retain_graph", create_graph=case == "create_graph")
    assert flags == [expected]


def test_backward_returning_one_tensor_twice_gives_separate_gradients():
    derivative = Derivative("add", "input other", backward=lambda grad: (grad * 2,) * 2, inputs="input other")
    input, other = make_leaf(3), make_leaf(3)
    (input.sum() + derivative.record(ctensor.zeros(3, dtype=ctensor.float64), input, other).sum()).backward()
    assert (input.grad.tolist(), other.grad.tolist()) == ([3, 3, 3], [2, 2, 2])


@pytest.mark.parametrize("is_referenced", [False, True])
@pytest.mark.parametrize("step", [1, 2])
def test_leaf_adopts_a_function_gradient_unless_it_is_kept(is_referenced, step):
    addresses, references = [], []

    class Double(Function):
        @staticmethod
        def forward(ctx, input):
            return input * 2

        @staticmethod
        def backward(ctx, grad):
            result = grad * 2
            addresses.append(result.data_ptr())
            references.append(result if is_referenced else None)
            return result

    input = ctensor.ones(1000)[::step].requires_grad_()
    input.register_hook(lambda grad: None)
    Double.apply(input).sum().backward()
    assert (input.grad.data_ptr() == addresses[0]) is not is_referenced


def test_saved_tensor_is_freed_before_the_next_node_runs():
    class Scale(Function):
        @staticmethod
        def forward(ctx, input):
            ctx.save_for_backward(factor := ctensor.full_like(input, 3))
            references.append(weakref.ref(factor))
            return input * factor

        @staticmethod
        def backward(ctx, grad):
            liveness_history.append([reference() is not None for reference in references])
            return grad * ctx.saved_tensors[0]

    references, liveness_history = [], []
    Scale.apply(Scale.apply(make_leaf(2))).sum().backward()
    assert liveness_history == [[True, True], [True, False]]


def test_grad_ignores_changes_to_a_tensor_that_its_formulas_do_not_read():
    input, other = make_leaf(2) * 1, make_leaf(2)
    loss = (input * other).sum()
    input.detach().add_(1)
    assert grad(loss, input)[0].tolist() == other.tolist()


def test_derivative_checks_its_parameter_names():
    with pytest.raises(ValueError, match="but got 'unknown'"):
        Derivative("scale", "input weight", input=lambda grad, unknown: grad)
    names = [f"value{i}" for i in range(64)]

    def count_values(grad, *values):
        return grad * sum(values)

    count_values.parameter_names = ["grad", *names]
    with pytest.raises(ValueError, match="at most 64 parameters, but got 65"):
        Derivative("scale", " ".join(["input", *names]), input=count_values)
    count_values.parameter_names.pop()
    input, derivative = make_leaf(1), Derivative("scale", " ".join(["input", *names]), input=count_values)
    assert grad(derivative.record(input.detach(), input, *range(64)), input)[0].item() == sum(range(63))
