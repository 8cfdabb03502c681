"""`asarray`, which imports an object through the first exchange protocol that it supports."""

import math
from typing import Any

import numpy as np

from ctensor._core import Storage, Tensor
from ctensor._dtype import DType, get_default_dtype, get_dtype_by_name
from ctensor._interop.buffers import from_numpy, frombuffer
from ctensor._interop.dlpack import from_dlpack
from ctensor._ops.creation.factories import as_tensor, tensor
from ctensor._ops.tensor.conversion import convert_like
from ctensor._runtime.registry import op
from ctensor._typing import DeviceLike, Layout


def _try_share_memory(obj: Any, dtype: DType | None, require_sharing: bool) -> Tensor | None:
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, Storage):
        # safetensors passes slices of a file, as bytes, and then views them as a dtype that they may be misaligned for.
        needs_copy = obj.data_ptr() % math.gcd(obj.nbytes(), 8) and not require_sharing
        return (obj.clone() if needs_copy else obj)._as_vector().view(dtype or get_default_dtype())
    if isinstance(obj, np.ndarray):
        return from_numpy(obj) if require_sharing else as_tensor(obj, device="cpu")
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        return from_dlpack(obj, copy=False if require_sharing else None)
    if hasattr(obj, "__cuda_array_interface__"):
        return as_tensor(obj)
    if isinstance(obj, np.generic):
        return None
    try:
        view = memoryview(obj)
    except TypeError:
        return None
    dtype = dtype or get_default_dtype()
    is_misaligned = frombuffer(view, dtype=get_dtype_by_name("uint8")).data_ptr() % dtype.to_real().itemsize
    return frombuffer(bytearray(view) if is_misaligned and not require_sharing else view, dtype=dtype)


@op(method=False, factory=True)
def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    layout: Layout | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """Convert `obj` to a tensor, sharing its memory if possible.

    `copy=True` always copies, and `copy=False` raises if a copy is needed. As in PyTorch, the bytes of a plain buffer
    are reinterpreted as `dtype`.
    """
    shared_tensor = _try_share_memory(obj, dtype, require_sharing=copy is False)
    result = (
        tensor(obj, dtype=dtype, device=device)
        if shared_tensor is None
        else shared_tensor.to(device, dtype, copy=bool(copy))
    )
    if copy is False and result is not shared_tensor:
        raise ValueError(
            f"copy must not be False if the memory cannot be shared, but got a {type(obj).__name__} to convert to "
            f"{result.dtype} on {result.device}"
        )
    result = convert_like(result, layout, None)
    if result is obj and requires_grad is not None and result.is_leaf:
        return result.requires_grad_(requires_grad)  # as in PyTorch, this modifies `obj`
    return convert_like(result, None, requires_grad)
