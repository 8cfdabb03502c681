"""PyTorch's private parser of the arguments of `Module.to`, which libraries call when they wrap that method."""

from typing import Any

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Device | None, DType | None, bool, Any]:
    """Return the `device`, `dtype`, `non_blocking` and `memory_format` that the arguments specify."""
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    elif args and isinstance(args[0], DType):
        args = (None, *args)

    def bind_arguments(
        device: Any = None, dtype: Any = None, non_blocking: bool = False, *, memory_format: Any = None
    ) -> Any:
        return None if device is None else Device(device), dtype, non_blocking, memory_format

    return bind_arguments(*args, **kwargs)
