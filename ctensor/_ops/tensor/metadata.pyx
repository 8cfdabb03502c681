"""Tensor metadata queries, and conversion to Python scalars."""

from ctensor._core cimport Storage, get_geometry, prepare_data_access
from ctensor._dtype cimport INTEGRAL, load_scalar
from ctensor._runtime.launch cimport read_to_host
from ctensor._runtime.tensor_iterator cimport ScalarBuffer, is_meta_tensor
from ctensor._shape cimport Geometry, Index, as_size, as_tuple, have_same_strides, set_memory_format_strides, wrap_dim
from ctensor._typing cimport Integer, MemoryFormat

from typing import Any

from ctensor import _namespace
from ctensor._layout import channels_last, channels_last_3d, preserve_format
from ctensor._runtime.registry import op, register_tensor_attribute


@op(method=False)
def is_tensor(obj: object) -> bool:
    """Return whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


cdef int wrap_existing_dim(Tensor tensor, Index dim) except -1:
    if tensor.ndim == 0:
        raise IndexError(f"dim must be None for a tensor with no dimensions, but got {dim}")
    return wrap_dim(dim, tensor.ndim)


@op(function=False)
def size(input: Tensor, dim: Integer | None = None) -> Any:
    """Return the shape, or the size of dimension `dim`."""
    return as_size(input.ndim, input.sizes) if dim is None else input.sizes[wrap_existing_dim(input, dim)]


@op(function=False)
def stride(input: Tensor, dim: Integer | None = None) -> Any:
    """Return the strides in elements, or the stride of dimension `dim`."""
    if dim is None:
        return as_tuple(input.ndim, input.strides)
    return input.strides[wrap_existing_dim(input, dim)]


@op(function=False, aliases=("ndimension",))
def dim(input: Tensor) -> int:
    """Return the number of dimensions."""
    return input.ndim


@op(aliases=("nelement",))
def numel(input: Tensor) -> int:
    """Return the number of elements."""
    return input.numel


@op(function=False)
def storage_offset(input: Tensor) -> int:
    """Return the offset of the first element in the storage, in elements."""
    return input.offset


@op(function=False)
def element_size(input: Tensor) -> int:
    """Return the size of one element in bytes."""
    return input.dtype.itemsize


@op(function=False)
def data_ptr(input: Tensor) -> int:
    """Return the address of the first element, or 0 for an empty or meta tensor."""
    input.storage.is_address_exposed = True
    return <size_t>prepare_data_access(input) if input.numel and not is_meta_tensor(input) else 0


@op(function=False)
def untyped_storage(input: Tensor) -> Storage:
    """Return the underlying storage, as bytes."""
    return input.storage


@op()
def get_device(input: Tensor) -> int:
    """Return the CUDA device index, or -1 for a CPU tensor."""
    return input.storage.backend.device.device_index


@op(function=False)
def is_pinned(input: Tensor) -> bool:
    """Return whether the tensor is in host memory that ctensor has pinned."""
    return input.storage.is_pinned()


@op()
def is_floating_point(input: Tensor) -> bool:
    """Return whether the dtype is a real floating-point dtype."""
    return input.dtype.is_floating_point


@op()
def is_complex(input: Tensor) -> bool:
    """Return whether the dtype is complex."""
    return input.dtype.is_complex


@op()
def is_signed(input: Tensor) -> bool:
    """Return whether the dtype can represent negative values."""
    return input.dtype.is_signed


cdef bint has_memory_format(Tensor tensor, object memory_format) except -1:
    cdef Geometry geometry
    if memory_format is channels_last and tensor.ndim != 4 or memory_format is channels_last_3d and tensor.ndim != 5:
        return False
    get_geometry(tensor, &geometry)
    set_memory_format_strides(&geometry, memory_format)
    return tensor.numel == 0 or have_same_strides(tensor.ndim, tensor.sizes, tensor.strides, geometry.strides)


@op(function=False)
def is_contiguous(input: Tensor, *, memory_format: MemoryFormat | None = None) -> bool:
    """Return whether the elements are stored densely in row-major order, or in the order of `memory_format`."""
    if memory_format is None or memory_format is preserve_format:
        return input.contiguous
    return has_memory_format(input, memory_format)


cdef object read_single_element(Tensor tensor, object error_type):
    if tensor.numel != 1:
        raise error_type(f"the tensor must have exactly one element to convert to a scalar, but got {tensor.numel}")
    cdef ScalarBuffer buffer
    read_to_host(<char*>&buffer, None, tensor, True)
    return load_scalar(tensor.dtype.id, <char*>&buffer)


@op(function=False)
def item(input: Tensor) -> Any:
    """Return the value of a one-element tensor as a Python scalar.

    Example:
        >>> ctensor.tensor([2.5]).item()
        2.5
    """
    return read_single_element(input, RuntimeError)


@op()
def is_nonzero(input: Tensor) -> bool:
    """Return whether the value of a one-element tensor is nonzero."""
    return read_single_element(input, RuntimeError) != 0


op("__bool__", function=False)(is_nonzero.definition)


cdef object read_real_value(Tensor tensor):
    value = read_single_element(tensor, ValueError)
    if not tensor.dtype.is_complex:
        return value
    if value.imag:
        raise RuntimeError(f"the value must have a zero imaginary part to convert to a real number, but got {value}")
    return value.real


@register_tensor_attribute("__int__")
def to_int(input: Tensor) -> int:
    return int(read_real_value(input))


@register_tensor_attribute("__float__")
def to_float(input: Tensor) -> float:
    return float(read_real_value(input))


@register_tensor_attribute("__complex__")
def to_complex(input: Tensor) -> complex:
    return complex(read_single_element(input, ValueError))


@register_tensor_attribute("__index__")
def to_index(input: Tensor) -> int:
    if input.ndim or input.dtype.category != INTEGRAL:
        if input.numel == 1 and input.dtype.category <= INTEGRAL and _namespace.is_torch_alias():
            return int(read_single_element(input, TypeError))
        raise TypeError(
            f"an index must be a 0-d integer tensor, but got {input.dtype} of shape "
            f"{list(as_tuple(input.ndim, input.sizes))}"
        )
    return read_single_element(input, TypeError)
