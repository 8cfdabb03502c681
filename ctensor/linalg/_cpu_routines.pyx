"""The routines that `_routines` lists, on the CPU. `_kernels/matrix_routines.pxd` describes their kernels."""

from libc.math cimport NAN
from libc.string cimport memset

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_contiguous
from ctensor._dtype cimport COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT32, DType, get_dtype
from ctensor._kernels.matrix_routines cimport (
    APPLY_REFLECTIONS, DECOMPOSE_GENERAL, DECOMPOSE_HERMITIAN, DECOMPOSE_SINGULAR, DETERMINANT,
    FACTOR_CHOLESKY, FACTOR_LDL, FACTOR_LU, FACTOR_QR, INVALID_PIVOT, NOT_FINITE, OUT_OF_MEMORY, PIVOTS,
    RIGHT_SIDE, ROUTINE_OPERAND_COUNT, SOLVE_LDL, SOLVE_LEAST_SQUARES, SOLVE_LU, SOLVE_TRIANGULAR, VALUES,
    MatrixRoutine, RoutineParams,
)
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport MAX_DIMS, Index, have_same_sizes

import ctensor.cpu.lapack  # no-cython-lint: it registers its kernel
from ctensor._shape import broadcast_sizes
from ctensor.linalg._matrices import (
    LinAlgError, make_identities, merge_right_sides, raise_not_positive_definite, raise_singular, split_right_sides,
)

cdef enum:
    MAX_REPEATED_SIZE = 8  # a larger matrix solves a batch of right-hand sides as one system

cdef Kernel RUN_ROUTINE = get_kernel("matrix.run_routine"), RUN_LAPACK = get_kernel("lapack.run_routine")
cdef Kernel COMPUTE_ROW_ORDER = get_kernel("matrix.compute_row_order")


cdef inline Index count_items(Tensor tensor, int item_ndim) noexcept:
    cdef Index count = 1
    cdef int d
    for d in range(tensor.ndim - item_ndim):
        count *= tensor.sizes[d]
    return count


cdef inline DType get_real_dtype(Tensor A):
    return get_dtype(FLOAT32 if A.dtype.id == FLOAT32 or A.dtype.id == COMPLEX64 else FLOAT64)


cdef Tensor allocate_batch(Tensor like, DType dtype, Index first_size=-1, Index second_size=-1):
    """Return a scalar, a vector or a matrix for each matrix of `like`."""
    cdef Index sizes[MAX_DIMS]
    cdef int d, ndim = like.ndim - 2
    for d in range(ndim):
        sizes[d] = like.sizes[d]
    sizes[ndim], sizes[ndim + 1] = first_size, second_size
    return allocate_contiguous(like, dtype, ndim + (first_size >= 0) + (second_size >= 0), sizes)


cdef Tensor allocate_info(Tensor A):
    cdef Tensor info = allocate_batch(A, get_dtype(INT32))
    return info if A.numel else info.zero_()


cdef Index get_batch_stride(Tensor tensor, int item_ndim) noexcept:
    """Return the stride from one item to the next, or -1 if they are not evenly spaced."""
    cdef Index stride = 0, count = 1
    cdef int d
    for d in reversed(range(tensor.ndim - item_ndim)):
        if count == 1 and tensor.sizes[d] > 1:
            stride = tensor.strides[d]
        elif tensor.sizes[d] > 1 and tensor.strides[d] != stride * count:
            return -1
        count *= tensor.sizes[d]
    return stride


cdef RoutineParams make_params(MatrixRoutine routine, Tensor A, Index k=0) noexcept:
    cdef RoutineParams params
    memset(&params, 0, sizeof(params))
    params.routine, params.batch_size, params.k = routine, count_items(A, 2), k
    params.m, params.n = A.sizes[A.ndim - 2], A.sizes[A.ndim - 1]
    return params


cdef int run_routine(RoutineParams* params, Tensor A, Tensor B, Tensor result, Tensor second_result=None,
                     Tensor values=None, Tensor pivots=None, Tensor info=None) except -1:
    """Launch a routine, unless `A` is empty, and return whether a matrix failed. An input of one item is broadcast."""
    cdef OperandInfo operands[ROUTINE_OPERAND_COUNT]
    cdef int item_ndims[ROUTINE_OPERAND_COUNT]
    cdef list tensors = [A, B, result, second_result, values, pivots, info]
    cdef bint is_scalar = params.routine == DETERMINANT, is_input
    cdef Tensor tensor
    cdef int k, d
    if not (A.numel and params.batch_size):
        return False
    item_ndims[:] = [2, 2, 0 if is_scalar else 2, 2, 0 if is_scalar else 1, 1, 0]
    for k, tensor in enumerate(tensors):
        if tensor is not None and get_batch_stride(tensor, item_ndims[k]) < 0:
            tensors[k] = make_contiguous_no_grad(tensor, tensor.dtype)
    for k, tensor in enumerate(tensors):
        is_input = (k <= RIGHT_SIDE or (k == PIVOTS and params.routine in (SOLVE_LU, SOLVE_LDL))
                    or (k == VALUES and params.routine == APPLY_REFLECTIONS))
        set_operand(&operands[k], tensor, READ if is_input else WRITE)
        if tensor is not None:
            operands[k].strides[0] = get_batch_stride(tensor, item_ndims[k]) * tensor.dtype.itemsize
            operands[k].strides[1] = 0
            for d in range(item_ndims[k]):
                operands[k].strides[2 - d] = tensor.strides[tensor.ndim - 1 - d] * tensor.dtype.itemsize
    launch(RUN_LAPACK if params.routine >= DECOMPOSE_GENERAL else RUN_ROUTINE, A.storage.backend, operands,
           ROUTINE_OPERAND_COUNT, params)
    if params.status == OUT_OF_MEMORY:
        raise MemoryError(f"cannot allocate the workspace for a matrix of shape [{params.m}, {params.n}]")
    if params.status == NOT_FINITE:
        raise LinAlgError("input must be finite, but got NaN or an infinity")
    if params.status == INVALID_PIVOT:
        blocks = ", or negated in pairs" if params.routine == SOLVE_LDL else ""
        raise RuntimeError(f"pivots must be in [1, {params.m}]{blocks}, "
                           f"but got {int(pivots.min())} to {int(pivots.max())}")
    return params.status != 0


cdef bint has_same_batch(Tensor A, Tensor B) noexcept:
    return A.ndim == B.ndim and have_same_sizes(A.ndim - 2, A.sizes, B.sizes)


cdef Tensor solve_factored(RoutineParams* params, Tensor A, Tensor pivots, Tensor B):
    """Run a routine that only reads `A` and `pivots`, and broadcast their batch with that of `B`."""
    if not has_same_batch(A, B):
        batch_shape = broadcast_sizes([A.shape[:-2], B.shape[:-2]])
        B = B.detach().expand(*batch_shape, -1, -1)
        if count_items(A, 2) != 1:
            A = A.detach().expand(*batch_shape, -1, -1)
            pivots = None if pivots is None else pivots.expand(*batch_shape, -1)
        elif params.n > MAX_REPEATED_SIZE and count_items(B, 2) > 1:
            A = A.detach().reshape(params.n, params.n)
            return split_right_sides(solve_factored(params, A, pivots, merge_right_sides(B)), B)
    params.batch_size, params.k = count_items(B, 2), B.sizes[B.ndim - 1]
    cdef Tensor X = allocate_batch(B, B.dtype, params.n, params.k)
    if X.numel:
        run_routine(params, A, B, X, None, None, pivots)
    return X


cdef Tensor fill_singular(Tensor X, Tensor A, Tensor info, str name):
    """Handle singular matrices: raise if there is no `info`, and otherwise make their results NaN."""
    if info is None:
        raise_singular(name, factor_lu(A, True)[2])
    return X.masked_fill_((info != 0)[..., None, None], NAN)


cdef int check_diagonal(const RoutineParams* params, str name, str parameter_name) except -1:
    if params.status:
        raise LinAlgError(
            f"linalg.{name}(): {parameter_name} must have no zero on its diagonal, but got a singular matrix")
    return 0


def invert(A: Tensor, check_errors: bool) -> tuple:
    cdef RoutineParams params = make_params(FACTOR_LU, A, A.sizes[A.ndim - 1])
    cdef Tensor X = allocate_batch(A, A.dtype, params.n, params.n), info = None if check_errors else allocate_info(A)
    return fill_singular(X, A, info, "inv") if run_routine(&params, A, None, X, None, None, None, info) else X, info


def solve(A: Tensor, B: Tensor, check_errors: bool) -> tuple:
    cdef RoutineParams params = make_params(FACTOR_LU, A, B.sizes[B.ndim - 1])
    cdef Tensor X = None, LU = None, pivots = None, info = None if check_errors else allocate_info(A)
    cdef bint is_fused = has_same_batch(A, B) and B.numel
    if is_fused:
        X = allocate_batch(B, B.dtype, params.n, params.k)
    if not is_fused or A.requires_grad or B.requires_grad:
        LU, pivots = allocate_batch(A, A.dtype, params.n, params.n), allocate_batch(A, get_dtype(INT32), params.n)
    cdef bint has_failed = run_routine(&params, A, B if is_fused else None, X, LU, None, pivots, info)
    if not is_fused:
        params = make_params(SOLVE_LU, LU)
        X = solve_factored(&params, LU, pivots, B)
    if has_failed and (X.numel or info is None):
        return fill_singular(X, A, info, "solve"), info, None
    return X, info, None if LU is None else (LU, pivots)


def solve_lu(LU: Tensor, pivots: Tensor, B: Tensor, adjoint: bool) -> Tensor:
    cdef RoutineParams params = make_params(SOLVE_LU, LU)
    params.is_adjoint = adjoint
    cdef Tensor X = solve_factored(&params, LU, pivots, B)
    check_diagonal(&params, "lu_solve", "LU")
    return X


def solve_adjoint(factors: tuple, B: Tensor) -> Tensor:
    return solve_lu(factors[0], factors[1], B, True)


def solve_triangular(A: Tensor, B: Tensor, upper: bool, unitriangular: bool, check_errors: bool) -> Tensor:
    cdef RoutineParams params = make_params(SOLVE_TRIANGULAR, A)
    params.is_upper, params.is_unitriangular = upper, unitriangular
    cdef Tensor X = solve_factored(&params, A, None, B)
    if check_errors:
        check_diagonal(&params, "solve_triangular", "input")
    return X


def solve_full_rank(A: Tensor, B: Tensor, rcond: float) -> tuple:
    cdef RoutineParams params = make_params(SOLVE_LEAST_SQUARES, A, B.sizes[B.ndim - 1])
    cdef Tensor X = allocate_batch(A, A.dtype, params.n, params.k)
    params.rcond = rcond
    return X, not run_routine(&params, A, B, X)


def factor_cholesky(A: Tensor, upper: bool, check_errors: bool) -> tuple:
    cdef RoutineParams params = make_params(FACTOR_CHOLESKY, A)
    cdef Tensor factor = allocate_batch(A, A.dtype, params.n, params.n)
    cdef Tensor info = None if check_errors else allocate_info(A)
    params.is_upper = upper
    if not run_routine(&params, A, None, factor, None, None, None, info):
        return factor, info
    if check_errors:
        raise_not_positive_definite(factor_cholesky(A, upper, False)[1])
    # As in LAPACK's unblocked algorithm, what follows the failed pivot in column-major order keeps the input's values.
    failed_index = (info.long() - 1).where(info != 0, params.n)[..., None, None]
    positions = info.new_ones(params.n * params.n, dtype=int).cumsum(0).view(params.n, params.n) - 1
    is_computed = (positions if upper else positions.mT) <= failed_index * (params.n + 1)
    return factor.copy_(factor.where(is_computed, A.detach().triu() if upper else A.detach().tril())), info


def factor_lu(A: Tensor, pivot: bool) -> tuple:
    if not pivot:
        raise RuntimeError("pivot must be True on the CPU, but got False")
    cdef RoutineParams params = make_params(FACTOR_LU, A)
    cdef Tensor LU = allocate_batch(A, A.dtype, params.m, params.n), info = allocate_info(A)
    cdef Tensor pivots = allocate_batch(A, get_dtype(INT32), min(params.m, params.n))
    run_routine(&params, A, None, None, LU, None, pivots, info)
    return LU, pivots, info


def factor_ldl(A: Tensor, hermitian: bool) -> tuple:
    cdef RoutineParams params = make_params(FACTOR_LDL, A)
    cdef Tensor LD = allocate_batch(A, A.dtype, params.n, params.n), info = allocate_info(A)
    cdef Tensor pivots = allocate_batch(A, get_dtype(INT32), params.n)
    params.is_hermitian = hermitian
    run_routine(&params, A, None, LD, None, None, pivots, info)
    return LD, pivots, info


def solve_ldl(LD: Tensor, pivots: Tensor, B: Tensor, hermitian: bool) -> Tensor:
    cdef RoutineParams params = make_params(SOLVE_LDL, LD)
    params.is_hermitian = hermitian
    return solve_factored(&params, LD, pivots.long(), B)


def factor_qr(A: Tensor) -> tuple:
    cdef RoutineParams params = make_params(FACTOR_QR, A, A.sizes[A.ndim - 2])
    cdef Tensor packed = allocate_batch(A, A.dtype, params.m, params.n)
    cdef Tensor scales = allocate_batch(A, A.dtype, min(params.m, params.n))
    run_routine(&params, A, None, None, packed, scales)
    return packed, scales


def apply_reflections(packed: Tensor, scales: Tensor, Tensor B, adjoint: bool) -> Tensor:
    """Return `Q @ B` or `Q.mH @ B`. If `B` is None, it is as many columns of the identity as `packed` has."""
    cdef RoutineParams params = make_params(APPLY_REFLECTIONS, packed, (packed if B is None else B).shape[-1])
    cdef Tensor result = allocate_batch(packed, packed.dtype, params.m, params.k)
    params.reflection_count, params.is_adjoint = scales.sizes[scales.ndim - 1], adjoint
    if not (params.reflection_count and result.numel):
        return make_identities(packed, params.m, params.k) if B is None else result.copy_(B.detach())
    run_routine(&params, packed, B, result, None, scales)
    return result


def compute_row_order(pivots: Tensor, Index row_count) -> Tensor:
    cdef Tensor rows = make_contiguous_no_grad(pivots, pivots.dtype)
    cdef Tensor order = pivots.new_empty(*pivots.shape[:-1], row_count, dtype=int)
    cdef OperandInfo operands[2]
    cdef RoutineParams params
    params.batch_size, params.m, params.n = count_items(rows, 1), row_count, rows.sizes[rows.ndim - 1]
    set_operand(&operands[0], order, WRITE)
    set_operand(&operands[1], rows, READ)
    launch(COMPUTE_ROW_ORDER, order.storage.backend, operands, 2, &params)
    if params.status == INVALID_PIVOT:
        raise RuntimeError(f"pivots must be in [1, {row_count}], but got {int(rows.min())} to {int(rows.max())}")
    return order


def compute_det(A: Tensor) -> Tensor:
    cdef RoutineParams params = make_params(DETERMINANT, A)
    cdef Tensor result = allocate_batch(A, A.dtype)
    run_routine(&params, A, None, result)
    return result if A.numel else result.fill_(1)


def compute_slogdet(A: Tensor) -> tuple:
    cdef RoutineParams params = make_params(DETERMINANT, A)
    cdef Tensor signs = allocate_batch(A, A.dtype), logarithms = allocate_batch(A, get_real_dtype(A))
    run_routine(&params, A, None, signs, None, logarithms)
    return (signs, logarithms) if A.numel else (signs.fill_(1), logarithms.zero_())


def compute_qr(A: Tensor, mode: str) -> object:
    cdef RoutineParams params = make_params(FACTOR_QR, A)
    params.k = params.m if mode == "complete" else min(params.m, params.n)
    cdef Tensor R = allocate_batch(A, A.dtype, params.k, params.n)
    cdef Tensor Q = None if mode == "r" else allocate_batch(A, A.dtype, params.m, params.k)
    run_routine(&params, A, None, Q, R)
    return R if Q is None else (Q if A.numel else make_identities(A, params.m, params.k), R)


def compute_svd(A: Tensor, full_matrices: bool, has_vectors: bool, driver: str | None) -> object:
    cdef RoutineParams params = make_params(DECOMPOSE_SINGULAR, A)
    cdef Index rank = min(params.m, params.n)
    cdef Index left_count = params.m if full_matrices else rank, right_count = params.n if full_matrices else rank
    cdef Tensor U = None, S = allocate_batch(A, get_real_dtype(A), rank), Vh = None
    if has_vectors and not A.numel:
        return make_identities(A, params.m, left_count), S, make_identities(A, right_count, params.n)
    if has_vectors:
        U, Vh = allocate_batch(A, A.dtype, params.m, left_count), allocate_batch(A, A.dtype, right_count, params.n)
        params.k = max(left_count, right_count)
    if run_routine(&params, A, None, U, Vh, S):
        raise LinAlgError("linalg.svd(): svd did not converge")
    return (U, S, Vh) if has_vectors else S


def compute_eigh(A: Tensor, upper: bool, has_vectors: bool) -> object:
    cdef RoutineParams params = make_params(DECOMPOSE_HERMITIAN, A)
    cdef Tensor values = allocate_batch(A, get_real_dtype(A), params.n)
    cdef Tensor vectors = allocate_batch(A, A.dtype, params.n, params.n) if has_vectors else None
    params.is_upper = upper
    if run_routine(&params, A, None, vectors, None, values):
        raise LinAlgError(f"linalg.{'eigh' if has_vectors else 'eigvalsh'}(): eigenvalues did not converge")
    return (values, vectors) if has_vectors else values


def compute_eig(A: Tensor, has_vectors: bool) -> object:
    cdef RoutineParams params = make_params(DECOMPOSE_GENERAL, A)
    cdef DType dtype = get_dtype(COMPLEX64 if get_real_dtype(A).id == FLOAT32 else COMPLEX128)
    cdef Tensor values = allocate_batch(A, dtype, params.n)
    cdef Tensor vectors = allocate_batch(A, dtype, params.n, params.n) if has_vectors else None
    if run_routine(&params, A, None, vectors, None, values):
        raise LinAlgError(f"linalg.{'eig' if has_vectors else 'eigvals'}(): eigenvalues did not converge")
    return (values, vectors) if has_vectors else values
