"""Operators that change the storage or geometry of a tensor in place."""

from ctensor cimport _backend
from ctensor._core cimport Storage, Tensor, get_geometry, new_storage, resize_tensor, set_memory
from ctensor._runtime.autograd_graph cimport (
    check_inplace, exchange_grad_mode, needs_grad, should_record_grad, transfer_retains_grad,
)
from ctensor._shape cimport (
    Geometry, Index, as_list, count_elements, get_varargs_or_keyword, read_int_list, read_size_and_stride,
    set_contiguous_strides, set_memory_format_strides,
)
from ctensor._typing cimport MemoryFormat, Shape

from typing import Any

from ctensor._ops.shape import views
from ctensor._runtime.registry import op


@op(function=False)
def resize_(input: Tensor, *sizes: Shape, size: Shape | None = None,
            memory_format: MemoryFormat | None = None) -> Tensor:
    """Change the shape in place, growing the storage if necessary. New elements are uninitialized."""
    cdef Geometry geometry
    geometry.ndim = read_int_list(get_varargs_or_keyword(sizes, size, "size"), geometry.sizes)
    geometry.offset = input.offset
    if memory_format is not None or as_list(geometry.ndim, geometry.sizes) != as_list(input.ndim, input.sizes):
        if needs_grad(input):
            raise RuntimeError(
                f"cannot resize a tensor that requires grad: size must equal input.shape={list(input.shape)} and "
                f"memory_format must be None, but got {as_list(geometry.ndim, geometry.sizes)} and {memory_format}"
            )
        count_elements(geometry.ndim, geometry.sizes)
        set_memory_format_strides(&geometry, memory_format)
        resize_tensor(input, input.storage, &geometry)
    return input


@op(function=False)
def resize_as_(input: Tensor, other: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """Resize the tensor in place to the shape of `other`."""
    return resize_(input, other.shape, memory_format=memory_format)


@op(function=False)
def set_(input: Tensor, source: Any = None, storage_offset: Index = 0, size: Shape | None = None,
         stride: Shape | None = None) -> Tensor:
    """Make the tensor use the memory of `source`, a storage or a tensor. With no `source`, make it empty.

    `storage_offset`, `size` and `stride` give the new geometry, in elements.
    """
    cdef Geometry geometry
    cdef Storage storage
    if (should_record_grad(input) or input.grad_node is not None
            or (isinstance(source, Tensor) and should_record_grad(source))):
        raise RuntimeError("input and source must not require grad; use detach(), or no_grad() for a leaf")
    if not (source is None or isinstance(source, Tensor) or hasattr(source, "untyped")):
        raise TypeError(f"source must be a tensor or a storage, but got {type(source).__name__}")
    if size is None and stride is not None:
        raise TypeError(f"size must be given with stride, but got only stride={stride}")
    if getattr(source, "dtype", input.dtype) is not input.dtype:
        raise RuntimeError(f"source must have dtype {input.dtype}, but got {source.dtype}")
    if isinstance(source, Tensor):
        storage = (<Tensor>source).storage
        get_geometry(source, &geometry)
        geometry.offset += storage_offset
    else:
        storage = new_storage(0, input.storage.backend) if source is None else source.untyped()
        geometry.ndim, geometry.offset, geometry.strides[0] = 1, storage_offset, 1
        geometry.sizes[0] = storage.byte_count // input.dtype.itemsize - storage_offset
    if storage.backend is not input.storage.backend:
        raise RuntimeError(f"source must be on device {input.device}, but got {storage.device}")
    if <size_t>storage.data % input.dtype.real.itemsize:
        raise RuntimeError(f"source must be aligned for {input.dtype}, but got address {<size_t>storage.data:#x}")
    if size is not None and stride is not None:
        read_size_and_stride(&geometry, size, stride)
    elif size is not None:
        geometry.ndim = read_int_list(size, geometry.sizes)
        set_contiguous_strides(&geometry)
    resize_tensor(input, storage, &geometry)
    input.base, input.untracked_view = None, False
    return input


@op(function=False)
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Return whether `tensor` has the same storage, offset, shape and strides as this tensor."""
    return (input.storage is tensor.storage and input.offset == tensor.offset
            and input.shape == tensor.shape and input.stride() == tensor.stride())


def _register_inplace_view(view_function: object, *aliases: str) -> None:
    def apply_inplace(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        cdef Geometry geometry
        cdef Tensor view
        _backend.cpu_backend.wait_for_kernels()
        check_inplace(input, False)
        cdef bint has_history = needs_grad(input) and input.grad_node is not None
        cdef bint previous_grad_mode = exchange_grad_mode(has_history)  # even in no_grad, grad_fn must match the shape
        try:
            view = view_function(input, *args, **kwargs)
        finally:
            exchange_grad_mode(previous_grad_mode)
        get_geometry(view, &geometry)
        set_memory(input, view.storage, view.dtype, &geometry)
        if has_history and input.hooks is not None:
            transfer_retains_grad(input, view.grad_node, view.output_index)
        input.grad_node, input.output_index = view.grad_node, view.output_index
        return input

    apply_inplace.__doc__ = f"Apply `{view_function.__name__}` in place."
    op(f"{view_function.__name__}_", function=False, aliases=aliases)(apply_inplace)


_register_inplace_view(views.transpose, "swapdims_", "swapaxes_")
for _view_function in (views.t, views.squeeze, views.unsqueeze, views.as_strided):
    _register_inplace_view(_view_function)
