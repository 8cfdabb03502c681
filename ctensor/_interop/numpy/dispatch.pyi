# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, final

from ctensor._core import Tensor
from ctensor._dtype import DType

@final
class UfuncHandler:
    @property
    def is_elementwise(self) -> bool: ...
    def __init__(self, ufunc: Any, operator: Any) -> None: ...
    def __call__(self, operands: Any, dtype: DType | None = ...) -> Tensor: ...

call_function: Any
call_ufunc: Any

def convert_to_tensor(value: Any) -> Any:
    """Convert `value` to a tensor with the shape and dtype that `np.asarray` would give it."""

def promote_operands(values: Any, weak: builtins.bool = ...) -> Any:
    """Convert `values` to tensors of NumPy's common dtype. If `weak`, Python scalars stay scalars."""
