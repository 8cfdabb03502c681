"""The cross entropy of a linear layer's logits, optionally without storing them all."""

import dataclasses
import math
import re

import ctensor
from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor.nn.functional._common import functional_op
from ctensor.nn.functional._linear import linear
from ctensor.nn.functional._losses import cross_entropy
from ctensor.nn.functional._reduction import reduce_losses, resolve_reduction

__all__ = ["linear_cross_entropy"]


@dataclasses.dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """Make `linear_cross_entropy` compute its logits for one chunk of samples at a time, and again for the gradient.

    A chunk has `batch_chunk_size` samples if that is given. Otherwise, with `chunking_method="aspect_ratio:k"`, its
    logits have about 1 / k of the input's size; "auto" means k = 2, and None a single chunk. The other fields have no
    effect, because sums always accumulate in at least float32 and the graph can always be retained.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: DType | None = None

    def __post_init__(self) -> None:
        if self.batch_chunk_size is not None and self.batch_chunk_size < 1:
            raise ValueError(f"batch_chunk_size must be positive or None, but got {self.batch_chunk_size}")
        if (method := self.chunking_method) is not None and not re.fullmatch(r"auto|aspect_ratio(:[1-9]\d*)?", method):
            raise ValueError(
                f"chunking_method must be 'auto', 'aspect_ratio', 'aspect_ratio:k' or None, but got {method!r}"
            )
        if (policy := self.acc_policy) not in ("auto", "accurate", "balanced", "compact"):
            raise ValueError(f"acc_policy must be 'auto', 'accurate', 'balanced' or 'compact', but got {policy!r}")


def _get_chunk_size(options: LinearCrossEntropyOptions, input: Tensor, class_count: int) -> int:
    if options.batch_chunk_size or options.chunking_method is None:
        return options.batch_chunk_size or len(input)
    divisor = 2 if options.chunking_method == "auto" else int(options.chunking_method.partition(":")[2] or 1)
    return math.ceil(input.numel() / (class_count * divisor))


@functional_op(autocast="composite")
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """Return `cross_entropy(linear(input, linear_weight, linear_bias), target)`.

    `input` has shape [N, F] or [F], and `linear_weight` has shape [C, ..., F] for logits of shape [N, C, ...].
    `options` bounds the memory of the logits, if `target` holds class indices.
    """
    if input.ndim not in (1, 2) or linear_weight.ndim < 2 or (input.ndim == 1 and linear_weight.ndim > 2):
        raise RuntimeError(
            "input and linear_weight must have shapes [N, F] and [C, ..., F], or [F] and [C, F], but got "
            f"{list(input.shape)} and {list(linear_weight.shape)}"
        )
    logit_shape = linear_weight.shape[:-1]
    if linear_bias is not None and linear_bias.shape != logit_shape:
        raise RuntimeError(f"linear_bias must have shape {list(logit_shape)}, but got {list(linear_bias.shape)}")
    has_probabilities = target.shape == (*input.shape[:-1], *logit_shape)
    if has_probabilities and ignore_index is not None:
        raise RuntimeError(f"ignore_index must be None if target holds probabilities, but got {ignore_index}")
    ignored_class = -100 if ignore_index is None else ignore_index
    matrix, bias = linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten()

    def compute_loss(samples: Tensor, targets: Tensor, reduction: str) -> Tensor:
        logits = linear(samples, matrix, bias).unflatten(-1, logit_shape)
        return cross_entropy(logits, targets, weight, None, ignored_class, None, reduction, label_smoothing)

    is_batch_of_indices = input.ndim == 2 and not has_probabilities and target.shape[:1] == input.shape[:1]
    if options is None or not is_batch_of_indices or not (input.numel() and matrix.numel()):
        return compute_loss(input, target, reduction)
    chunk_size = _get_chunk_size(options, input, len(matrix))
    losses = ctensor.cat(
        [
            ctensor.utils.checkpoint.checkpoint(compute_loss, *chunk, "none", use_reentrant=False)
            for chunk in zip(input.split(chunk_size), target.split(chunk_size), strict=True)
        ]
    )
    is_counted = target != ignored_class
    sample_weights = (
        is_counted if weight is None else upcast_reduced_float(weight)[target.long() * is_counted] * is_counted
    )
    reduction = resolve_reduction(None, None, reduction)
    return reduce_losses(upcast_reduced_float(losses), reduction, sample_weights.sum()).to(losses.dtype)
