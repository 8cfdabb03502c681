"""Matrix and vector products, and their derivatives."""

from ctensor._core cimport Tensor, allocate_tensor, make_alias
from ctensor._dtype cimport FLOATING, DType, check_arithmetic_dtype, get_dtype
from ctensor._ops.matmul.gemm cimport FULL_PRECISION, TRANSPOSE_RIGHT, UNROUNDED, check_matmul_operands, run_gemm
from ctensor._ops.shape.views cimport select_no_grad
from ctensor._runtime.autograd_graph cimport Derivative, Node, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport clone_no_grad, copy_elements
from ctensor._runtime.differentiable_copy cimport ensure_dtype
from ctensor._runtime.ndarray cimport as_operand
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._runtime.tensor_iterator cimport check_same_device
from ctensor._shape cimport Geometry, as_list, broadcast_with, set_contiguous_strides, wrap_dim
from ctensor._thread_state cimport DEVICE_CPU
from ctensor._typing cimport Integer, Number, Operand, Shape

from ctensor._dtype import promote_types
from ctensor._ops.matmul.einsum import check_same_dtype
from ctensor._ops.pointwise.primitives import parse_scale_factor
from ctensor._runtime.registry import op
from ctensor._shape import broadcast_sizes


cdef inline bint is_column_major(Tensor matrix) noexcept:
    return matrix.ndim > 1 and matrix.strides[matrix.ndim - 2] == 1 and matrix.strides[matrix.ndim - 1] != 1


cdef Tensor flatten_to_matrix(Tensor tensor):
    return tensor if tensor.ndim == 2 else tensor.unsqueeze(0) if tensor.ndim == 1 else tensor.flatten(0, -2)


# The engine sums these gradients over the broadcast dimensions, including the one that was added to a vector.

cdef Tensor multiply_for_gradient(Tensor a, Tensor b, tuple operand_shape):
    """Return a @ b, unrounded if the engine will sum it over the batch to `operand_shape`."""
    if a.dtype.compute_id != a.dtype.id and broadcast_sizes([a.shape[:-2], b.shape[:-2]]) != operand_shape[:-2]:
        return compute_matmul(a, b, UNROUNDED)
    return a @ b


def _matmul_input_backward(grad: Tensor, other: Tensor, input_shape: Shape) -> Tensor:
    if other.ndim == 1:
        return grad.unsqueeze(-1) * other
    grad = grad.unsqueeze(-2) if len(input_shape) == 1 and other.ndim > 2 else grad
    return multiply_for_gradient(grad, other.mT, input_shape)


def _matmul_other_backward(grad: Tensor, input: Tensor, other_shape: Shape, is_other_column_major: bool) -> Tensor:
    if input.ndim == 1:
        return grad * input if len(other_shape) == 1 else input.unsqueeze(-1) * grad.unsqueeze(-2)
    if len(other_shape) <= 2:  # fold the batch into a single GEMM
        input, grad = input.flatten(0, -2), grad.flatten(0, input.ndim - 2)
    if is_other_column_major:  # a gradient in the operand's layout accumulates with no transposition
        return multiply_for_gradient(grad.mT, input, other_shape).mT
    return grad @ input if len(other_shape) == 1 else multiply_for_gradient(input.mT, grad, other_shape)


cdef tuple MATMUL_DERIVATIVES = tuple([
    Derivative("matmul", "input other is_other_column_major", True, frozen=frozen, input=_matmul_input_backward,
               other=_matmul_other_backward)
    for frozen in ("", "input", "input other")
])


cdef inline Derivative select_matmul_derivative(Tensor a, Tensor b):
    """Freeze the operands that PyTorch reshapes before it saves them."""
    return MATMUL_DERIVATIVES[2 if b.ndim > 2 else 0 if b.ndim <= a.ndim <= 2 else 1]


cdef Tensor compute_matmul(Tensor a, Tensor b, int flags=0):
    """Return a @ b, with its history. `flags` are those of `run_gemm`."""
    check_matmul_operands(a, b, 0)
    if not (should_record_grad(a) or should_record_grad(b)):
        return run_gemm(a, b, flags)
    if flags & UNROUNDED:
        a, b = ensure_dtype(a, get_dtype(a.dtype.compute_id)), ensure_dtype(b, get_dtype(b.dtype.compute_id))
    cdef Node node = create_grad_node(select_matmul_derivative(a, b), (a, b, is_column_major(b)))
    return set_history(node, run_gemm(a, b, flags))


@op(out=True, python_operator="matmul", autocast="lower_precision")
def matmul(input: Operand, other: Operand) -> Tensor:
    """Return the matrix product of `input` and `other`, broadcasting the batch dimensions.

    A 1-D `input` is treated as a row and a 1-D `other` as a column; that dimension is removed from the result.

    Example:
        >>> ctensor.tensor([[1, 2], [3, 4]]) @ ctensor.tensor([1, 1])
        tensor([3, 7])
    """
    return compute_matmul(as_operand(input), as_operand(other))


def matmul_full_precision(input: Tensor, other: Tensor) -> Tensor:
    """Return `input @ other` without TF32, for an algorithm whose accuracy must not depend on that setting."""
    return compute_matmul(input, other, FULL_PRECISION)


cdef int check_ranks(Tensor a, int a_ndim, Tensor b, int b_ndim) except -1:
    if a.ndim != a_ndim or b.ndim != b_ndim or (a_ndim == 3 and a.sizes[0] != b.sizes[0]):
        raise RuntimeError(
            f"operands must be {a_ndim}-D and {b_ndim}-D{' with the same batch size' * (a_ndim == 3)}, but got "
            f"shapes {as_list(a.ndim, a.sizes)} and {as_list(b.ndim, b.sizes)}"
        )
    return 0


cdef Tensor matmul_with_ranks(Tensor a, int a_ndim, Tensor b, int b_ndim):
    check_ranks(a, a_ndim, b, b_ndim)
    return compute_matmul(a, b)


@op(out=True, autocast="lower_precision")
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the product of two matrices, without broadcasting."""
    return matmul_with_ranks(input, 2, mat2, 2)


@op(out=True, autocast="lower_precision")
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the matrix products of two 3-D tensors with the same batch size."""
    return matmul_with_ranks(input, 3, mat2, 3)


@op(out=True, autocast={"cuda": "lower_precision"})
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """Return the product of a matrix and a vector."""
    return matmul_with_ranks(input, 2, vec, 1)


@op(out=True, autocast={"cuda": "promote"})
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """Return the inner product of two vectors, without conjugation."""
    return matmul_with_ranks(input, 1, tensor, 1)


cdef Tensor zero_with_grad(Tensor term):
    """Return zeros that depend on `term` in the graph, so that `term` still receives a gradient."""
    return term.masked_fill(term.new_ones((), dtype=bool), 0)


cdef Tensor scale_and_add(Tensor input, Tensor product, object beta, object alpha, DType dtype):
    """Return `beta * input + alpha * product`, computed in place in `product`."""
    if alpha != 1:
        product = zero_with_grad(product) if alpha == 0 else product.mul_(alpha)
    return ensure_dtype(product.add_(zero_with_grad(input) if beta == 0 else input, alpha=beta), dtype)


def _addmm_input_backward(grad: Tensor, beta: Number) -> Tensor:
    return grad if beta == 1 else ensure_dtype(grad, get_dtype(grad.dtype.compute_id)) * beta


cdef Tensor multiply_scaled(Tensor a, Tensor b, double alpha):
    return compute_addmm(None, a, b, 0, alpha) if alpha != 1 and can_fuse_addend(a) else a @ b


def _addmm_left_backward(grad: Tensor, right: Tensor, alpha: Number) -> Tensor:
    if right.ndim == 1:
        return multiply_scaled(grad.unsqueeze(1), right.unsqueeze(0), alpha)
    return multiply_scaled(grad, right.mT, alpha)


def _addmm_right_backward(grad: Tensor, left: Tensor, alpha: Number, is_right_column_major: bool) -> Tensor:
    if is_right_column_major:
        return multiply_scaled(grad.mT, left, alpha).mT
    return multiply_scaled(left.mT, grad, alpha)


cdef Derivative ADDMM_DERIVATIVE = Derivative(
    "addmm", "input left right beta alpha is_right_column_major", True,
    input=_addmm_input_backward, left=_addmm_left_backward, right=_addmm_right_backward,
)


cdef inline bint can_fuse_addend(Tensor a) noexcept:
    return a.dtype.category == FLOATING and a.sizes[a.ndim - 1] != 0


cdef Tensor compute_addmm(Tensor input, Tensor a, Tensor b, double beta, double alpha):
    """Return `beta * input + alpha * a @ b` from one kernel, with its history. `input` may be None."""
    cdef Node node = None
    check_matmul_operands(a, b, 0)
    if should_record_grad(a) or should_record_grad(b) or (input is not None and should_record_grad(input)):
        node = create_grad_node(ADDMM_DERIVATIVE, (input, a, b, beta, alpha, is_column_major(b)))
    return set_history(node, run_gemm(a, b, 0, input, alpha, beta))


cdef Tensor add_matmul(Tensor input, Tensor a, int a_ndim, Tensor b, int b_ndim, object beta, object alpha):
    cdef DType dtype = input.dtype
    if a.dtype is not dtype or b.dtype is not dtype:
        raise RuntimeError(f"operands must have the same dtype, but got {dtype}, {a.dtype} and {b.dtype}")
    check_ranks(a, a_ndim, b, b_ndim)
    beta, alpha = parse_scale_factor("beta", beta, dtype, True), parse_scale_factor("alpha", alpha, dtype, True)
    if can_fuse_addend(a) and alpha != 0:
        return compute_addmm(input, a, b, beta, alpha)
    return scale_and_add(input, compute_matmul(a, b, UNROUNDED), beta, alpha, dtype)


@op(out=True, in_place=True, autocast="lower_precision")
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return `beta * input + alpha * (mat1 @ mat2)`. A term whose scale is 0 does not propagate NaN."""
    return add_matmul(input, mat1, 2, mat2, 2, beta, alpha)


@op(out=True, in_place=True, autocast={"cuda": "lower_precision"})
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return `beta * input + alpha * (mat @ vec)`. A term whose scale is 0 does not propagate NaN."""
    return add_matmul(input, mat, 2, vec, 1, beta, alpha)


@op(out=True, in_place=True, autocast="lower_precision")
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2)`. A term whose scale is 0 does not propagate NaN."""
    return add_matmul(input, batch1, 3, batch2, 3, beta, alpha)


@op(out=True, in_place=True, autocast="lower_precision")
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    if batch1.ndim != 3 or batch2.ndim != 3 or batch1.shape[::2] != batch2.shape[:2]:
        raise RuntimeError(
            "batch1 and batch2 must have shapes [b, n, k] and [b, k, m], "
            f"but got {[*batch1.shape]} and {[*batch2.shape]}"
        )
    return add_matmul(input, batch1.transpose(0, 1).flatten(1), 2, batch2.flatten(0, 1), 2, beta, alpha)


@op(out=True, aliases=("ger",))
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """Return the outer product of the vectors `input` and `vec2`."""
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(f"input and vec2 must be 1-D, but got shapes {[*input.shape]} and {[*vec2.shape]}")
    return input.unsqueeze(1) * vec2


@op(out=True, in_place=True, autocast={"cuda": "lower_precision"})
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return `beta * input + alpha * outer(vec1, vec2)`. If `beta` is 0, NaN in `input` does not propagate."""
    cdef DType dtype = promote_types(input.dtype, promote_types(vec1.dtype, vec2.dtype))
    alpha, beta = parse_scale_factor("alpha", alpha, dtype), parse_scale_factor("beta", beta, dtype)
    if (input.dtype is vec1.dtype is vec2.dtype and dtype.category == FLOATING and vec1.ndim == vec2.ndim == 1
            and beta in (0, 1) and input.storage.backend.device_type == DEVICE_CPU):
        # This makes one pass over the result. On a GPU, it might round to TF32.
        return compute_addmm(input, vec1.unsqueeze(1), vec2.unsqueeze(0), beta, alpha)
    return scale_and_add(input, outer(ensure_dtype(vec1, get_dtype(dtype.compute_id)) * alpha, vec2), beta, 1, dtype)


cdef PointwiseOp SUBTRACT_PRODUCTS = get_pointwise_op("_subtract_products")
cdef Derivative CROSS_DERIVATIVE = Derivative(
    "linalg_cross", "input other dim", True,
    input=lambda grad, other, dim: compute_cross(other, grad, dim),
    other=lambda grad, input, dim: compute_cross(grad, input, dim),
)


cdef Tensor compute_cross(Tensor input, Tensor other, int dim):
    """Return the cross products along the non-negative `dim`, in the compute dtype, with their history."""
    cdef Geometry geometry
    cdef int i
    if input.ndim != other.ndim or dim >= input.ndim or not input.sizes[dim] == other.sizes[dim] == 3:
        raise RuntimeError(
            f"input and other must have the same ndim and size 3 in dim {dim}, "
            f"but got {list(input.shape)} and {list(other.shape)}"
        )
    cdef DType dtype = get_dtype(input.dtype.compute_id)
    cdef Tensor a = make_alias(input) if input.dtype is dtype else clone_no_grad(input, dtype)
    cdef Tensor b = make_alias(other) if other.dtype is dtype else clone_no_grad(other, dtype)
    geometry.ndim = 0
    broadcast_with(&geometry, a.ndim, a.sizes)
    broadcast_with(&geometry, b.ndim, b.sizes)
    set_contiguous_strides(&geometry)
    cdef Tensor result = allocate_tensor(dtype, &geometry, a.storage.backend)
    cdef list a_components = [select_no_grad(a, dim, i) for i in range(3)]
    cdef list b_components = [select_no_grad(b, dim, i) for i in range(3)]
    for i in range(3):
        component = run_pointwise(SUBTRACT_PRODUCTS, None, a_components[i - 2], b_components[i - 1],
                                  a_components[i - 1], b_components[i - 2])
        copy_elements(select_no_grad(result, dim, i), component)
    if should_record_grad(input) or should_record_grad(other):
        set_history(create_grad_node(CROSS_DERIVATIVE, (input, other, dim)), result)
    return result


@op(out=True, autocast={"cuda": "promote"})
def cross(input: Tensor, other: Tensor, dim: Integer | None = None) -> Tensor:
    """Return the cross products of the vectors along `dim`, by default the first dimension of size 3."""
    check_same_dtype(input, other)
    check_same_device(input, other)
    check_arithmetic_dtype(input.dtype.id)
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else -1
    return ensure_dtype(compute_cross(input, other, wrap_dim(dim, input.ndim)), input.dtype)


def _linear_weight_backward(grad: Tensor, input: Tensor) -> Tensor:
    return flatten_to_matrix(grad).mT @ flatten_to_matrix(input)


# This records one node instead of three, and produces the weight's gradient with the weight's strides.
cdef tuple LINEAR_DERIVATIVES = tuple([  # for a matrix as the input, and for any other
    Derivative("addmm", "input weight bias", True, frozen=frozen, input=lambda grad, weight: grad @ weight,
               weight=_linear_weight_backward, bias=lambda grad: grad)
    for frozen in ("weight", "input weight")
])


def is_linear_node(node: Node) -> bool:
    """Return whether `linear` recorded `node`, whose inputs are then the input, the weight and the bias."""
    return node.derivative in LINEAR_DERIVATIVES


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`, where `weight` has the shape [out_features, in_features]."""
    cdef Node node = None
    if bias is not None and bias.dtype is not weight.dtype:
        raise RuntimeError(f"bias must have the dtype of weight, {weight.dtype}, but got {bias.dtype}")
    if weight.ndim != 2:
        if bias is None:
            return compute_matmul(input, weight.t())
        return ensure_dtype(compute_matmul(input, weight.t(), UNROUNDED) + bias, input.dtype)
    check_matmul_operands(input, weight, TRANSPOSE_RIGHT)
    if input.ndim == 1 and bias is not None and bias.ndim == 2:  # PyTorch treats the input as one row
        bias = bias.squeeze(0)
    if should_record_grad(input) or should_record_grad(weight) or (bias is not None and should_record_grad(bias)):
        node = create_grad_node(LINEAR_DERIVATIVES[input.ndim != 2], (input, weight, bias))
    if bias is None or can_fuse_addend(input):
        return set_history(node, run_gemm(input, weight, TRANSPOSE_RIGHT, bias))
    return set_history(node, run_gemm(input, weight, TRANSPOSE_RIGHT).add_(make_alias(bias)))
