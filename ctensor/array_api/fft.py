"""The standard's Fourier transform extension."""

from collections.abc import Callable, Sequence

import ctensor.fft
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._typing import Dims
from ctensor.array_api._creation import set_name_and_doc

__all__ = [
    "fft", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifftn", "ifftshift", "ihfft", "irfft", "irfftn", "rfft",
    "rfftfreq", "rfftn",
]  # fmt: skip


def _wrap_1d_transform(name: str) -> Callable[..., Tensor]:
    operator = getattr(ctensor.fft, name)

    def wrapper(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
        return operator(x, n, axis, norm)

    return set_name_and_doc(wrapper, name, f"Compute `ctensor.fft.{name}` along `axis`.")


def _wrap_nd_transform(name: str) -> Callable[..., Tensor]:
    operator = getattr(ctensor.fft, name)

    def wrapper(
        x: Tensor, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: str = "backward"
    ) -> Tensor:
        return operator(x, s, axes, norm)

    return set_name_and_doc(wrapper, name, f"Compute `ctensor.fft.{name}` along `axes`, or along all axes.")


fft, ifft, rfft, irfft, hfft, ihfft = map(_wrap_1d_transform, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"))
fftn, ifftn, rfftn, irfftn = map(_wrap_nd_transform, ("fftn", "ifftn", "rfftn", "irfftn"))


def fftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Return the frequency of each element of `fft`'s result, for `n` samples with spacing `d`."""
    return ctensor.fft.fftfreq(n, d, dtype=dtype, device=device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Device | None = None) -> Tensor:
    """Return the frequency of each element of `rfft`'s result, for `n` samples with spacing `d`."""
    return ctensor.fft.rfftfreq(n, d, dtype=dtype, device=device)


def fftshift(x: Tensor, /, *, axes: Dims | None = None) -> Tensor:
    """Move the zero frequency to the center, along `axes` or along all axes."""
    return ctensor.fft.fftshift(x, axes)


def ifftshift(x: Tensor, /, *, axes: Dims | None = None) -> Tensor:
    """Undo `fftshift`, along `axes` or along all axes."""
    return ctensor.fft.ifftshift(x, axes)
