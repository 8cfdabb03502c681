# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._options import TensorOptions
from ctensor._typing import (
    Dims,
    Shape,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

def fftfreq(
    n: builtins.int,
    d: builtins.float = ...,
    *trailing: DType | Device | str | TensorOptions,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Return the frequency of each element of `fft`'s result, for `n` samples with spacing `d`."""

def fftshift(input: Tensor, dim: Dims | None = ..., *, axis: Dims | None = ...) -> Tensor:
    """Move the zero frequency to the center, along `dim` or along all dimensions."""

def ifftshift(input: Tensor, dim: Dims | None = ..., *, axis: Dims | None = ...) -> Tensor:
    """Undo `fftshift`, along `dim` or along all dimensions."""

def rfftfreq(
    n: builtins.int,
    d: builtins.float = ...,
    *trailing: DType | Device | str | TensorOptions,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Return the frequency of each element of `rfft`'s result, for `n` samples with spacing `d`."""

def fft(
    input: Tensor,
    n: builtins.int | None = ...,
    dim: builtins.int = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Compute the discrete Fourier transform.

    The signal along `dim` is truncated or zero-padded to length `n`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def fft2(
    input: Tensor, s: Shape | None = ..., dim: Dims = ..., norm: str | None = ..., *, out: Any = ..., axis: Dims = ...
) -> Tensor:
    """Compute `fft` over the two dimensions `dim`.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def fftn(
    input: Tensor,
    s: Shape | None = ...,
    dim: Dims | None = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
) -> Tensor:
    """Compute `fft` over `dim`, or over all dimensions.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def hfft(
    input: Tensor,
    n: builtins.int | None = ...,
    dim: builtins.int = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Compute the real Fourier transform of a one-sided Hermitian signal.

    The signal along `dim` is truncated or zero-padded to length `n`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def hfft2(
    input: Tensor, s: Shape | None = ..., dim: Dims = ..., norm: str | None = ..., *, out: Any = ..., axis: Dims = ...
) -> Tensor:
    """Compute `hfft` over the two dimensions `dim`.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def hfftn(
    input: Tensor,
    s: Shape | None = ...,
    dim: Dims | None = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
) -> Tensor:
    """Compute `hfft` over `dim`, or over all dimensions.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def ifft(
    input: Tensor,
    n: builtins.int | None = ...,
    dim: builtins.int = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Compute the inverse of `fft`.

    The signal along `dim` is truncated or zero-padded to length `n`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def ifft2(
    input: Tensor, s: Shape | None = ..., dim: Dims = ..., norm: str | None = ..., *, out: Any = ..., axis: Dims = ...
) -> Tensor:
    """Compute `ifft` over the two dimensions `dim`.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def ifftn(
    input: Tensor,
    s: Shape | None = ...,
    dim: Dims | None = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
) -> Tensor:
    """Compute `ifft` over `dim`, or over all dimensions.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def ihfft(
    input: Tensor,
    n: builtins.int | None = ...,
    dim: builtins.int = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Compute the inverse of `hfft`.

    The signal along `dim` is truncated or zero-padded to length `n`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def ihfft2(
    input: Tensor, s: Shape | None = ..., dim: Dims = ..., norm: str | None = ..., *, out: Any = ..., axis: Dims = ...
) -> Tensor:
    """Compute `ihfft` over the two dimensions `dim`.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def ihfftn(
    input: Tensor,
    s: Shape | None = ...,
    dim: Dims | None = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
) -> Tensor:
    """Compute `ihfft` over `dim`, or over all dimensions.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def irfft(
    input: Tensor,
    n: builtins.int | None = ...,
    dim: builtins.int = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Compute the inverse of `rfft`.

    The signal along `dim` is truncated or zero-padded to length `n`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def irfft2(
    input: Tensor, s: Shape | None = ..., dim: Dims = ..., norm: str | None = ..., *, out: Any = ..., axis: Dims = ...
) -> Tensor:
    """Compute `irfft` over the two dimensions `dim`.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def irfftn(
    input: Tensor,
    s: Shape | None = ...,
    dim: Dims | None = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
) -> Tensor:
    """Compute `irfft` over `dim`, or over all dimensions.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def rfft(
    input: Tensor,
    n: builtins.int | None = ...,
    dim: builtins.int = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: builtins.int = ...,
) -> Tensor:
    """Compute the one-sided Fourier transform of a real signal.

    The signal along `dim` is truncated or zero-padded to length `n`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def rfft2(
    input: Tensor, s: Shape | None = ..., dim: Dims = ..., norm: str | None = ..., *, out: Any = ..., axis: Dims = ...
) -> Tensor:
    """Compute `rfft` over the two dimensions `dim`.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""

def rfftn(
    input: Tensor,
    s: Shape | None = ...,
    dim: Dims | None = ...,
    norm: str | None = ...,
    *,
    out: Any = ...,
    axis: Dims | None = ...,
) -> Tensor:
    """Compute `rfft` over `dim`, or over all dimensions.

    The signal is truncated or zero-padded to the sizes `s`. `norm` selects the scaling:
    "backward" (the default) divides the inverse transform by the signal size, "forward" divides the forward transform,
    and "ortho" divides both by its square root."""
