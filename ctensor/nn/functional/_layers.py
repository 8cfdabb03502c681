"""Embeddings, one-hot encoding and padding."""

import warnings
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.embedding import lookup_rows, reduce_bags
from ctensor._ops.nn.padding import pad_with_autocast
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._ops.reduction.norm import vector_norm
from ctensor._ops.validation import check_floating_point
from ctensor._runtime.autograd_graph import Derivative
from ctensor.nn.functional._common import functional_op, register_functional

__all__ = ["embedding", "embedding_bag", "one_hot", "pad"]

BAG_MODES = ("sum", "mean", "max")  # in the order of BagMode
_RENORM_BLOCK_NUMEL = 1 << 20
_MIN_DEDUPLICATED_NUMEL = 1 << 15  # fewer elements are copied faster than their indices are sorted


def normalize_padding_idx(
    padding_idx: int | None, row_count: int, error_type: type[Exception] = AssertionError
) -> int | None:
    if padding_idx is not None and not -row_count <= padding_idx < row_count:
        raise error_type(f"padding_idx must be within num_embeddings={row_count}, but got {padding_idx}")
    return None if padding_idx is None else padding_idx % row_count


def _embedding_sparse_backward(
    grad: Tensor, weight_shape: Sequence[int], indices: Tensor, padding_index: int, scale_grad_by_freq: bool
) -> Tensor:
    if scale_grad_by_freq:
        raise RuntimeError("scale_grad_by_freq must be False for a sparse gradient, but got True")
    indices, values = indices.reshape(-1), grad.reshape(indices.numel(), weight_shape[1])
    if padding_index >= 0:
        (kept,) = (indices != padding_index).nonzero(as_tuple=True)
        indices, values = indices[kept], values[kept]
    else:
        values = values.clone()  # the sparse tensor shares its values, and an optimizer may modify them
    return ctensor.sparse_coo_tensor(indices[None], values, weight_shape)


_SPARSE_EMBEDDING_DERIVATIVE = Derivative(
    "embedding", "weight indices padding_index scale_grad_by_freq", weight=_embedding_sparse_backward
)


def _lookup_rows(input: Tensor, weight: Tensor, padding_index: int, scale_grad_by_freq: bool, sparse: bool) -> Tensor:
    if not (sparse and weight.requires_grad and ctensor.is_grad_enabled()):
        return lookup_rows(input, weight, padding_index, scale_grad_by_freq)
    rows = lookup_rows(input, weight.detach(), padding_index, False)
    indices = input.to(weight.device, ctensor.int64, copy=True)
    return _SPARSE_EMBEDDING_DERIVATIVE.record(rows, weight, indices, padding_index, scale_grad_by_freq)


def renormalize_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    """Rescale in place each row of `weight` at `indices` whose `norm_type`-norm exceeds `max_norm`."""
    weight, indices = weight.detach(), indices.reshape(-1)
    if weight.is_cpu and len(indices) * weight.size(1) > _MIN_DEDUPLICATED_NUMEL:
        indices = indices.unique()
    for block in indices.split(max(_RENORM_BLOCK_NUMEL // max(weight.size(1), 1), 1)):
        rows = upcast_reduced_float(weight.index_select(0, block))
        norms = vector_norm(rows, norm_type, 1, keepdim=True)
        exceeds_max_norm = norms > max_norm
        if not weight.is_cpu or exceeds_max_norm.any():
            weight[block.long()] = rows.mul_((max_norm / (norms + 1e-7)).where(exceeds_max_norm, 1))


@register_functional
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the rows of `weight` at the indices in `input`.

    The row `padding_idx` gets no gradient. `max_norm` first rescales, in `weight` itself, each selected row whose
    `norm_type`-norm exceeds it. `scale_grad_by_freq` divides a row's gradient by the number of its occurrences in
    `input`. With `sparse`, the gradient of `weight` is a sparse tensor of the selected rows.
    """
    if weight.ndim != 2:
        raise RuntimeError(f"weight must have 2 dimensions, but got shape {list(weight.shape)}")
    padding_index = normalize_padding_idx(padding_idx, len(weight))
    if max_norm is not None:
        renormalize_rows(weight, input, max_norm, norm_type)
    return _lookup_rows(input, weight, -1 if padding_index is None else padding_index, bool(scale_grad_by_freq), sparse)


def compute_bags(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: str,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
    returns_indices: bool,
) -> Any:
    """Check the arguments of `embedding_bag` for a 1-D `input`, and return the results of `reduce_bags`."""
    if (input.ndim, weight.ndim, offsets.ndim) != (1, 2, 1):
        shapes = [list(tensor.shape) for tensor in (input, weight, offsets)]
        raise ValueError(f"input, weight and offsets must have 1, 2 and 1 dimensions, but got shapes {shapes}")
    check_floating_point(weight, "weight")
    if offsets.dtype.kind not in "iu":
        raise RuntimeError(f"offsets must have an integer dtype, but got {offsets.dtype}")
    if mode not in BAG_MODES:
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', but got {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError(
            f"scale_grad_by_freq and sparse must be False with mode='max', but got {scale_grad_by_freq} and {sparse}"
        )
    if per_sample_weights is not None:
        if mode != "sum":
            raise NotImplementedError(f"mode must be 'sum' with per_sample_weights, but got {mode!r}")
        if per_sample_weights.dtype is not weight.dtype:
            raise RuntimeError(f"per_sample_weights must have dtype {weight.dtype}, but got {per_sample_weights.dtype}")
    padding_index: Any = -1 if padding_idx is None else normalize_padding_idx(padding_idx, len(weight), RuntimeError)
    if sparse and weight.requires_grad and ctensor.is_grad_enabled():
        # Reduce a table of the selected rows, to which a last row is added for the padding.
        rows = _lookup_rows(input, weight, padding_index, scale_grad_by_freq, True)
        weight, is_padding = pad(rows, (0, 0, 0, 1)), input == padding_index
        input = ctensor.arange(len(rows), device=input.device).masked_fill_(is_padding, len(rows))
        padding_index, scale_grad_by_freq = len(rows), False
    options = BAG_MODES.index(mode), padding_index, scale_grad_by_freq, include_last_offset, returns_indices
    return reduce_bags(input, weight, offsets, per_sample_weights, *options)


def flatten_sample_weights(per_sample_weights: Tensor | None, input: Tensor) -> Tensor | None:
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        shapes = f"{list(input.shape)}, but got {list(per_sample_weights.shape)}"
        raise ValueError(f"per_sample_weights must have the shape of input, {shapes}")
    return None if per_sample_weights is None else per_sample_weights.flatten()


@register_functional
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Return the "sum", "mean" or "max" of the rows of `weight` in each bag of indices, without storing those rows.

    The bags are the rows of a 2-D `input`, or the ranges of a 1-D one that start at `offsets`. With
    `include_last_offset`, the last offset is the end of the last bag. `per_sample_weights` scales each term of a sum.
    The index `padding_idx` is skipped, and an empty bag gives zeros. `embedding` describes the other options.

    Example:
        >>> weight, indices = ctensor.tensor([[1.0], [2.0], [4.0]]), ctensor.tensor([0, 1, 2])
        >>> ctensor.nn.functional.embedding_bag(indices, weight, ctensor.tensor([0, 2]), mode="sum").tolist()
        [[3.0], [4.0]]
    """
    if weight.dtype is ctensor.int64 and input.dtype.is_floating_point:
        warnings.warn("the order embedding_bag(weight, input) is deprecated; pass the indices first", stacklevel=2)
        input, weight = weight, input
    scales = flatten_sample_weights(per_sample_weights, input)
    if input.ndim != (2 if offsets is None else 1):
        raise ValueError(f"input must be 2-D without offsets or 1-D with them, but got shape {list(input.shape)}")
    if offsets is None:
        offsets = ctensor.arange(len(input), device=weight.device).mul_(input.size(1))
        input, include_last_offset = input.flatten(), False
    if max_norm is not None and weight.ndim == 2:
        renormalize_rows(weight, input, max_norm, norm_type)
    options = scale_grad_by_freq, mode, sparse, scales, include_last_offset, padding_idx
    return compute_bags(input, weight, offsets, *options, returns_indices=False)[0]


@register_functional
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Encode the class indices in `tensor` as one-hot int64 vectors along a new last dimension.

    `num_classes` is the size of that dimension. With -1, it is the largest index plus 1.
    """
    if tensor.dtype.kind not in "iu":
        raise RuntimeError(f"tensor must have an integer dtype, but got {tensor.dtype}")
    if num_classes == -1:
        num_classes = int(tensor.max()) + 1
    return tensor.new_zeros(*tensor.shape, num_classes, dtype=ctensor.int64).scatter_(-1, tensor[..., None], 1)


@functional_op(autocast={"cpu": "composite"})
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad the trailing dimensions of `input`.

    `pad` holds a (before, after) pair for the last dimension, then one for the dimension before it, and so on. A
    negative count crops. With `mode="constant"` the new elements are `value`, by default 0. With "reflect", "replicate"
    or "circular" they are copied from `input`.
    """
    return pad_with_autocast(input, pad, mode, value)
