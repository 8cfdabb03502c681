"""Factories of evenly spaced values. Integer ranges use integer arithmetic, so they are exact."""

from libc.math cimport isfinite, isinf

from ctensor._backend cimport WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport allocate_tensor, new_tensor
from ctensor._dtype cimport (
    BOOLEAN, COMPLEX, FLOAT32, FLOAT64, FLOATING, INT64, INTEGRAL, DType, Scalar, check_storable, get_dtype,
    read_scalar,
)
from ctensor._kernels.arange cimport ArangeParams
from ctensor._ops.creation.factory_options cimport FactoryOptions, parse_factory_options
from ctensor._ops.tensor.metadata cimport read_single_element
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport Geometry, abs_index, ceil_div, set_contiguous_strides, set_memory_format_strides, wrap_dim
from ctensor._typing cimport Operand

import math
from typing import Any

from ctensor._ops.chunking import CHUNK_SIZE
from ctensor._runtime.registry import op

cdef Kernel ARANGE = get_kernel("arange.arange")
cdef object MAX_SMALL_INTEGER = 2**60
cdef tuple PYTHON_TYPES = (int, int, float, complex)  # by category


cdef object parse_scalar(object value, int* category):
    """Convert a scalar or one-element tensor to a Python scalar, and promote `category` to include it."""
    cdef Scalar scalar
    if isinstance(value, Tensor):
        value = read_single_element(value, RuntimeError)
    if not read_scalar(value, &scalar):
        raise TypeError(f"start, end and step must be numbers, but got {type(value).__name__}")
    category[0] = max(category[0], scalar.category)
    return value if type(value) is int or type(value) is float else PYTHON_TYPES[scalar.category](value)


cdef int launch_arange(Tensor out, Index offset, Index numel, object start, object step) except -1:
    cdef OperandInfo operand
    cdef ArangeParams params
    params.count = numel
    read_scalar(start, &params.start)
    read_scalar(step, &params.step)
    set_operand(&operand, out, WRITE)
    operand.byte_offset = (out.offset + offset) * out.dtype.itemsize
    return launch(ARANGE, out.storage.backend, &operand, 1, &params) if numel else 0


cdef int write_arange(Tensor out, Index offset, Index numel, object start, object step) except -1:
    if out.dtype.category == INTEGRAL and type(start) is int and type(step) is int:
        start, step = start % 2**64, step % 2**64  # the kernel also wraps modulo 2**64
    elif not (type(start) is int and type(step) is int and abs(start) + abs(step) * numel < 2**63):
        start, step = float(start), float(step)
    return launch_arange(out, offset, numel, start, step)


cdef Tensor make_index_range(Index numel, Backend backend):
    """Return the int64 vector [0, numel) on `backend`."""
    cdef Geometry geometry
    geometry.ndim, geometry.sizes[0], geometry.strides[0] = 1, numel, 1
    cdef Tensor result = allocate_tensor(get_dtype(INT64), &geometry, backend)
    launch_arange(result, 0, numel, 0, 1)
    return result


@op(function=False)
def _arange_along_dim(input: Tensor, dim: Index) -> Tensor:
    """Return the indices along `dim`, shaped to broadcast with `input`."""
    cdef Geometry geometry
    cdef int d, wrapped_dim = wrap_dim(dim, input.ndim)
    cdef Tensor indices = make_index_range(input.sizes[wrapped_dim] if input.ndim else 1, input.storage.backend)
    geometry.ndim, geometry.offset = input.ndim, 0
    for d in range(input.ndim):
        geometry.sizes[d] = indices.numel if d == wrapped_dim else 1
    set_contiguous_strides(&geometry)
    return new_tensor(indices.storage, indices.dtype, &geometry)


cdef int check_endpoints(DType dtype, object first_value, object last_value) except -1:
    cdef Scalar scalar
    if dtype.category == BOOLEAN:
        raise NotImplementedError(f"dtype must be numeric, but got {dtype}")
    for value in (first_value, last_value) if dtype.category == INTEGRAL else ():
        read_scalar(value, &scalar)
        check_storable(dtype, &scalar, value)
    return 0


cdef inline bint is_small_integer(object value) except -1:
    """Return whether `value` is a Python int whose sums and differences fit in an Index."""
    return type(value) is int and abs(value) < MAX_SMALL_INTEGER


cdef Tensor try_integer_arange(FactoryOptions factory_options, Index start, Index end, Index step):
    """Return a non-empty range without Python's arithmetic, or None if it needs the checks of the general path."""
    cdef Geometry geometry
    cdef DType dtype = factory_options.resolve_dtype(INTEGRAL)
    cdef bint is_non_empty = end > start if step > 0 else end < start and step < 0
    if not is_non_empty or not (dtype.id == INT64 or dtype.category == FLOATING):
        return None
    geometry.ndim, geometry.sizes[0] = 1, ceil_div(abs_index(end - start), abs_index(step))
    set_memory_format_strides(&geometry, factory_options.memory_format)
    cdef Tensor result = factory_options.allocate(dtype, &geometry)
    launch_arange(result, 0, result.numel, start, step)
    return result


@op(method=False, factory=True, out=True)
def arange(start: Operand | None = None, end: Operand | None = None, step: Operand = 1, **options: Any) -> Tensor:
    """Create a vector of the values in [`start`, `end`) with spacing `step`.

    A single argument is `end`, and `start` is then 0.

    Example:
        >>> ctensor.arange(1, 10, 3)
        tensor([1, 4, 7])
    """
    cdef FactoryOptions factory_options = parse_factory_options(options)
    cdef int category = INTEGRAL
    if end is None:
        start, end = None, start
    start = 0 if start is None else start
    if is_small_integer(start) and is_small_integer(end) and is_small_integer(step):
        if (result := try_integer_arange(factory_options, start, end, step)) is not None:
            return factory_options.apply_requires_grad(result)
    start, end, step = parse_scalar(start, &category), parse_scalar(end, &category), parse_scalar(step, &category)
    cdef DType dtype = factory_options.resolve_dtype(category)
    if category == COMPLEX or not (isfinite(<double>start) and isfinite(<double>end) and isfinite(<double>step)):
        raise RuntimeError(f"start, end and step must be finite and real, but got {start}, {end} and {step}")
    is_exact = category == INTEGRAL or dtype.id == INT64  # PyTorch truncates the arguments for int64
    if is_exact:
        start, end, step = int(start), int(end), int(step)
    if step == 0 or (end < start if step > 0 else end > start):
        raise RuntimeError(
            f"step must be nonzero and have the sign of end - start, but got step={step} with start={start} and "
            f"end={end}"
        )
    numel = -((start - end) // step) if is_exact else math.ceil(min((end - start) / step, 2.0**63))
    if numel >= 2**63:
        raise RuntimeError(f"the number of steps of {step} from {start} to {end} overflows 64 bits")
    if dtype.category == INTEGRAL:
        start, step = int(start), int(step)
    if numel:
        check_endpoints(dtype, start, start + (numel - 1) * step)
    result = factory_options.empty(numel, category)
    write_arange(result, 0, numel, start, step)
    return factory_options.apply_requires_grad(result)


cdef Tensor compute_integer_linspace(FactoryOptions factory_options, object start, object end, Index steps):
    """Compute start + (end - start) * i / (steps - 1), rounded toward zero."""
    cdef Tensor result = factory_options.empty(steps, INTEGRAL)
    quotient, remainder = divmod(end - start, max(steps - 1, 1))
    write_arange(result, 0, steps, start, quotient)
    if remainder:
        chunk_start = 0
        for chunk in result.split(CHUNK_SIZE if result.is_cpu else steps):  # bounds the int64 temporaries
            numerators = arange(chunk_start, chunk_start + len(chunk), device=result.device) * remainder
            chunk += (numerators // (steps - 1)).to(result.dtype)
            chunk += (chunk < 0) & (numerators % (steps - 1) != 0)
            chunk_start += len(chunk)
    return result


cdef Tensor compute_linspace(FactoryOptions factory_options, object start, object end, Index steps):
    if isinstance(start, complex) or isinstance(end, complex):
        dtype, factory_options.dtype = factory_options.dtype, get_dtype(FLOAT64)
        real = compute_linspace(factory_options, start.real, end.real, steps)
        imag = compute_linspace(factory_options, start.imag, end.imag, steps)
        factory_options.dtype = dtype
        return factory_options.empty(steps, COMPLEX).copy_(real + 1j * imag)
    return compute_real_linspace(factory_options, start, end, steps)


cdef Tensor compute_real_linspace(FactoryOptions factory_options, double start, double end, Index steps):
    """Compute each half from its own endpoint, so that both endpoints are exact."""
    cdef Tensor result = factory_options.empty(steps, FLOATING)
    cdef Index half_count = (steps + 1) // 2
    cdef double step = (end - start) / (steps - 1) if steps > 1 else 0.0
    if isinf(step):  # the distance may overflow where the step does not
        step = end / (steps - 1) - start / (steps - 1) if steps > 2 else 0.0
    cdef float rounded_start, rounded_end, rounded_step
    if result.dtype.id == FLOAT32 and steps > 1:
        # Round as PyTorch does, since the values often serve as thresholds, where the last bit decides.
        rounded_start, rounded_end = start, end
        rounded_step = (rounded_end - rounded_start) / <float>(steps - 1)
        if isfinite(rounded_step):
            start, end, step, half_count = rounded_start, rounded_end, rounded_step, steps // 2
    launch_arange(result, 0, half_count, start, step)
    launch_arange(result, half_count, steps - half_count, end - step * (steps - half_count - 1), step)
    return result


cdef tuple parse_endpoints(FactoryOptions factory_options, object start, object end, Index steps):
    cdef int category = FLOATING
    start, end = parse_scalar(start, &category), parse_scalar(end, &category)
    factory_options.dtype = factory_options.resolve_dtype(category)
    if steps < 0:
        raise RuntimeError(f"steps must be non-negative, but got {steps}")
    if category == COMPLEX and not factory_options.dtype.is_complex:
        raise RuntimeError(f"dtype must be complex for a complex start or end, but got {factory_options.dtype}")
    return start, end


@op(method=False, factory=True, out=True)
def linspace(start: Operand, end: Operand, steps: Index, **options: Any) -> Tensor:
    """Create a vector of `steps` evenly spaced values from `start` to `end`, inclusive.

    Example:
        >>> ctensor.linspace(0, 1, 3)
        tensor([0.0000, 0.5000, 1.0000])
    """
    cdef FactoryOptions factory_options = parse_factory_options(options)
    start, end = parse_endpoints(factory_options, start, end, steps)
    check_endpoints(factory_options.dtype, start, end)
    if factory_options.dtype.category == INTEGRAL:
        integer_result = compute_integer_linspace(factory_options, int(start), int(end), steps)
        return factory_options.apply_requires_grad(integer_result)
    result = compute_linspace(factory_options, start, end, steps)
    if steps > 1:
        result[-1] = end
    return factory_options.apply_requires_grad(result)


@op(method=False, factory=True, out=True)
def logspace(start: Operand, end: Operand, steps: Index, base: float = 10.0, **options: Any) -> Tensor:
    """Create a vector of `base` raised to `steps` evenly spaced exponents from `start` to `end`, inclusive."""
    cdef FactoryOptions factory_options = parse_factory_options(options)
    start, end = parse_endpoints(factory_options, start, end, steps)
    cdef DType dtype = factory_options.dtype
    check_endpoints(dtype, 0, 0)
    if dtype.category == INTEGRAL:
        start, end = int(start), int(end)
    factory_options.dtype = get_dtype(FLOAT64).to_complex() if dtype.is_complex else get_dtype(FLOAT64)
    powers = base ** compute_linspace(factory_options, start, end, steps)
    if dtype.category == INTEGRAL:  # an exact power must not be truncated to the integer below
        powers = powers.round().where((powers.round() - powers).abs() <= 2.0**-50 * powers.abs(), powers)
    factory_options.dtype = dtype
    return factory_options.apply_requires_grad(factory_options.empty_like(powers).copy_(powers))
