"""Clip gradients."""

import types
import warnings
from collections.abc import Iterable
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._ops.multi_tensor import apply_rule, collect_grads, compute_total_norm

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]


def _collect_grads(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return collect_grads([parameters] if isinstance(parameters, Tensor) else parameters)


def _compute_checked_norm(tensors: list[Tensor], norm_type: float, error_if_nonfinite: bool) -> Tensor:
    if not tensors:
        return ctensor.tensor(0.0)
    if norm_type == 0:  # as in PyTorch, this counts the tensors that have a nonzero element
        norms = [compute_total_norm([tensor], 1) for tensor in tensors]
        total_norm = compute_total_norm([norm.ne_(0) for norm in norms], 1)
    else:
        total_norm = compute_total_norm(tensors, norm_type)
    if error_if_nonfinite and not total_norm.isfinite():
        raise RuntimeError(
            f"the total norm of order {norm_type} must be finite, but got the non-finite value {total_norm.item()}"
        )
    return total_norm


def _round_norm(total_norm: Tensor, tensors: list[Tensor]) -> Tensor:
    is_bfloat16 = tensors and all(tensor.dtype is ctensor.bfloat16 for tensor in tensors)
    return total_norm.bfloat16() if is_bfloat16 else total_norm


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Return the norm of all elements of `tensors`, on the device of the first, without autograd history.

    `norm_type` is the order of the norm. `error_if_nonfinite` raises an error if the norm is infinite or NaN. The norm
    of float16 tensors is float32, since it may exceed their range. `foreach` is accepted and has no effect.
    """
    tensors = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    return _round_norm(_compute_checked_norm(tensors, float(norm_type), error_if_nonfinite), tensors)


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients in place by `min(1, max_norm / (total_norm + 1e-6))`. `foreach` has no effect."""
    grads = [grad._values() if grad.is_sparse else grad for grad in _collect_grads(parameters)]
    apply_rule("clip_norm", grads, {"max_norm": float(max_norm), "total_norm": total_norm})


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients in place so that their total norm is at most `max_norm`, and return the original norm.

    The other arguments are those of `get_total_norm`.
    """
    if isinstance(parameters, types.GeneratorType) and not (parameters := list(parameters)):
        warnings.warn("parameters is an empty generator, so no gradient is clipped", stacklevel=2)
    grads = _collect_grads(parameters)
    total_norm = _compute_checked_norm(grads, float(norm_type), error_if_nonfinite)
    apply_rule("clip_norm", grads, {"max_norm": float(max_norm), "total_norm": total_norm})
    return _round_norm(total_norm, grads)


def clip_grad_norm(parameters: Tensor | Iterable[Tensor], max_norm: float, *args: Any, **kwargs: Any) -> Tensor:
    """Call `clip_grad_norm_`. This name is deprecated."""
    warnings.warn("clip_grad_norm is deprecated; use clip_grad_norm_", FutureWarning, stacklevel=2)
    return clip_grad_norm_(parameters, max_norm, *args, **kwargs)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamp the gradients in place to [-clip_value, clip_value]. `foreach` is accepted and has no effect."""
    apply_rule("clip_value", _collect_grads(parameters), {"limit": float(clip_value)})


_get_total_norm, _clip_grads_with_norm_ = get_total_norm, clip_grads_with_norm_  # their names in PyTorch's module
