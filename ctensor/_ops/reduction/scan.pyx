"""Cumulative sums, products and extrema along one dimension."""

from ctensor._backend cimport READ, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_like
from ctensor._dtype cimport BOOL, FLOAT32, INT32, INT64, UINT8, UINT32, UINT64, DType, check_arithmetic_dtype, get_dtype
from ctensor._kernels.scan cimport LOG_ADD_EXP, ScanParams
from ctensor._ops.reduction.primitives cimport get_sum_dtype
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.differentiable_copy cimport ensure_dtype
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.out_argument cimport copy_to_out
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._shape cimport Index, wrap_dim

from typing import Any

from ctensor import return_types
from ctensor._ops.validation import is_captured
from ctensor._runtime.registry import op
from ctensor._spec.reductions import REDUCTION_IDS

cdef Kernel SCAN = get_kernel("scan.scan"), EXTREMUM = get_kernel("scan.extremum")
cdef int SUM = REDUCTION_IDS["sum"], PROD = REDUCTION_IDS["prod"]
cdef int AMAX = REDUCTION_IDS["amax"], AMIN = REDUCTION_IDS["amin"]


cdef Tensor scan_into(int reduction, Tensor out, Tensor input, int dim):
    """Scan a contiguous tensor into one of the same shape and dtype, which may be the same tensor."""
    cdef OperandInfo operands[2]
    cdef ScanParams params
    cdef Index d, outer_size = 1, inner_size = 1
    for d in range(input.ndim):
        outer_size *= input.sizes[d] if d < dim else 1
        inner_size *= input.sizes[d] if d > dim else 1
    if input.numel:
        set_operand(&operands[0], out, WRITE)
        set_operand(&operands[1], input, READ)
        params = ScanParams(reduction, outer_size, input.numel // (outer_size * inner_size), inner_size)
        launch(SCAN, input.storage.backend, operands, 2, &params)
    return out


cdef Tensor scan_no_grad(int reduction, Tensor input, int dim, DType dtype):
    """Scan `input` converted to `dtype`. If that takes a copy, the copy becomes the result."""
    cdef Tensor source = make_contiguous_no_grad(input, dtype)
    return scan_into(reduction, allocate_like(source, dtype) if source is input else source, source, dim)


def scan_log_add_exp(input: Tensor, dim: Index) -> Tensor:
    """Return the cumulative logsumexp of a real tensor on a GPU, without recording a gradient."""
    return scan_no_grad(LOG_ADD_EXP, input, dim, input.dtype)


def _cumsum_backward(grad: Tensor, dim: Index) -> Tensor:
    reverse_index = (slice(None),) * dim + (slice(None, None, -1),)
    return grad[reverse_index].cumsum(dim)[reverse_index] if grad.ndim else grad


def _cumprod_backward(grad: Tensor, input: Tensor, result: Tensor, dim: Index) -> Tensor:
    """Return result[i-1] * s[i], where s[i] = grad[i] + input[i+1] * s[i+1], without dividing by zero."""
    if input.itemsize == 2:  # the saved products are rounded, and may have overflowed or underflowed
        grad, input = grad.float(), input.float()
        result = input.cumprod(dim)
    # If `result` underflows only through many factors of moderate magnitude, the gradient underflows too.
    if not grad.ndim or grad.is_meta or (not is_captured(grad) and (result.all() or (input.abs() > 2.0**-10).all())):
        return _cumsum_backward(grad * result, dim) / input if grad.ndim else grad
    sums, factors = grad.movedim(dim, 0).clone(), input.movedim(dim, 0)[1:]
    for power in range((len(sums) - 1).bit_length()):  # each step doubles the number of terms in `sums`
        offset = 1 << power
        sums[:-offset] += factors * sums[offset:].clone()
        factors = factors[:-offset] * factors[offset:]
    sums[1:] = sums[1:].clone() * result.movedim(dim, 0)[:-1]
    return sums.movedim(0, dim)


cdef Derivative CUMSUM_DERIVATIVE = Derivative("cumsum", "input dim", input=_cumsum_backward)
cdef Derivative CUMPROD_DERIVATIVE = Derivative("cumprod", "input dim", True, input=_cumprod_backward)


cdef Tensor run_scan(int reduction, Derivative derivative, Tensor input, Index dim, DType dtype, Tensor out):
    dim, dtype = wrap_dim(dim, input.ndim), get_sum_dtype(input, dtype, out)
    if out is input and dtype is not input.dtype:
        raise RuntimeError(f"dtype must be {input.dtype} for an in-place operation, but got {dtype}")
    cdef Tensor source = ensure_dtype(input, dtype) if should_record_grad(input) else input
    cdef Tensor result = scan_no_grad(reduction, source, dim, dtype)
    if should_record_grad(source):
        set_history(create_grad_node(derivative, (source, dim), out), result)
    return result if out is None else input.copy_(result) if out is input else copy_to_out(result, out)


@op(in_place=True, autocast={"cuda": "float32"})
def cumsum(input: Tensor, dim: Index, *, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
    """Return the cumulative sum along `dim`. `dtype` defaults to int64 for bool and integer input.

    Example:
        >>> ctensor.tensor([1, 2, 3]).cumsum(0)
        tensor([1, 3, 6])
    """
    return run_scan(SUM, CUMSUM_DERIVATIVE, input, dim, dtype, out)


@op(in_place=True, autocast={"cuda": "float32"})
def cumprod(input: Tensor, dim: Index, *, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
    """Return the cumulative product along `dim`. `dtype` defaults to int64 for bool and integer input."""
    return run_scan(PROD, CUMPROD_DERIVATIVE, input, dim, dtype, out)


cdef tuple scan_extremum_rows(int reduction, Tensor input):
    """Return the cumulative extrema along the last dimension of a CPU tensor and their indices, in one pass."""
    cdef DType dtype = input.dtype
    cdef OperandInfo operands[3]
    check_arithmetic_dtype(dtype.id)
    if dtype.itemsize == 2:
        dtype = get_dtype(FLOAT32 if dtype.is_floating_point else INT32)
    elif dtype.id == BOOL:  # the cast turns every nonzero byte into 1
        dtype = get_dtype(UINT8)
    cdef Tensor source = make_contiguous_no_grad(input, dtype), indices = allocate_like(source, get_dtype(INT64))
    cdef Tensor values = allocate_like(source, dtype) if source is input else source
    cdef Index length = source.sizes[source.ndim - 1]
    cdef ScanParams params = ScanParams(reduction, source.numel // length, length, 1)
    set_operand(&operands[0], values, WRITE)
    set_operand(&operands[1], indices, WRITE)
    set_operand(&operands[2], source, READ)
    launch(EXTREMUM, source.storage.backend, operands, 3, &params)
    return make_contiguous_no_grad(values, input.dtype), indices


cdef tuple compose_extremum_scan(int reduction, Tensor input, int dim):
    """An index changes only at an element that equals the cumulative extremum, so the indices are a scan too."""
    cdef Tensor values = scan_no_grad(reduction, input, dim, input.dtype), indices = input._arange_along_dim(dim)
    # The indices of a vector have the shape of the result already, so their memory is reused.
    out = indices if indices.numel == input.numel else allocate_like(input, indices.dtype)
    return values, scan_into(AMAX, out, indices._where(input._eq_or_nan(values), 0, out=out), dim)


cdef tuple scan_extremum(int reduction, Tensor input, Index dim):
    """Return the cumulative extrema and their indices."""
    dim = wrap_dim(dim, input.ndim)
    if input.dtype.is_complex:
        raise RuntimeError(f"input must have a real dtype, but got {input.dtype}")
    if is_cpu_tensor(input) and input.numel and dim == input.ndim - 1 and input.dtype.id not in (UINT32, UINT64):
        values, indices = scan_extremum_rows(reduction, input)
    else:
        values, indices = compose_extremum_scan(reduction, input, dim)
    return input.gather(dim, indices) if should_record_grad(input) else values, indices


@op(out=True)
def cummax(input: Tensor, dim: Index) -> Any:
    """Return the cumulative maximum along `dim` and the index of its last occurrence. NaN propagates."""
    return tuple.__new__(return_types.cummax, scan_extremum(AMAX, input, dim))


@op(out=True)
def cummin(input: Tensor, dim: Index) -> Any:
    """Return the cumulative minimum along `dim` and the index of its last occurrence. NaN propagates."""
    return tuple.__new__(return_types.cummin, scan_extremum(AMIN, input, dim))
