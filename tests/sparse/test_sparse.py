"""The sparse layout against PyTorch, SciPy, and the same operations on dense tensors."""

import copy
import operator

import numpy as np
import pytest
import scipy.sparse
import torch

import ctensor as ct
from ctensor._runtime.operator import Operator
from ctensor._runtime.registry import functions, methods
from tests.support.processes import get_python_output
from tests.support.reference import (
    ALL_DTYPES,
    TORCH_DTYPES,
    assert_both_raise,
    assert_results_close,
    make_tensor,
    to_numpy,
)
from tests.support.sparse_samples import (
    SPARSE_KINDS,
    assert_same_sparse,
    make_dense,
    make_sparse,
    parametrize_sparse_kinds,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def assert_sparse_matches_torch(function):
    assert_same_sparse(function(ct), function(torch))


# Construction


@parametrize_sparse_kinds
@pytest.mark.parametrize("dtype", TORCH_DTYPES)
def test_entries_match_pytorch(kind, dtype):
    def compute_results(library):
        sparse = make_sparse(library, kind, dtype)
        coalesced, round_tripped = sparse.coalesce(), sparse.to_dense().to_sparse(sparse.sparse_dim())
        metadata = (
            sparse._nnz(),
            sparse.sparse_dim(),
            sparse.dense_dim(),
            sparse.is_coalesced(),
            coalesced.is_coalesced(),
            coalesced.coalesce() is coalesced,
        )
        return (
            metadata,
            sparse._indices(),
            sparse._values(),
            coalesced.indices(),
            coalesced.values(),
            sparse.to_dense(),
            round_tripped.indices(),
            round_tripped.values(),
        )

    assert_results_close(compute_results(ct), compute_results(torch))


@pytest.mark.parametrize("function", [
    lambda library: library.sparse_coo_tensor([[0, 3], [1, 1]], [1, 2]),
    lambda library: library.sparse_coo_tensor(np.array([[0, 3]], "i"), np.ones((2, 3)), dtype=library.float32),
    lambda library: library.sparse_coo_tensor([[], []], [], (2, 3)),
    lambda library: library.sparse_coo_tensor(size=(2, 3), dtype=library.int8),
    lambda library: library.zeros(2, 3, layout=library.sparse_coo),
    lambda library: library.empty((2, 0), layout=library.sparse_coo, dtype=library.int32),
    lambda library: library.zeros_like(make_sparse(library, "hybrid")),
    lambda library: library.empty_like(make_sparse(library, "rows"), dtype=library.float32),
    lambda library: library.zeros_like(make_sparse(library), layout=library.strided),
    lambda library: library.zeros_like(library.ones(2, 3), layout=library.sparse_coo),
    lambda library: make_sparse(library).new_zeros(7, 2),
    lambda library: library.ones(2).new_empty((7, 2), layout=library.sparse_coo),
    lambda library: library.as_tensor(make_sparse(library), dtype=library.float32),
    lambda library: make_dense(library, 3, 2).to_dense(),
    lambda library: make_dense(library, 4, 5).sparse_mask(make_sparse(library).coalesce()),
    lambda library: make_dense(library, 2).float().to(make_sparse(library)),
])  # fmt: skip
def test_factories_match_pytorch(function):
    assert_sparse_matches_torch(function)


def test_tensor_options_select_sparse_layout():
    options = ct.TensorOptions(ct.float64, ct.sparse_coo, requires_grad=True)
    for actual, expected in [(ct.eye(2, 3, options), np.eye(2, 3)), (ct.tensor([[0, 2]], options), [[0, 2]]),
                       (ct.ones(2).to(options), [1, 1]), (ct.zeros(2, options), [0, 0])]:  # fmt: skip
        assert (actual.layout, actual.dtype, actual.requires_grad, actual.is_leaf) == (
            ct.sparse_coo,
            ct.float64,
            True,
            True,
        )
        np.testing.assert_array_equal(to_numpy(actual.to_dense()), expected)
    sparse = make_sparse(ct).coalesce()
    assert sparse.to(sparse.options()) is sparse
    assert not sparse.to(ct.TensorOptions(ct.strided)).is_sparse
    duplicate = ct.tensor(sparse)
    assert duplicate.values().tolist() == sparse.values().tolist()
    assert duplicate.values().data_ptr() != sparse.values().data_ptr()
    for factory in (ct.ones, ct.randn, ct.arange):
        with pytest.raises(NotImplementedError, match="sparse_coo"):
            factory(3, layout=ct.sparse_coo)


@pytest.mark.parametrize(("args", "options", "message"), [
    (([[0, 3]], [1, 2], (3,)), {}, "index 3 is out of bounds"),
    (([[0, -1]], [1, 2], (3,)), {}, "index -1 is out of bounds"),
    (([[0, -1]], [1, 2]), {}, "index -1 is out of bounds"),
    (([[0, 1]], [1], (3,)), {}, "must have 2 entries, as indices has, but got 1"),
    (([0, 1], [1, 2], (3,)), {}, "sparse_dim x nnz"),
    (([[0, 1]], [1, 2], (3, 3)), {}, "size must match"),
    (([[0, 1]], [[1], [2]], (3, 2)), {}, "size must match"),
    (([[0], [0]], [1], (1 << 40, 1 << 40)), {}, "overflow"),
    (([[1, 0]], [1, 2], (3,)), {"is_coalesced": True}, "not sorted and distinct"),
    (([[1, 1]], [1, 2], (3,)), {"is_coalesced": True}, "not sorted and distinct"),
    (([[1]], [1], (3,)), {"requires_grad": True}, "floating-point"),
])  # fmt: skip
def test_sparse_coo_tensor_rejects_invalid_entries(args, options, message):
    assert_both_raise(lambda library: library.sparse_coo_tensor(*args, **options, check_invariants=True), message)


def test_validated_indices_are_immutable():
    indices, entries = ct.tensor([[0, 1]]), ct.ones(2)
    sparse = ct.sparse_coo_tensor(indices, entries, (2,))
    indices += 100
    entries *= 3
    sparse._indices().t_()
    with pytest.raises(RuntimeError, match="read-only"):
        sparse._indices().add_(100)
    assert sparse.to_dense().tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="must be integers"):
        ct.sparse_coo_tensor([[0.5]], [1])


def test_sparse_class_is_not_defined_at_import():
    code = "import sys, ctensor; assert not ctensor.Tensor.__subclasses__() and 'scipy' not in sys.modules"
    get_python_output(code)


# Operators

OPERATIONS = {
    "add": lambda sparse, other, dense: sparse + other,
    "add to itself": lambda sparse, other, dense: sparse + sparse,
    "sub scaled": lambda sparse, other, dense: sparse.sub(other, alpha=3),
    "dense plus": lambda sparse, other, dense: dense.add(sparse, alpha=2),
    "dense minus": lambda sparse, other, dense: dense - sparse,
    "minus dense": lambda sparse, other, dense: sparse - dense,
    "into dense": lambda sparse, other, dense: dense.clone().sub_(sparse, alpha=2),
    "into sparse": lambda sparse, other, dense: operator.iadd(sparse.clone(), other).mul_(3).neg_(),
    "scale": lambda sparse, other, dense: -(2.5 * sparse) * 2,
    "scale by a tensor": lambda sparse, other, dense: sparse * dense.sum(),
    "divide": lambda sparse, other, dense: sparse / 4,
    "times dense": lambda sparse, other, dense: dense * sparse,
    "times broadcast": lambda sparse, other, dense: sparse * dense[(0,) * max(dense.ndim - 1, 0)],
    "times sparse": lambda sparse, other, dense: sparse * other,
    "power": lambda sparse, other, dense: sparse**2,
    "unary": lambda sparse, other, dense: sparse.sin().abs(),
    "conj": lambda sparse, other, dense: sparse.conj(),
    "sum": lambda sparse, other, dense: sparse.sum(),
    "sum first": lambda sparse, other, dense: sparse.sum(0),
    "sum last": lambda sparse, other, dense: sparse.sum(axis=-1, keepdims=True),
    "cast": lambda sparse, other, dense: sparse.cdouble(),
    "copy": lambda sparse, other, dense: sparse.clone().copy_(other),
    "zero": lambda sparse, other, dense: sparse.clone().zero_() + other,
}
parametrize_operations = pytest.mark.parametrize("name", OPERATIONS)


@parametrize_sparse_kinds
@parametrize_operations
def test_operations_match_dense(name, kind):
    for dtypes in [("float64",) * 3, ("complex128",) * 3, ("int64", "int8", "int64"), ("float64", "uint8", "float64")]:
        sparse, other = make_sparse(ct, kind, dtypes[0]), make_sparse(ct, kind, dtypes[1], 1)
        dense = make_dense(ct, *sparse.shape, dtype=dtypes[2])
        original_arrays = [to_numpy(x.to_dense()).copy() for x in (sparse, other, dense)]
        actual = OPERATIONS[name](sparse, other, dense)
        assert_results_close(actual.to_dense(), OPERATIONS[name](*(make_tensor(torch, x) for x in original_arrays)))
        for x, original_array in zip((sparse, other, dense), original_arrays, strict=True):
            np.testing.assert_array_equal(to_numpy(x.to_dense()), original_array)


@pytest.mark.parametrize("function", [
    lambda library: make_sparse(library) + make_sparse(library, seed=1),
    lambda library: make_dense(library, 4, 5) + make_sparse(library),
    lambda library: make_dense(library, 4, 5) * make_sparse(library),
    lambda library: make_sparse(library) * make_sparse(library, seed=1),
    lambda library: make_sparse(library, dtype="int64").div(3, rounding_mode="floor"),
    lambda library: make_sparse(library).t(),
    lambda library: make_sparse(library).T,
    lambda library: make_sparse(library, "cube").mT,
    lambda library: make_sparse(library, "hybrid").transpose(1, 0),
    lambda library: make_sparse(library, "cube").permute(2, 0, 1),
    lambda library: make_sparse(library).sum(1),
    lambda library: make_sparse(library).sum((0, 1)),
    lambda library: make_sparse(library, dtype="int32").sum(),
    lambda library: library.sparse.sum(make_sparse(library), (0, 1)),
    lambda library: library.sparse.sum(make_sparse(library, "hybrid"), (0, 1)),
    lambda library: library.sparse.sum(make_sparse(library, "hybrid"), -1),
    lambda library: library.sparse.sum(make_sparse(library, "cube"), [0, 2], dtype=library.float32),
    lambda library: make_sparse(library).type(library.float32),
    lambda library: make_sparse(library).type_as(make_sparse(library, dtype="float32")),
    lambda library: make_sparse(library).sum((0, 1), keepdim=True),
    lambda library: make_sparse(library, "hybrid").sum((0, 1)),
    lambda library: make_sparse(library).data,
    lambda library: library.sparse.addmm(
        make_dense(library, 3), make_sparse(library), make_dense(library, 5, 3), beta=2, alpha=-3),
    lambda library: library.addmm(
        make_dense(library, 4, 3) * library.nan, make_sparse(library), make_dense(library, 5, 3), beta=0),
    lambda library: make_dense(library, 4, 3).addmm_(make_sparse(library), make_dense(library, 5, 3)),
    lambda library: library.mm(make_sparse(library), make_dense(library, 5, 3), out=make_dense(library, 4, 3)),
    lambda library: library.mv(make_sparse(library), make_dense(library, 5)),
    lambda library: make_dense(library, 3, 4) @ make_sparse(library),
])  # fmt: skip
def test_result_layouts_match_pytorch(function):
    assert_sparse_matches_torch(function)


def test_unary_operators_preserve_zero_and_coalesce_first():
    from ctensor.sparse.dispatch import _ZERO_PRESERVING

    sparse = make_sparse(ct) * 0.3
    for name in _ZERO_PRESERVING.split():
        assert_results_close(
            getattr(ct, name)(sparse).to_dense(), getattr(torch, name)(make_tensor(torch, to_numpy(sparse.to_dense())))
        )
    duplicate_entries = ct.sparse_coo_tensor([[0, 0, 1, 1]], [0.5, 0.5, 2, -2])
    assert (duplicate_entries.long().to_dense().tolist(), duplicate_entries.bool().to_dense().tolist()) == (
        [1, 0],
        [True, False],
    )
    assert (ct.sparse_coo_tensor([[0, 0]], [True, True]) * 2).to_dense().tolist() == [2]


def test_in_place_changes_affect_detached_aliases_but_not_copies():
    sparse = make_sparse(ct)
    original_values, copies = sparse.to_dense(), (sparse.clone(), sparse.t().t(), copy.deepcopy(sparse))
    sparse.data.add_(make_sparse(ct, seed=1))
    sparse.detach().mul_(2)._values().neg_()
    ct.testing.assert_close(sparse.to_dense(), -2 * (original_values + make_sparse(ct, seed=1)))
    assert all(sparse_copy.to_dense().equal(original_values) for sparse_copy in copies)


def test_dense_operand_can_be_subclass_or_ndarray():
    class Subclass(ct.Tensor):
        pass

    sparse, dense = make_sparse(ct), make_dense(ct, 5, 5)
    for operand in (dense.as_subclass(Subclass), dense.numpy()):
        assert (sparse @ operand).equal(sparse @ dense)
        assert (operand[:4] + sparse).equal(dense[:4] + sparse)
    assert dense.as_subclass(Subclass).to_sparse().to_dense().equal(dense)


# Products


@pytest.mark.parametrize("dtype", ALL_DTYPES[1:])
def test_matmul_matches_scipy_for_every_dtype_and_width(dtype):
    reference_dtype = "complex128" if "complex" in dtype else "float64" if "float" in dtype else "int64"
    for entry_count in (0, 10, 300):
        sparse = make_sparse(ct, ((9, 7), 2, entry_count), dtype)
        for matrix in (sparse, sparse.coalesce()):
            reference = scipy.sparse.coo_array(
                (to_numpy(matrix._values()).astype(reference_dtype), matrix._indices().numpy()), (9, 7)
            )
            for width in (0, 1, 2, 7, 8, 21, 191):
                x, y = make_dense(ct, width, 7, dtype=dtype).t(), make_dense(ct, width, 9, dtype=dtype)
                for actual, expected in [
                    (matrix @ x, reference @ to_numpy(x).astype(reference_dtype)),
                    (y @ matrix, to_numpy(y).astype(reference_dtype) @ reference),
                    (matrix.t() @ y.t(), reference.T @ to_numpy(y).astype(reference_dtype).T),
                ]:
                    assert actual.dtype is sparse.dtype
                    rtol = ct.finfo(sparse.dtype).eps if reference_dtype != "int64" else 0
                    np.testing.assert_allclose(
                        to_numpy(actual), to_numpy(ct.tensor(expected).to(sparse.dtype)), 50 * rtol, 50 * rtol
                    )


def test_matmul_accepts_vectors_and_batches():
    sparse = make_sparse(ct)
    for shape in [(5,), (2, 5, 3), (2, 1, 5, 3)]:
        ct.testing.assert_close(sparse @ make_dense(ct, *shape), sparse.to_dense() @ make_dense(ct, *shape))
    for shape in [(4,), (2, 3, 4)]:
        ct.testing.assert_close(make_dense(ct, *shape) @ sparse, make_dense(ct, *shape) @ sparse.to_dense())
    sparse._values().numpy()[:] *= 2
    ct.testing.assert_close(sparse @ make_dense(ct, 5), sparse.to_dense() @ make_dense(ct, 5))


@pytest.mark.parametrize("height", [300, 50_000])
def test_matmul_is_bitwise_identical_for_any_thread_count(height):
    sparse = make_sparse(ct, ((height, 500), 2, 60_000), "float32")
    for x in (make_dense(ct, 500, dtype="float32"), make_dense(ct, 500, 11, dtype="float32")):
        results = [(ct.set_num_threads(thread_count), sparse @ x)[1] for thread_count in (1, 2, 5)]
        assert all(result.equal(results[0]) for result in results)
        np.testing.assert_allclose(results[0], ct.sparse.to_scipy(sparse) @ x.numpy(), atol=1e-4)


def test_large_matrix_is_never_densified(tmp_path):
    size = 1_000_000
    sparse = make_sparse(ct, ((size, size), 2, size), "float32", requires_grad=True)
    x = ct.ones(size, 2, requires_grad=True)
    ((sparse + sparse.t() * 2) @ x).sum().backward()
    assert sparse.grad._nnz() == sparse.coalesce()._nnz()
    assert sparse.grad._values().unique().tolist() == [6]
    reference = ct.sparse.to_scipy(sparse.detach())
    np.testing.assert_allclose(x.grad[:, 0], reference.sum(0) + 2 * reference.sum(1), atol=1e-4)
    ct.save(sparse, tmp_path / "s.pt")
    ct.testing.assert_close(ct.load(tmp_path / "s.pt"), sparse)
    assert "nnz=1000000" in repr(sparse)


# Gradients


def compute_gradients(function, operands):
    """Return the first and second derivatives of a nonlinear loss."""
    loss = function(*operands).to_dense().abs().pow(3).sum()
    grad = (ct if isinstance(loss, ct.Tensor) else torch).autograd.grad
    first_order_grads = grad(loss, operands, create_graph=True, materialize_grads=True)
    total = sum(
        (gradient.to_dense() * x.to_dense()).real.sum() for gradient, x in zip(first_order_grads, operands, strict=True)
    )
    return first_order_grads, grad(total, operands, materialize_grads=True)


PRODUCTS = {
    "mm": lambda sparse, other, dense: sparse @ dense.t(),
    "mv": lambda sparse, other, dense: sparse.t() @ dense[:, 0],
    "from the left": lambda sparse, other, dense: dense.t() @ sparse,
    "addmm": lambda sparse, other, dense: dense[0, :4].addmm(sparse + other, dense.t(), beta=2, alpha=3),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name in OPERATIONS for kind in ("matrix", "hybrid")] + [(name, "matrix") for name in PRODUCTS],
)
def test_gradients_match_dense_at_entries(name, kind, dtype):
    function = (OPERATIONS | PRODUCTS)[name]
    operands = [
        make_sparse(ct, kind, dtype),
        make_sparse(ct, kind, dtype, 1),
        make_dense(ct, *SPARSE_KINDS[kind][0], dtype=dtype),
    ]
    dense_operands = [make_tensor(torch, to_numpy(x.to_dense())).requires_grad_() for x in operands]
    masks = [x != 0 for x in dense_operands]
    expected = compute_gradients(lambda *xs: function(*map(torch.mul, xs, masks)), dense_operands)
    actual = compute_gradients(function, [x.requires_grad_() for x in operands])
    for actual_grads, expected_grads in zip(actual, expected, strict=True):
        assert [grad.is_sparse for grad in actual_grads] == [True, True, False]
        assert_results_close([grad.to_dense() for grad in actual_grads], expected_grads, 1e-8)


def test_backward_accumulates_as_in_pytorch():
    def compute_results(library):
        sparse = make_sparse(library).coalesce().requires_grad_()
        entries, x = make_dense(library, 3).requires_grad_(), make_dense(library, 5, 2).requires_grad_()
        for _ in range(2):
            constructed_sparse = library.sparse_coo_tensor([[0, 1, 0], [2, 2, 2]], entries, (4, 5))
            (library.sparse.mm(sparse, x) * library.sparse.mm(constructed_sparse, x)).sum().backward()
            (sparse.values() ** 2).sum().backward()
        return sparse.grad, entries.grad, x.grad

    for actual, expected in zip(compute_results(ct), compute_results(torch), strict=True):
        assert_same_sparse(actual, expected)


def test_gradient_descent_updates_sparse_leaf():
    sparse, x, hook_gradients = make_sparse(ct, requires_grad=True), make_dense(ct, 5, 3), []
    sparse.register_hook(hook_gradients.append)
    losses = []
    for _ in range(5):
        losses.append((sparse @ x).square().sum())
        losses[-1].backward()
        with ct.no_grad():
            sparse -= 0.02 * sparse.grad
        sparse.grad.zero_()
    assert losses == sorted(losses, reverse=True)
    assert sparse.is_leaf
    assert [grad.is_sparse for grad in hook_gradients] == [True] * 5
    with pytest.raises(RuntimeError, match="leaf"):
        sparse.mul_(2)
    with pytest.raises(RuntimeError, match="in place"):
        sparse.values().mul_(2)


def test_backward_does_not_modify_gradient_argument():
    for grad_output in (make_sparse(ct, seed=1).coalesce(), make_dense(ct, 4, 5)):
        dense, original_values = make_dense(ct, 4, 5).requires_grad_(), grad_output.to_dense().clone()
        for result in (dense.to_sparse(), dense.to_sparse(), dense * 1):
            result.backward(grad_output)
        ct.testing.assert_close(dense.grad, 3 * original_values)
        assert grad_output.to_dense().equal(original_values)


def test_backward_detects_modified_values():
    sparse, x = make_sparse(ct), make_dense(ct, 5).requires_grad_()
    y = (sparse @ x).sum()
    sparse._values().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.backward()


# Unsupported operations


def test_write_to_values_raises_instead_of_dropping_gradient():
    sparse, weight = ct.ones(2).to_sparse(), ct.ones(2, requires_grad=True)
    sparse.values().mul_(2)
    with pytest.raises(RuntimeError, match="in place"):
        sparse.values().mul_(weight)
    assert sparse.to_dense().tolist() == [2, 2]


def test_sparse_sum_over_no_dimensions_matches_pytorch():
    assert_results_close(*(library.sparse.sum(library.eye(2).to_sparse(), ()).to_dense() for library in (ct, torch)))


def test_every_operator_matches_dense_or_raises():
    """An operator that raises must leave its operands unchanged."""
    excluded_words = ("empty", "__repr__", "type", "options", "is_tensor", "dense_dim", "sparse_dim", "tensor")
    supported_names = set()
    for name, function in (functions | methods).items():
        if not isinstance(function, Operator) or any(word in name for word in excluded_words):
            continue
        for layouts in ("s", "ss", "sd", "ds"):
            operands = [make_sparse(ct, ((3, 3), 2, 6), seed=i) for i in range(len(layouts))]
            arguments = [
                x.clone() if layout == "s" else x.to_dense() for x, layout in zip(operands, layouts, strict=True)
            ]
            try:
                actual = function(*arguments)
            except (RuntimeError, TypeError, ValueError):
                for x, original_operand in zip(arguments, operands, strict=True):
                    assert x.to_dense().equal(original_operand.to_dense()), name
                continue
            supported_names.add(name)
            try:
                expected = function(*(x.to_dense() for x in operands))
            except RuntimeError as error:
                assert "must be a sparse tensor" in str(error), name
                continue
            if isinstance(expected, ct.Tensor):
                ct.testing.assert_close(actual.to_dense(), expected.to_dense(), equal_nan=True, msg=name)
            else:
                assert actual == expected, name
    assert {"__add__", "mm", "sin_", "clone"} <= supported_names


@pytest.mark.parametrize(
    "operation",
    [
        lambda sparse: sparse.cos(),
        lambda sparse: sparse + 1,
        lambda sparse: 1 / sparse,
        lambda sparse: sparse**0,
        lambda sparse: sparse == sparse,
        lambda sparse: sparse @ sparse,
        lambda sparse: sparse.numpy(),
        np.asarray,
        np.cos,
        memoryview,
        list,
        float,
        bool,
        ct.from_dlpack,
        ct.rand_like,
        lambda sparse: sparse.tolist(),
        lambda sparse: sparse.item(),
        lambda sparse: sparse.data_ptr(),
        lambda sparse: sparse.untyped_storage(),
        lambda sparse: sparse.nbytes,
        lambda sparse: sparse.stride(),
        lambda sparse: sparse[0],
        lambda sparse: ct.ones(2)[sparse.long()],
        lambda sparse: ct.ones(2)[[[sparse.long()]]],
        lambda sparse: ct.ones(1, 1).copy_(sparse),
        lambda sparse: ct.ones(1, 1).mul_(sparse),
        lambda sparse: ct.cat([sparse, sparse]),
        lambda sparse: ct.tensor([[sparse]]),
        lambda sparse: ct.add(sparse, sparse, out=sparse),
        lambda sparse: ct.neg(sparse.to_dense(), out=sparse),
        lambda sparse: ct.Tensor(sparse),
        lambda sparse: ct.Tensor.as_subclass(sparse, ct.Tensor) + 1,
        lambda sparse: ct.ones_like(sparse),
        lambda sparse: setattr(ct.ones(1, 1), "data", sparse),
        lambda sparse: operator.setitem(ct.ones(1, 1), ..., sparse),
        lambda sparse: ct.utils.data.default_collate([sparse, sparse]),
        lambda sparse: ct.ones(1).set_(sparse),
    ],
)
def test_unsupported_operator_error_names_layout(operation):
    with pytest.raises((RuntimeError, TypeError, BufferError), match="sparse_coo"):
        operation(ct.ones(1, 1).to_sparse())


@pytest.mark.parametrize("function", [
    lambda library: make_sparse(library).values(),
    lambda library: make_sparse(library).indices(),
    lambda library: library.ones(2).coalesce(),
    lambda library: library.ones(2).to_sparse(2),
    lambda library: make_sparse(library) + make_sparse(library, "cube"),
    lambda library: make_sparse(library) + make_dense(library, 4, 5).to_sparse(1),
    lambda library: make_sparse(library).add_(make_dense(library, 4, 5)),
    lambda library: make_sparse(library, dtype="int64").mul_(0.5),
    lambda library: make_dense(library, 4, 5, dtype="int64").add_(make_sparse(library)),
    lambda library: make_sparse(library, dtype="bool") - make_sparse(library, dtype="bool"),
    lambda library: make_sparse(library) @ make_dense(library, 4, 4),
    lambda library: make_sparse(library) @ make_dense(library, 5, 4).float(),
    lambda library: library.mm(make_sparse(library, "rows"), make_dense(library, 3, 3)),
    lambda library: make_sparse(library, "hybrid").transpose(0, 2),
    lambda library: make_sparse(library).sum(2),
])  # fmt: skip
def test_invalid_operands_raise(function):
    assert_both_raise(function)
