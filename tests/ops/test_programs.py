"""Random programs whose operands are views of the same memory."""

import random

import numpy as np
import pytest
import torch

import ctensor
from tests.autograd.test_views_and_inplace import STEPS, choose_dim, compute_offsets, sample_elements
from tests.support.layouts import randomize_layout, wrap_array
from tests.support.reference import assert_results_close, make_random_array, make_tensor

DTYPES = ["uint8", "int16", "int64", "float32", "float64"]


def generate_geometry(python_rng, length, shape, allow_overlap):
    """Return a random offset and strides for `shape` in a buffer of `length` elements."""
    while True:
        strides = [python_rng.randint(-9, 9) for _ in shape]
        offsets = np.tensordot(strides, np.indices(shape), 1)
        if np.ptp(offsets) < length and (allow_overlap or np.unique(offsets).size == offsets.size):
            return python_rng.randrange(-offsets.min(), length - offsets.max()), strides


def apply_overlapping_write(python_rng, memory, expected_memory):
    """Apply one write to `memory` with ctensor, and to `expected_memory` with NumPy on copied operands."""
    shape = [python_rng.randint(1, 4) for _ in range(python_rng.randint(1, 2))]

    def make_views(allow_overlap):
        offset, strides = generate_geometry(python_rng, len(memory), shape, allow_overlap)
        byte_strides = [stride * expected_memory.itemsize for stride in strides]
        return (
            wrap_array(
                np.ndarray(shape, expected_memory.dtype, memory, offset * expected_memory.itemsize, byte_strides)
            ),
            np.ndarray(shape, expected_memory.dtype, expected_memory, offset * expected_memory.itemsize, byte_strides),
        )

    (out, expected), (x, a), (y, b) = make_views(False), make_views(True), make_views(True)
    a, b, dim, other_dtype = a.copy(), b.copy(), python_rng.randrange(len(shape)), python_rng.choice(DTYPES)
    order = np.random.default_rng(python_rng.randrange(99)).random(shape).argsort(dim)
    index, scattered_values = ctensor.tensor(order), np.take_along_axis(a, order.argsort(dim), dim)
    write, result = python_rng.choice([
        (lambda: out.copy_(x), a),
        (lambda: out.sub_(x), expected - a),
        (lambda: out.copy_(x.to(getattr(ctensor, other_dtype))), a.astype(other_dtype)),
        (lambda: ctensor.maximum(x, y, out=out), np.maximum(a, b)),
        (lambda: ctensor.where(x > y, y, x, out=out), np.where(a > b, b, a)),
        (lambda: ctensor.cumsum(x, dim, dtype=x.dtype, out=out), a.cumsum(dim)),
        (lambda: ctensor.gather(x, dim, index, out=out), np.take_along_axis(a, order, dim)),
        (lambda: ctensor.cat(x.split(1, dim)[::-1], dim, out=out), np.flip(a, dim)),
        (lambda: ctensor.sort(x, dim, out=(out, index)), np.sort(a, dim)),
        (lambda: out.scatter_(dim, index, x), scattered_values),
        (lambda: out.scatter_add_(dim, index, x), expected + scattered_values),
        (lambda: out.index_add_(dim, ctensor.arange(shape[dim]).flip(0), x), expected + np.flip(a, dim)),
        (lambda: out.index_copy_(dim, ctensor.arange(shape[dim]).flip(0), x), np.flip(a, dim)),
        (lambda: out.addcmul_(x, y), expected + a * b),
        (lambda: out.clamp_(x, y), np.minimum(np.maximum(expected, a), b)),
    ])  # fmt: skip
    write()
    expected[...] = result


def test_overlapping_operands_are_read_before_writing():
    for seed in range(300):
        python_rng = random.Random(seed)
        memory = np.random.default_rng(seed).integers(0, 100, 48).astype(python_rng.choice(DTYPES))
        expected_memory = memory.copy()
        for _ in range(6):
            apply_overlapping_write(python_rng, memory, expected_memory)
            np.testing.assert_array_equal(memory, expected_memory, f"seed {seed}")
            memory %= 100
            expected_memory %= 100


def generate_index(library, x, python_rng):
    dim = choose_dim(x, python_rng)
    return dim, library.tensor([python_rng.randrange(x.shape[dim]) for _ in range(x.numel())]).view(x.shape)


def apply_gather(library, x, other, python_rng):
    return x.gather(*generate_index(library, x, python_rng)) if x.ndim else x


def apply_scatter(library, x, other, python_rng):
    if x.ndim == 0 or x.is_complex() or len(set(compute_offsets(x))) < x.numel():
        return x
    scatter_add = x.scatter_add_ if python_rng.random() < 0.5 else x.scatter_add
    return scatter_add(
        *generate_index(library, x, python_rng),
        sample_elements(library, other.real, x.shape, python_rng).expand(x.shape),
    )


def apply_hooks(library, x, other, python_rng):
    """Register hooks on a copy, because the order in which gradients flow between views is unspecified."""
    copy, scale = x.clone(), python_rng.randint(2, 4)
    if copy.requires_grad:
        handle = copy.register_hook(lambda grad: grad * scale)
        copy.register_hook(lambda grad: grad.flip(list(range(grad.ndim))))
        if python_rng.random() < 0.3:
            handle.remove()
    return copy


def run_program_with_hooks(library, seed):
    python_rng, rng = random.Random(seed), np.random.default_rng(seed)
    leaf = make_tensor(library, make_random_array(rng, (3, 4), "float64")).requires_grad_()
    tensors, retaining_tensors = [leaf.clone()], []

    def apply_retain_grad(library, x, other, python_rng):
        """Return a copy, because PyTorch's retained gradients do not follow `transpose_` and `unsqueeze_`."""
        retaining_tensors.append(apply_hooks(library, x + leaf[0, 0], other, python_rng))
        retaining_tensors[-1].retain_grad()
        return retaining_tensors[-1].clone()

    for _ in range(python_rng.randint(3, 10)):
        step = python_rng.choice(
            python_rng.choice([STEPS, [apply_gather, apply_scatter, apply_hooks, apply_retain_grad]])
        )
        tensors.append(step(library, python_rng.choice(tensors[-3:]), python_rng.choice(tensors), python_rng))
    sum((x * make_tensor(library, make_random_array(rng, x.shape, "float64"))).sum().real for x in tensors).backward()
    return tensors, leaf.grad, [x.grad for x in retaining_tensors]


def test_gather_scatter_and_hooks_match_pytorch_with_views_and_writes():
    compared_count = 0
    for seed in range(300):
        try:
            expected = run_program_with_hooks(torch, seed)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
            continue
        assert_results_close(run_program_with_hooks(ctensor, seed), expected, 1e-8)
        compared_count += 1
    assert compared_count > 150


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_inplace_gradients_are_independent_of_target_layout(dtype):
    def compute_gradient(out, seed):
        python_rng, rng = random.Random(seed), np.random.default_rng(seed)
        weight = make_tensor(ctensor, make_random_array(rng, out.shape, dtype)).requires_grad_()
        for _ in range(4):
            key = tuple(
                python_rng.choice(
                    [python_rng.randrange(n), slice(python_rng.randrange(n), None, python_rng.choice([1, 2, -1]))]
                )
                for n in out.shape
            )
            out[key] += weight[key] * out[key].clone()
        out.backward(wrap_array(randomize_layout(rng, make_random_array(rng, out.shape, dtype))))
        return weight.grad.numpy()

    rng = np.random.default_rng(0)
    for seed in range(150):
        array = make_random_array(rng, rng.integers(1, 5, rng.integers(1, 4)), dtype)
        np.testing.assert_allclose(
            compute_gradient(wrap_array(randomize_layout(rng, array)), seed), compute_gradient(wrap_array(array), seed)
        )
