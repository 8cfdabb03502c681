"""Window functions for spectral analysis. Loaded on first use."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ctensor._core import Tensor
from ctensor._dtype import get_dtype_by_name
from ctensor._ops.chunking import split_into_chunks
from ctensor._ops.creation.factories import empty, full
from ctensor._ops.creation.ranges import arange
from ctensor._runtime.registry import op

_FLOAT64 = get_dtype_by_name("float64")
_MIN_MIRRORED_LENGTH = 512  # from this length, copying the symmetric half is faster than evaluating it


def _make_window(
    length: int, periodic: bool, options: dict[str, Any], function: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """Evaluate `function(indices, period)`, which may overwrite `indices`. A periodic window omits `period`."""
    result = empty(operator.index(length), **options)
    if not result.dtype.is_floating_point:
        raise RuntimeError(f"dtype must be floating-point, but got {result.dtype}")
    if length <= 1:
        result.detach().fill_(1)
    else:
        start, period, values = 0, length if periodic else length - 1, result.detach()
        computed_length = period // 2 + 1 if length >= _MIN_MIRRORED_LENGTH else length
        for (chunk,) in split_into_chunks(values[:computed_length]):
            indices = arange(start, start := start + len(chunk), dtype=_FLOAT64, device=chunk.device)
            chunk.copy_(function(indices, period))
        if computed_length < length:
            values[computed_length:] = values[period - length + 1 : period - computed_length + 1].flip(0)
    return result


@op(method=False, factory=True)
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """Return the Hamming window, `alpha - beta * cos(t)` for t from 0 to 2 * pi.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point.
    """

    def evaluate(indices: Tensor, period: int) -> Tensor:
        return indices.mul_(math.tau / period).cos_().mul_(-beta).add_(alpha)

    return _make_window(window_length, periodic, options, evaluate)


@op(method=False, factory=True)
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Return the Hann window, `(1 - cos(t)) / 2` for t from 0 to 2 * pi.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point.
    """
    return hamming_window(window_length, periodic, 0.5, 0.5, **options)


@op(method=False, factory=True)
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Return the Blackman window, `0.42 - 0.5 * cos(t) + 0.08 * cos(2 * t)` for t from 0 to 2 * pi.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point.
    """

    def evaluate(indices: Tensor, period: int) -> Tensor:
        angles = indices.mul_(math.tau / period)
        return 0.42 - 0.5 * angles.cos() + 0.08 * (2 * angles).cos()

    return _make_window(window_length, periodic, options, evaluate)


@op(method=False, factory=True)
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Return the Bartlett window, which rises linearly from 0 to 1 and falls back to 0.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point.
    """

    def evaluate(indices: Tensor, period: int) -> Tensor:
        return indices.minimum(period - indices).div_(period / 2)

    return _make_window(window_length, periodic, options, evaluate)


@functools.lru_cache
def _compute_scalar_i0(value: float) -> float:
    return full((), value, dtype=_FLOAT64, device="cpu")._i0().item()


@op(method=False, factory=True)
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """Return the Kaiser window, `i0(beta * sqrt(1 - x ** 2)) / i0(beta)` for x from -1 to 1.

    A `periodic` window is a symmetric window of `window_length + 1` points without its last point.
    """

    def evaluate(indices: Tensor, period: int) -> Tensor:
        arguments = indices.mul_(period - indices).sqrt_().mul_(2 * beta / period)
        return arguments._i0().div_(_compute_scalar_i0(float(beta)))

    return _make_window(window_length, periodic, options, evaluate)
