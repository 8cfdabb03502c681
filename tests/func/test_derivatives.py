"""The derivative transforms of `func`, compared with PyTorch."""

import gc

import numpy as np
import pytest
import torch

import ctensor
import ctensor.utils._pytree
from ctensor import func

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit.script")


def compute_vector(x, y):
    return (x @ y).tanh() * x[:, 0] + y.square().sum()


def compute_scalar(x, y):
    return compute_vector(x, y).logsumexp(0)


def compute_tree(inputs):
    x, y = inputs["x"], inputs["y"][0]
    return {"product": x * y, "pair": (y.sin(), x.new_ones(2))}


def compute_with_aux(x, y):
    return compute_scalar(x, y), {"double": x * 2, "index": y.argmax()}


def compute_with_constant(library, x, y):
    with library.no_grad():
        scale = x.sum()
    return compute_scalar(x, y) * scale


def write_into_buffer(library, y):
    result = library.zeros(3, dtype=y.dtype)
    result[1:] = y[:2].exp()
    return result * y[3]


def compute_model_loss(library, model, parameters, sample):
    return library.func.functional_call(model, (parameters, {}), sample).square().mean()


def compute_per_sample_grads(library, x):
    library.manual_seed(0)
    nn = library.nn
    model = nn.Sequential(nn.Conv1d(1, 2, 2), nn.Softmax(-1), nn.GELU(), nn.Linear(3, 2)).double()
    parameters = {name: parameter.detach() for name, parameter in model.named_parameters()}
    return library.vmap(library.func.grad(compute_model_loss, 2), (None, None, None, 0))(
        library, model, parameters, x[:, None]
    )


def run_ensemble(library, x):
    library.manual_seed(0)
    models = [library.nn.Linear(4, 2).double() for _ in range(3)]
    state = library.func.stack_module_state(models)
    return library.vmap(lambda *state: library.func.functional_call(models[0], state, x))(*state)


# Each takes the library, its `func`, x of shape [3, 4] and y of shape [4].
CALLS = {
    "grad": lambda library, f, x, y: f.grad(compute_scalar)(x, y=y),
    "grad_argnums": lambda library, f, x, y: f.grad(compute_scalar, (-1, 0))(x, y),
    "grad_same_tensor_twice": lambda library, f, x, y: f.grad(lambda a, b: (a * b * b).sum(), (0, 1))(y, y),
    "grad_unused_input": lambda library, f, x, y: f.grad(lambda a, b: b.square().sum())(x.detach(), y.detach()),
    "grad_and_value_aux": lambda library, f, x, y: f.grad_and_value(compute_with_aux, (0, 1), has_aux=True)(x, y),
    "grad_inner_no_grad": lambda library, f, x, y: f.grad(compute_with_constant, 1)(library, x, y),
    "grad_outer_no_grad": lambda library, f, x, y: library.no_grad()(f.grad(compute_scalar))(x, y),
    "grad_complex": lambda library, f, x, y: f.grad(lambda z: (z * z + 1).abs().sum())(library.complex(x[0], y)),
    "grad_of_grad": lambda library, f, x, y: f.grad(lambda b: f.grad(compute_scalar)(x, b).square().sum())(y),
    "grad_of_vmap": lambda library, f, x, y: f.grad(lambda b: f.vmap(lambda a: (a * b).sin().sum())(x).prod())(y),
    "grad_of_jvp": lambda library, f, x, y: f.grad(lambda b: f.jvp(compute_scalar, (x, b), (x, y))[1])(y),
    "vmap_of_grad": lambda library, f, x, y: f.vmap(f.grad(lambda b, a: (a * b).sin().sum()), (None, 0))(y, x),
    "nested_vmap": lambda library, f, x, y: f.vmap(lambda a: f.vmap(f.grad(lambda b: (a * b).cos().sum()))(y))(x),
    "vjp": lambda library, f, x, y: f.vjp(compute_vector, x, y)[1](y[:3]),
    "vmap_of_vjp_function": lambda library, f, x, y: f.vmap(f.vjp(compute_vector, x, y)[1])(x.T),
    "jvp": lambda library, f, x, y: f.jvp(compute_vector, (x, y), (x.cos(), y * 2)),
    "jvp_aux": lambda library, f, x, y: f.jvp(compute_with_aux, (x, y), (x, y), has_aux=True),
    "jvp_complex": lambda library, f, x, y: f.jvp(lambda z: z.exp() * z.conj(), (y * (1 + 2j),), (x[0] * 1j,)),
    "jvp_in_place": lambda library, f, x, y: f.jvp(lambda b: write_into_buffer(library, b), (y,), (x[0],)),
    "jvp_of_grad": lambda library, f, x, y: f.jvp(f.grad(lambda b: compute_scalar(x, b)), (y,), (x[0],)),
    "jvp_of_jvp": lambda library, f, x, y: f.jvp(lambda b: f.jvp(lambda c: (c * b).sin(), (b,), (y,)), (y,), (x[0],)),
    "vmap_of_jvp": lambda library, f, x, y: f.vmap(lambda v: f.jvp(lambda b: compute_vector(x, b), (y,), (v,)))(x),
    "jacrev": lambda library, f, x, y: f.jacrev(compute_vector, (0, 1))(x, y),
    "jacfwd": lambda library, f, x, y: f.jacfwd(compute_vector, (0, 1))(x, y),
    "jacrev_tree": lambda library, f, x, y: f.jacrev(compute_tree)({"x": x.detach(), "y": [y.detach()]}),
    "jacfwd_tree": lambda library, f, x, y: f.jacfwd(compute_tree)({"x": x.detach(), "y": [y.detach()]}),
    "jacrev_empty": lambda library, f, x, y: f.jacrev(lambda b: b[:0] * 2)(y.detach()),
    "vmap_of_jacrev": lambda library, f, x, y: f.vmap(f.jacrev(lambda a: (a * y).softmax(0)))(x),
    "vmap_of_hessian": lambda library, f, x, y: f.vmap(f.hessian(lambda a: (a * y).logsumexp(0)))(x),
    "hessian": lambda library, f, x, y: f.hessian(compute_scalar, (0, 1))(x, y),
    "jacrev_of_jacfwd": lambda library, f, x, y: f.jacrev(f.jacfwd(compute_vector, 1), 1)(x, y),
    "per_sample_grads": lambda library, f, x, y: compute_per_sample_grads(library, x),
    "ensemble": lambda library, f, x, y: run_ensemble(library, x),
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_transform_matches_pytorch(name, requires_grad):
    results = []
    for library in (ctensor, torch):
        rng = np.random.default_rng(0)
        inputs = [library.tensor(rng.standard_normal(shape), requires_grad=requires_grad) for shape in ((3, 4), 4)]
        outputs, spec = library.utils._pytree.tree_flatten(CALLS[name](library, library.func, *inputs))
        assert all(type(output) is library.Tensor for output in outputs)
        if losses := [(output + 1).abs().sum() for output in outputs if output.requires_grad]:
            sum(losses).backward()
        grads = [library.zeros_like(x) if x.grad is None else x.grad for x in inputs]
        assert all(type(grad) is library.Tensor for grad in grads)
        flags = spec.unflatten([output.requires_grad for output in outputs])
        results.append((flags, [tensor.detach().resolve_conj().numpy() for tensor in (*outputs, *grads)]))
    (actual_flags, actual_arrays), (expected_flags, expected_arrays) = results
    assert actual_flags == expected_flags
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6, strict=True)


def test_grad_works_in_inference_mode():
    with ctensor.inference_mode():
        assert func.grad(ctensor.square)(ctensor.tensor(3.0)).item() == 6


def test_vjp_function_detects_later_write_to_primal():
    weight = ctensor.ones(2, requires_grad=True) * 2
    _, compute_vjp = func.vjp(lambda x: x * x, weight)
    weight.mul_(2)
    with pytest.raises(RuntimeError, match=r"in-?place"):
        compute_vjp(ctensor.ones(2))


class Double(ctensor.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return ctensor.from_numpy(x.detach().numpy() * 2)


@pytest.mark.parametrize("function", [ctensor.no_grad()(ctensor.sin), Double.apply])
def test_jvp_rejects_operation_that_would_drop_tangent(function):
    x = ctensor.ones(2)
    with pytest.raises(NotImplementedError, match="cannot propagate a tangent"):
        func.jvp(lambda x: x + function(x * 2), (x,), (x,))
    with pytest.raises(NotImplementedError, match="cannot propagate a tangent"):
        func.hessian(lambda x: (x * function(x * 2)).sum())(x)


@pytest.mark.parametrize(
    "write",
    [
        lambda buffer, x: buffer.__setitem__(..., x),
        lambda buffer, x: buffer.__iadd__(x),
        lambda buffer, x: buffer.copy_(x),
        lambda buffer, x: buffer.index_add_(0, ctensor.arange(2), x),
        lambda buffer, x: buffer[:1].add_(x[:1]),
    ],
)
@pytest.mark.parametrize("reads_earlier_view", [False, True])
def test_jvp_rejects_dropping_tangent_that_was_written_in_place(write, reads_earlier_view):
    x, buffer = ctensor.ones(2), ctensor.zeros(2)
    source = buffer.view(1, 2)[0] if reads_earlier_view else buffer

    def read_without_grad(x):
        write(buffer, x)
        with ctensor.no_grad():
            return source * 2

    with pytest.raises(NotImplementedError, match="cannot propagate a tangent through __mul__"):
        func.jvp(read_without_grad, (x,), (x,))
    assert type(buffer) is type(source) is ctensor.Tensor


def test_jvp_allows_reading_strides_without_grad():
    def scale_by_stride(x):
        with ctensor.no_grad():
            stride = x.stride(0)
        return x * (stride + 1)

    x = ctensor.tensor([2.0, 3.0])
    assert func.jvp(scale_by_stride, (x,), (ctensor.ones(2),))[1].tolist() == [2, 2]


def test_jvp_rejects_write_to_tensor_with_frozen_views():
    x, buffer = ctensor.ones(2), ctensor.zeros(2)
    view = buffer.view(2)
    gc.freeze()
    try:
        with pytest.raises(NotImplementedError, match="frozen"):
            func.jvp(lambda x: buffer.add_(x) + view, (x,), (x,))
    finally:
        gc.unfreeze()


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f.grad(lambda a: a)(x),
        lambda f, x: f.grad(lambda a: a.sum())(x.long()),
        lambda f, x: f.grad(lambda a: a * 2)(1.0),
        lambda f, x: f.grad(lambda a: a.sum(), 1)(x),
        lambda f, x: f.grad(lambda a: a.sum(), (0, -1))(x),
        lambda f, x: f.grad(lambda a: a.sum(), has_aux=True)(x),
        lambda f, x: f.vjp(lambda a: a.argmax(), x),
        lambda f, x: f.vjp(lambda a: a * 2, x)[1](x[:1]),
        lambda f, x: f.vjp(lambda a: a * 2, x)[1]((x,)),
        lambda f, x: f.jvp(lambda a: a * 2, x, x),
        lambda f, x: f.jvp(lambda a: a * 2, (x,), (x[:1],)),
        lambda f, x: f.jvp(lambda a: x * 2, (x + 1,), (x,), strict=True),
        lambda f, x: f.jacrev(lambda a: a * 1j)(x),
        lambda f, x: f.functional_call(None, ({"a": x}, {"a": x})),
        lambda f, x: f.stack_module_state([]),
    ],
)
def test_transform_raises_pytorch_error_type(call):
    with pytest.raises((RuntimeError, ValueError)) as expected:
        call(torch.func, torch.ones(2))
    with pytest.raises(expected.type):
        call(func, ctensor.ones(2))


def test_grad_rejects_write_to_differentiated_argument():
    with pytest.raises(RuntimeError, match="in place"):
        func.grad(lambda x: x.mul_(2).sum())(ctensor.ones(2, requires_grad=True))
