"""Scaled dot-product attention. The backward pass recomputes the weights instead of saving them."""

import math
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.attention import (
    DropoutSeed,
    check_attention_inputs,
    compute_fused_attention,
    compute_fused_attention_grads,
    is_storage_modified,
    make_unversioned_alias,
    should_preserve_query_strides,
)
from ctensor._ops.nn.composite_attention import (
    Options,
    compute_composite_attention,
    compute_composite_attention_grads,
    get_batch_shape,
)
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._runtime.autograd_graph import Derivative, is_grad_enabled
from ctensor.nn.functional._common import functional_op

__all__ = ["scaled_dot_product_attention"]


def _can_use_fused_kernel(query: Tensor, key: Tensor, value: Tensor, keep_mask: Tensor | DropoutSeed | None) -> bool:
    if keep_mask is not None and query.is_cuda and not isinstance(keep_mask, DropoutSeed):
        return False
    return query.numel() > 0 and key.numel() > 0 and value.numel() > 0


def _get_weights_shape(query: Tensor, key: Tensor, value: Tensor) -> tuple[int, ...]:
    return *get_batch_shape(query, key, value), query.size(-2), key.size(-2)


def _attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    keep_mask: Tensor | DropoutSeed | None,
    options: Options,
    saved_result: Tensor | None,
    statistics: Tensor | None,
    needs_input_grad: tuple[bool, ...],
) -> Any:
    """Return the gradients. The result is computed again if it was not saved, or if the caller has modified it."""
    result = None if saved_result is None or is_storage_modified(saved_result) else saved_result
    if _can_use_fused_kernel(query, key, value, keep_mask) and not (needs_input_grad[3] or is_grad_enabled()):
        inputs = query, key, value, mask, keep_mask, options
        if result is None or statistics is None:
            result, statistics = compute_fused_attention(*inputs, False, True, is_recomputed=True)
        return *compute_fused_attention_grads(grad, *inputs, result, statistics, needs_input_grad), None
    if isinstance(keep_mask, DropoutSeed):
        assert statistics is not None
        shape = _get_weights_shape(query, key, value)
        keep_mask = keep_mask.compute_keep_mask(shape, query, key, value, options, statistics)
    grad, query, key, value = map(upcast_reduced_float, (grad, query, key, value))
    mask = None if mask is None else upcast_reduced_float(mask)
    if result is None or result.dtype is not query.dtype or is_grad_enabled():
        result = _compute_attention(query, key, value, mask, keep_mask, options, False)
    grads = compute_composite_attention_grads(
        grad, query, key, value, mask, keep_mask, options, result, needs_input_grad[3]
    )
    return tuple(grad if is_needed else None for grad, is_needed in zip(grads, needs_input_grad, strict=True))


_DERIVATIVE = Derivative(
    "scaled_dot_product_attention",
    "query key value mask keep_mask options saved_result statistics",
    backward=_attention_backward,
    inputs="query key value mask",
    frozen="query key value mask",
)


def _compute_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    keep_mask: Tensor | DropoutSeed | None,
    options: Options,
    preserves_strides: bool,
) -> Tensor:
    """Return the attention of tensors whose batch dimensions broadcast, and record its gradient.

    The result of reduced-precision tensors may be float32.
    """
    needs_grad = is_grad_enabled() and (
        query.requires_grad or key.requires_grad or value.requires_grad or (mask is not None and mask.requires_grad)
    )
    if _can_use_fused_kernel(query, key, value, keep_mask):
        result, statistics = compute_fused_attention(
            query, key, value, mask, keep_mask, options, preserves_strides, needs_grad
        )
        saved_result = None if statistics is None else make_unversioned_alias(result)
    else:
        assert not isinstance(keep_mask, DropoutSeed)
        query, key, value = map(upcast_reduced_float, (query, key, value))
        with ctensor.no_grad():
            result = compute_composite_attention(query, key, value, mask, keep_mask, options, preserves_strides)
        saved_result, statistics = make_unversioned_alias(result), None
    if needs_grad:
        _DERIVATIVE.record(result, query, key, value, mask, keep_mask, options, saved_result, statistics)
    return result


def _group_heads(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Any:
    """Return views with two head dimensions, so that each key and value head broadcasts to its query heads."""
    head_count, group_count = query.size(-3), math.lcm(key.size(-3), value.size(-3))
    if group_count == 0 or head_count % group_count:
        raise RuntimeError(
            f"the key and value head counts must divide the {head_count} query heads, but got {key.size(-3)} and "
            f"{value.size(-3)}"
        )
    if not {key.size(-3), value.size(-3)} <= {1, group_count}:
        query, key, value = map(upcast_reduced_float, (query, key, value))  # so that the gradients are rounded once
        key, value = (tensor.repeat_interleave(group_count // tensor.size(-3), -3) for tensor in (key, value))
        mask = None if mask is None else upcast_reduced_float(mask)
    heads = group_count, head_count // group_count
    if mask is not None and mask.ndim >= 3:
        if mask.size(-3) not in (1, head_count):
            raise RuntimeError(f"attn_mask must have 1 or {head_count} heads, but got shape {list(mask.shape)}")
        mask = mask.unsqueeze(-3) if mask.size(-3) == 1 else mask.unflatten(-3, heads)
    return query.unflatten(-3, heads), key.unsqueeze(-3), value.unsqueeze(-3), mask


@functional_op(autocast="lower_precision")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + attn_mask) @ value`.

    The shapes are [..., L, E], [..., S, E] and [..., S, V], and `scale` defaults to 1 / sqrt(E). A bool `attn_mask` is
    True for the keys that a query attends to, and `is_causal` masks the keys after the query's position. A masked key
    or value has no effect, even if it is not finite, and a fully masked query gets zeros. `dropout_p` is the dropout
    probability of the attention weights. With `enable_gqa`, groups of query heads share a key and value head.
    """
    check_attention_inputs(query, key, value, attn_mask)
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"dropout_p must be in [0, 1], but got {dropout_p}")
    preserves_strides = not dropout_p and should_preserve_query_strides(query, key, value, attn_mask, enable_gqa)
    dtype, is_grouped = query.dtype, enable_gqa and not query.size(-3) == key.size(-3) == value.size(-3)
    if is_grouped:
        query, key, value, attn_mask = _group_heads(query, key, value, attn_mask)
    keep_mask: Tensor | DropoutSeed | None = None
    if dropout_p and query.is_cuda and _can_use_fused_kernel(query, key, value, None):
        keep_mask = DropoutSeed(query)
    elif dropout_p:
        keep_mask = query.new_zeros(_get_weights_shape(query, key, value), dtype=ctensor.bool)
        if dropout_p < 1:
            keep_mask.bernoulli_(1 - dropout_p)
    scale = 1 / math.sqrt(query.size(-1) or 1) if scale is None else scale
    options = bool(is_causal), scale, 1 / (1 - dropout_p) if dropout_p < 1 else 0
    result = _compute_attention(query, key, value, attn_mask, keep_mask, options, preserves_strides)
    result = result if result.dtype is dtype else result.to(dtype)
    return result.flatten(-4, -3) if is_grouped else result
