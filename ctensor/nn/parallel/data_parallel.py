"""`DataParallel` for one GPU or none, where it does not divide the batch."""

import itertools
from collections.abc import Iterable
from typing import Any

from ctensor import cuda
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._typing import DeviceLike
from ctensor.cuda.devices import resolve_device_index
from ctensor.nn.modules.module import Module

__all__ = ["DataParallel", "data_parallel"]


def _resolve_device_ids(device_ids: Iterable[DeviceLike] | None) -> list[int]:
    """Return the index of the one GPU in `device_ids`, by default of all GPUs, or nothing if there is no GPU."""
    if not cuda.is_available():
        return []
    devices = list(range(cuda.device_count()) if device_ids is None else device_ids)
    if len(devices) != 1:
        raise NotImplementedError(
            f"device_ids must have one GPU, since DataParallel does not divide a batch, but got {devices}. "
            "Pass device_ids=[0], or set CUDA_VISIBLE_DEVICES"
        )
    return [resolve_device_index(devices[0])]


def move_tensors(value: Any, device: Device) -> Any:
    """Move the tensors in nested tuples, lists and dicts to `device`."""
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, dict) and value:
        return type(value)([(key, move_tensors(item, device)) for key, item in value.items()])
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))([move_tensors(item, device) for item in value])
    return value


def _call_on_device(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], device_ids: list[int]) -> Any:
    if device_ids:
        device = Device("cuda", device_ids[0])
        for tensor in itertools.chain(module.parameters(), module.buffers()):
            if tensor.device != device:
                raise RuntimeError(
                    f"module must have its parameters and buffers on device {device}, but got one on {tensor.device}"
                )
        args, kwargs = move_tensors((args, kwargs), device)
    return module(*args, **kwargs)


class DataParallel(Module):
    """Move `module`, and the inputs of each call, to the one GPU in `device_ids`. Without a GPU, just call `module`.

    `device_ids` defaults to all GPUs, and several raise NotImplementedError. As in PyTorch, `output_device` and `dim`
    have no effect with one GPU. The keys of the state dict start with "module.".
    """

    def __init__(
        self,
        module: Module,
        device_ids: Iterable[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.device_ids = module, _resolve_device_ids(device_ids)
        if self.device_ids:
            self.dim, self.src_device_obj = dim, Device("cuda", self.device_ids[0])
            self.output_device = resolve_device_index(self.src_device_obj if output_device is None else output_device)
            module.to(self.src_device_obj)

    def __class_getitem__(cls, module_type: Any) -> type:
        return cls

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        # An unpickled instance may have several ids.
        return _call_on_device(self.module, inputs, kwargs, self.device_ids and _resolve_device_ids(self.device_ids))


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Iterable[DeviceLike] | None = None,
    output_device: DeviceLike | None = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Call `module(*inputs, **module_kwargs)` as `DataParallel` does, but without moving `module`.

    `inputs` is a tuple of arguments, one argument, or None for no arguments.
    """
    args = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return _call_on_device(module, args, module_kwargs or {}, _resolve_device_ids(device_ids))
