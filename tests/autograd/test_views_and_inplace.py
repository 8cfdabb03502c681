"""Gradients through views and in-place operations, mostly in random programs."""

import random

import numpy as np
import pytest
import torch

import ctensor
from tests.autograd.helpers import make_leaf
from tests.support.reference import assert_matches_torch, assert_results_close, make_random_array, make_tensor

INPUT_VALUES = make_random_array(np.random.default_rng(0), (3, 4), "float64")


# Steps of random programs. Each takes a tensor and a random number generator with the same seed in both libraries.


def choose_dim(x, generator):
    return generator.randrange(max(x.ndim, 1))


def choose_basic_index(x, generator):
    items = [
        generator.choice(
            [generator.randrange(n), slice(generator.randrange(n), None, generator.randint(1, 2)), slice(None)]
        )
        for n in x.shape
    ]
    return tuple(items[: generator.randint(0, len(items))]) + (None,) * (generator.random() < 0.2)


def choose_index(library, x, generator):
    if x.ndim == 0 or generator.random() < 0.6:
        return choose_basic_index(x, generator)
    dim = choose_dim(x, generator)
    indices = generator.sample(range(x.shape[dim]), generator.randint(1, x.shape[dim]))
    index = indices if generator.random() < 0.5 else [i in indices for i in range(x.shape[dim])]
    return (slice(None),) * dim + (library.tensor(index),)


def sample_elements(library, x, shape, generator):
    """Return a tensor of random elements of `x` that broadcasts to `shape`."""
    shape = shape[generator.randint(0, len(shape)) :]
    indices = [generator.randrange(x.numel()) for _ in range(int(np.prod(shape)))]
    return x.reshape(-1)[library.tensor(indices)].reshape(shape)


def apply_random_write(library, x, other, generator):
    if len(set(compute_offsets(x))) < x.numel():
        return x  # a write to overlapping elements has no defined result
    write_kind = generator.randrange(7)
    other = other.real if other.is_complex() and not x.is_complex() else other
    if write_kind < 3:
        key = choose_index(library, x, generator)
        value = sample_elements(library, other, x[key].shape, generator).to(x.dtype)
        if write_kind == 2:
            x[key] += value
        else:
            x[key] = value if write_kind or generator.random() < 0.5 else 0.5
        return x
    return getattr(x, ["add_", "mul_", "copy_", "sub_"][write_kind - 3])(
        sample_elements(library, other, x.shape, generator)
    )


def compute_offsets(x):
    return [np.dot(index, x.stride()) for index in np.ndindex(*x.shape)]


def reshape_in_place(x, generator):
    return (
        x.transpose_(choose_dim(x, generator), choose_dim(x, generator))
        if generator.random() < 0.5
        else x.unsqueeze_(choose_dim(x, generator))
    )


STEPS = [
    lambda library, x, other, generator: x[choose_index(library, x, generator)].contiguous(),
    lambda library, x, other, generator: x[choose_basic_index(x, generator)],
    lambda library, x, other, generator: x.permute(generator.sample(range(x.ndim), x.ndim)),
    lambda library, x, other, generator: x.reshape(-1),
    lambda library, x, other, generator: x.squeeze(),
    lambda library, x, other, generator: x.expand(2, *x.shape),
    lambda library, x, other, generator: x.diagonal(0, 0, -1) if x.ndim > 1 else x,
    lambda library, x, other, generator: (
        x.unfold(0, generator.randint(1, len(x)), generator.randint(1, 2)) if x.ndim else x
    ),
    lambda library, x, other, generator: (
        generator.choice([x.real, x.imag, library.view_as_real(x)]) if x.is_complex() else x.clone()
    ),
    lambda library, x, other, generator: x.real + 0 if x.is_complex() else x.to(library.complex128) * (1 + 0.5j),
    lambda library, x, other, generator: x * sample_elements(library, other, x.shape, generator),
    lambda library, x, other, generator: x + x,
    lambda library, x, other, generator: library.stack([x, x * 2], choose_dim(x, generator)),
    lambda library, x, other, generator: library.cat([x, x], choose_dim(x, generator)) if x.ndim else x,
    lambda library, x, other, generator: library.zeros_like(x),
    lambda library, x, other, generator: reshape_in_place(x.clone() if generator.random() < 0.5 else x, generator),
    *[apply_random_write] * 9,
]


def run_program(library, seed, perturbation=0):
    generator, rng = random.Random(seed), np.random.default_rng(seed)
    leaf_specs = [((3, 4), "float64"), ((2, 3, 2), generator.choice(["float64", "complex128"]))]
    leaves = [
        make_tensor(library, make_random_array(rng, *spec) + perturbation).requires_grad_() for spec in leaf_specs
    ]
    tensors = [x.clone() for x in leaves]
    for _ in range(generator.randint(2, 10)):
        tensors.append(
            generator.choice(STEPS)(
                library, generator.choice(tensors[-generator.randint(1, 6) :]), generator.choice(tensors), generator
            )
        )

    def compute_loss(terms):
        return sum((x * x * make_tensor(library, make_random_array(rng, x.shape, "float64"))).sum().real for x in terms)

    total = compute_loss([tensors[0], *generator.sample(tensors, 2)]) + compute_loss(leaves)
    first_order_grads = library.autograd.grad(total, leaves, create_graph=True)
    total.backward(retain_graph=True)
    second_order_grads = library.autograd.grad(penalty := compute_loss(first_order_grads), leaves)
    layouts = [[step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1] for x in tensors]
    flags = [x.requires_grad for x in tensors]
    return total, penalty, first_order_grads, second_order_grads, tensors, flags, layouts, [x.grad for x in leaves]


def check_finite_differences(seed):
    """Check the gradients of a program that PyTorch rejects, and that ctensor runs because it saves copies."""
    try:
        lower, center, upper = (run_program(ctensor, seed, perturbation) for perturbation in (-1e-6, 0, 1e-6))
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return
    for order in range(2):
        derivative = sum(grad.sum().real.item() for grad in center[2 + order])
        assert derivative == pytest.approx((upper[order] - lower[order]).item() / 2e-6, rel=1e-4, abs=1e-4)


def check_program(seed):
    try:
        expected = run_program(torch, seed)
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        check_finite_differences(seed)
        return False
    assert_results_close(run_program(ctensor, seed), expected, 1e-8)
    return True


def test_random_view_and_inplace_programs_match_pytorch():
    assert sum(check_program(seed) for seed in range(600)) > 300


@pytest.mark.parametrize("reverse", [np.s_[::-1], np.s_[:, ::-2], np.s_[::-1, ::-1]])
def test_negative_stride_gradients_match_index_gradients(reverse):
    def compute_gradients(library, select):
        x = make_tensor(library, INPUT_VALUES).requires_grad_()
        y = x * 1
        select(y, lambda view: view * select(x, None))
        total = (select(y, None) ** 2 * make_tensor(library, INPUT_VALUES[reverse])).sum() + (y**3).sum()
        (first_order_grad,) = library.autograd.grad(total, x, create_graph=True)
        return first_order_grad, library.autograd.grad((first_order_grad**2).sum(), x)

    def select_by_view(y, transform):
        return y[reverse] if transform is None else y[reverse].copy_(transform(y[reverse].clone()))

    def select_by_index(y, transform):
        indices = torch.tensor(np.arange(12).reshape(3, 4)[reverse].copy())
        if transform is not None:
            y.view(-1)[indices] = transform(y.view(-1)[indices])
        return y.view(-1)[indices]

    assert_results_close(compute_gradients(ctensor, select_by_view), compute_gradients(torch, select_by_index))


def test_modified_saved_tensor_raises_as_in_pytorch():
    def run_operations(library, operation, modify):
        x = make_leaf(library, 4) * 1
        y = operation(x)
        modify(x, y)
        try:
            return library.autograd.grad(y.sum(), x)
        except RuntimeError as error:
            return "modified by an inplace operation" in str(error)

    operations = [lambda x: x.exp(), lambda x: x.sin(), lambda x: x + 1, lambda x: x * x[1], lambda x: x[[0, 1]]]
    modifiers = [
        lambda x, y: y.add_(1),
        lambda x, y: y[0].zero_(),
        lambda x, y: x.detach().add_(1),
        lambda x, y: x.detach()[1:].index_put_((x.new_zeros(1).long(),), x.new_ones(1)),
        lambda x, y: x.data.add_(1),
        lambda x, y: y.data[1:].add_(1),
    ]
    for operation in operations:
        for modify in modifiers:
            assert_results_close(run_operations(ctensor, operation, modify), run_operations(torch, operation, modify))


@pytest.mark.parametrize(
    ("name", "args"),
    [("t", ()), ("transpose", (0, 1)), ("unsqueeze", (1,)), ("squeeze", ()), ("as_strided", ((2, 2), (1, 3), 1))],
)
@pytest.mark.parametrize("is_grad_enabled", [True, False])
def test_inplace_view_keeps_history_in_any_grad_mode(name, args, is_grad_enabled):
    def compute_gradients(library, apply_view):
        x = make_tensor(library, INPUT_VALUES).requires_grad_()
        y = apply_view(x * 2)
        y[0].mul_(3)
        return y, y.stride(), library.autograd.grad((y**2).sum(), x)

    actual = compute_gradients(
        ctensor, ctensor.set_grad_enabled(is_grad_enabled)(lambda y: getattr(y, name + "_")(*args))
    )
    assert_results_close(actual, compute_gradients(torch, lambda y: getattr(y, name)(*args)))


def test_leaf_allows_inplace_view_under_no_grad():
    def compute_gradients(library):
        x = make_leaf(library, 2, 3)
        with library.no_grad():
            x.t_().unsqueeze_(0)
        (x**2).sum().backward()
        return x.is_leaf, x.grad

    assert_matches_torch(compute_gradients)


def test_split_unbind_and_iter_outputs_allow_inplace_operations():
    for split_rows in (ctensor.unbind, iter, lambda y: y.split(1)):
        x = make_leaf(ctensor, 3, 2)
        y = x * 1
        for i, view in enumerate(split_rows(y)):
            view *= i
        y.sum().backward()
        assert x.grad.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_detached_view_becomes_independent_leaf():
    y = make_leaf(ctensor, 2) * 1
    view = y[0].detach_().requires_grad_()
    y.mul_(2)
    assert view.is_leaf and view.item() == 2


def test_no_grad_view_of_plain_tensor_records_writes_in_base():
    x, base = make_leaf(ctensor, 1), ctensor.zeros(2)
    with ctensor.no_grad():
        view = base[1:]
    view.add_(x, alpha=3)
    base.sum().backward()
    assert x.grad.item() == 3


def test_index_gradient_ignores_later_index_changes():
    x, index = make_leaf(ctensor, 3), ctensor.tensor([0, 0])
    y = x[index].sum()
    index += 1
    y.backward()
    y.backward()
    assert x.grad.tolist() == [4, 0, 0]


def add_to_rows(out, weight):
    for row, weight_row in zip(list(out), weight, strict=True):
        row += weight_row


def assign_rows(out, weight):
    for i in range(len(weight)):
        out[i] = weight[i]


def assign_by_index(out, weight):
    for i in range(len(weight)):
        out[[i]] = weight[[i]]


@pytest.mark.parametrize("fill_rows", [add_to_rows, assign_rows, assign_by_index])
@pytest.mark.parametrize("dtype", [ctensor.float32, ctensor.complex64])
@pytest.mark.parametrize("strides", [(8, 1), (1, 100), (20, 2)])
def test_row_loop_backward_allocates_linear_memory(fill_rows, dtype, strides, monkeypatch):
    weight = ctensor.ones(100, 8, dtype=dtype, requires_grad=True)
    out = ctensor.empty_strided(weight.shape, strides, dtype=dtype).zero_()
    fill_rows(out, weight)
    allocated_numels = []

    def wrap_with_counter(method):
        def call_and_count(*args, **kwargs):
            allocated_numels.append((result := method(*args, **kwargs)).numel())
            return result

        return call_and_count

    for name in ("new_zeros", "clone", "index_put"):
        monkeypatch.setattr(ctensor.Tensor, name, wrap_with_counter(getattr(ctensor.Tensor, name)))
    out.backward(ctensor.full_like(out, 2))
    assert (weight.grad == 2).all()
    assert sum(allocated_numels) <= 4 * weight.numel()


@pytest.mark.parametrize("used_indices", [(0, 1, 2), (1,), (2, 0)])
@pytest.mark.parametrize(
    "split",
    [lambda x: x.split([1, 0, 3], 1), lambda x: x.chunk(3), lambda x: x.unbind()],
    ids=["split", "chunk", "unbind"],
)
def test_split_gradient_matches_pytorch_with_unused_outputs(split, used_indices):
    def compute_grads(library):
        x = library.tensor(INPUT_VALUES, requires_grad=True)
        views = split(x * 2)
        loss = sum(views[index].sin().sum() * (index + 1) for index in used_indices)
        (grad,) = library.autograd.grad(loss, x, create_graph=True)
        return grad.detach().numpy(), library.autograd.grad(grad.square().sum(), x)[0].numpy()

    np.testing.assert_allclose(compute_grads(ctensor), compute_grads(torch), rtol=1e-12)
