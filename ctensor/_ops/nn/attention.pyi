# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, Self, final

from ctensor._core import Tensor

@final
class DropoutSeed:
    def __new__(cls, like: Tensor) -> Self: ...
    def compute_keep_mask(
        self, shape: tuple, query: Tensor, key: Tensor, value: Tensor, options: tuple, statistics: Tensor
    ) -> Tensor: ...

def check_attention_inputs(query: Tensor, key: Tensor, value: Tensor, mask: Any) -> None:
    """Raise unless the dtypes agree, and the last two dimensions of `query`, `key` and `value`."""

def compute_fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    keep_mask: Any,
    options: tuple,
    preserves_strides: builtins.bool,
    needs_statistics: builtins.bool,
    is_recomputed: builtins.bool = ...,
) -> Any:
    """Return the attention of tensors that are not empty, and the statistics that its gradients need, or None.

    `options` is `(is_causal, scale, keep_scale)`. `keep_mask` is None, a bool tensor or, on a GPU, a `DropoutSeed`.
    Even with `needs_statistics`, the CPU gives none if the gradients need a result with other roundings. The backward
    pass then obtains both with `is_recomputed`."""

def compute_fused_attention_grads(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    keep_mask: Any,
    options: tuple,
    result: Tensor,
    statistics: Tensor,
    needs_input_grad: tuple,
) -> Any:
    """Return the gradients of `query`, `key` and `value`, not yet summed to their shapes or rounded."""

def is_storage_modified(alias: Tensor) -> builtins.bool:
    """Return whether an in-place operation has written to the storage of `alias` since `make_unversioned_alias`."""

def make_unversioned_alias(result: Tensor) -> Tensor:
    """Return an alias of a new tensor that can be saved without making a later write to that tensor an error.

    The version counter of `result` is reset, so that `is_storage_modified` reports only later ones."""

def should_preserve_query_strides(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, enable_gqa: builtins.bool
) -> builtins.bool:
    """Return whether PyTorch orders the result's dimensions as the query's. Otherwise its result is contiguous.

    In the query's order, heads that were split from one dimension merge again without a copy."""
