"""Operators that copy, fill, or convert the dtype, device or memory format of a tensor."""

from ctensor cimport _backend
from ctensor._backend cimport READ_WRITE, Backend, get_backend, get_current_cuda_backend
from ctensor._core cimport Tensor, materialize
from ctensor._device cimport Device, as_device
from ctensor._dtype cimport DType
from ctensor._ops.tensor.memory_format cimport suggests_channels_last
from ctensor._ops.tensor.metadata cimport has_memory_format
from ctensor._runtime.autograd_graph cimport should_record_grad
from ctensor._runtime.copy cimport allocate_as
from ctensor._runtime.differentiable_copy cimport clone_to_dtype, copy_into, copy_to_device, fill_tensor
from ctensor._runtime.ndarray cimport convert_numpy_dtype
from ctensor._runtime.tensor_iterator cimport is_cpu_tensor
from ctensor._typing cimport DeviceLike, MemoryFormat, Operand

from typing import Any

import numpy as np

from ctensor._dtype import get_dtype_by_name
from ctensor._layout import contiguous_format, preserve_format, strided
from ctensor._options import TensorOptions
from ctensor._runtime.registry import op


@op()
def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """Return a copy of `input`.

    By default the copy stores its dimensions in the same order as `input`; `memory_format` selects another order.

    Example:
        >>> x = ctensor.zeros(2)
        >>> x.clone().add_(1), x
        (tensor([1., 1.]), tensor([0., 0.]))
    """
    return clone_to_dtype(input, input.dtype, memory_format)


@op(function=False)
def contiguous(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """Return the tensor itself if it is contiguous in `memory_format`, and otherwise a contiguous copy."""
    if memory_format is preserve_format:
        if not input.contiguous:
            raise RuntimeError("memory_format must not be preserve_format for a non-contiguous tensor")
        return input
    if input.contiguous if memory_format is None else has_memory_format(input, memory_format):
        return input
    return clone_to_dtype(input, input.dtype, memory_format or contiguous_format)


cdef Tensor convert_on_same_device(Tensor input, DType dtype, object memory_format, bint copy):
    # A tensor that is contiguous in both formats gets new strides, because they select the format of a convolution.
    keeps_format = memory_format is None or memory_format is preserve_format or (
        has_memory_format(input, memory_format)
        and suggests_channels_last(input) != (memory_format is contiguous_format)
    )
    return input if dtype is input.dtype and keeps_format and not copy else clone_to_dtype(input, dtype, memory_format)


def convert_like(tensor: Tensor, layout: Any, requires_grad: Any) -> Tensor:
    """Convert `tensor` to `layout` and set `requires_grad`. None leaves that property unchanged."""
    if layout is not None and layout is not tensor.layout:
        tensor = tensor.to_dense() if layout is strided else tensor.to_sparse()
    return tensor if requires_grad in (None, tensor.requires_grad) else tensor.detach().requires_grad_(requires_grad)


@op(function=False)
def options(input: Tensor) -> TensorOptions:
    """Return the dtype, layout and device as TensorOptions. As in libtorch, `requires_grad` is left unset."""
    return TensorOptions(input.dtype, input.layout, input.device)


@op(function=False)
def to(input: Tensor, *targets: Any, device: DeviceLike | None = None, dtype: DType | None = None,
       non_blocking: bool = False, copy: bool = False, memory_format: MemoryFormat | None = None) -> Tensor:
    """Convert the tensor to a device, a dtype, or those of another tensor or of a TensorOptions.

    The tensor itself is returned if no conversion is needed, unless `copy` is true. With `non_blocking`, a copy
    between a GPU and pinned memory is asynchronous, and the next host access to that memory waits for it.

    Example:
        >>> ctensor.tensor([1, 2]).to(ctensor.float64)
        tensor([1., 2.], dtype=ctensor.float64)
    """
    cdef int flag_count = 0
    if len(targets) == 1 and type(targets[0]) is DType and device is None and dtype is None:
        return convert_on_same_device(input, targets[0], memory_format, copy)
    if targets and type(targets[0]) is TensorOptions:
        keywords = targets[0].keywords()
        result = to(input, keywords.get("device"), keywords.get("dtype"), *targets[1:], device=device, dtype=dtype,
                    non_blocking=non_blocking, copy=copy, memory_format=memory_format)
        return convert_like(result, keywords.get("layout"), keywords.get("requires_grad"))
    for target in targets:
        if (target is True or target is False) and flag_count < 2:  # non_blocking, then copy
            flag_count += 1
            non_blocking |= flag_count == 1 and target is True
            copy |= flag_count == 2 and target is True
        elif isinstance(target, Tensor) and device is None and dtype is None:
            device, dtype = target.device, (<Tensor>target).dtype
        elif isinstance(target, (DType, type, np.dtype)) and dtype is None:
            dtype = target if type(target) is DType else convert_numpy_dtype(target)
        elif target is not None:
            if device is not None or isinstance(target, (Tensor, DType, bool)):
                raise TypeError(f"the arguments must specify at most one device and one dtype, but got {targets}")
            device = target
    cdef Backend backend = input.storage.backend if device is None else get_backend(as_device(device))
    dtype = input.dtype if dtype is None else dtype
    if backend is input.storage.backend:
        return convert_on_same_device(input, dtype, memory_format, copy)
    return copy_to_device(input, backend, dtype, memory_format, not non_blocking)


@op(function=False)
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """Convert the tensor to the dtype and device of `other`."""
    return to(input, other)


@op(function=False)
def cpu(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """Return the tensor in CPU memory, copying it if necessary."""
    if is_cpu_tensor(input):
        return convert_on_same_device(input, input.dtype, memory_format, False)
    return copy_to_device(input, _backend.cpu_backend, input.dtype, memory_format)


@op(function=False)
def cuda(input: Tensor, device: DeviceLike | None = None, non_blocking: bool = False,
         memory_format: MemoryFormat | None = None) -> Tensor:
    """Return the tensor on a CUDA device, by default the current one, copying it if necessary."""
    cdef Device target = as_device("cuda" if device is None else device)
    if target.type != "cuda":
        raise RuntimeError(f"device must be a CUDA device, but got '{target}'")
    return to(input, target, non_blocking=non_blocking, memory_format=memory_format)


@op(function=False)
def pin_memory(input: Tensor) -> Tensor:
    """Return the tensor in pinned (page-locked) memory, which allows asynchronous copies to and from a GPU."""
    if not is_cpu_tensor(input):
        raise RuntimeError(f"input must be on the CPU to be pinned, but got a tensor on {input.device}")
    if input.storage.block is not None:
        return input
    result = allocate_as(input, input.dtype, None, None, get_current_cuda_backend())
    copy_into(result, input)
    return result


@op(function=False)
def record_stream(input: Tensor, stream: Any) -> None:
    """Prevent reuse of the tensor's memory until the work on `stream` completes.

    This is needed only for kernels that other libraries launch.
    """
    if is_cpu_tensor(input):
        raise RuntimeError(f"input must be on a CUDA device, but got a tensor on {input.device}")
    materialize(input.storage, READ_WRITE)
    input.storage.block.export_to_stream(stream.cuda_stream)


def _register_dtype_method(name: str, dtype: DType) -> None:
    def convert_dtype(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        return convert_on_same_device(input, dtype, memory_format, False)

    convert_dtype.__doc__ = f"Convert the tensor to {dtype.name}."
    op(name, function=False)(convert_dtype)


for _name, _dtype in {
    "bool": "bool", "byte": "uint8", "char": "int8", "short": "int16", "int": "int32", "long": "int64",
    "half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64",
    "cfloat": "complex64", "cdouble": "complex128",
}.items():
    _register_dtype_method(_name, get_dtype_by_name(_dtype))


# In-place writes

@op(function=False)
def copy_(input: Tensor, other: Operand, non_blocking: bool = False) -> Tensor:
    """Copy `other` into this tensor, with broadcasting and dtype conversion. See `to` for `non_blocking`."""
    if isinstance(other, Tensor) and (<Tensor>other).ndim > input.ndim:  # only __setitem__ drops size-1 dimensions
        raise RuntimeError(f"other must broadcast to shape {list(input.shape)}, but got shape {list(other.shape)}")
    if isinstance(other, Tensor):
        copy_into(input, other, not non_blocking)
    else:
        fill_tensor(input, other)
    return input


@op()
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`, a scalar or a 0-d tensor."""
    if getattr(value, "ndim", 0):
        raise RuntimeError(f"value must be a number or a 0-d tensor, but got {value.ndim} dimensions")
    fill_tensor(input, value)
    return input


@op("fill", method=False)
def fill_op(input: Tensor, value: Operand) -> Tensor:
    """Return a tensor like `input` with every element set to `value`."""
    return fill_(clone(input) if should_record_grad(input) else allocate_as(input, input.dtype, None), value)


@op()
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    fill_tensor(input, 0)
    return input
