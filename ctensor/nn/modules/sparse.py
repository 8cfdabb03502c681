"""Embedding layers."""

from typing import Any, ClassVar, Self

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.autograd.parameter import Parameter
from ctensor.nn import functional as F
from ctensor.nn import init
from ctensor.nn.functional._layers import normalize_padding_idx
from ctensor.nn.modules._base import create_parameter
from ctensor.nn.modules.module import Module

__all__ = ["Embedding", "EmbeddingBag"]


def _get_table_shape(embeddings: Tensor) -> tuple[int, int]:
    if embeddings.ndim != 2:
        raise AssertionError(f"embeddings must have 2 dimensions, but got shape {list(embeddings.shape)}")
    return embeddings.size(0), embeddings.size(1)


class _EmbeddingTable(Module):
    """The weight and the options that `Embedding` and `EmbeddingBag` share."""

    _REPR_DEFAULTS: ClassVar[dict[str, Any]]  # the options that the repr shows, if they have another value

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if _weight is not None and _weight.shape != shape:
            raise AssertionError(f"_weight must have shape {list(shape)}, but got {list(_weight.shape)}")
        self.padding_idx = normalize_padding_idx(padding_idx, num_embeddings)
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = Parameter(create_parameter(shape, device, dtype) if _weight is None else _weight, not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize the weight from the standard normal distribution, and zero the row `padding_idx`."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def extra_repr(self) -> str:
        options = [
            f"{name}={getattr(self, name)!r}"
            for name, default in self._REPR_DEFAULTS.items()
            if getattr(self, name) != default
        ]
        return ", ".join([str(self.num_embeddings), str(self.embedding_dim), *options])


class Embedding(_EmbeddingTable):
    """Look up rows of a trainable [num_embeddings, embedding_dim] matrix by index.

    The row `padding_idx` is initialized to zeros and gets no gradient. `nn.functional.embedding` describes the other
    options.
    """

    _REPR_DEFAULTS: ClassVar = {
        "padding_idx": None, "max_norm": None, "norm_type": 2, "scale_grad_by_freq": False, "sparse": False,
    }  # fmt: skip
    _attribute_defaults: ClassVar = {"sparse": False}

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any) -> Self:
        """Create a layer whose weight shares the memory of `embeddings`, and is not trained if `freeze` is True.

        The other arguments are the constructor's, starting with `padding_idx`.
        """
        kwargs.update(_weight=embeddings, _freeze=freeze)
        return cls(*_get_table_shape(embeddings), *args, **kwargs)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )


class EmbeddingBag(_EmbeddingTable):
    """Reduce bags of rows of a trainable [num_embeddings, embedding_dim] matrix. See `nn.functional.embedding_bag`."""

    _REPR_DEFAULTS: ClassVar = {
        "max_norm": None, "norm_type": 2, "scale_grad_by_freq": False, "mode": None, "padding_idx": None,
    }  # fmt: skip
    _attribute_defaults: ClassVar = {"include_last_offset": False, "padding_idx": None}

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Create a layer whose weight shares the memory of `embeddings`, and is not trained if `freeze` is True."""
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, embeddings, include_last_offset, padding_idx
        row_count, row_length = _get_table_shape(embeddings)
        layer = cls(row_count, row_length, *options)
        layer.weight.requires_grad_(not freeze)
        return layer

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input, self.weight, offsets, *options, per_sample_weights, self.include_last_offset, self.padding_idx
        )
