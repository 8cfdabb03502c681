"""Hooks that control how the tensors that are saved for the backward pass are stored."""

from collections.abc import Callable
from typing import Any

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._ops.creation.factories import empty_like
from ctensor._runtime.saved_tensor import pop_saved_tensors_hooks, push_saved_tensors_hooks

__all__ = ["save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """Store `pack_hook(tensor)` in place of each tensor that the current thread saves inside a `with` block.

    The backward pass calls `unpack_hook` on the stored object, and must get the same values back. Only the innermost
    block applies. In-place changes to a packed tensor are not detected.

    Example:
        >>> x = ctensor.tensor([1.0, 2.0], requires_grad=True)
        >>> with ctensor.autograd.graph.saved_tensors_hooks(lambda t: t.half(), lambda t: t.float()):
        ...     y = x.square().sum()
        >>> ctensor.autograd.grad(y, x)
        (tensor([2., 4.]),)
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        push_saved_tensors_hooks(self.pack_hook, self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        pop_saved_tensors_hooks()


class VersionedTensor:
    """An alias that a pack hook keeps, with the check for in-place changes that packing otherwise omits."""

    def __init__(self, tensor: Tensor) -> None:
        self._alias, self._version = tensor.detach(), tensor._version

    def get_tensor(self) -> Tensor:
        if self._alias._version != self._version:
            raise RuntimeError(
                f"a tensor that is needed for a gradient ({self._alias.dtype} {list(self._alias.shape)}) "
                "has been modified by an inplace operation"
            )
        return self._alias


class save_on_cpu(saved_tensors_hooks):
    """Keep the tensors that are saved inside a `with` block on the CPU, and copy them back for the backward pass.

    With `pin_memory`, copies from and to a GPU go through page-locked memory, and are asynchronous.
    """

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def copy_to_cpu(tensor: Tensor) -> tuple[Device, VersionedTensor]:
            if tensor.is_cuda and pin_memory and device_type == "cuda" and not tensor.is_sparse:
                stored = empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor, non_blocking=True)
            else:
                stored = tensor if tensor.is_meta else tensor.cpu()
            return tensor.device, VersionedTensor(stored)

        def copy_to_device(packed: tuple[Device, VersionedTensor]) -> Tensor:
            return packed[1].get_tensor().to(packed[0], non_blocking=pin_memory)

        super().__init__(copy_to_cpu, copy_to_device)
