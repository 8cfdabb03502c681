"""Creation functions."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

import ctensor
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._typing import Shape

_LITERAL_TYPES = (bool, int, float, complex, list, tuple, range, np.generic)


def _is_tensor_sequence(obj: Any) -> TypeGuard[Sequence[Any]]:
    first_item = obj
    for _ in range(64):  # bounded, since a list may contain itself
        if not (isinstance(first_item, list | tuple) and first_item):
            break
        first_item = first_item[0]
    return isinstance(first_item, Tensor) and first_item.ndim > 0


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: Device | None = None, copy: bool | None = None
) -> Tensor:
    """Convert `obj` to a tensor, sharing its memory if possible.

    `copy=True` always copies, and `copy=False` raises if a copy is needed.
    """
    if isinstance(obj, Tensor):
        if copy is not False:
            return obj.to(device=device, dtype=dtype, copy=bool(copy))
    elif isinstance(obj, _LITERAL_TYPES):
        if copy is not False:
            if _is_tensor_sequence(obj):  # ctensor.tensor would read a one-element tensor as a scalar
                return ctensor.stack([asarray(item, dtype=dtype, device=device) for item in obj])
            return ctensor.tensor(obj, dtype=dtype, device=device)
    elif not hasattr(obj, "__dlpack__") and not hasattr(obj, "__cuda_array_interface__"):
        with contextlib.suppress(TypeError):
            obj = memoryview(obj)  # keeps the buffer's format; ctensor.asarray would reinterpret its bytes
        obj = np.asarray(obj, copy=False if copy is False else None)
    return ctensor.asarray(obj, dtype=dtype, device=device, copy=copy)


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> Tensor:
    """Return a tensor that shares the memory of the DLPack producer `x`."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack(): x must be an array with __dlpack__, but got {type(x).__name__}")
    return ctensor.from_dlpack(x, device=device, copy=copy)


def _wrap_factories(
    factory: Callable[..., Tensor], like_factory: Callable[..., Tensor]
) -> tuple[Callable[..., Tensor], ...]:
    def create_tensor(shape: Shape, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
        return factory(shape, dtype=dtype, device=device)

    def create_tensor_like(x: Tensor, /, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
        return like_factory(x, dtype=dtype, device=device)

    return (
        set_name_and_doc(create_tensor, factory.__name__, factory.__doc__),
        set_name_and_doc(create_tensor_like, like_factory.__name__, like_factory.__doc__),
    )


def set_name_and_doc(function: Callable[..., Any], name: str, doc: str | None) -> Callable[..., Any]:
    """Give a generated function its public name and docstring."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


empty, empty_like = _wrap_factories(ctensor.empty, ctensor.empty_like)
ones, ones_like = _wrap_factories(ctensor.ones, ctensor.ones_like)
zeros, zeros_like = _wrap_factories(ctensor.zeros, ctensor.zeros_like)


def full(shape: Shape, fill_value: complex, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Return a tensor of `shape` filled with `fill_value`."""
    return ctensor.full(shape, fill_value, dtype=dtype, device=device)


def full_like(x: Tensor, /, fill_value: complex, *, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Return a tensor with the shape of `x`, filled with `fill_value`."""
    return ctensor.full_like(x, fill_value, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Tensor:
    """Return the values in [start, stop) with spacing `step`; none if `step` has the wrong sign."""
    if stop is None:
        start, stop = 0, start
    if stop < start if step > 0 else stop > start:
        start = stop = 0 * start + 0 * stop  # keeps the scalar type, which determines the dtype
    return ctensor.arange(start, stop, step, dtype=dtype, device=device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
    endpoint: bool = True,
) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`, which is excluded if `endpoint` is False."""
    if endpoint or num <= 0:
        return ctensor.linspace(start, stop, num, dtype=dtype, device=device)
    return ctensor.linspace(start, stop, num + 1, dtype=dtype, device=device)[:-1]


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DType | None = None, device: Device | None = None
) -> Tensor:
    """Return a matrix with ones on diagonal `k` and zeros elsewhere."""
    n_cols = n_rows if n_cols is None else n_cols
    result = ctensor.zeros(n_rows, n_cols, dtype=dtype, device=device)
    if -n_rows < k < n_cols:
        result.diagonal(k).fill_(1)
    return result


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Return coordinate grids as broadcast views of the 1-D `arrays`."""
    return tuple(ctensor.meshgrid(*arrays, indexing=indexing)) if arrays else ()


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Return a copy of `x` with zeros above diagonal `k`."""
    return x.tril(k)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Return a copy of `x` with zeros below diagonal `k`."""
    return x.triu(k)
