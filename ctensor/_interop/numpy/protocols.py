"""The ndarray methods that NumPy, Dask and Pillow expect of any array."""

import sys
from typing import Any

import numpy as np

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._layout import contiguous_format
from ctensor._runtime.registry import op, register_tensor_attribute
from ctensor._typing import DeviceLike


@register_tensor_attribute("__array__")
def convert_to_ndarray(input: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    """Return the elements of a CPU tensor as an ndarray."""
    if input.is_cuda:
        raise TypeError(f"NumPy cannot read a tensor on {input.device}; use tensor.cpu()")
    return np.array(input.numpy(), dtype, copy=copy)


@register_tensor_attribute()  # type: ignore[misc]
@property
def __array_priority__(input: Tensor) -> int:
    """Return PyTorch's priority. Among chunks of several types, Dask dispatches on the highest priority."""
    return 1000


@register_tensor_attribute()
def __dask_graph__(input: Tensor) -> None:
    """Return None, which tells Dask that a tensor is not a collection.

    Dask calls this on the argument of `from_array`, so tensors are registered with it before they become chunks.
    """
    if "dask.array" in sys.modules:
        import ctensor._interop.dask_chunks  # noqa: F401


@op(function=False)
def astype(
    input: Tensor,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    *,
    copy: bool = True,
    device: DeviceLike | None = None,
) -> Tensor:
    """Return a copy converted to `dtype`, which may be a NumPy dtype or its name.

    `order`, `casting` and `copy` are those of `ndarray.astype`. The conversion is differentiable.
    """
    target_dtype = dtype if isinstance(dtype, DType) else np.dtype(dtype)
    # Dask converts empty meta arrays to any dtype, so only a tensor with elements is rejected.
    if isinstance(target_dtype, np.dtype) and not target_dtype.isnative and input.numel():
        raise TypeError(f"dtype must have the native byte order, but got {target_dtype}; use tensor.numpy().astype()")
    if casting != "unsafe" and not np.can_cast(np.dtype(input.dtype), np.dtype(target_dtype), casting):
        raise TypeError(f"cannot cast {input.dtype} to {target_dtype} by the rule {casting!r}")
    if order not in ("K", "A", "C", "F"):
        raise ValueError(f"order must be 'K', 'A', 'C' or 'F', but got {order!r}")
    if order == "F" or (order == "A" and input.T.is_contiguous()):
        result = astype(transposed := input.T, target_dtype, "C", copy=copy, device=device)
        return input if result is transposed else result.T
    return input.to(
        device=device, dtype=target_dtype, copy=copy, memory_format=None if order == "K" else contiguous_format
    )


@op(function=False)
def tobytes(input: Tensor) -> bytes:
    """Return the bytes of the elements, in row-major order."""
    return input.numpy(force=True).tobytes()
