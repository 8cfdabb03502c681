"""Factories that create tensors from data or fill them with a constant."""

from libc.string cimport memset

from ctensor._backend cimport WRITE, get_backend
from ctensor._core cimport (
    NOT_IN_GRAPH, Tensor, allocate_tensor, check_bounds, is_sparse, new_tensor as new_tensor_on_storage,
    materialize, prepare_data_access,
)
from ctensor._device cimport CPU, resolve_default_device
from ctensor._dtype cimport (
    COMPLEX64, FLOAT32, FLOAT64, FLOATING, DType, Scalar, get_default_dtype_id, get_dtype, promote_dtype_ids,
    read_scalar,
)
from ctensor._ops.creation.factory_options cimport FactoryOptions, parse_factory_options
from ctensor._ops.creation.sequences cimport convert_nested_sequence
from ctensor._ops.tensor.metadata cimport read_single_element
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, get_grad_mode, set_history
from ctensor._runtime.copy cimport copy_elements
from ctensor._runtime.differentiable_copy cimport fill_tensor
from ctensor._runtime.ndarray cimport is_ndarray, wrap_cuda_array, wrap_or_copy_ndarray
from ctensor._runtime.tensor_iterator cimport check_same_device, is_cpu_tensor
from ctensor._shape cimport (
    Geometry, Index, broadcast_with, find_extent, read_int_list, read_size_and_stride, set_contiguous_strides,
)
from ctensor._typing cimport DeviceLike, Integer, Layout, Operand, Shape

from typing import Any

import numpy as np

from ctensor._layout import sparse_coo
from ctensor._ops.tensor.conversion import convert_like
from ctensor._runtime import hooks
from ctensor._runtime.registry import op
from ctensor._shape import parse_int_list

cdef object numpy_scalar = np.generic

cdef enum:
    MAX_MEMSET_BYTES = 1 << 20  # within the L2 cache, memset on one thread is faster than the fill kernel


cdef Tensor try_wrap_array(object data):
    """Return `data` as a tensor if it is a tensor or an array, and otherwise None."""
    if type(data) is list or type(data) is float or type(data) is int:
        return None
    if isinstance(data, Tensor):
        return data
    if not is_ndarray(data):
        if hasattr(data, "__cuda_array_interface__"):
            # Prefer DLPack: version 2 of the interface, which PyTorch exports, specifies no stream to wait for.
            return hooks.from_dlpack(data) if hasattr(data, "__dlpack__") else wrap_cuda_array(data)
        if isinstance(data, numpy_scalar) or not (hasattr(data, "__array__") or hasattr(data, "__array_interface__")):
            return None
        data = np.asarray(data)
        if data.dtype == object:  # such as a pandas Series of vectors, which is read as a sequence
            return None
    return wrap_or_copy_ndarray(data)


cdef bint consume_sparse_layout(dict kwargs, Tensor like) except -1:
    """Return whether the layout in `kwargs`, or else that of `like`, is sparse. Remove it from `kwargs` if so."""
    layout = kwargs.get("layout") if kwargs else None
    if layout is not sparse_coo:
        return layout is None and is_sparse(like)
    del kwargs["layout"]
    return True


cdef Tensor apply_sparse_options(Tensor result, FactoryOptions options):
    if options.memory_format is not None or options.pinning_backend is not None:
        raise RuntimeError("memory_format and pin_memory must not be set for the sparse_coo layout")
    return options.apply_requires_grad(result)


cdef Tensor copy_data(object data, dict kwargs, Tensor like):
    cdef Tensor source = try_wrap_array(data)
    cdef bint is_sparse_result = consume_sparse_layout(kwargs, source)
    cdef FactoryOptions options = parse_factory_options(kwargs, like)
    if options.memory_format is not None:
        raise TypeError("got an unexpected keyword argument 'memory_format'")
    if is_sparse_result or is_sparse(source):
        source_tensor = as_tensor(data, options.dtype, options.backend.device).detach()
        result_tensor = source_tensor.to_sparse().clone() if is_sparse_result else source_tensor.to_dense()
        return apply_sparse_options(result_tensor, options)
    if source is None:
        source = convert_nested_sequence(data, options.dtype)
        if options.backend is source.storage.backend and options.pinning_backend is None:
            return options.apply_requires_grad(source)
    cdef Tensor result = options.empty_like(source)
    copy_elements(result, source)
    return options.apply_requires_grad(result)


@op(method=False, factory=True)
def tensor(data: Any, **options: Any) -> Tensor:
    """Create a tensor from a copy of `data`: a scalar, nested sequences, an array or a tensor.

    The dtype is inferred from `data` unless it is given.

    Example:
        >>> ctensor.tensor([1, 2.5])
        tensor([1.0000, 2.5000])
    """
    if type(data) is list and not options and resolve_default_device() is CPU:
        return convert_nested_sequence(data, None)
    cdef Tensor source = try_wrap_array(data)
    keeps_device = source is not None and (source is data or not is_cpu_tensor(source))
    return copy_data(data if source is None else source, options, source if keeps_device else None)


@op(function=False, factory=True)
def new_tensor(input: Tensor, data: Any, **options: Any) -> Tensor:
    """Create a tensor from a copy of `data`, by default with the dtype and device of this tensor."""
    return copy_data(data, options, input)


@op(method=False, factory=True)
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike | None = None, *,
              layout: Layout | None = None, requires_grad: Any = None) -> Tensor:
    """Convert `data` to a tensor, sharing its memory and autograd history where possible.

    Example:
        >>> array = np.zeros(2)
        >>> _ = ctensor.as_tensor(array).add_(1)
        >>> array
        array([1., 1.])
    """
    cdef Tensor source = try_wrap_array(data)
    if source is not None and device is None and source is not data and is_cpu_tensor(source):
        device = resolve_default_device()
    result = tensor(data, dtype=dtype, device=device) if source is None else source.to(device, dtype)
    return result if layout is None and requires_grad is None else convert_like(result, layout, requires_grad)


cdef inline Tensor fill_new_tensor(Tensor result, object value):
    """Fill the newly allocated dense tensor `result` with `value`, unless `value` is None."""
    if (type(value) is int and value == 0 and result.storage.byte_count <= MAX_MEMSET_BYTES and is_cpu_tensor(result)
            and result.storage.fusion_state == NOT_IN_GRAPH):
        memset(prepare_data_access(result), 0, result.storage.byte_count)
    elif value is not None:
        fill_tensor(result, value)
    else:
        materialize(result.storage, WRITE)  # in a compiled function too, it is this call that runs out of memory
    return result


cdef Tensor fill_and_apply_options(Tensor result, object value, FactoryOptions options):
    return options.apply_requires_grad(fill_new_tensor(result, value))


cdef Tensor create_sparse_zeros(object size, object sparse_dim, object value, FactoryOptions options):
    if value is not None and value != 0:
        raise NotImplementedError(
            f"the fill value must be 0 for the sparse_coo layout, but got {value}; pass layout=ctensor.strided"
        )
    size = parse_int_list(size)
    sparse_dim = len(size) if sparse_dim is None else sparse_dim
    values = options.empty((0, *size[sparse_dim:]), FLOATING)
    indices = values.new_empty(sparse_dim, 0, dtype=int)
    return apply_sparse_options(hooks.sparse_coo_tensor(indices, values, size), options)


cdef Tensor create_filled(tuple sizes, dict kwargs, Tensor like, object value):
    cdef bint is_sparse_result = consume_sparse_layout(kwargs, like)
    cdef FactoryOptions options = parse_factory_options(kwargs, like, sizes)
    if is_sparse_result:
        return create_sparse_zeros(options.size, None, value, options)
    result = options.empty(options.size, FLOATING)
    return fill_and_apply_options(result, value, options)


cdef Tensor create_filled_like(Tensor like, dict kwargs, object value):
    cdef bint is_sparse_result = consume_sparse_layout(kwargs, like)
    cdef FactoryOptions options = parse_factory_options(kwargs, like)
    if is_sparse_result:
        return create_sparse_zeros(like.shape, like.sparse_dim() if is_sparse(like) else None, value, options)
    result = options.empty_like(like)
    return fill_and_apply_options(result, value, options)


cdef object parse_fill_value(object value):
    cdef Scalar scalar
    if isinstance(value, Tensor):
        return read_single_element(value, RuntimeError)
    if not read_scalar(value, &scalar):
        raise TypeError(f"fill_value must be a number, but got {type(value).__name__}")
    return value


def _register_constant_factories(name: str, value: int | None, contents: str, example: str) -> object:
    """Register the factories `name`, `<name>_like` and `new_<name>`, and return the first two."""

    def create_from_size(size: Shape | None = None, /, *sizes: Shape, dtype: Any = None, **options: Any) -> Tensor:
        cdef Geometry geometry
        dtype = get_dtype(get_default_dtype_id(FLOATING)) if dtype is None else dtype
        if options or type(dtype) is not DType or size is None:
            options["dtype"] = dtype
            return create_filled(sizes if size is None and not sizes else (size, *sizes), options, None, value)
        geometry.ndim = read_int_list((size, *sizes) if sizes else size, geometry.sizes)
        set_contiguous_strides(&geometry)
        return fill_new_tensor(allocate_tensor(dtype, &geometry, get_backend(resolve_default_device())), value)

    def create_like(input: Tensor, **options: Any) -> Tensor:
        return create_filled_like(input, options, value)

    def create_new(input: Tensor, *size: Shape, **options: Any) -> Tensor:
        return create_filled(size, options, input, value)

    create_from_size.__doc__ = (
        f"Create a tensor of {contents}, with the shape given as integers or as one sequence.\n\n"
        f"Example:\n    >>> {example}\n"
    )
    create_like.__doc__ = f"Create a tensor of {contents} with the shape and, by default, the options of `input`."
    create_new.__doc__ = f"Create a tensor of {contents}, by default with this tensor's dtype and device."
    like_operator = op(f"{name}_like", method=False, factory=True)(create_like)
    op(f"new_{name}", function=False, factory=True)(create_new)
    return op(name, method=False, factory=True, out=True)(create_from_size), like_operator


empty, empty_like = _register_constant_factories(
    "empty", None, "uninitialized values", "ctensor.empty(2, 3).shape\n    ctensor.Size([2, 3])"
)
zeros, zeros_like = _register_constant_factories("zeros", 0, "zeros", "ctensor.zeros(3)\n    tensor([0., 0., 0.])")
ones, ones_like = _register_constant_factories("ones", 1, "ones", "ctensor.ones(3)\n    tensor([1., 1., 1.])")


@op(method=False, factory=True, out=True)
def full(size: Shape, fill_value: Operand, **options: Any) -> Tensor:
    """Create a tensor of shape `size` filled with `fill_value`, whose type determines the default dtype.

    Example:
        >>> ctensor.full((3,), 7)
        tensor([7, 7, 7])
    """
    cdef FactoryOptions factory_options = parse_factory_options(options)
    cdef Scalar scalar
    fill_value = parse_fill_value(fill_value)
    read_scalar(fill_value, &scalar)
    return fill_and_apply_options(factory_options.empty(size, scalar.category), fill_value, factory_options)


@op(method=False, factory=True)
def full_like(input: Tensor, fill_value: Operand, **options: Any) -> Tensor:
    """Create a tensor filled with `fill_value`, with the shape and, by default, the options of `input`."""
    return create_filled_like(input, options, parse_fill_value(fill_value))


@op(function=False, factory=True)
def new_full(input: Tensor, size: Shape, fill_value: Operand, **options: Any) -> Tensor:
    """Create a tensor of shape `size` filled with `fill_value`, by default with this tensor's dtype and device."""
    return create_filled((size,), options, input, parse_fill_value(fill_value))


cdef Tensor create_strided(object size, object stride, FactoryOptions factory_options):
    cdef Geometry geometry
    cdef Index min_offset, end_offset
    read_size_and_stride(&geometry, size, stride)
    geometry.offset = 0
    find_extent(&geometry, &min_offset, &end_offset)
    cdef Tensor buffer = factory_options.empty(end_offset, FLOATING)
    check_bounds(buffer.storage, buffer.dtype, &geometry)
    return factory_options.apply_requires_grad(new_tensor_on_storage(buffer.storage, buffer.dtype, &geometry))


@op(method=False, factory=True)
def empty_strided(size: Shape, stride: Shape, **options: Any) -> Tensor:
    """Create an uninitialized tensor with the given `size` and `stride`, in elements."""
    return create_strided(size, stride, parse_factory_options(options))


@op(function=False, factory=True)
def new_empty_strided(input: Tensor, size: Shape, stride: Shape, **options: Any) -> Tensor:
    """Create an uninitialized tensor with `size` and `stride`, by default with this tensor's dtype and device."""
    return create_strided(size, stride, parse_factory_options(options, input))


@op(method=False, factory=True, out=True)
def eye(n: Index, m: Integer | None = None, **options: Any) -> Tensor:
    """Create an `n` by `m` matrix with ones on the diagonal and zeros elsewhere. `m` defaults to `n`."""
    cdef bint is_sparse_result = consume_sparse_layout(options, None)
    cdef FactoryOptions factory_options = parse_factory_options(options)
    size = n, n if m is None else m
    if is_sparse_result:
        values = factory_options.empty(min(size), FLOATING).fill_(1)
        diagonal_indices = values._arange_along_dim(0).expand(2, -1)
        identity = hooks.sparse_coo_tensor(diagonal_indices, values, size, is_coalesced=True)
        return apply_sparse_options(identity, factory_options)
    cdef Tensor result = factory_options.empty(size, FLOATING)
    fill_new_tensor(result, 0)
    fill_tensor(result.diagonal(), 1)
    return factory_options.apply_requires_grad(result)


cdef Derivative COMPLEX_DERIVATIVE = Derivative(
    "complex", "real imag", real=lambda grad: grad.real, imag=lambda grad: grad.imag
)


@op("complex", method=False, out=True)
def complex_op(real: Tensor, imag: Tensor) -> Tensor:
    """Create a complex tensor from `real` and `imag`, which must be both float32 or both float64."""
    cdef Geometry geometry
    if real.dtype is not imag.dtype or real.dtype.id not in (FLOAT32, FLOAT64):
        raise RuntimeError(f"real and imag must be both float32 or both float64, but got {real.dtype} and {imag.dtype}")
    check_same_device(real, imag)
    geometry.ndim = 0
    broadcast_with(&geometry, real.ndim, real.sizes)
    broadcast_with(&geometry, imag.ndim, imag.sizes)
    set_contiguous_strides(&geometry)
    result = allocate_tensor(get_dtype(promote_dtype_ids(real.dtype.id, COMPLEX64)), &geometry, real.storage.backend)
    copy_elements(result.real, real)
    copy_elements(result.imag, imag)
    return set_history(create_grad_node(COMPLEX_DERIVATIVE, (real, imag)), result) if get_grad_mode() else result
