"""Losses for regression and classification, and negative log-likelihoods."""

import math
import warnings

import ctensor
from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.nn.cross_entropy import check_class_indices, check_class_scores, compute_cross_entropy
from ctensor._ops.pointwise.composite import freeze_operand, subtract_unrounded, upcast_reduced_float
from ctensor._ops.reduction.primitives import read_value_range
from ctensor._ops.validation import check_condition, check_floating_point, is_violated
from ctensor._runtime.autograd_graph import Derivative
from ctensor.nn.functional._common import functional_op
from ctensor.nn.functional._reduction import reduce_losses, resolve_reduction, round_to_dtype

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "gaussian_nll_loss", "huber_loss",
    "kl_div", "l1_loss", "mse_loss", "multilabel_soft_margin_loss", "nll_loss", "poisson_nll_loss", "smooth_l1_loss",
    "soft_margin_loss",
]  # fmt: skip

_LOG_SQRT_2PI = math.log(2 * math.pi) / 2


# Regression


def _get_loss_dtype(input: Tensor, target: Tensor) -> DType:
    """Return the dtype that the loss is rounded to, and warn if the shapes differ."""
    if input.shape != target.shape:
        sizes = f"target size {list(target.shape)} differs from input size {list(input.shape)}"
        warnings.warn(f"{sizes}; broadcasting them is probably a mistake", stacklevel=3)
    return ctensor.result_type(input, target)


def _reduce_by_total_weight(losses: Tensor, weight: Tensor | None, reduction: str, dtype: DType) -> Tensor:
    if weight is None:
        return round_to_dtype(reduce_losses(losses, reduction), dtype)
    if weight.shape != losses.shape:
        raise ValueError(f"weight must have shape {list(losses.shape)}, but got {list(weight.shape)}")
    dtype, weight = ctensor.promote_types(dtype.to_real(), weight.dtype), upcast_reduced_float(weight)
    if reduction != "mean":
        return reduce_losses(losses * weight, reduction).to(dtype)
    # A mean over no weight is NaN, as in PyTorch. No sample contributes to it, so every gradient is zero.
    is_empty = (total_weight := weight.sum()) == 0
    mean = (losses * weight).sum() / total_weight.masked_fill(is_empty, 1)
    return mean.masked_fill(is_empty, math.nan).to(dtype)


@functional_op(autocast="float32")
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the squared error between `input` and `target`, reduced by `reduction`: "mean", "sum" or "none".

    `weight` scales each element's loss, and the mean then divides by its sum.
    """
    dtype = _get_loss_dtype(input, target)
    errors = subtract_unrounded(input, target, dtype)
    check_floating_point(errors)
    squares = errors.square() if errors.requires_grad else errors.square_()
    return _reduce_by_total_weight(squares, weight, resolve_reduction(size_average, reduce, reduction), dtype)


@functional_op(autocast="float32")
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the absolute error between `input` and `target`, reduced by `reduction`: "mean", "sum" or "none".

    `weight` scales each element's loss, and the mean then divides by its sum.
    """
    dtype = _get_loss_dtype(input, target)
    errors = subtract_unrounded(input, target, dtype)
    return _reduce_by_total_weight(errors.abs(), weight, resolve_reduction(size_average, reduce, reduction), dtype)


@functional_op(autocast="float32")
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Return the smooth L1 loss: `error**2 / (2 * beta)` below `beta`, and `abs(error) - beta / 2` above."""
    if beta < 0:
        raise RuntimeError(f"beta must be non-negative, but got {beta}")
    dtype = _get_loss_dtype(input, target)
    if beta:
        losses = upcast_reduced_float(input)._smooth_l1_loss(upcast_reduced_float(target), beta)
    else:
        losses = subtract_unrounded(input, target, dtype).abs()
    return round_to_dtype(reduce_losses(losses, resolve_reduction(size_average, reduce, reduction)), dtype)


@functional_op(autocast="float32")
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Return the Huber loss: `error**2 / 2` below `delta`, and `delta * (abs(error) - delta / 2)` above."""
    if delta <= 0:
        raise RuntimeError(f"delta must be positive, but got {delta}")
    dtype = _get_loss_dtype(input, target)
    losses = upcast_reduced_float(input)._huber_loss(upcast_reduced_float(target), delta)
    return round_to_dtype(_reduce_by_count(losses, weight, resolve_reduction(None, None, reduction)), dtype)


def _reduce_by_count(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """Weight and reduce `losses`. Unlike in `_reduce_by_total_weight`, a mean divides by the number of losses."""
    return reduce_losses(losses if weight is None else losses.mul_(weight), reduction)


# Binary classification


def _check_binary_inputs(input: Tensor, target: Tensor) -> None:
    check_floating_point(input)
    if input.shape != target.shape:
        raise ValueError(f"target must have the shape of input, {list(input.shape)}, but got {list(target.shape)}")
    if not target.dtype.is_floating_point:
        raise RuntimeError(f"target must have a floating-point dtype, but got {target.dtype}")


@functional_op(autocast={"cpu": "float32", "cuda": "banned"})
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the binary cross entropy between the probabilities `input` and `target`.

    Each element's loss is `-target * log(input) - (1 - target) * log(1 - input)`, times `weight`. The logarithms are
    clamped to at least -100.
    """
    _check_binary_inputs(input, target)
    for name, values in (("input", input), ("target", target)):
        if values.numel():
            minimum, maximum = values.detach().min(), values.detach().max()
            requirement = f"all elements of {name} must be between 0 and 1"
            check_condition((minimum >= 0) & (maximum <= 1), "binary_cross_entropy", requirement)
    losses = upcast_reduced_float(input)._bernoulli_loss(target)
    loss = _reduce_by_count(losses, weight, resolve_reduction(size_average, reduce, reduction))
    return round_to_dtype(loss, ctensor.result_type(input, target))


@functional_op(autocast="float32")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return `binary_cross_entropy` of `sigmoid(input)`, computed stably from the logits.

    `weight` scales each element's loss, and `pos_weight` only the term of the positive class.
    """
    _check_binary_inputs(input, target)
    positive_scale = 1 if pos_weight is None else upcast_reduced_float(pos_weight).expand(input.shape)
    losses = upcast_reduced_float(input)._bernoulli_logit_loss(upcast_reduced_float(target), positive_scale)
    return _reduce_by_count(losses, weight, resolve_reduction(size_average, reduce, reduction)).to(target.dtype)


@functional_op(autocast="float32")
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Return the logistic loss `log(1 + exp(-target * input))`, for a `target` of 1 or -1."""
    check_floating_point(input)
    log_likelihoods = (upcast_reduced_float(input) * target.expand(input.shape))._log_sigmoid()
    return -reduce_losses(log_likelihoods, resolve_reduction(size_average, reduce, reduction)).to(input.dtype)


@functional_op(autocast={"cuda": "float32"})
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return each sample's mean of `binary_cross_entropy_with_logits` over the classes, along the last dimension."""
    check_floating_point(input)
    dtype = ctensor.result_type(input, target)
    losses = upcast_reduced_float(input)._bernoulli_logit_loss(upcast_reduced_float(target), 1)
    if weight is not None:
        losses, dtype = losses * weight, ctensor.promote_types(dtype, weight.dtype)
    return round_to_dtype(reduce_losses(losses.mean(-1), resolve_reduction(size_average, reduce, reduction)), dtype)


# Multi-class classification


def _move_classes_last(input: Tensor) -> Tensor:
    return upcast_reduced_float(input.movedim(1, -1) if input.ndim > 2 else input)


def _gather_target_scores(scores: Tensor, classes: Tensor) -> Tensor:
    try:
        return scores.gather(-1, classes.unsqueeze(-1)).squeeze(-1)
    except RuntimeError:
        if len(invalid_classes := classes[(classes < 0) | (classes >= scores.shape[-1])]):
            raise IndexError(
                f"target {int(invalid_classes[0])} is out of bounds for {scores.shape[-1]} classes"
            ) from None
        raise


@functional_op(autocast="float32")
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood of the classes in `target`, given log-probabilities along dimension 1.

    `weight` has one value per class. Samples whose target is `ignore_index` do not contribute. `reduction` is "mean",
    which divides by the total weight of the samples, "sum" or "none".
    """
    check_class_scores(input, weight)
    check_class_indices(input, target)
    reduction = resolve_reduction(size_average, reduce, reduction)
    scores = input.movedim(1, -1) if input.ndim > 2 else input
    if target.ndim == scores.ndim:  # a single sample may have a target of shape [1]
        target = target.squeeze(0)
    if weight is None and type(target) is Tensor and target.is_cpu and target.numel():
        lowest, highest = read_value_range(target)
        if not lowest <= ignore_index <= highest:  # every sample counts
            losses = upcast_reduced_float(_gather_target_scores(scores, target.long())).neg()
            return reduce_losses(losses, reduction).to(input.dtype)
    is_counted = target != ignore_index
    classes = target.where(is_counted, 0).long()
    if scores.shape[-1] == 0:  # only ignored samples are valid, and they need a class to gather
        _gather_target_scores(scores.new_empty(int(is_counted.sum()), 0), classes[is_counted])
        scores, weight = scores.sum(-1, keepdim=True), None
    target_scores = upcast_reduced_float(_gather_target_scores(scores, classes))
    if weight is None:
        weights, losses = is_counted, target_scores.neg().where(is_counted, 0)
    else:
        weights = upcast_reduced_float(weight.take(classes)) * is_counted
        losses = target_scores._mul_weight(-weights)
    total_weight = weights.sum() if reduction == "mean" else None
    return reduce_losses(losses, reduction, total_weight).to(input.dtype)


@functional_op(autocast="float32")
def _soft_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, label_smoothing: float
) -> Tensor:
    """Return the cross entropy for a `target` of class probabilities."""
    check_class_scores(input, weight)
    if not target.dtype.is_floating_point or ignore_index >= 0:
        raise RuntimeError(
            "a target with the shape of input requires a floating-point dtype and a negative ignore_index, "
            f"but got {target.dtype} and ignore_index={ignore_index}"
        )
    log_probabilities = _move_classes_last(input).log_softmax(-1)
    uniform_probability = label_smoothing / max(log_probabilities.shape[-1], 1)
    target_probabilities = _move_classes_last(target) * (1 - label_smoothing) + uniform_probability
    dtype = ctensor.promote_types(input.dtype, target.dtype)
    if weight is not None:
        target_probabilities, dtype = target_probabilities * weight, ctensor.promote_types(dtype, weight.dtype)
    losses = -log_probabilities._mul_weight(target_probabilities).sum(-1)
    if reduction == "mean" and input.numel() == 0:  # also without classes, as in PyTorch
        losses = losses + math.nan
    return reduce_losses(losses, reduction).to(dtype)


@functional_op(autocast="composite")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross entropy between the logits `input` and `target`, with the classes along dimension 1.

    `target` holds class indices, or class probabilities if it has the shape of `input`. `weight` has one value per
    class. Samples whose target is `ignore_index` do not contribute. `label_smoothing` is the fraction of each target
    that is distributed uniformly over the classes; a negative value means 0. `reduction` is "mean", "sum" or "none".

    Example:
        >>> logits, target = ctensor.zeros(2, 4), ctensor.tensor([0, 3])
        >>> round(ctensor.nn.functional.cross_entropy(logits, target).item(), 4)
        1.3863
    """
    if label_smoothing > 1:
        raise RuntimeError(f"label_smoothing must be at most 1, but got {label_smoothing}")
    if not label_smoothing > 0:
        label_smoothing = 0.0
    reduction = resolve_reduction(size_average, reduce, reduction)
    if target.ndim == input.ndim and target.shape == input.shape:
        return _soft_cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)
    if weight is not None and weight.requires_grad and ctensor.is_grad_enabled():
        raise RuntimeError("weight must not require grad when target holds class indices; detach() it")
    if input.numel() == 0:
        return nll_loss(input, target, weight, ignore_index=ignore_index, reduction=reduction)
    return compute_cross_entropy(input, target, weight, reduction, ignore_index, label_smoothing)


# Other distributions


def compute_kl_divergence(input: Tensor, target: Tensor, log_target: bool, reduction: str, divisor: int) -> Tensor:
    if not (input.dtype.is_floating_point and target.dtype.is_floating_point):
        raise RuntimeError(f"input and target must be floating-point, but got {input.dtype} and {target.dtype}")
    dtype, input, target = ctensor.result_type(input, target), upcast_reduced_float(input), upcast_reduced_float(target)
    if log_target:
        losses = freeze_operand(target)._sub_mul(freeze_operand(input), target.exp())
    else:
        losses = target.xlogy(target) - target * input
    loss = reduce_losses(losses, reduction)
    return round_to_dtype(loss if divisor == 1 else loss / divisor, dtype)


@functional_op(autocast="float32")
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Return the Kullback-Leibler terms `target * (log(target) - input)`, where `input` holds log-probabilities.

    With `log_target`, `target` holds log-probabilities too. `reduction="batchmean"` divides the sum by the size of
    dimension 0, which gives the mean divergence of the samples.
    """
    if reduction == "mean" and size_average is None and reduce is None:
        warnings.warn("reduction='mean' also divides by the support size; 'batchmean' does not", stacklevel=2)
    divisor = 1
    if reduction == "batchmean":
        reduction, divisor = "sum", input.size(0) if input.ndim else 1
    return compute_kl_divergence(input, target, log_target, resolve_reduction(size_average, reduce, reduction), divisor)


@functional_op(autocast="float32")
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the Poisson negative log-likelihood of `target`: `rate - target * log(rate)`.

    `input` is the logarithm of the rate, or unless `log_input` the rate, to which the logarithm adds `eps`. `full`
    adds Stirling's approximation of `log(target!)` where `target` exceeds 1.
    """
    dtype, input, target = ctensor.result_type(input, target), upcast_reduced_float(input), upcast_reduced_float(target)
    rate, log_rate = (input.exp(), input) if log_input else (input, (input + eps).log())
    losses = rate - target * log_rate
    if full:
        counts = target.to(losses.dtype).clamp_min(1)
        stirling = ((counts + 0.5) * counts.log()).sub_(counts).add_(_LOG_SQRT_2PI)
        losses = losses.add_(stirling.masked_fill(target <= 1, 0))
    return round_to_dtype(reduce_losses(losses, resolve_reduction(size_average, reduce, reduction)), dtype)


def _align_variance(input: Tensor, var: Tensor) -> Tensor:
    if var.shape == input.shape:
        return var
    if var.shape == input.shape[:-1]:
        return var.unsqueeze(-1)
    if var.ndim == input.ndim and [a for a, b in zip(var.shape, input.shape, strict=True) if a != b] == [1]:
        return var
    raise ValueError(
        f"var must have the shape of input, {list(input.shape)}, or that with one size of 1 or without the last size, "
        f"but got {list(var.shape)}"
    )


_CLAMP_VARIANCE_DERIVATIVE = Derivative("clone", "var", var=lambda grad: grad)


@functional_op(autocast={"cuda": "float32"})
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Return the negative log-likelihood of `target` under a normal distribution with mean `input` and variance `var`.

    A variance below `eps` is replaced by `eps`, which does not stop its gradient. `full` adds `log(2 * pi) / 2`.
    """
    dtype = ctensor.result_type(input, target)
    errors = subtract_unrounded(input, target, dtype)
    if isinstance(var, Tensor):
        dtype, variance = ctensor.promote_types(dtype, var.dtype), upcast_reduced_float(_align_variance(input, var))
    else:
        variance = errors.new_full((), var, dtype=ctensor.result_type(errors, 1.0), device="cpu")
    if variance.numel() and is_violated(~(minimum := variance.detach().min()).lt(0)):
        raise ValueError(f"var must be non-negative, but got {minimum.item()}")
    variance = _CLAMP_VARIANCE_DERIVATIVE.record(variance.detach().clamp_min(eps), variance)
    doubled_losses = (errors.square() / variance).add_(variance.log())
    if full:
        doubled_losses.add_(2 * _LOG_SQRT_2PI)
    return round_to_dtype(reduce_losses(doubled_losses, resolve_reduction(None, None, reduction)) * 0.5, dtype)
