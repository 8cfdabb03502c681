"""The connectionist temporal classification loss."""

import itertools
import operator
from collections.abc import Sequence

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.loss import compute_ctc_losses
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor.nn.functional._common import functional_op
from ctensor.nn.functional._reduction import reduce_losses, resolve_reduction

__all__ = ["ctc_loss"]

Lengths = Tensor | Sequence[int]


def _read_lengths(name: str, lengths: Lengths, batch_size: int, limit: int) -> list[int]:
    if isinstance(lengths, Tensor) and lengths.dtype.kind not in "iu":
        raise RuntimeError(f"{name} must have an integer dtype, but got {lengths.dtype}")
    values = lengths.flatten().tolist() if isinstance(lengths, Tensor) else list(map(operator.index, lengths))
    if len(values) != batch_size:
        raise RuntimeError(f"{name} must have one value for each of the {batch_size} samples, but got {len(values)}")
    if min(values) < 0 or max(values) > limit:
        raise RuntimeError(f"{name} must be in [0, {limit}], but got {min(values) if min(values) < 0 else max(values)}")
    return values


@functional_op(autocast={"cpu": "float32"})
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return the negative log-likelihood of each target sequence, summed over its alignments with the frames.

    `log_probs` is a `log_softmax` of shape [T, N, C] or [T, C], and the gradient assumes so. `targets` is a padded
    [N, S] matrix, or the concatenated sequences. The lengths are read on the host. `reduction="mean"` first divides
    each loss by its target length. `zero_infinity` gives a zero loss and gradient to a target that has no alignment.
    """
    reduction = resolve_reduction(None, None, reduction)
    if log_probs.ndim not in (2, 3) or log_probs.numel() == 0:
        raise RuntimeError(
            f"log_probs must have a non-empty shape [T, N, C] or [T, C], but got {list(log_probs.shape)}"
        )
    # The kernels rely on the checks below, so these are views, which another thread cannot resize.
    frames = upcast_reduced_float(log_probs.view_as(log_probs) if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    targets = targets.detach()
    time_count, batch_size, class_count = frames.shape
    if not 0 <= operator.index(blank) < class_count:
        raise RuntimeError(f"blank must be in [0, {class_count}), but got {blank}")
    if targets.ndim != 1 and targets.shape[:-1] != (batch_size,):
        raise RuntimeError(f"targets must be 1-D or have shape [{batch_size}, S], but got {list(targets.shape)}")
    frame_counts = _read_lengths("input_lengths", input_lengths, batch_size, time_count)
    label_counts = _read_lengths("target_lengths", target_lengths, batch_size, label_limit := targets.size(-1))
    if targets.ndim == 1 and sum(label_counts) != label_limit:
        raise RuntimeError(
            f"target_lengths must sum to {label_limit}, the length of targets, but got {sum(label_counts)}"
        )
    offsets = [0, *itertools.accumulate(label_counts[:-1] if targets.ndim == 1 else [label_limit] * (batch_size - 1))]
    samples = ctensor.tensor([frame_counts, label_counts, offsets], device=frames.device).T.contiguous()
    labels, lengths = targets.to(frames.device, ctensor.int64), samples[:, 1]
    if targets.ndim == 2 and min(label_counts) < label_limit:  # the padding may have any value
        labels = labels.where(ctensor.arange(label_limit, device=frames.device) < lengths.unsqueeze(1), 0)
    losses = compute_ctc_losses(frames, labels, samples, max(label_counts), blank)
    if zero_infinity:
        losses = losses.masked_fill(losses.isposinf(), 0)
    if reduction == "mean":
        losses = losses / lengths.clamp_min(1)
    return reduce_losses(losses if log_probs.ndim == 3 else losses.squeeze(0), reduction).to(log_probs.dtype)
