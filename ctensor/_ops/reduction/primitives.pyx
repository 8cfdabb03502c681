"""Reductions over a set of dimensions: sum, product, extrema and variance."""

from libc.math cimport INFINITY, pow

from ctensor._backend cimport READ, WRITE, Kernel, TensorIterator, get_kernel
from ctensor._core cimport Tensor, allocate_tensor, get_geometry, prepare_data_access
from ctensor._dtype cimport BOOL, FLOAT32, FLOAT64, FLOATING, INT64, INTEGRAL, UINT64, UINT8, DType, get_dtype
from ctensor._kernels.reduce cimport ReduceParams
from ctensor._ops.tensor.metadata cimport read_single_element
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport clone_no_grad, make_contiguous_no_grad
from ctensor._runtime.differentiable_copy cimport ensure_dtype, fill_tensor
from ctensor._runtime.launch cimport launch_iterator
from ctensor._runtime.mask cimport write_nonzero_count
from ctensor._runtime.out_argument cimport copy_to_out
from ctensor._runtime.tensor_iterator cimport (
    add_contiguous_operand, add_operand, add_tensor_operand, init_contiguous_iterator, init_iterator, is_cpu_tensor,
    reorder_and_coalesce_dims,
)
from ctensor._shape cimport (
    MAX_DIMS, DimMask, Geometry, Index, as_list, as_tuple, dim_mask_contains, get_varargs_or_keyword, is_dense,
    make_dim_mask, make_full_dim_mask, read_dims, read_int_list, set_contiguous_strides,
)
from ctensor._typing cimport Dims, Integer, Number, Shape

from typing import Any

from ctensor import return_types
from ctensor._ops.validation import is_captured
from ctensor._runtime.registry import op
from ctensor._spec.reductions import REDUCTION_IDS

cdef Kernel REDUCE = get_kernel("reduce.reduce")
cdef int SUM = REDUCTION_IDS["sum"], MEAN = REDUCTION_IDS["mean"], PROD = REDUCTION_IDS["prod"]
cdef int AMAX = REDUCTION_IDS["amax"], AMIN = REDUCTION_IDS["amin"]
cdef int ARGMAX = REDUCTION_IDS["argmax"], ARGMIN = REDUCTION_IDS["argmin"]
cdef int VAR = REDUCTION_IDS["var"], STD = REDUCTION_IDS["std"], NORM = REDUCTION_IDS["norm"]
cdef int NANSUM = REDUCTION_IDS["nansum"], COUNT_NON_NAN = REDUCTION_IDS["count_non_nan"]
cdef object NAN = float("nan")

cdef struct ReductionAxes:
    DimMask reduced
    bint keepdim
    Index reduced_numel  # the number of input elements for each output element


cdef ReductionAxes make_axes(Tensor input, DimMask reduced_mask, bint keepdim) noexcept:
    cdef ReductionAxes axes = ReductionAxes(reduced_mask, keepdim, 1)
    cdef int d
    for d in range(input.ndim):
        if dim_mask_contains(reduced_mask, d):
            axes.reduced_numel *= input.sizes[d]
    return axes


cdef inline object reject_bool_dim(object dim):
    """Return `dim`, rejecting a bool: a misplaced `keepdim` would be read as dimension 0 or 1."""
    if dim is True or dim is False:
        raise TypeError(f"dim must be an integer, but got {dim}")
    return dim


cdef ReductionAxes parse_axes(Tensor input, object dim, bint keepdim) except *:
    """Parse `dim`. None, or as in PyTorch an empty list, selects all dimensions."""
    cdef DimMask reduced_mask = 0 if dim is None else read_dims(reject_bool_dim(dim), input.ndim)
    return make_axes(input, reduced_mask or make_full_dim_mask(input.ndim), keepdim)


cdef Tensor allocate_result(Tensor input, ReductionAxes axes, DType dtype):
    cdef Geometry geometry
    cdef int d
    geometry.ndim = 0
    for d in range(input.ndim):
        if axes.keepdim or not dim_mask_contains(axes.reduced, d):
            geometry.sizes[geometry.ndim] = 1 if dim_mask_contains(axes.reduced, d) else input.sizes[d]
            geometry.ndim += 1
    set_contiguous_strides(&geometry)
    return allocate_tensor(dtype, &geometry, input.storage.backend)


cdef Tensor run_reduction(int reduction, Tensor input, ReductionAxes axes, int compute_dtype_id, DType dtype,
                          object empty_value, double divisor=1, Tensor indices=None):
    cdef Tensor result = allocate_result(input, axes, dtype)
    cdef Index strides[MAX_DIMS]
    cdef Index stride = 1
    cdef TensorIterator iterator
    cdef ReduceParams params = ReduceParams(&iterator, reduction, compute_dtype_id, divisor)
    cdef int d
    if input.numel == 0:
        if axes.reduced_numel == 0 and empty_value is None:
            raise IndexError(f"dim must have non-zero size, but got shape {as_list(input.ndim, input.sizes)}")
        if result.numel:
            fill_tensor(result, empty_value)
        return result
    if input.contiguous and result.numel == 1 and indices is None:
        init_contiguous_iterator(&iterator, input.numel)
        add_contiguous_operand(&iterator, result, WRITE)
        add_contiguous_operand(&iterator, input, READ)
        launch_iterator(REDUCE, input.storage.backend, &iterator, &params)
        return result
    for d in reversed(range(input.ndim)):
        strides[d] = 0
        if not dim_mask_contains(axes.reduced, d):
            strides[d], stride = stride, stride * input.sizes[d]
    init_iterator(&iterator, input.ndim, input.sizes)
    add_operand(&iterator, result, WRITE, input.ndim, input.sizes, strides)
    if indices is not None:
        add_operand(&iterator, indices, WRITE, input.ndim, input.sizes, strides)
    add_tensor_operand(&iterator, input, READ)
    reorder_and_coalesce_dims(&iterator, iterator.operand_count - 1)
    launch_iterator(REDUCE, input.storage.backend, &iterator, &params)
    return result


cdef Tensor record_grad(Derivative derivative, Tensor result, Tensor input, ReductionAxes axes, object saved=None):
    """Set the history of `result` if `input` requires grad.

    Formulas receive `dims`, the reduced dimensions, and `keepdim_sizes`, the shape of `result` with keepdim=True.
    """
    cdef int d
    if not should_record_grad(input):
        return result
    dims = tuple([d for d in range(input.ndim) if dim_mask_contains(axes.reduced, d)])
    keepdim_sizes = tuple([1 if dim_mask_contains(axes.reduced, d) else input.sizes[d] for d in range(input.ndim)])
    return set_history(create_grad_node(derivative, (input, dims, keepdim_sizes, saved)), result)


cdef inline Tensor upcast_to_compute_dtype(Tensor tensor):
    return ensure_dtype(tensor, get_dtype(tensor.dtype.compute_id))


cdef Derivative make_derivative(str name, object formula, bint holomorphic=False):
    return Derivative(name, "input dims keepdim_sizes saved", holomorphic, input=formula)


# Sums and products

def _compute_exclusive_cumprod(rows: Tensor) -> Tensor:
    """Return the exclusive cumulative product along the last dimension."""
    shifted_rows = rows.new_ones(rows.shape)
    shifted_rows[..., 1:] = rows[..., :-1]
    return shifted_rows.cumprod(-1)


def _prod_backward(grad: Tensor, input: Tensor, result: Tensor, dims: tuple, keepdim_sizes: tuple) -> Tensor:
    """Return `grad` times the product of the other elements.

    Dividing `result` by `input` is valid only if `result` is nonzero, finite and has not underflowed.
    """
    if input.itemsize == 2:
        input = input.float()
        result = prod(input, dims or None)
    if input.is_meta or not input.numel or not (
        is_captured(input) or has_power_out_of_range(result.detach().abs().cpu(), 1)
    ):
        return result.reshape(keepdim_sizes)._div_mul(input, grad.reshape(keepdim_sizes))
    last_dims = tuple(range(-len(dims), 0))
    transposed_input = input.movedim(dims, last_dims)
    rows = transposed_input.reshape(result.numel, -1)
    other_products = _compute_exclusive_cumprod(rows) * _compute_exclusive_cumprod(rows[:, ::-1])[:, ::-1]
    return other_products.reshape(transposed_input.shape).movedim(last_dims, dims) * grad.reshape(keepdim_sizes)


cdef Derivative SUM_DERIVATIVE = make_derivative(
    "sum", lambda grad, input_shape, keepdim_sizes: grad.reshape(keepdim_sizes).expand(input_shape)
)
cdef Derivative MEAN_DERIVATIVE = make_derivative(
    "mean", lambda grad, input_shape, keepdim_sizes, saved: (grad / saved).reshape(keepdim_sizes).expand(input_shape)
)
cdef Derivative NANSUM_DERIVATIVE = make_derivative(
    "nansum", lambda grad, input, keepdim_sizes: grad.reshape(keepdim_sizes).where(input == input, 0)
)
cdef Derivative PROD_DERIVATIVE = make_derivative("prod", _prod_backward, True)


cdef DType get_sum_dtype(Tensor input, DType dtype, Tensor out):
    if dtype is None and out is not None and out.dtype.category >= input.dtype.category:
        return out.dtype
    if dtype is not None:
        return dtype
    return input.dtype if input.dtype.category > INTEGRAL or input.dtype.id == UINT64 else get_dtype(INT64)


cdef int get_accumulation_dtype_id(DType dtype) noexcept:
    return INT64 if dtype.category <= INTEGRAL else dtype.compute_id  # narrower integers wrap the same way


cdef Tensor cast_if_lossy(Tensor input, DType dtype):
    """Cast `input` if `dtype` has a lower category. The kernel performs any other conversion."""
    return ensure_dtype(input, dtype) if dtype.category < input.dtype.category else input


cdef inline Tensor copy_to_optional_out(Tensor result, Tensor out):
    return result if out is None else copy_to_out(result, out)


cdef Tensor compute_sum(Tensor input, ReductionAxes axes, DType dtype):
    cdef Tensor nonzero_count
    cdef Geometry geometry
    if input.dtype.id == BOOL and dtype.id == INT64 and axes.reduced_numel == input.numel > 0 and is_cpu_tensor(input):
        get_geometry(input, &geometry)
        if input.contiguous or is_dense(&geometry):
            nonzero_count = allocate_result(input, axes, dtype)
            write_nonzero_count(nonzero_count, input)
            return nonzero_count
    return record_grad(SUM_DERIVATIVE, run_reduction(
        SUM, cast_if_lossy(input, dtype), axes, get_accumulation_dtype_id(dtype), dtype, 0
    ), input, axes)


@op("sum", autocast={"cuda": "float32"})
def sum_op(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None,
           out: Tensor | None = None) -> Tensor:
    """Return the sum over `dim`, or over all elements.

    `keepdim` retains the reduced dimensions with size 1. `dtype` defaults to int64 for bool and integer input.

    Example:
        >>> ctensor.tensor([[1, 2], [3, 4]]).sum(dim=0)
        tensor([4, 6])
    """
    return copy_to_optional_out(
        compute_sum(input, parse_axes(input, dim, keepdim), get_sum_dtype(input, dtype, out)), out
    )


@op()
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Tensor:
    """Return the number of nonzero elements over `dim`, or over all elements."""
    mask = input if input.dtype.id == BOOL else clone_no_grad(input, get_dtype(BOOL))
    return compute_sum(mask, parse_axes(input, dim, False), get_dtype(INT64))


@op(function=False, autocast={"cuda": "float32"})
def sum_to_size(input: Tensor, *sizes: Shape, size: Shape | None = None) -> Tensor:
    """Sum `input` to the shape `size`, which must broadcast to `input.shape`."""
    cdef Geometry target
    target.ndim = read_int_list(get_varargs_or_keyword(sizes, size, "size"), target.sizes)
    cdef int d, leading_ndim = input.ndim - target.ndim
    cdef DimMask reduced_mask = 0
    cdef bint is_broadcastable = leading_ndim >= 0
    for d in range(input.ndim if is_broadcastable else 0):
        if d < leading_ndim or target.sizes[d - leading_ndim] != input.sizes[d]:
            reduced_mask |= make_dim_mask(d)
            is_broadcastable &= d < leading_ndim or target.sizes[d - leading_ndim] == 1
    shape = as_tuple(target.ndim, target.sizes)
    if not is_broadcastable:
        raise RuntimeError(f"size must broadcast to {as_list(input.ndim, input.sizes)}, but got {list(shape)}")
    if not reduced_mask and target.ndim:
        return input
    result = compute_sum(
        input,
        make_axes(input, reduced_mask, reduced_mask != make_full_dim_mask(leading_ndim)),
        get_sum_dtype(input, None, None),
    )
    return result if result.ndim == target.ndim else result.view(shape)


@op(autocast="float32")
def prod(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None,
         out: Tensor | None = None) -> Tensor:
    """Return the product over `dim`, or over all elements. `dtype` defaults to int64 for bool and integer input."""
    cdef ReductionAxes axes = parse_axes(input, dim, keepdim)
    dtype = get_sum_dtype(input, dtype, out)
    input = ensure_dtype(input, dtype) if should_record_grad(input) else cast_if_lossy(input, dtype)
    return copy_to_optional_out(record_grad(
        PROD_DERIVATIVE, run_reduction(PROD, input, axes, get_accumulation_dtype_id(dtype), dtype, 1), input, axes
    ), out)


@op()
def mean(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None,
         out: Tensor | None = None) -> Tensor:
    """Return the arithmetic mean over `dim`, or over all elements.

    Integer input requires a floating-point `dtype`. `keepdim` retains the reduced dimensions with size 1.

    Example:
        >>> ctensor.tensor([[1.0, 3.0], [5.0, 7.0]]).mean(dim=1)
        tensor([2., 6.])
    """
    cdef ReductionAxes axes = parse_axes(input, dim, keepdim)
    check_floating_or_complex(input.dtype if dtype is None else dtype)
    dtype = get_sum_dtype(input, dtype, out)
    result = run_reduction(MEAN, cast_if_lossy(input, dtype), axes, dtype.compute_id, dtype, NAN, axes.reduced_numel)
    return copy_to_optional_out(record_grad(
        MEAN_DERIVATIVE, result, input, axes, axes.reduced_numel
    ) if should_record_grad(input) else result, out)


cdef Tensor compute_nansum(Tensor input, ReductionAxes axes, DType dtype):
    if input.dtype.is_floating_point and dtype.is_floating_point:
        return record_grad(
            NANSUM_DERIVATIVE, run_reduction(NANSUM, input, axes, dtype.compute_id, dtype, 0), input, axes
        )
    return compute_sum(input.masked_fill(input.isnan(), 0) if input.dtype.category >= FLOATING else input, axes, dtype)


@op(out=True)
def nansum(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """Return the sum over `dim`, or over all elements, treating NaN as 0."""
    return compute_nansum(input, parse_axes(input, dim, keepdim), get_sum_dtype(input, dtype, None))


@op(out=True)
def nanmean(input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """Return the mean of the non-NaN elements over `dim`, or over all elements."""
    cdef ReductionAxes axes = parse_axes(input, dim, keepdim)
    check_floating_or_complex(input.dtype if dtype is None else dtype)
    dtype = get_sum_dtype(input, dtype, None)
    cdef DType compute_dtype = get_dtype(dtype.compute_id)
    if input.dtype.is_complex:
        counts = compute_sum(input == input, axes, compute_dtype.real)
    else:
        counts = run_reduction(COUNT_NON_NAN, input, axes, compute_dtype.real.id, compute_dtype.real, 0)
    return ensure_dtype(compute_nansum(input, axes, compute_dtype) / counts, dtype)


@op(function=False)
def _l2_norm(input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """Return the L2 norm of real `input` without recording a gradient. CUDA accumulates in float64.

    The wider accumulator costs no memory bandwidth.
    """
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"input must have a floating-point dtype, but got {input.dtype}")
    cdef int compute_dtype_id = input.dtype.compute_id if is_cpu_tensor(input) else FLOAT64
    return run_reduction(NORM, input, parse_axes(input, dim, keepdim), compute_dtype_id, input.dtype, 0)


def has_power_out_of_range(magnitudes: Tensor, exponent: float) -> bool:
    """Return whether some `magnitudes ** exponent` is NaN, has overflowed, or may have lost digits to underflow.

    `magnitudes` is a float32 or float64 CPU tensor.
    """
    cdef int dtype_id = magnitudes.dtype.id
    if not is_cpu_tensor(magnitudes) or dtype_id not in (FLOAT32, FLOAT64):
        raise TypeError(f"magnitudes must be float32 or float64 on the CPU, but got {magnitudes.type()}")
    cdef double underflow_limit = pow(2.0**-100 if dtype_id == FLOAT32 else 2.0**-960, 1 / exponent)
    cdef double overflow_limit = pow(2.0**127 if dtype_id == FLOAT32 else 2.0**1023, 1 / exponent)
    cdef double min_limit = min(underflow_limit, overflow_limit), max_limit = max(underflow_limit, overflow_limit)
    cdef double value
    cdef Tensor values = make_contiguous_no_grad(magnitudes, magnitudes.dtype)
    cdef char* data = prepare_data_access(values)
    cdef Index i, in_range_count = 0
    for i in range(values.numel):
        value = (<float*>data)[i] if dtype_id == FLOAT32 else (<double*>data)[i]
        in_range_count += (value >= min_limit) & (value <= max_limit)
    return in_range_count < values.numel


cdef int check_floating_or_complex(DType dtype) except -1:
    if dtype.category < FLOATING:
        raise RuntimeError(f"input must have a floating-point or complex dtype, but got {dtype}")
    return 0


# Extrema

def _amax_amin_backward(grad: Tensor, input: Tensor, result: Tensor, dims: tuple, keepdim_sizes: tuple) -> Tensor:
    """Divide `grad` evenly among the elements that equal the extremum."""
    is_extremum = input._eq_or_nan(result.reshape(keepdim_sizes))
    return (grad.reshape(keepdim_sizes) / is_extremum.sum(dims, keepdim=True)) * is_extremum


def _max_min_backward(grad_accumulator: Tensor, grad: Tensor, dims: tuple, keepdim_sizes: tuple, saved: Tensor) -> None:
    grad_accumulator.scatter_add_(dims[0] if dims else 0, saved.reshape(keepdim_sizes), grad.reshape(keepdim_sizes))


cdef Derivative AMAX_DERIVATIVE = make_derivative("amax", _amax_amin_backward)
cdef Derivative AMIN_DERIVATIVE = make_derivative("amin", _amax_amin_backward)
cdef Derivative MAX_DERIVATIVE = make_derivative("max", _max_min_backward)
cdef Derivative MIN_DERIVATIVE = make_derivative("min", _max_min_backward)


cdef int get_real_compute_dtype_id(Tensor input) except -1:
    if input.dtype.is_complex:
        raise RuntimeError(f"input must have a real dtype, but got {input.dtype}")
    return input.dtype.compute_id


cdef Tensor compute_extremum(bint largest, Tensor input, ReductionAxes axes):
    result = run_reduction(AMAX if largest else AMIN, input, axes, get_real_compute_dtype_id(input), input.dtype, None)
    return record_grad(AMAX_DERIVATIVE if largest else AMIN_DERIVATIVE, result, input, axes)


def read_value_range(input: Tensor) -> tuple:
    """Return the minimum and the maximum of the non-empty, real `input` as Python scalars. NaN propagates."""
    cdef ReductionAxes axes = parse_axes(input, None, False)
    cdef int compute_dtype_id = get_real_compute_dtype_id(input)
    minimum = run_reduction(AMIN, input, axes, compute_dtype_id, input.dtype, None)
    maximum = run_reduction(AMAX, input, axes, compute_dtype_id, input.dtype, None)
    return read_single_element(minimum, RuntimeError), read_single_element(maximum, RuntimeError)


def read_max_magnitude(input: Tensor) -> Any:
    """Return the largest absolute value in the real `input` as a Python scalar, or 0 if it is empty."""
    minimum, maximum = read_value_range(input) if input.numel else (0, 0)
    return max(-minimum, maximum)


cdef tuple find_extremum(bint largest, Tensor input, object dim, bint keepdim):
    """Return the extrema along `dim`, or of the flattened tensor, and their first indices."""
    cdef ReductionAxes axes = parse_axes(input, None if dim is None else <Index>reject_bool_dim(dim), keepdim)
    cdef Tensor indices = allocate_result(input, axes, get_dtype(INT64))
    source = make_contiguous_no_grad(input, input.dtype) if dim is None else input
    values = run_reduction(
        ARGMAX if largest else ARGMIN, source, axes, get_real_compute_dtype_id(input), input.dtype, None, 1, indices
    )
    return record_grad(MAX_DERIVATIVE if largest else MIN_DERIVATIVE, values, input, axes, indices), indices


def _register_extremum_operators(name: str, largest: bool) -> None:
    """Register amax, argmax and max, or amin, argmin and min."""
    result_class = getattr(return_types, name)
    extremum = "maximum" if largest else "minimum"

    def reduce_values(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
        return compute_extremum(largest, input, parse_axes(input, dim, keepdim))

    def reduce_indices(input: Tensor, dim: Integer | None = None, keepdim: bool = False) -> Tensor:
        return find_extremum(largest, input, dim, keepdim)[1]

    def reduce_or_compare(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
        if other is not None or isinstance(dim, Tensor):
            if keepdim or (other is not None and dim is not None):
                raise TypeError("other cannot be passed together with dim or keepdim")
            return getattr(input, f"{name}imum")(dim if other is None else other)
        if dim is not None:
            return tuple.__new__(result_class, find_extremum(largest, input, dim, keepdim))
        if input.numel == 0:
            raise RuntimeError("dim must be specified for input.numel() == 0, but got None")
        return compute_extremum(largest, input, parse_axes(input, None, keepdim))

    reduce_values.__doc__ = f"Return the {extremum} over `dim`, or over all elements. NaN propagates."
    reduce_indices.__doc__ = f"""Return the index of the first {extremum} along `dim`, or in the flattened tensor.

    Example:
        >>> x = ctensor.tensor([[1, 5], [4, 2]])
        >>> x.arg{name}(dim=1)
        tensor({[1, 0] if largest else [0, 1]})
    """
    reduce_or_compare.__doc__ = f"""Return the {extremum} of all elements, or its values and indices along `dim`.

    With a second tensor `other`, return the element-wise `{extremum}`. NaN propagates.

    Example:
        >>> values, indices = ctensor.tensor([[1, 5], [4, 2]]).{name}(dim=1)
        >>> values
        tensor({[5, 4] if largest else [1, 2]})
    """
    op(f"a{name}", out=True)(reduce_values)
    op(f"arg{name}", out=True)(reduce_indices)
    op(name, out=True)(reduce_or_compare)


_register_extremum_operators("max", True)
_register_extremum_operators("min", False)


cdef Tensor reduce_logical(bint is_all, Tensor input, object dim, bint keepdim):
    cdef DimMask reduced_mask = make_full_dim_mask(input.ndim) if dim is None else read_dims(
        reject_bool_dim(dim), input.ndim
    )
    cdef ReductionAxes axes = make_axes(input, reduced_mask, keepdim)
    # The extremum of uint8 values is nonzero exactly if that of their truth values is.
    cdef int compute_dtype_id = UINT8 if input.dtype.id == UINT8 else BOOL
    result = run_reduction(AMIN if is_all else AMAX, input, axes, compute_dtype_id, get_dtype(BOOL), is_all)
    return make_contiguous_no_grad(result, input.dtype) if input.dtype.id == UINT8 else result  # as PyTorch does


@op("all", out=True)
def all_op(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Test whether all elements are nonzero, over `dim` or over the whole tensor."""
    return reduce_logical(True, input, dim, keepdim)


@op("any", out=True)
def any_op(input: Tensor, dim: Dims | None = None, keepdim: bool = False) -> Tensor:
    """Test whether any element is nonzero, over `dim` or over the whole tensor."""
    return reduce_logical(False, input, dim, keepdim)


# Variance

cdef Tensor subtract_mean(Tensor input, tuple dims):
    """Return the deviations from the mean over `dims`, as float32 for reduced precision."""
    input = upcast_to_compute_dtype(input)
    return input - input.mean(dims, keepdim=True)


def _var_backward(grad: Tensor, input: Tensor, dims: tuple, keepdim_sizes: tuple, saved: Number) -> Tensor:
    return subtract_mean(input, dims) * (upcast_to_compute_dtype(grad).reshape(keepdim_sizes) * 2 / saved)


def _std_backward(grad: Tensor, input: Tensor, result: Tensor, dims: tuple, keepdim_sizes: tuple,
                  saved: Number) -> Tensor:
    deviations = subtract_mean(input, dims)
    if input.itemsize == 2:  # the saved result is rounded
        result = deviations.std(dims, correction=input.numel // max(result.numel, 1) - saved)
    result = result.reshape(keepdim_sizes)
    return deviations._div_mul(
        result.masked_fill(result == 0, INFINITY), upcast_to_compute_dtype(grad).reshape(keepdim_sizes) / saved
    )


cdef Derivative VAR_DERIVATIVE = make_derivative("var", _var_backward)
cdef Derivative STD_DERIVATIVE = make_derivative("std", _std_backward)


cdef Tensor compute_variance(int reduction, Tensor input, object dim, object unbiased, bint keepdim, object correction):
    if (dim is True or dim is False) and unbiased is None:
        dim, unbiased = None, dim
    if unbiased is not None and unbiased not in range(2):
        raise TypeError(f"unbiased must be a bool, but got {unbiased!r}")
    if unbiased is not None and correction is not None:
        raise TypeError(f"unbiased or correction must be None, but got {unbiased!r} and {correction!r}")
    if correction is None:
        correction = 1 if unbiased is None or unbiased else 0
    check_floating_or_complex(input.dtype)
    if input.dtype.is_complex:
        result = (compute_variance(VAR, input.real, dim, None, keepdim, correction)
                  + compute_variance(VAR, input.imag, dim, None, keepdim, correction))
        return result if reduction == VAR else result.sqrt()
    cdef ReductionAxes axes = parse_axes(input, dim, keepdim)
    cdef double divisor = max(axes.reduced_numel - <double>correction, 0)
    result = run_reduction(reduction, input, axes, input.dtype.compute_id, input.dtype, NAN, divisor)
    return record_grad(VAR_DERIVATIVE if reduction == VAR else STD_DERIVATIVE, result, input, axes, divisor)


@op(out=True)
def var(input: Tensor, dim: Dims | None = None, unbiased: Any = None, keepdim: bool = False, *,
        correction: Any = None) -> Tensor:
    """Return the variance over `dim`, or over all elements.

    The divisor is n - `correction`, which defaults to 1. `unbiased=False` is equivalent to `correction=0`.
    """
    return compute_variance(VAR, input, dim, unbiased, keepdim, correction)


@op(out=True)
def std(input: Tensor, dim: Dims | None = None, unbiased: Any = None, keepdim: bool = False, *,
        correction: Any = None) -> Tensor:
    """Return the standard deviation over `dim`, or over all elements.

    The variance has the divisor n - `correction`, which defaults to 1. `unbiased=False` means `correction=0`.
    """
    return compute_variance(STD, input, dim, unbiased, keepdim, correction)
