"""The neural network operators of the top-level namespace, such as `ctensor.layer_norm`."""

from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._runtime.registry import op
from ctensor._typing import Shape
from ctensor.nn import functional
from ctensor.nn.functional._activations import apply_random_slopes
from ctensor.nn.functional._ctc import Lengths
from ctensor.nn.functional._dropout import check_probability, drop_slices
from ctensor.nn.functional._layers import BAG_MODES, compute_bags, flatten_sample_weights, renormalize_rows
from ctensor.nn.functional._losses import compute_kl_divergence
from ctensor.nn.functional._margin_losses import compute_norm_triplet_loss

_REDUCTIONS = ("none", "mean", "sum")  # the top-level losses take an index into this


def _register_alias(name: str, *, method: bool = False, out: bool = False) -> None:
    """Register a function of `nn.functional` that has the same parameters in the top-level namespace."""
    function = getattr(functional, name)
    op(method=method, out=out, autocast=function.autocast)(function.definition)


for _name in ("bilinear", "celu", "celu_", "pairwise_distance", "pdist", "selu", "selu_", "threshold_"):
    _register_alias(_name)
_register_alias("threshold", out=True)
_register_alias("hardshrink", method=True, out=True)
_register_alias("prelu", method=True)


@op(method=False, autocast={"cuda": "composite"})
def cosine_similarity(input: Tensor, other: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine similarity of `input` and `other` along `dim`, as `nn.functional.cosine_similarity` does."""
    return functional.cosine_similarity(input, other, dim, eps)


@op(method=False, autocast={"cuda": "composite"})
def layer_norm(
    input: Tensor, normalized_shape: Shape, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalize the trailing dimensions to zero mean and unit variance, as `nn.functional.layer_norm` does."""
    return functional.layer_norm(input, normalized_shape, weight, bias, eps)  # type: ignore[arg-type]


@op(method=False, autocast={"cuda": "composite"})
def rms_norm(input: Tensor, normalized_shape: Shape, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide the trailing dimensions by their root mean square, as `nn.functional.rms_norm` does."""
    return functional.rms_norm(input, normalized_shape, weight, eps)  # type: ignore[arg-type]


@op(method=False)
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    """Return `nn.functional.embedding(indices, weight)`. A negative `padding_idx` means none."""
    padding_index = None if padding_idx < 0 else padding_idx
    return functional.embedding(indices, weight, padding_index, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)


@op(method=False)
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Rescale in place each row of the matrix `input` at `indices` whose `norm_type`-norm exceeds `max_norm`."""
    if input.ndim != 2:
        raise RuntimeError(f"input must have 2 dimensions, but got shape {list(input.shape)}")
    if input.requires_grad and ctensor.is_grad_enabled():
        raise RuntimeError("input must not require grad, because the rescaling has no derivative; use no_grad()")
    renormalize_rows(input, indices, max_norm, norm_type)
    return input


@op(method=False)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return `nn.functional.embedding_bag`, the bag of each index, the size of each bag and the row of each maximum.

    `mode` is 0 (sum), 1 (mean) or 2 (max). Unless it is 2, the last result is empty. A skipped index has the bag -1.
    """
    if mode not in (0, 1, 2):
        raise ValueError(f"mode must be 0 for sum, 1 for mean or 2 for max, but got {mode!r}")
    scales = flatten_sample_weights(per_sample_weights, indices)
    options = scale_grad_by_freq, BAG_MODES[mode], sparse, scales, include_last_offset, padding_idx
    result, bag_ids, sizes, argmax = compute_bags(indices, weight, offsets, *options, returns_indices=True)
    # The gradient's kernels read the originals, so the caller must not be able to modify them.
    return result, bag_ids.clone(), sizes.clone(), sizes.new_empty(0) if argmax is None else argmax.clone()


def _register_random_functions(suffix: str, inplace: bool) -> None:
    """Register the random functions whose names end with `suffix`."""

    def rrelu(
        input: Tensor,
        lower: float = 1 / 8,
        upper: float = 1 / 3,
        training: bool = False,
        generator: ctensor.Generator | None = None,
    ) -> Tensor:
        return apply_random_slopes(input, lower, upper, training, inplace, generator)

    def dropout(input: Tensor, p: float, train: bool) -> Tensor:
        return functional.dropout(input, p, train, inplace)

    def feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
        return drop_slices(input, 2, p, train, inplace, is_alpha=False)

    def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
        return functional.alpha_dropout(input, p, train, inplace)

    def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
        return functional.feature_alpha_dropout(input, p, train, inplace)

    definitions: list[Any] = [rrelu, dropout, feature_dropout, alpha_dropout, feature_alpha_dropout]
    for definition in definitions:
        name = "dropout2d" if definition is feature_dropout else definition.__name__
        definition.__doc__ = f"Apply `nn.functional.{name}`{' in place' * inplace}."
        op(definition.__name__ + suffix, method=False)(definition)


_register_random_functions("", inplace=False)
_register_random_functions("_", inplace=True)


@op(method=False)
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """Return `dropout`, and the bool mask of the elements that it keeps. A `train` of None means True."""
    check_probability(p)
    mask = ctensor.ones_like(input, dtype=ctensor.bool)
    if train is not None and not train:
        return input.clone(), mask
    return input._dropout_mask(mask.bernoulli_(1 - p), 1 / (1 - p) if p < 1 else 0), mask


def _get_reduction_name(reduction: int) -> str:
    if reduction not in (0, 1, 2):
        raise ValueError(f"reduction must be 0 for none, 1 for mean or 2 for sum, but got {reduction!r}")
    return _REDUCTIONS[reduction]


@op(method=False, autocast="float32")
def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, pos_weight: Tensor | None = None, reduction: int = 1
) -> Tensor:
    """Return `nn.functional.binary_cross_entropy_with_logits`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return functional.binary_cross_entropy_with_logits(
        input, target, weight, reduction=_get_reduction_name(reduction), pos_weight=pos_weight
    )


@op(method=False, autocast="float32")
def kl_div(input: Tensor, target: Tensor, reduction: int = 1, *, log_target: bool = False) -> Tensor:
    """Return `nn.functional.kl_div`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return compute_kl_divergence(input, target, log_target, _get_reduction_name(reduction), 1)


@op(method=False, autocast="float32")
def poisson_nll_loss(input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int) -> Tensor:
    """Return `nn.functional.poisson_nll_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return functional.poisson_nll_loss(
        input, target, log_input, full, eps=eps, reduction=_get_reduction_name(reduction)
    )


@op(method=False, autocast="float32")
def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 1) -> Tensor:
    """Return `nn.functional.hinge_embedding_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return functional.hinge_embedding_loss(input, target, margin, reduction=_get_reduction_name(reduction))


@op(method=False, autocast="float32")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    """Return `nn.functional.cosine_embedding_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return functional.cosine_embedding_loss(input1, input2, target, margin, reduction=_get_reduction_name(reduction))


@op(method=False, autocast="float32")
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    """Return `nn.functional.margin_ranking_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return functional.margin_ranking_loss(input1, input2, target, margin, reduction=_get_reduction_name(reduction))


@op(method=False, autocast="float32")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 1,
) -> Tensor:
    """Return `nn.functional.triplet_margin_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return compute_norm_triplet_loss(anchor, positive, negative, margin, p, eps, swap, _get_reduction_name(reduction))


@op(method=False, autocast={"cpu": "float32"})
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    """Return `nn.functional.ctc_loss`. `reduction` is 0 (none), 1 (mean) or 2 (sum)."""
    return functional.ctc_loss(
        log_probs, targets, input_lengths, target_lengths, blank, _get_reduction_name(reduction), zero_infinity
    )
