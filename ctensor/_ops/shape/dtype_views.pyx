"""Views that reinterpret a tensor's memory as another dtype."""

from ctensor._core cimport get_geometry, new_tensor, share_version
from ctensor._dtype cimport COMPLEX64, FLOAT32, get_dtype, promote_dtype_ids
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, mark_view, set_history, should_record_grad
from ctensor._shape cimport Geometry, Index, append_dim, as_list, count_elements, multiply_with_overflow

from ctensor._layout import contiguous_format
from ctensor._runtime.registry import op, register_tensor_attribute

cdef Derivative AS_REAL = Derivative(
    "view_as_real", "input", input=lambda grad: grad.clone(memory_format=contiguous_format)._as_complex()
)
cdef Derivative AS_COMPLEX = Derivative("view_as_complex", "input", input=lambda grad: grad._as_real())


cdef int rescale_geometry(Geometry* geometry, Tensor input, DType dtype) except -1:
    """Convert the offset and strides to elements of `dtype`, scaling the size of the last dimension."""
    cdef Index nbytes, old_itemsize = input.dtype.itemsize, new_itemsize = dtype.itemsize
    cdef int d, last_dim = geometry.ndim - 1
    cdef bint is_viewable = last_dim >= 0 and (
        geometry.strides[last_dim] == 1 or geometry.sizes[last_dim] == 1 or input.numel == 0
    )
    if old_itemsize == new_itemsize:
        return 0
    for d in range(geometry.ndim if is_viewable else 0):
        if d == last_dim:
            is_viewable &= not multiply_with_overflow(geometry.sizes[d], old_itemsize, &nbytes)
            is_viewable &= nbytes % new_itemsize == 0 and geometry.offset * old_itemsize % new_itemsize == 0
            geometry.sizes[d], geometry.strides[d] = nbytes // new_itemsize, 1
        else:
            is_viewable &= geometry.strides[d] * old_itemsize % new_itemsize == 0 or geometry.sizes[d] <= 1
            geometry.strides[d] = geometry.strides[d] * old_itemsize // new_itemsize
    if not is_viewable:
        raise RuntimeError(
            "input must have a contiguous last dimension, and a last size, strides and offset that are multiples of "
            f"{new_itemsize} bytes to be viewed as {dtype}, but got {input.dtype} with shape "
            f"{as_list(input.ndim, input.sizes)}, strides {as_list(input.ndim, input.strides)} and offset "
            f"{input.offset}"
        )
    geometry.offset = geometry.offset * old_itemsize // new_itemsize
    count_elements(geometry.ndim, geometry.sizes)
    return 0


cdef Tensor view_as_dtype(Tensor input, DType dtype):
    cdef Geometry geometry
    get_geometry(input, &geometry)
    rescale_geometry(&geometry, input, dtype)
    if <size_t>input.storage.data % dtype.real.itemsize and input.numel:
        raise RuntimeError(
            f"input must be aligned for {dtype}, but got address {<size_t>input.storage.data:#x}; clone() it first"
        )
    cdef Tensor view = new_tensor(input.storage, dtype, &geometry)
    share_version(view, input)
    return view


@op("_as_real", function=False)
def as_real(input: Tensor) -> Tensor:
    cdef Geometry geometry
    if not input.dtype.is_complex:
        raise RuntimeError(f"input must have a complex dtype, but got {input.dtype}")
    get_geometry(input, &geometry)
    append_dim(&geometry, 1, 1)
    rescale_geometry(&geometry, input, input.dtype.real)
    view = mark_view(new_tensor(input.storage, input.dtype.real, &geometry), input)
    return set_history(create_grad_node(AS_REAL, (input,)), view) if should_record_grad(input) else view


@op("_as_complex", function=False)
def as_complex(input: Tensor) -> Tensor:
    cdef Geometry geometry
    if not input.dtype.is_floating_point or input.dtype.id < FLOAT32 or not input.ndim or input.shape[-1] != 2:
        raise RuntimeError(
            f"input must be float32 or float64 with a last dimension of size 2, but got {input.dtype} of shape "
            f"{list(input.shape)}"
        )
    dtype = get_dtype(promote_dtype_ids(input.dtype.id, COMPLEX64))
    get_geometry(input, &geometry)
    rescale_geometry(&geometry, input, dtype)
    geometry.ndim -= 1
    view = mark_view(new_tensor(input.storage, dtype, &geometry), input)
    return set_history(create_grad_node(AS_COMPLEX, (input,)), view) if should_record_grad(input) else view


@op(method=False)
def view_as_real(input: Tensor) -> Tensor:
    """Return a real view of a complex tensor, with a new last dimension of (real, imaginary) pairs."""
    return as_real(input)


@op(method=False, autocast={"cpu": "float32"})
def view_as_complex(input: Tensor) -> Tensor:
    """Return a complex view of a real tensor whose last dimension holds (real, imaginary) pairs."""
    return as_complex(input)


@op(method=False)
def real(input: Tensor) -> Tensor:
    """Return a view of the real part. A real tensor is returned unchanged."""
    return as_real(input).select(-1, 0) if input.dtype.is_complex else input


class NotComplexError(RuntimeError, AttributeError):
    """Signal a non-complex input: a RuntimeError as in PyTorch, and an AttributeError so that `hasattr` works."""


@op(method=False)
def imag(input: Tensor) -> Tensor:
    """Return a view of the imaginary part of a complex tensor."""
    if not input.dtype.is_complex:
        raise NotComplexError(f"imag(): input must have a complex dtype, but got {input.dtype}")
    return as_real(input).select(-1, 1)


register_tensor_attribute("real")(property(real, lambda input, value: real(input).__setitem__(..., value)))
register_tensor_attribute("imag")(property(imag, lambda input, value: imag(input).__setitem__(..., value)))
