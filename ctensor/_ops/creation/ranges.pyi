# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._options import TensorOptions
from ctensor._typing import Index, Operand

CHUNK_SIZE: Any

def arange(
    start: Operand | None = ...,
    end: Operand | None = ...,
    step: Operand = ...,
    *trailing: DType | Device | str | TensorOptions,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a vector of the values in [`start`, `end`) with spacing `step`.

    A single argument is `end`, and `start` is then 0.

    Example:
        >>> ctensor.arange(1, 10, 3)
        tensor([1, 4, 7])"""

def linspace(
    start: Operand,
    end: Operand,
    steps: Index,
    *trailing: DType | Device | str | TensorOptions,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a vector of `steps` evenly spaced values from `start` to `end`, inclusive.

    Example:
        >>> ctensor.linspace(0, 1, 3)
        tensor([0.0000, 0.5000, 1.0000])"""
