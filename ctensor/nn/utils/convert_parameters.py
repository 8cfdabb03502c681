"""Convert between parameters and one flat vector."""

from collections.abc import Iterable

import ctensor
from ctensor._core import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def _list_parameters(parameters: Iterable[Tensor]) -> list[Tensor]:
    tensors = list(parameters)
    if len(devices := {str(tensor.device) for tensor in tensors}) > 1:
        raise TypeError(f"parameters must be on one device, but got the different devices {sorted(devices)}")
    return tensors


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return the elements of `parameters` as one vector, in row-major order."""
    return ctensor.cat([parameter.reshape(-1) for parameter in _list_parameters(parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make `parameters` views of consecutive slices of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vec must be a tensor, but got {type(vec).__name__}")
    tensors, offset = _list_parameters(parameters), 0
    if len(vec) < (numel := sum(tensor.numel() for tensor in tensors)):
        raise RuntimeError(f"vec must have the {numel} elements of the parameters, but got shape {list(vec.shape)}")
    for tensor in tensors:
        tensor.data = vec.detach()[offset : offset + tensor.numel()].view_as(tensor)
        offset += tensor.numel()
