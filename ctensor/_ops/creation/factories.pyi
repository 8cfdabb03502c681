# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._options import TensorOptions
from ctensor._typing import DeviceLike, Layout, Operand, Shape

def as_tensor(
    data: Any,
    dtype: DType | None = ...,
    device: DeviceLike | None = ...,
    *trailing: DType | Device | str | TensorOptions,
    layout: Layout | None = ...,
    requires_grad: Any = ...,
) -> Tensor:
    """Convert `data` to a tensor, sharing its memory and autograd history where possible.

    Example:
        >>> array = np.zeros(2)
        >>> _ = ctensor.as_tensor(array).add_(1)
        >>> array
        array([1., 1.])"""

def complex_op(real: Tensor, imag: Tensor, *, out: Any = ...) -> Tensor:
    """Create a complex tensor from `real` and `imag`, which must be both float32 or both float64."""

def empty(
    size: Shape | None = ...,
    /,
    *sizes: Shape | DType | DeviceLike | TensorOptions,
    dtype: Any = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a tensor of uninitialized values, with the shape given as integers or as one sequence.

    Example:
        >>> ctensor.empty(2, 3).shape
        ctensor.Size([2, 3])"""

def empty_like(input: Tensor, *trailing: DType | Device | str | TensorOptions, **options: Any) -> Tensor:
    """Create a tensor of uninitialized values with the shape and, by default, the options of `input`."""

def empty_strided(
    size: Shape, stride: Shape, *trailing: DType | Device | str | TensorOptions, **options: Any
) -> Tensor:
    """Create an uninitialized tensor with the given `size` and `stride`, in elements."""

def full(
    size: Shape, fill_value: Operand, *trailing: DType | Device | str | TensorOptions, out: Any = ..., **options: Any
) -> Tensor:
    """Create a tensor of shape `size` filled with `fill_value`, whose type determines the default dtype.

    Example:
        >>> ctensor.full((3,), 7)
        tensor([7, 7, 7])"""

def tensor(data: Any, *trailing: DType | Device | str | TensorOptions, **options: Any) -> Tensor:
    """Create a tensor from a copy of `data`: a scalar, nested sequences, an array or a tensor.

    The dtype is inferred from `data` unless it is given.

    Example:
        >>> ctensor.tensor([1, 2.5])
        tensor([1.0000, 2.5000])"""

def zeros(
    size: Shape | None = ...,
    /,
    *sizes: Shape | DType | DeviceLike | TensorOptions,
    dtype: Any = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a tensor of zeros, with the shape given as integers or as one sequence.

    Example:
        >>> ctensor.zeros(3)
        tensor([0., 0., 0.])"""
