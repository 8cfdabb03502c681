"""Layers that merge or split dimensions."""

from collections.abc import Sequence

from ctensor._core import Tensor
from ctensor.nn.modules._base import Layer

__all__ = ["Flatten", "Unflatten"]


class Flatten(Layer):
    """Flatten the dimensions from `start_dim` to `end_dim`, by default all but the batch dimension."""

    _repr_attributes = "start_dim end_dim"

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return Tensor.flatten(input, self.start_dim, self.end_dim)


class Unflatten(Layer):
    """Split dimension `dim` into the shape `unflattened_size`."""

    _repr_attributes = "dim unflattened_size"

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        if not (isinstance(unflattened_size, tuple | list) and all(isinstance(size, int) for size in unflattened_size)):
            raise TypeError(f"unflattened_size must be a tuple of ints, but got {unflattened_size!r}")
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return Tensor.unflatten(input, self.dim, self.unflattened_size)
