"""Losses that are zero once a score or a distance exceeds another by a margin."""

import functools
from collections.abc import Callable

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.loss import sum_margin_violations
from ctensor._ops.pointwise.composite import promote_to_floating, upcast_reduced_float
from ctensor._ops.validation import check_floating_point
from ctensor.nn.functional._common import functional_op
from ctensor.nn.functional._distances import pairwise_distance
from ctensor.nn.functional._reduction import reduce_losses, resolve_reduction, round_to_dtype

__all__ = [
    "cosine_embedding_loss", "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss",
    "multilabel_margin_loss", "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip

Distance = Callable[[Tensor, Tensor], Tensor]
_SQUARED_NORM_EPS = 1e-12


def _check_same_ndim(names: str, first: Tensor, second: Tensor, third: Tensor) -> None:
    if not first.ndim == second.ndim == third.ndim:
        shapes = [list(tensor.shape) for tensor in (first, second, third)]
        raise RuntimeError(f"{names} must have the same number of dimensions, but got shapes {shapes}")


@functional_op(autocast="float32")
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `max(0, margin - target * (input1 - input2))`. `target` is 1 where `input1` should rank higher, or -1."""
    _check_same_ndim("input1, input2 and target", input1, input2, target)
    dtype = ctensor.promote_types(ctensor.result_type(input1, input2), target.dtype)
    violations = promote_to_floating(upcast_reduced_float(input2))._sub_mul(input1, target).add_(margin)
    return round_to_dtype(
        reduce_losses(violations.clamp_min(0), resolve_reduction(size_average, reduce, reduction)), dtype
    )


@functional_op(autocast="float32")
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the distance `input` where `target` is 1, and `max(0, margin - input)` where it is -1."""
    distances = upcast_reduced_float(input)
    losses = (float(margin) - distances).clamp_min(0).where(target != 1, 0).add_(distances.where(target != -1, 0))
    return round_to_dtype(reduce_losses(losses, resolve_reduction(size_average, reduce, reduction)), input.dtype)


@functional_op(autocast="float32")
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `1 - cosine` of each pair of rows whose `target` is 1, and `max(0, cosine - margin)` where it is -1."""
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "input1, input2 and target must have shapes [N, D], [N, D] and [N], or [D], [D] and [], but got "
            f"{list(input1.shape)}, {list(input2.shape)} and {list(target.shape)}"
        )
    x1, x2 = upcast_reduced_float(input1), upcast_reduced_float(input2)
    norm1, norm2 = ((x.square().sum(-1) + _SQUARED_NORM_EPS).sqrt() for x in (x1, x2))
    cosines = (x1 * x2).sum(-1) / norm1 / norm2
    losses = (1 - cosines).where(target == 1, (cosines - margin).clamp_min(0).where(target == -1, 0))
    loss = reduce_losses(losses, resolve_reduction(size_average, reduce, reduction))
    return round_to_dtype(loss, ctensor.result_type(input1, input2))


def check_triplet_margin(margin: float) -> None:
    if margin <= 0:
        raise ValueError(f"margin must be positive, but got {margin}")


def _compute_triplet_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, distance: Distance, margin: float, swap: bool, reduction: str
) -> Tensor:
    _check_same_ndim("anchor, positive and negative", anchor, positive, negative)
    positive_distances, negative_distances = distance(anchor, positive), distance(anchor, negative)
    if swap:
        negative_distances = negative_distances.minimum(distance(positive, negative))
    return reduce_losses((margin + positive_distances - negative_distances).clamp_min(0), reduction)


@functional_op(autocast={"cuda": "float32"})
def compute_norm_triplet_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float, p: float, eps: float, swap: bool, reduction: str
) -> Tensor:
    """Return the triplet loss for the `pairwise_distance` with `p` and `eps`. `margin` may have any sign."""
    dtype = ctensor.promote_types(ctensor.result_type(anchor, positive), negative.dtype)
    anchor, positive, negative = map(upcast_reduced_float, (anchor, positive, negative))
    distance = functools.partial(pairwise_distance, p=p, eps=eps)
    return round_to_dtype(_compute_triplet_loss(anchor, positive, negative, distance, margin, swap, reduction), dtype)


@functional_op(autocast="float32")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return `triplet_margin_with_distance_loss` for the `pairwise_distance` with `p` and `eps`."""
    check_triplet_margin(margin)
    reduction = resolve_reduction(size_average, reduce, reduction)
    return compute_norm_triplet_loss(anchor, positive, negative, margin, p, eps, swap, reduction)


@functional_op(autocast="composite")
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return `max(0, margin + distance(anchor, positive) - distance(anchor, negative))`.

    `distance_function` defaults to `pairwise_distance`. With `swap`, the distance from `positive` to `negative`
    replaces the second one where it is smaller.
    """
    check_triplet_margin(margin)
    reduction = resolve_reduction(None, None, reduction)
    if distance_function is None:
        return compute_norm_triplet_loss(anchor, positive, negative, margin, 2, 1e-6, swap, reduction)
    return _compute_triplet_loss(anchor, positive, negative, distance_function, margin, swap, reduction)


def check_multi_margin_options(p: int, weight: Tensor | None) -> None:
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, but got {p}")
    if weight is not None and weight.ndim != 1:
        raise ValueError(f"weight must have 1 dimension, but got shape {list(weight.shape)}")


def _reshape_to_score_matrix(input: Tensor, target: Tensor) -> Tensor:
    """Return `input` with one row for each sample, as float32 if it has reduced precision."""
    check_floating_point(input)
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(f"input must have shape [N, C], [C] or [], with C > 0, but got {list(input.shape)}")
    if target.dtype.kind not in "iu":
        raise RuntimeError(f"target must have an integer dtype to hold class indices, but got {target.dtype}")
    return upcast_reduced_float(input if input.ndim == 2 else input.reshape(1, -1))


@functional_op(autocast="float32")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return each sample's sum of `max(0, margin - input[target] + input[c]) ** p` over the other classes `c`.

    The sum is divided by the number of classes, and multiplied by `weight[target]`.
    """
    check_multi_margin_options(p, weight)
    scores = _reshape_to_score_matrix(input, target)
    sample_count, class_count = scores.shape
    if target.ndim > 1 or target.numel() != sample_count:
        raise RuntimeError(f"target must have shape [{sample_count}], but got {list(target.shape)}")
    if weight is not None and len(weight) != class_count:
        raise RuntimeError(f"weight must have shape [{class_count}], one value per class, but got {list(weight.shape)}")
    sums = sum_margin_violations(scores, target, margin, p == 2, False).view(target.shape)
    if weight is not None:
        sums = sums * weight.take(target.long())
    return (reduce_losses(sums, resolve_reduction(size_average, reduce, reduction)) / class_count).to(input.dtype)


@functional_op(autocast="float32")
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Return each sample's sum of `max(0, 1 - input[t] + input[c])` over its targets `t` and the other classes `c`.

    Each row of `target` lists class indices, up to its first -1. The sum is divided by the number of classes.
    """
    scores = _reshape_to_score_matrix(input, target)
    if (target.shape or (1,)) != (input.shape or (1,)):
        raise RuntimeError(f"target must have the shape of input, {list(input.shape)}, but got {list(target.shape)}")
    sums = sum_margin_violations(scores, target, 1, is_squared=False, is_multilabel=True).view(input.shape[:-1])
    return (reduce_losses(sums, resolve_reduction(size_average, reduce, reduction)) / scores.size(1)).to(input.dtype)
