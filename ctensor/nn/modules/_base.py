"""Base classes and helpers that the layers share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import ctensor
from ctensor._typing import DeviceLike
from ctensor.autograd.parameter import Parameter
from ctensor.nn import init
from ctensor.nn.modules.module import Module


class Layer(Module):
    """A module whose `extra_repr` lists the attributes named in `_repr_attributes`."""

    _repr_attributes: ClassVar[str] = ""

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._repr_attributes.split())


def create_parameter(shape: Sequence[int], device: DeviceLike | None, dtype: ctensor.dtype | None) -> Parameter:
    return Parameter(ctensor.empty(shape, device=device, dtype=dtype))


class AffineLayer(Layer):
    """A layer with an optional element-wise `weight` and `bias`."""

    weight: Parameter | None
    bias: Parameter | None

    def _register_affine_parameters(
        self, shape: Sequence[int], device: Any, dtype: Any, **is_enabled_by_name: bool
    ) -> None:
        for name, is_enabled in is_enabled_by_name.items():
            self.register_parameter(name, create_parameter(shape, device, dtype) if is_enabled else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros."""
        for name, value in (("weight", 1), ("bias", 0)):
            if (parameter := getattr(self, name, None)) is not None:
                init.constant_(parameter, value)
