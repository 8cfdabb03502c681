"""Sample frequencies and spectrum shifts."""

import operator
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.creation.factories import empty
from ctensor._ops.creation.ranges import arange
from ctensor._runtime.registry import register_namespace_op
from ctensor._shape import parse_int_list
from ctensor._typing import Dims


def _shift_spectrum(input: Tensor, dim: Dims | None, direction: int) -> Tensor:
    dims = tuple(range(input.ndim)) if dim is None else parse_int_list(dim)
    return input.roll([direction * (input.size(d) // 2) for d in dims], dims) if dims else input.clone()


@register_namespace_op("fft", out=False)
def fftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """Move the zero frequency to the center, along `dim` or along all dimensions."""
    return _shift_spectrum(input, dim, 1)


@register_namespace_op("fft", out=False)
def ifftshift(input: Tensor, dim: Dims | None = None) -> Tensor:
    """Undo `fftshift`, along `dim` or along all dimensions."""
    return _shift_spectrum(input, dim, -1)


def _compute_frequencies(n: int, d: float, onesided: bool, options: dict[str, Any]) -> Tensor:
    if operator.index(n) < 0:
        raise RuntimeError(f"n must be at least 0, but got {n}")
    result = empty(n // 2 + 1 if onesided else n, **options)
    if result.dtype.kind not in "fc":
        raise RuntimeError(f"dtype must be a floating-point or complex dtype, but got {result.dtype}")
    cycle_counts = arange(len(result), dtype=float, device=result.device)
    if not onesided:
        cycle_counts[(n + 1) // 2 :] -= n
    result.detach().copy_(cycle_counts / (n * float(d)))
    return result


@register_namespace_op("fft", factory=True)
def fftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """Return the frequency of each element of `fft`'s result, for `n` samples with spacing `d`."""
    return _compute_frequencies(n, d, False, options)


@register_namespace_op("fft", factory=True)
def rfftfreq(n: int, d: float = 1.0, **options: Any) -> Tensor:
    """Return the frequency of each element of `rfft`'s result, for `n` samples with spacing `d`."""
    return _compute_frequencies(n, d, True, options)
