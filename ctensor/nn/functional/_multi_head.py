"""Multi-head attention: the projections and masks around `scaled_dot_product_attention`."""

import math
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.nn.functional._attention import scaled_dot_product_attention
from ctensor.nn.functional._common import functional_op
from ctensor.nn.functional._dropout import dropout
from ctensor.nn.functional._linear import linear

__all__ = ["multi_head_attention_forward"]


def make_additive_mask(mask: Tensor | None, name: str, dtype: ctensor.dtype) -> Tensor | None:
    """Convert a bool mask, which is True where attention is forbidden, to 0 and -inf. Return any other as it is."""
    if mask is None or mask.dtype.is_floating_point:
        return mask
    if mask.dtype is not ctensor.bool:
        raise AssertionError(f"{name} must have a bool or floating-point dtype, but got {mask.dtype}")
    return mask.new_zeros(mask.shape, dtype=dtype).masked_fill_(mask, -math.inf)


# Programs that copy PyTorch's attention layers call the next two functions.


def _canonical_mask(
    mask: Tensor | None, mask_name: str, other_type: Any, other_name: str, target_type: ctensor.dtype,
    check_other: bool = True,
) -> Tensor | None:  # fmt: skip
    """Call `make_additive_mask`. The other arguments only select a deprecation warning in PyTorch."""
    return make_additive_mask(mask, mask_name, target_type)


def _none_or_dtype(input: Tensor | None) -> ctensor.dtype | None:
    return None if input is None else input.dtype


def _check_inputs(query: Tensor, key: Tensor, value: Tensor, embed_dim: int, head_count: int) -> None:
    if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
        raise AssertionError(
            f"query, key and value must all have 2 or all have 3 dimensions, but got {query.ndim}, {key.ndim} and "
            f"{value.ndim}"
        )
    if query.size(-1) != embed_dim:
        raise AssertionError(f"query.size(-1) must be embed_dim={embed_dim}, but got {query.size(-1)}")
    if head_count <= 0 or embed_dim % head_count:
        raise AssertionError(f"embed_dim must be divisible by num_heads={head_count}, but got {embed_dim}")
    if key.shape[:-1] != value.shape[:-1]:
        raise AssertionError(
            f"key and value must have the same length and batch size, but got shapes {list(key.shape)} and "
            f"{list(value.shape)}"
        )


def _apply_projection(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply `linear` to the rows of `input` in their order in memory, which avoids a copy."""
    if input.ndim == 3 and input.stride(0) < input.stride(1):
        return linear(input.transpose(0, 1), weight, bias).transpose(0, 1)
    return linear(input, weight, bias)


def _project_inputs(inputs: Sequence[Tensor], weights: Any, bias: Tensor | None) -> Sequence[Tensor]:
    """Project the query, key and value. Those that are one tensor take one product, if `weights` is packed."""
    query, key, value = inputs
    if not isinstance(weights, Tensor):
        return list(map(_apply_projection, inputs, weights, (None,) * 3 if bias is None else bias.chunk(3)))
    if query is key is value:
        return _apply_projection(query, weights, bias).chunk(3, -1)
    if key is not value:
        return _project_inputs(inputs, weights.chunk(3), bias)
    sizes = query.size(-1), 2 * query.size(-1)
    projections = map(
        _apply_projection, inputs[:2], weights.split(sizes), (None, None) if bias is None else bias.split(sizes)
    )
    return next(projections), *next(projections).chunk(2, -1)


def _merge_masks(
    attn_mask: Tensor | None, key_padding_mask: Tensor | None, shape: tuple[int, ...], is_batched: bool
) -> Tensor | None:
    """Return the sum of the additive masks, broadcastable to `shape`, which is [batch, heads, queries, keys]."""
    batch_size, head_count, query_count, key_count = shape
    if attn_mask is not None:
        shapes = [query_count, key_count], [batch_size * head_count, query_count, key_count]
        if list(attn_mask.shape) not in shapes:
            error_type = RuntimeError if attn_mask.ndim == 2 or (attn_mask.ndim == 3 and is_batched) else AssertionError
            raise error_type(f"attn_mask must have shape {shapes[0]} or {shapes[1]}, but got {list(attn_mask.shape)}")
        attn_mask = attn_mask if attn_mask.ndim == 2 else attn_mask.unflatten(0, shape[:2])
    if key_padding_mask is None:
        return attn_mask
    expected_shape = [batch_size, key_count] if is_batched else [key_count]
    if list(key_padding_mask.shape) != expected_shape:
        raise AssertionError(
            f"key_padding_mask must have shape {expected_shape}, but got {list(key_padding_mask.shape)}"
        )
    key_padding_mask = key_padding_mask.reshape(batch_size, 1, 1, key_count)
    return key_padding_mask if attn_mask is None else attn_mask + key_padding_mask


def _unflatten_static_heads(static: Tensor, name: str, query: Tensor) -> Tensor:
    batch_size, head_count, _, head_dim = query.shape
    if static.ndim != 3 or static.shape[::2] != (batch_size * head_count, head_dim):
        raise AssertionError(
            f"{name} must have shape [{batch_size * head_count}, length, {head_dim}], but got {list(static.shape)}"
        )
    return static.unflatten(0, (batch_size, head_count))


def compute_multi_head_attention(
    inputs: Sequence[Tensor],
    embed_dim: int,
    head_count: int,
    in_proj: tuple[Any, Tensor | None],
    out_proj: tuple[Tensor, Tensor | None],
    *,
    biases: tuple[Any, Any],
    add_zero_attn: bool,
    dropout_p: float,
    key_padding_mask: Tensor | None,
    attn_mask: Tensor | None,
    is_causal: bool,
    need_weights: bool,
    average_attn_weights: bool,
    batch_first: bool = False,
    stores_batch_first: bool = False,
    statics: tuple[Any, Any] = (None, None),
) -> tuple[Tensor, Tensor | None]:
    """Return the output, and the attention weights if `need_weights`.

    `inputs` is the query, key and value. `in_proj` and `out_proj` are a weight and a bias; the first weight is one
    packed tensor or three. `biases` and `statics` each hold one optional tensor for the key and one for the value.
    `stores_batch_first` selects the output's order in memory, whatever `batch_first` is.
    """
    _check_inputs(inputs[0], inputs[1], inputs[2], embed_dim, head_count)
    if is_causal and attn_mask is None:
        raise RuntimeError("is_causal only describes attn_mask, so attn_mask must be a causal mask, but got None")
    is_batched, dtype = inputs[0].ndim == 3, inputs[0].dtype
    order = (0, 2, 1, 3) if batch_first and is_batched else (1, 2, 0, 3)
    query, key, value = (
        (projection if is_batched else projection[:, None]).unflatten(2, (head_count, -1)).permute(order)
        for projection in _project_inputs(inputs, *in_proj)
    )
    if len(query) != len(key):
        raise RuntimeError(f"query and key must have the same batch size, but got {len(query)} and {len(key)}")
    if statics[0] is not None:
        key = _unflatten_static_heads(statics[0], "static_k", query)
    if statics[1] is not None:
        value = _unflatten_static_heads(statics[1], "static_v", query)

    is_causal = is_causal and key_padding_mask is None and not need_weights
    mask = _merge_masks(
        None if is_causal else make_additive_mask(attn_mask, "attn_mask", dtype),
        make_additive_mask(key_padding_mask, "key_padding_mask", dtype),
        (*query.shape[:3], key.size(2)),
        is_batched,
    )
    extra_rows = []
    if biases[0] is not None or biases[1] is not None:
        if any(bias is None for bias in biases) or any(static is not None for static in statics):
            raise AssertionError("bias_k and bias_v must be given together, and without static_k or static_v")
        extra_rows.append([bias.view(1, head_count, 1, -1).to(key.dtype) for bias in biases])
    if add_zero_attn:
        extra_rows.append([key.new_zeros(())] * 2)
    for rows in extra_rows:
        key, value = (
            ctensor.cat([tensor, row.expand(len(tensor), head_count, 1, tensor.size(3))], 2)
            for tensor, row in zip((key, value), rows, strict=True)
        )
        mask = None if mask is None else ctensor.cat([mask, mask.new_zeros(*mask.shape[:-1], 1)], -1)

    weights = None
    if need_weights:
        scores = (query * query.size(3) ** -0.5) @ key.mT
        weights = dropout((scores if mask is None else scores.add_(mask)).softmax(-1), dropout_p)
        attended = weights @ value
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        attended = scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal)
    attended = attended.transpose(1, 2) if stores_batch_first else attended.permute(2, 0, 1, 3)
    output = linear(attended.flatten(2), *out_proj)
    if not is_batched:
        return output.flatten(0, 1), None if weights is None else weights[0]
    return output if batch_first == stores_batch_first else output.transpose(0, 1), weights


@functional_op()
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Compute what `nn.MultiheadAttention` does, from its weights and on inputs of shape [length, batch, features].

    `static_k` and `static_v`, of shape [batch * num_heads, length, head_dim], replace the projected key and value.
    """
    weights = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else (in_proj_weight,)
    if any(weight is None for weight in weights):
        names = "q_proj_weight, k_proj_weight and v_proj_weight" if use_separate_proj_weight else "in_proj_weight"
        raise AssertionError(f"{names} must be given when use_separate_proj_weight={use_separate_proj_weight}")
    return compute_multi_head_attention(
        (query, key, value),
        embed_dim_to_check,
        num_heads,
        (weights if use_separate_proj_weight else in_proj_weight, in_proj_bias),
        (out_proj_weight, out_proj_bias),
        biases=(bias_k, bias_v),
        statics=(static_k, static_v),
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        key_padding_mask=key_padding_mask,
        attn_mask=attn_mask,
        is_causal=is_causal,
        need_weights=need_weights,
        average_attn_weights=average_attn_weights,
    )
