"""Reduce losses. `reduction` is "mean", "sum" or "none"; `size_average` and `reduce` are its deprecated form."""

import warnings

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.pointwise.composite import is_reduced_float


def convert_legacy_reduction(size_average: bool | None, reduce: bool | None) -> str:
    reduction = "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
    warnings.warn(f"size_average and reduce are deprecated; use reduction={reduction!r}", stacklevel=4)
    return reduction


def resolve_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    if size_average is not None or reduce is not None:
        return convert_legacy_reduction(size_average, reduce)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', but got {reduction!r}")
    return reduction


def reduce_losses(losses: Tensor, reduction: str, total_weight: Tensor | None = None) -> Tensor:
    if reduction == "mean":
        return losses.mean() if total_weight is None else losses.sum() / total_weight
    return losses.sum() if reduction == "sum" else losses


def round_to_dtype(loss: Tensor, dtype: DType) -> Tensor:
    """Convert a loss that was computed in float32 for the reduced-precision `dtype`, and return any other as it is."""
    return loss.to(dtype) if is_reduced_float(dtype) else loss
