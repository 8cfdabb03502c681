"""Layers that pad the last one, two or three dimensions."""

from collections.abc import Sequence
from typing import ClassVar

from ctensor._core import Tensor
from ctensor.nn import functional as F
from ctensor.nn.modules.module import Module
from ctensor.nn.modules.utils import _ntuple

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d",
    "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _PadNd(Module):
    """A layer whose `padding` is one count for every side, or the pairs that `nn.functional.pad` takes."""

    _pad_mode: ClassVar[str]
    _spatial_ndim: ClassVar[int]

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self._spatial_ndim)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._pad_mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ReflectionPadNd(_PadNd):
    _pad_mode = "reflect"


class _ReplicationPadNd(_PadNd):
    _pad_mode = "replicate"


class _CircularPadNd(_PadNd):
    _pad_mode = "circular"

    def _check_input_dim(self, input: Tensor) -> None:
        if not (ndim := self._spatial_ndim + 1) <= input.ndim <= ndim + 1:
            raise ValueError(f"input must be {ndim}-D or {ndim + 1}-D, but got shape {list(input.shape)}")

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        return super().forward(input)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 0.0)

    extra_repr = _PadNd.extra_repr


class ReflectionPad1d(_ReflectionPadNd):
    """Pad the last dimension by mirroring about the outermost elements."""

    _spatial_ndim = 1


class ReflectionPad2d(_ReflectionPadNd):
    """Pad the last two dimensions by mirroring about the outermost elements."""

    _spatial_ndim = 2


class ReflectionPad3d(_ReflectionPadNd):
    """Pad the last three dimensions by mirroring about the outermost elements."""

    _spatial_ndim = 3


class ReplicationPad1d(_ReplicationPadNd):
    """Pad the last dimension by repeating the outermost elements."""

    _spatial_ndim = 1


class ReplicationPad2d(_ReplicationPadNd):
    """Pad the last two dimensions by repeating the outermost elements."""

    _spatial_ndim = 2


class ReplicationPad3d(_ReplicationPadNd):
    """Pad the last three dimensions by repeating the outermost elements."""

    _spatial_ndim = 3


class CircularPad1d(_CircularPadNd):
    """Pad the last dimension by wrapping around."""

    _spatial_ndim = 1


class CircularPad2d(_CircularPadNd):
    """Pad the last two dimensions by wrapping around."""

    _spatial_ndim = 2


class CircularPad3d(_CircularPadNd):
    """Pad the last three dimensions by wrapping around."""

    _spatial_ndim = 3


class ConstantPad1d(_ConstantPadNd):
    """Pad the last dimension with `value`."""

    _spatial_ndim = 1


class ConstantPad2d(_ConstantPadNd):
    """Pad the last two dimensions with `value`."""

    _spatial_ndim = 2


class ConstantPad3d(_ConstantPadNd):
    """Pad the last three dimensions with `value`."""

    _spatial_ndim = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pad the last dimension with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pad the last two dimensions with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pad the last three dimensions with zeros."""
