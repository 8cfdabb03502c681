"""Dropout of elements and of channels. On the CPU, a seed gives PyTorch's masks."""

import warnings

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.dropout import apply_dropout
from ctensor.nn.functional._activations import SELU_SATURATION
from ctensor.nn.functional._common import register_functional

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]


def check_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability p must be in [0, 1], but got {p}")


def _check_dtype(input: Tensor) -> None:
    if input.dtype.kind not in "fc":
        raise RuntimeError(f"input must have a floating-point or complex dtype, but got {input.dtype}")


@register_functional
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p` and divide the others by 1 - p, if `training` is True."""
    check_probability(p)
    if p == 0 or not training:
        return input
    if p == 1:
        return input.mul_(0) if inplace else input * 0
    _check_dtype(input)
    if input.dtype.is_complex:
        noise = apply_dropout(ctensor.ones_like(input, dtype=input.dtype.to_real()), p, True)
        return input.mul_(noise) if inplace else input * noise
    return apply_dropout(input, p, bool(inplace))


def drop_slices(input: Tensor, mask_ndim: int, p: float, training: bool, inplace: bool, is_alpha: bool) -> Tensor:
    """Drop whole slices of `input`, with one random draw for each index of its first `mask_ndim` dimensions."""
    check_probability(p)
    if p in (0, 1) or not training or input.numel() == 0:
        return dropout(input, p, training, inplace) if input.numel() else input
    _check_dtype(input)
    if input.ndim < mask_ndim:
        raise RuntimeError(f"input must have at least {mask_ndim} dimensions, but got shape {list(input.shape)}")
    mask_shape = *input.shape[:mask_ndim], *[1] * (input.ndim - mask_ndim)
    if not is_alpha:
        mask = input.new_empty(mask_shape, dtype=input.dtype.to_real()).bernoulli_(1 - p)
        return input._mul_scaled(mask, 1 / (1 - p), out=input if inplace else None)  # type: ignore[call-arg]
    mask = input.new_empty(mask_shape, dtype=ctensor.promote_types(input.dtype.to_real(), ctensor.float32))
    scale = ((1 - p) * (1 + p * SELU_SATURATION**2)) ** -0.5
    shift = mask.bernoulli_(1 - p)._sub_mul(1 - p, SELU_SATURATION * scale)
    result = shift.addcmul(input, mask, value=scale)
    return input.copy_(result) if inplace else result.to(input.dtype)


@register_functional
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of an input of shape [N, C, L] or [C, L]."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"input must have 2 or 3 dimensions, but got shape {list(input.shape)}")
    return drop_slices(input, input.ndim - 1, p, training, inplace, is_alpha=False)


@register_functional
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of an input of shape [N, C, H, W]."""
    if input.ndim != 4:
        warnings.warn(f"input should have 4 dimensions, but got {input.ndim}; dimension 1 is the channel", stacklevel=2)
    return drop_slices(input, 2, p, training, inplace, is_alpha=False)


@register_functional
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply `dropout` to whole channels of an input of shape [N, C, D, H, W] or [C, D, H, W]."""
    if input.ndim not in (4, 5):
        warnings.warn(f"input should have 4 or 5 dimensions, but got {input.ndim}", stacklevel=2)
    return drop_slices(input, 2 if input.ndim == 5 else 1, p, training, inplace, is_alpha=False)


@register_functional
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Set each element to the lower limit of `selu` with probability `p`, then restore zero mean and unit variance."""
    return drop_slices(input, input.ndim, p, training, inplace, is_alpha=True)


@register_functional
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Apply `alpha_dropout` to whole channels (dimension 1) of each sample."""
    return drop_slices(input, 2, p, training, inplace, is_alpha=True)
