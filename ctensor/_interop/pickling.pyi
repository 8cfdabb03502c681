# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Storage, Tensor
from ctensor._dtype import DType

ClassReference: Any

def apply_state(tensor: Tensor, state: Any) -> Tensor:
    """Apply the result of `__getstate__` as pickle would, and return `tensor`."""

deep_copy: Any
rebuild_tensor: Any

def rebuild_view(storage: Storage, dtype: DType, geometry_args: Any, requires_grad: builtins.bool, cls: Any) -> Tensor:
    """Return a tensor that views `storage`. `geometry_args` holds the storage offset, the sizes and the strides."""

reduce_tensor: Any
set_state: Any
shallow_copy: Any
