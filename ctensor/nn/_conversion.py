"""Convert the tensors of a module to another device, dtype or memory format."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike, MemoryFormat


def _convert_parameter(parameter: Tensor, convert: Callable[[Tensor], Tensor]) -> None:
    """Convert `parameter` and its gradient. Both keep their identity."""
    data, grad = convert(parameter), parameter.grad
    if grad is not None and (grad_data := convert(grad)) is not grad:
        grad.data = grad_data
    if data is not parameter:
        parameter.data = data


class ConvertibleModule:
    """The methods of `Module` that convert its parameters and buffers in place, and return the module.

    torchmetrics keeps its states' dtype if the function that `_apply` receives has a name with "Module.half" or the
    like. So this class's name ends in "Module", and each method defines its own function.
    """

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    children: Callable[[], Iterator[Any]]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert each tensor with `fn`. Parameters keep their identity, so ties and optimizers stay valid."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with ctensor.no_grad():
            for parameter in self._parameters.values():
                if parameter is not None:
                    _convert_parameter(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *targets: Any, memory_format: MemoryFormat | None = None, **options: Any) -> Self:
        """Convert the parameters and buffers in place, with the arguments of `Tensor.to`. Integer dtypes are kept."""
        if "tensor" in options:
            targets = options.pop("tensor"), *targets
        if (dtype := ctensor.empty(0, device="cpu").to(*targets, **options).dtype).kind not in "fc":
            raise TypeError(f"dtype must be a floating-point or complex dtype, but got {dtype}")

        def convert_tensor(tensor: Tensor) -> Tensor:
            tensor_format = memory_format if tensor.ndim in (4, 5) else None
            if tensor.dtype.kind in "fc":
                return tensor.to(*targets, memory_format=tensor_format, **options)
            device = ctensor.empty(0, device=tensor.device).to(*targets, **options).device
            return tensor.to(device, memory_format=tensor_format)

        return self._apply(convert_tensor)

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Give the parameters and buffers uninitialized memory on `device`, without copying. Tied ones stay tied."""
        return self._apply(lambda tensor: ctensor.empty_like(tensor, device=device), recurse=recurse)

    def cuda(self, device: DeviceLike | None = None) -> Self:
        """Move the parameters and buffers to the GPU `device`, by default the current one."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU."""
        return self._apply(lambda tensor: tensor.cpu())

    def share_memory(self) -> Self:
        """Move the parameters and buffers to shared memory, so that other processes can update them."""
        return self._apply(lambda tensor: tensor.share_memory_())

    def type(self, dst_type: Any) -> Self:
        """Convert all parameters and buffers, including integer ones, with `Tensor.type(dst_type)`."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return self._apply(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return self._apply(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return self._apply(lambda tensor: tensor.half() if tensor.is_floating_point() else tensor)

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return self._apply(lambda tensor: tensor.bfloat16() if tensor.is_floating_point() else tensor)
