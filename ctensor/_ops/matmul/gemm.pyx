"""Broadcast the operands of a matrix product, and launch its kernel. Nothing here records a gradient."""

from ctensor._backend cimport READ, WRITE, Kernel, TensorIterator, get_kernel
from ctensor._core cimport allocate_tensor, make_alias
from ctensor._dtype cimport BOOLEAN, INT32, INT64, INTEGRAL, DType, get_dtype
from ctensor._kernels.matmul cimport GemmShape, MatmulParams
from ctensor._runtime.copy cimport clone_no_grad, make_contiguous_no_grad
from ctensor._runtime.differentiable_copy cimport ensure_dtype, fill_tensor
from ctensor._runtime.launch cimport launch_iterator
from ctensor._runtime.tensor_iterator cimport add_operand, check_same_device, init_iterator, reorder_and_coalesce_dims
from ctensor._shape cimport MAX_DIMS, Geometry, Index, append_dim, as_list, broadcast_with, set_contiguous_strides

import functools
import threading
from typing import Any

from ctensor._ops.chunking import should_split, split_into_chunks

cdef Kernel MATMUL = get_kernel("matmul.matmul")
cdef bint allows_tf32 = False
cdef set full_precision_threads = set()  # the ids of those inside a function that `disable_tf32` wraps


def set_allow_tf32(allow: bool) -> None:
    """Set whether a GPU may round the operands of float32 products to TF32."""
    global allows_tf32
    allows_tf32 = allow


def disable_tf32(function: Any) -> Any:
    """Wrap a function or a gradient formula so that its products never use TF32."""

    @functools.wraps(function)
    def call_in_full_precision(*args):
        if not can_use_tf32():
            return function(*args)
        full_precision_threads.add(threading.get_ident())
        try:
            return function(*args)
        finally:
            full_precision_threads.remove(threading.get_ident())

    call_in_full_precision.parameter_names = function.__code__.co_varnames[:function.__code__.co_argcount]
    return call_in_full_precision


cdef bint can_use_tf32() except -1:
    return allows_tf32 and not (full_precision_threads and threading.get_ident() in full_precision_threads)


cdef int check_matmul_operands(Tensor a, Tensor b, int flags) except -1:
    cdef bint transposes = flags & TRANSPOSE_RIGHT != 0
    if a.ndim == 0 or b.ndim == 0 or a.sizes[a.ndim - 1] != b.sizes[max(b.ndim - 2, 0) + transposes]:
        right_shape = as_list(b.ndim, b.sizes)[::-1 if transposes else 1]
        raise RuntimeError(f"shapes {as_list(a.ndim, a.sizes)} and {right_shape} cannot be multiplied")
    if a.dtype is not b.dtype or a.dtype.category == BOOLEAN:
        raise RuntimeError(f"operands must have the same numeric dtype, but got {a.dtype} and {b.dtype}")
    return check_same_device(a, b)


cdef int check_addend_shape(Tensor addend, const Geometry* result) except -1:
    cdef int d, offset = result.ndim - addend.ndim
    for d in range(addend.ndim):
        if offset < 0 or addend.sizes[d] not in (1, result.sizes[offset + d]):
            raise RuntimeError(
                f"the added tensor must broadcast to the product's shape {as_list(result.ndim, result.sizes)}, "
                f"but got {as_list(addend.ndim, addend.sizes)}"
            )
    return 0


cdef inline Tensor prepare_blas_operand(Tensor operand, DType compute_dtype):
    """Return `operand` in `compute_dtype`, with contiguous rows or columns as BLAS requires."""
    cdef int last_dim = operand.ndim - 1
    if operand.dtype is not compute_dtype:
        operand = clone_no_grad(operand, compute_dtype)
    if operand.contiguous or (last_dim == 0 and operand.strides[0] > 0):
        return operand
    if last_dim and (
        (operand.strides[last_dim] == 1 and operand.strides[last_dim - 1] >= operand.sizes[last_dim])
        or (operand.strides[last_dim - 1] == 1 and operand.strides[last_dim] >= operand.sizes[last_dim - 1])
    ):
        return operand
    return make_contiguous_no_grad(operand, compute_dtype)


cdef bint has_evenly_strided_rows(Tensor operand) noexcept:
    """Return whether the rows of all matrices of `operand` are those of one row-major matrix."""
    cdef Index expected_stride = -1
    cdef int d
    for d in range(operand.ndim - 2, -1, -1):
        if operand.sizes[d] != 1:
            if expected_stride != -1 and operand.strides[d] != expected_stride:
                return False
            expected_stride = operand.strides[d] * operand.sizes[d]
    return operand.strides[operand.ndim - 1] == 1


cdef void get_matrix_strides(Tensor operand, Index row_count, Index column_count, bint transposes,
                             Index* strides) noexcept:
    """Write the byte strides of the matrix. A dimension that is absent or of size 1 gets a row-major stride."""
    cdef Index itemsize = operand.dtype.itemsize, last_dim = operand.ndim - 1
    strides[1] = operand.strides[last_dim - transposes] * itemsize if column_count > 1 else itemsize
    strides[0] = (operand.strides[max(last_dim - 1, 0) + transposes] * itemsize if row_count > 1
                  else column_count * strides[1])


cdef void add_addend(TensorIterator* iterator, GemmShape* shape, Tensor addend, Tensor result, const Geometry* batch,
                     bint has_rows, bint has_columns) noexcept:
    """Add `addend`, broadcast to `result`. The result has no dimension for the rows or the columns of a vector."""
    cdef Index strides[MAX_DIMS]
    cdef int d, addend_dim
    for d in range(result.ndim):
        addend_dim = d - result.ndim + addend.ndim
        strides[d] = addend.strides[addend_dim] if addend_dim >= 0 and addend.sizes[addend_dim] != 1 else 0
    shape.addend[0] = strides[batch.ndim] * addend.dtype.itemsize if has_rows else 0
    shape.addend[1] = strides[result.ndim - 1] * addend.dtype.itemsize if has_columns else 0
    add_operand(iterator, addend, READ, batch.ndim, batch.sizes, strides)


cdef void transpose_shared_matrix_vector(TensorIterator* batch, GemmShape* shape, Index itemsize) noexcept:
    """Rewrite the products of one matrix and a batch of contiguous columns as rows times the transposed matrix."""
    if (shape.n != 1 or min(shape.m, shape.k) == 1 or batch.operands[1].strides[0] or shape.right[0] != itemsize
            or batch.operands[2].strides[0] < shape.k * itemsize):
        return
    batch.operands[1], batch.operands[2] = batch.operands[2], batch.operands[1]
    shape.m, shape.n, shape.addend[1] = 1, shape.m, shape.addend[0] if batch.operand_count > 3 else 0
    shape.right[0], shape.right[1], shape.left[1] = shape.left[1], shape.left[0], itemsize


cdef void fold_batch_into_rows(TensorIterator* batch, GemmShape* shape, Index itemsize) noexcept:
    """Merge evenly strided, row-major matrices that share their right operand into one product."""
    cdef bint has_addend = batch.operand_count > 3
    cdef Index left_stride = batch.operands[1].strides[0]
    cdef Index addend_stride = batch.operands[3].strides[0] if has_addend else 0
    if batch.operands[2].strides[0] or shape.left[1] != itemsize or left_stride < shape.k * itemsize:
        return
    if shape.m == 1:
        shape.left[0], shape.addend[0] = left_stride, addend_stride
    if left_stride == shape.m * shape.left[0] and (not has_addend or addend_stride == shape.m * shape.addend[0]):
        shape.m *= batch.sizes[0]
        batch.sizes[0] = 1


cdef Tensor dot_in_chunks(Tensor a, Tensor b, DType dtype):
    """Return the inner product of two vectors in `dtype`, converting one chunk of each at a time."""
    return sum([
        run_gemm(ensure_dtype(left, dtype), ensure_dtype(right, dtype), 0) for left, right in split_into_chunks(a, b)
    ])


cdef Tensor run_gemm(Tensor a, Tensor b, int flags, Tensor addend=None, double alpha=1, double beta=1):
    """Return alpha * a @ b + beta * addend, for operands that passed `check_matmul_operands`.

    `addend` has their dtype, and is not read if `beta` is 0. Unless that dtype is a real floating-point one and the
    inner dimension is not empty, `addend` must be None and `alpha` 1.
    """
    cdef Geometry batch, geometry
    cdef GemmShape shape
    cdef TensorIterator iterator
    cdef bint transposes = flags & TRANSPOSE_RIGHT != 0
    shape.m, shape.k = a.sizes[a.ndim - 2] if a.ndim > 1 else 1, a.sizes[a.ndim - 1]
    shape.n = b.sizes[b.ndim - 1 - transposes] if b.ndim > 1 else 1
    batch.ndim = geometry.ndim = 0
    if max(a.ndim, b.ndim) > 2:
        broadcast_with(&batch, max(a.ndim - 2, 0), a.sizes)
        broadcast_with(&batch, max(b.ndim - 2, 0), b.sizes)
        broadcast_with(&geometry, batch.ndim, batch.sizes)
    if a.ndim > 1:
        append_dim(&geometry, shape.m, 0)
    if b.ndim > 1:
        append_dim(&geometry, shape.n, 0)
    set_contiguous_strides(&geometry)
    if addend is not None:
        check_addend_shape(addend, &geometry)
        check_same_device(addend, a)
    cdef DType dtype = get_dtype(a.dtype.compute_id) if flags & UNROUNDED else a.dtype
    cdef DType operand_dtype = a.dtype
    if dtype.category == INTEGRAL:
        operand_dtype = get_dtype(INT64 if dtype.itemsize == 8 else INT32)
        if a.ndim == b.ndim == 1 and dtype is not operand_dtype and should_split(a):
            return make_contiguous_no_grad(dot_in_chunks(make_alias(a), make_alias(b), operand_dtype), dtype)
    cdef Tensor result = allocate_tensor(operand_dtype if dtype.category == INTEGRAL else dtype, &geometry,
                                         a.storage.backend)
    if shape.k == 0 or result.numel == 0:
        fill_tensor(result, 0)
        return make_contiguous_no_grad(result, dtype)
    if a.ndim > 2 == b.ndim and shape.m < shape.n and not has_evenly_strided_rows(a):
        a = make_contiguous_no_grad(a, operand_dtype)  # which is less to copy than `b`, once for each matrix
    a, b = prepare_blas_operand(a, operand_dtype), prepare_blas_operand(b, operand_dtype)
    get_matrix_strides(a, shape.m, shape.k, False, shape.left)
    get_matrix_strides(b, shape.k, shape.n, transposes, shape.right)
    init_iterator(&iterator, batch.ndim, batch.sizes)
    add_operand(&iterator, result, WRITE, batch.ndim, batch.sizes, result.strides)
    add_operand(&iterator, a, READ, max(a.ndim - 2, 0), a.sizes, a.strides)
    add_operand(&iterator, b, READ, max(b.ndim - 2, 0), b.sizes, b.strides)
    if addend is None:
        beta = 0
    if beta != 0:
        add_addend(&iterator, &shape, addend, result, &batch, a.ndim > 1, b.ndim > 1)
    if batch.ndim:
        reorder_and_coalesce_dims(&iterator, -1)
        transpose_shared_matrix_vector(&iterator, &shape, operand_dtype.itemsize)
        fold_batch_into_rows(&iterator, &shape, operand_dtype.itemsize)
    cdef bint uses_tf32 = can_use_tf32() and not flags & FULL_PRECISION
    cdef MatmulParams params = MatmulParams(&iterator, &shape, alpha, beta, uses_tf32, NULL)
    launch_iterator(MATMUL, result.storage.backend, &iterator, &params)
    return result if result.dtype is dtype else make_contiguous_no_grad(result, dtype)
