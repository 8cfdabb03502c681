"""The kernels of dropout and embedding. tests/cuda runs some of these tests on a GPU."""

import math

import numpy as np
import pytest

import ctensor
import ctensor.nn.functional as F
from tests.support.reference import assert_both_raise, assert_matches_torch, make_random_array, make_tensor

pytestmark = pytest.mark.each_instruction_set
LAYOUTS = ["x", "x.transpose(0, 2)", "x[:, ::2, 1:]", "x.flatten()[1:]", "x[0, 0, 0]", "x[:0]"]


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dropout_matches_pytorch_for_a_seed(layout, dtype, inplace):
    def compute_gradients(library, leaf, grad):
        library.manual_seed(3)
        base = leaf.requires_grad_().clone()
        result = library.nn.functional.dropout(eval(layout, {"x": base}), 0.3, inplace=inplace)
        result.backward(eval(layout, {"x": grad}).contiguous())
        return result, base, leaf.grad, library.rand(2)

    rng = np.random.default_rng(0)
    assert_matches_torch(compute_gradients, *(make_random_array(rng, (5, 9, 37), dtype) for _ in range(2)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dropout_applies_one_mask_to_every_derivative(device, layout, dtype):
    x = eval(layout, {"x": ctensor.ones(5, 9, 37, dtype=getattr(ctensor, dtype), device=device)}).requires_grad_()
    result, grad = F.dropout(x, 0.75), ctensor.ones(x.shape, dtype=x.dtype, device=device, requires_grad=True)
    (first_order_grad,) = ctensor.autograd.grad(result, x, grad, create_graph=True)
    (second_order_grad,) = ctensor.autograd.grad(first_order_grad, grad, x.detach())
    values = result.flatten().tolist()
    assert values == first_order_grad.flatten().tolist() == second_order_grad.flatten().tolist() and set(values) <= {
        0,
        4,
    }
    assert values.count(4) == pytest.approx(x.numel() / 4, abs=2 * math.sqrt(x.numel()))


def test_dropout_keeps_nan_and_rejects_unwritable_input():
    assert F.dropout(ctensor.full((99,), math.nan)).isnan().all()
    assert_both_raise(lambda library: library.nn.functional.dropout(library.ones(1).expand(3), inplace=True))
    assert_both_raise(lambda library: library.nn.functional.dropout(library.ones(1, requires_grad=True), inplace=True))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64", "complex64"])
@pytest.mark.parametrize(
    "row_count, row_length, index_shape, options",
    [
        (3, 8, (10, 30), {}), (3, 5, (200,), {"padding_idx": -2, "scale_grad_by_freq": True}), (5000, 1, (90,), {}),
        (40, 1032, (2, 20), {"scale_grad_by_freq": True}), (4, 8, (), {}), (4, 8, (0, 2), {}), (4, 0, (3,), {}),
    ],
)  # fmt: skip
def test_embedding_gradient_rounds_each_sum_once(device, dtype, row_count, row_length, index_shape, options):
    rng = np.random.default_rng(0)
    indices, table = rng.integers(0, row_count, index_shape), make_random_array(rng, (row_count, row_length), dtype)
    grad = make_random_array(rng, (*index_shape, row_length), "int8").astype(table.dtype)  # its sums are exact
    weight = make_tensor(ctensor, table).to(device).requires_grad_()
    result = F.embedding(ctensor.tensor(indices, device=device), weight, **options)
    assert result.cpu().equal(make_tensor(ctensor, table[indices]))
    expected = np.zeros(table.shape, np.result_type(np.float64, np.complex64 if dtype == "complex64" else np.float32))
    np.add.at(expected, indices, grad.astype(expected.dtype))
    if options.get("scale_grad_by_freq"):
        expected /= np.bincount(indices.ravel(), minlength=row_count).clip(1)[:, None]
    expected[options.get("padding_idx", [])] = 0
    (actual,) = ctensor.autograd.grad(result, weight, make_tensor(ctensor, grad).to(device))
    assert actual.cpu().equal(make_tensor(ctensor, expected.astype(table.dtype)))


def test_embedding_adds_to_the_gradient_of_a_shared_weight(device):
    weight = ctensor.ones(4, 8, dtype=ctensor.bfloat16, device=device, requires_grad=True)
    indices = ctensor.tensor([1, 3, 1], device=device)
    loss = sum(F.embedding(indices, weight).sum() for _ in range(200)) + weight.sum() * 4
    indices.zero_()
    loss.backward()
    assert weight.grad[:, 0].tolist() == [4, 404, 4, 204]


@pytest.mark.parametrize("layout", ["w", "w.t()", "w[1:, 1:]", "w[:, ::2]", "w[:1].expand(5, 5)"])
def test_embedding_matches_pytorch_to_the_second_derivative(layout):
    def compute_gradients(library, leaf):
        indices = library.tensor([[0, 2], [2, 3], [1, 2]], dtype=library.int32).t()
        result = library.nn.functional.embedding(indices, eval(layout, {"w": leaf.requires_grad_()}), 1)
        (first_order_grad,) = library.autograd.grad(result.pow(3).sum(), leaf, create_graph=True)
        return result, first_order_grad, library.autograd.grad(first_order_grad.square().sum(), leaf)

    assert_matches_torch(compute_gradients, make_random_array(np.random.default_rng(0), (5, 5), "float64"))


def test_embedding_scales_by_frequency_when_creating_a_graph():
    weight, grad = ctensor.zeros(3, 1, requires_grad=True), ctensor.tensor([[1.0], [2], [4]], requires_grad=True)
    result = F.embedding(ctensor.tensor([0, 2, 0]), weight, scale_grad_by_freq=True)
    (first_order_grad,) = ctensor.autograd.grad(result, weight, grad, create_graph=True)
    assert first_order_grad.tolist() == [[2.5], [0], [2]]
    assert ctensor.autograd.grad(first_order_grad.sum(), grad)[0].tolist() == [[0.5], [1], [0.5]]


def test_embedding_looks_up_float8_rows_but_rejects_their_gradient():
    weight = ctensor.tensor([[1.0], [2.0]]).to(ctensor.float8_e5m2).requires_grad_()
    result = F.embedding(ctensor.tensor([1]), weight)
    assert result.tolist() == [[2]]
    with pytest.raises(NotImplementedError, match="float8_e5m2"):
        result.backward(result.detach())


@pytest.mark.parametrize("indices", [[3], [-1], [0.0], [True]])
def test_embedding_rejects_invalid_indices(indices):
    assert_both_raise(lambda library: library.nn.functional.embedding(library.tensor(indices), library.ones(3, 2)))
