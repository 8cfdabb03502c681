"""The methods that the array API standard requires of an array."""

from typing import Any

from ctensor import array_api
from ctensor._core import Tensor
from ctensor._runtime.registry import op, register_tensor_attribute
from ctensor._typing import DeviceLike

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


@register_tensor_attribute()
def __array_namespace__(input: Tensor, /, *, api_version: str | None = None) -> Any:
    """Return `ctensor.array_api`, which implements every version of the standard up to its own."""
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ValueError(f"api_version must be one of {_API_VERSIONS}, but got {api_version!r}")
    return array_api


@op(function=False)
def to_device(input: Tensor, device: DeviceLike, /, *, stream: Any = None) -> Tensor:
    """Return the tensor on `device`. This is the array API's name for `to(device)`."""
    if stream is not None:
        raise ValueError(
            f"stream must be None, but got {stream!r}; copies run on the current stream, which "
            "`with ctensor.cuda.stream(stream):` selects"
        )
    return input.to(device=device)
