"""Aliases for type annotations, as in `torch.types`."""

from ctensor._device import Device as _device
from ctensor._dtype import DType as _dtype  # noqa: F401
from ctensor._shape import Size

Number = int | float | bool
Device = _device | str | int | None
_size = Size | list[int] | tuple[int, ...]
