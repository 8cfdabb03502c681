"""Present tensors to MPI as contiguous host memory."""

from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor


def check_tensor(tensor: Tensor, is_output: bool = False) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"tensor must be a Tensor, but got {type(tensor).__name__}")
    if tensor.layout != ctensor.strided or tensor.is_meta:
        raise RuntimeError(f"tensor must be dense and have data, but got {tensor.layout} on {tensor.device}")
    if is_output and tensor.readonly:
        raise RuntimeError("an output tensor must be writable, but got a read-only one")


def describe_tensor(tensor: Tensor) -> str:
    """Return what the ranks must agree on. Dimensions of size 1 do not count, so a scalar matches the shape [1]."""
    return f"{tensor.dtype.name}{[size for size in tensor.shape if size != 1]}"


def view_as_bytes(flat: Tensor) -> Any:
    return flat.view(ctensor.uint8).numpy()


class HostBuffer:
    """The elements of `tensors` as the 1-d CPU tensor `flat`, which is a view of a single contiguous CPU tensor.

    Otherwise it is a copy, in pinned memory for a GPU, which `store` writes back. Autograd sees none of this.
    """

    def __init__(self, tensors: Sequence[Tensor], *, is_input: bool, is_output: bool, copy: bool = False) -> None:
        for tensor in tensors:
            check_tensor(tensor, is_output)
            if tensor.dtype != tensors[0].dtype:
                raise ValueError(f"tensors must have one dtype, but got {tensors[0].dtype} and {tensor.dtype}")
        first = tensors[0]
        self._copies: list[tuple[Tensor, Tensor]] = []
        if len(tensors) == 1 and first.is_cpu and first.is_contiguous() and not copy:
            self.flat = first.data.as_strided((first.numel(),), (1,))
            return
        sizes = [tensor.numel() for tensor in tensors]
        self.flat = ctensor.empty(sum(sizes), dtype=first.dtype, device="cpu", pin_memory=first.is_cuda)
        for tensor, part in zip(tensors, self.flat.split(sizes), strict=True):
            if is_input:
                part.view(tensor.shape).copy_(tensor.data)
            elif tensor.is_cuda:  # `store` may run on another thread's stream
                ctensor.cuda.current_stream(tensor.device).synchronize()
            if is_output:
                self._copies.append((tensor.data, part.view(tensor.shape)))

    def store(self) -> None:
        if self._copies:
            with ctensor.inference_mode():  # which may write to every kind of tensor
                for tensor, part in self._copies:
                    tensor.copy_(part)
