# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor

ChirpTables: Any
LaneTables: Any
MatrixTables: Any
SplitTables: Any
Tables: Any

def transform_on_cpu(input: Tensor, routine: str, sizes: list, dims: list, norm: str, window: Any = ...) -> Tensor:
    """Return the contiguous transform of a detached `input`. A contiguous `window` multiplies a real input."""
