"""Resizing of signals, images and volumes."""

import warnings
from collections.abc import Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.nn.interpolate import upsample as _upsample
from ctensor._runtime.registry import op
from ctensor.nn.functional import _pooling
from ctensor.nn.functional._common import functional_op

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]


_upsample_with_autocast = op("interpolate", function=False, method=False, autocast={"cuda": "float32"})(_upsample)
_register_composite = functional_op(autocast="composite")


def _expand_to_spatial_dims(name: str, value: Any, input: Tensor) -> Sequence[Any]:
    if not isinstance(value, (list, tuple)):
        return (value,) * (input.ndim - 2)
    if len(value) != input.ndim - 2:
        raise ValueError(
            f"{name} must have a value for each spatial dimension of input shape {list(input.shape)}, but got {value}"
        )
    return value


@_register_composite
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after [batch, channels] to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear" (for a 3-D input), "trilinear" (5-D), or "bilinear",
    "bicubic" or "lanczos" (4-D). The last three accept `antialias`, which widens the filter when downsampling, and
    "lanczos" requires it. These and the nearest modes accept uint8. `align_corners` aligns the centers of the corner
    pixels instead of their edges. `recompute_scale_factor` samples at the ratio of the sizes, after rounding.

    Example:
        >>> ctensor.nn.functional.interpolate(ctensor.tensor([[[0.0, 4.0]]]), 4, mode="linear")
        tensor([[[0., 1., 3., 4.]]])
    """
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"align_corners must be None for mode={mode!r}, but got {align_corners}")
    if (size is None) == (scale_factor is None):
        raise ValueError(f"exactly one of size and scale_factor must be given, but got {size} and {scale_factor}")
    if size is not None:
        size = _expand_to_spatial_dims("size", size, input)
        if recompute_scale_factor:
            raise ValueError(
                f"recompute_scale_factor must be False or None with size, but got {recompute_scale_factor}"
            )
    else:
        scale_factor = _expand_to_spatial_dims("scale_factor", scale_factor, input)
        if recompute_scale_factor or mode == "area":
            size = [int(length * factor) for length, factor in zip(input.shape[2:], scale_factor, strict=True)]
            scale_factor = None
    if antialias and (input.ndim != 4 or mode not in ("bilinear", "bicubic", "lanczos")):
        raise ValueError(
            f"antialias requires a 4-D input and mode 'bilinear', 'bicubic' or 'lanczos', but got a {input.ndim}-D "
            f"input and {mode!r}"
        )
    if not 3 <= input.ndim <= 5:
        raise NotImplementedError(f"input must have 3, 4 or 5 dimensions, but got shape {list(input.shape)}")
    if mode == "area":
        return getattr(_pooling, f"adaptive_avg_pool{input.ndim - 2}d")(input, size)
    function = _upsample_with_autocast if input.is_cuda and mode != "lanczos" else _upsample
    return function(input, size, scale_factor, mode, align_corners, antialias)


def _warn_deprecated(name: str) -> None:
    warnings.warn(f"nn.functional.{name} is deprecated; use nn.functional.interpolate", stacklevel=3)


@_register_composite
def upsample(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Call `interpolate`, with a deprecation warning."""
    _warn_deprecated("upsample")
    return interpolate(input, size, scale_factor, mode, align_corners)


@_register_composite
def upsample_nearest(
    input: Tensor, size: int | Sequence[int] | None = None, scale_factor: float | Sequence[float] | None = None
) -> Tensor:
    """Call `interpolate` with `mode="nearest"`, with a deprecation warning."""
    _warn_deprecated("upsample_nearest")
    return interpolate(input, size, scale_factor)


@_register_composite
def upsample_bilinear(
    input: Tensor, size: int | Sequence[int] | None = None, scale_factor: float | Sequence[float] | None = None
) -> Tensor:
    """Call `interpolate` with `mode="bilinear"` and `align_corners=True`, with a deprecation warning."""
    _warn_deprecated("upsample_bilinear")
    return interpolate(input, size, scale_factor, "bilinear", True)
