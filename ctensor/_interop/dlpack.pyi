# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import DeviceLike

ImportedDLPack: Any
export_dlpack: Any

def from_dlpack(ext_tensor: Any, *, device: DeviceLike | None = ..., copy: Any = ...) -> Tensor:
    """Return a tensor that shares the memory of a DLPack producer or capsule.

    The tensor is read-only if that memory is. `copy=True` always copies, `copy=False` raises instead of copying,
    and None copies only if the memory cannot be shared on `device`.

    Example:
        >>> ctensor.from_dlpack(np.arange(3))
        tensor([0, 1, 2])"""

get_tensor_dlpack_device: Any

def to_dlpack(tensor: Tensor) -> Any:
    """Return an unversioned DLPack capsule, which can be consumed once.

    The capsule shares the tensor's memory, unless the tensor is read-only or has negative strides."""
