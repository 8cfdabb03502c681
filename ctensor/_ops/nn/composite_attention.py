"""Attention from other operators, for empty tensors, higher derivatives and the gradient of a mask.

It takes float32 or float64 tensors, works on blocks of queries, and reads no value on the host. A weight of zero does
not cancel an infinity or a NaN in a matrix product, so under a mask those are replaced by zeros and restored afterward.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ctensor._core import Tensor
from ctensor._ops.creation.factories import empty_like
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._shape import broadcast_sizes

BLOCK_SCORES = 1 << 26
MIN_BLOCK_QUERIES, MAX_BLOCK_QUERIES = 64, 1024

Options = tuple[bool, float, float]  # is_causal, scale, and the factor of the weights that dropout keeps


class Block(NamedTuple):
    query_index: Any
    key_index: Any
    score_index: Any
    weights: Tensor  # before dropout; those of a fully masked query are arbitrary
    is_unmasked: Any  # whether each query attends to each key, or None without masking
    has_unmasked_key: Any


def _make_additive_mask(mask: Tensor | None, like: Tensor, key_count: int) -> Tensor | None:
    """Return `mask` in additive form, with a column for each key, and one row or a row for each query."""
    if mask is None:
        return None
    mask = upcast_reduced_float(mask) if mask.dtype.is_floating_point else like.new_zeros(()).where(mask, -math.inf)
    mask.expand(*like.shape[:-1], key_count)  # checks the shape
    return mask.expand(*mask.shape[:-1] or [1], key_count)


def _iterate_blocks(query: Tensor, key: Tensor, mask: Tensor | None, options: Options) -> Iterator[Block]:
    """Yield the blocks of `query`, which has the full batch shape. `mask` is additive."""
    (is_causal, scale, _), query_count, key_count = options, query.size(-2), key.size(-2)
    block_rows = (
        BLOCK_SCORES // max(math.prod(query.shape[:-2]) * key_count, 1) // MIN_BLOCK_QUERIES * MIN_BLOCK_QUERIES
    )
    block_rows = min(max(block_rows, MIN_BLOCK_QUERIES), MAX_BLOCK_QUERIES)
    for start in range(0, max(query_count, 1), block_rows):
        rows, keys = (
            slice(start, start + block_rows),
            slice(min(start + block_rows, query_count) if is_causal else None),
        )
        query_index, key_index = (..., rows, slice(None)), (..., keys, slice(None))
        scores = (query[query_index] * scale) @ key[key_index].mT
        block_mask = None if mask is None else mask[..., slice(None) if mask.size(-2) == 1 else rows, keys]
        is_unmasked = has_unmasked_key = None
        if is_causal:
            causal_mask = scores.new_full(scores.shape[-2:], -math.inf).triu_(start + 1)
            block_mask = causal_mask if block_mask is None else block_mask._add_mask(causal_mask)
        if block_mask is not None:
            is_unmasked = block_mask != -math.inf
            has_unmasked_key = is_unmasked.any(-1, True)
            scores._add_mask_(block_mask.where(has_unmasked_key, 0))
        weights = scores.softmax(-1)
        del scores
        yield Block(query_index, key_index, (..., rows, keys), weights, is_unmasked, has_unmasked_key)


def _apply_dropout(scores: Tensor, keep_mask: Tensor | None, block: Block, options: Options) -> Tensor:
    return scores if keep_mask is None else scores._dropout_mask(keep_mask[block.score_index], options[2])


def get_batch_shape(query: Tensor, key: Tensor, value: Tensor) -> tuple[int, ...]:
    return tuple(broadcast_sizes([query.shape[:-2], key.shape[:-2], value.shape[:-2]]))


def compute_composite_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    keep_mask: Tensor | None,
    options: Options,
    preserves_strides: bool,
) -> Tensor:
    """Return the attention. Grad mode must be disabled."""
    query = query.expand(*get_batch_shape(query, key, value), -1, -1)
    mask, is_causal, non_finite_keys = _make_additive_mask(mask, query, key.size(-2)), options[0], None
    if is_causal or (mask is not None and mask.size(-2) != 1):
        finite_value = value.nan_to_num(0, 0, 0)
        non_finite_part, value = value - finite_value, finite_value
        non_finite_keys = (non_finite_part.sum(-1, True) != 0).to(value.dtype)
        non_finite_columns = non_finite_part.sum(-2, True)
        del non_finite_part
    elif mask is not None:
        value = value.where(mask.mT != -math.inf, 0)
    result = empty_like(query) if preserves_strides else query.new_empty(*query.shape[:-1], value.size(-1))
    for block in _iterate_blocks(query, key, mask, options):
        rows = _apply_dropout(block.weights, keep_mask, block, options) @ value[block.key_index]
        if non_finite_keys is not None:
            has_non_finite_key = block.is_unmasked.to(value.dtype) @ non_finite_keys[block.key_index] != 0
            rows += non_finite_columns.where(has_non_finite_key, 0)
        result[block.query_index] = rows if mask is None else rows.where(block.has_unmasked_key, 0)
    return result


def compute_composite_attention_grads(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    keep_mask: Tensor | None,
    options: Options,
    result: Tensor,
    needs_mask_grad: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Return the differentiable gradients of `query`, `key`, `value` and `mask`, with the full batch shape."""
    (is_causal, scale, _), batch_shape = options, result.shape[:-2]
    query, finite_key, finite_value = (tensor.expand(*batch_shape, -1, -1) for tensor in (query, key, value))
    grad_query, grad_key, grad_value = (
        empty_like(query),
        empty_like(finite_key).zero_(),
        empty_like(finite_value).zero_(),
    )
    grad_mask = query.new_zeros(*query.shape[:-1], key.size(-2)) if needs_mask_grad else None
    mask, finite_query, finite_key, finite_value = _make_additive_mask(mask, query, key.size(-2)), query, key, value
    grad_dot_result = (grad * result).sum(-1, True)
    if is_causal or mask is not None:
        finite_query, finite_key, finite_value = (tensor.nan_to_num(0, 0, 0) for tensor in (query, key, value))
        is_used = grad.any(-1, True) | grad_dot_result.isfinite()  # the loss may ignore a non-finite result
        grad_dot_result = grad_dot_result.where(is_used, 0)
    for block in _iterate_blocks(query, key, mask, options):
        rows, keys, weights = block.query_index, block.key_index, block.weights
        if block.is_unmasked is not None:
            weights = weights.where(block.has_unmasked_key & is_used[rows], 0)
        grad_value[keys].add_(_apply_dropout(weights, keep_mask, block, options).mT @ grad[rows])
        grad_weights = _apply_dropout(grad[rows] @ finite_value[keys].mT, keep_mask, block, options)
        grad_scores = grad_weights._sub_mul_(grad_dot_result[rows], weights)
        grad_query[rows] = (grad_scores @ finite_key[keys]).mul_(scale)
        grad_key[keys].add_(grad_scores.mT @ finite_query[rows], alpha=scale)
        if grad_mask is not None:
            grad_mask[block.score_index] = grad_scores
    return grad_query, grad_key, grad_value, grad_mask
