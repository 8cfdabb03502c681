"""The encoder and decoder of the original transformer."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.backends import mha
from ctensor.nn import functional as F
from ctensor.nn import init
from ctensor.nn.functional._multi_head import make_additive_mask
from ctensor.nn.modules.activation import GELU, MultiheadAttention, ReLU
from ctensor.nn.modules.container import ModuleList
from ctensor.nn.modules.dropout import Dropout
from ctensor.nn.modules.linear import Linear
from ctensor.nn.modules.module import Module
from ctensor.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder", "TransformerEncoderLayer",
]  # fmt: skip

Activation = Callable[[Tensor], Tensor]
_MIN_GROUP_TOKENS = 256  # the row count from which a matrix product runs near its full speed


def _get_activation_fn(activation: str) -> Activation:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f'activation must be "relu", "gelu" or a callable, but got {activation!r}')
    return getattr(F, activation)


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList(copy.deepcopy(module) for _ in range(N))


def _generate_square_subsequent_mask(
    sz: int, device: DeviceLike | None = None, dtype: ctensor.dtype | None = None
) -> Tensor:
    """Return the additive causal mask of shape [sz, sz]: -inf above the diagonal, and 0 elsewhere."""
    return ctensor.full((sz, sz), -math.inf, dtype=dtype, device=device).triu_(1)


def _get_seq_len(src: Tensor, batch_first: bool) -> int:
    return src.size(1 if batch_first and src.ndim == 3 else 0)


def _detect_is_causal_mask(mask: Tensor | None, is_causal: bool | None = None, size: int | None = None) -> bool:
    """Return `is_causal`, or if that is None whether `mask` is the causal mask of `size`. Only a CPU mask is read."""
    if is_causal is not None or mask is None or not mask.is_cpu or mask.requires_grad:
        return bool(is_causal)
    length = mask.size(-1) if size is None else size
    return mask.shape == (length, length) and mask.equal(_generate_square_subsequent_mask(length, "cpu", mask.dtype))


class _TransformerLayer(Module):
    """A residual block for each attention in `_attention_names`, and then a feed-forward one."""

    _attention_names: ClassVar[tuple[str, ...]]
    _attribute_defaults: ClassVar = {"activation": F.relu, "norm_first": False}

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        options: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attention_names:
            setattr(self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **options))
        self.linear1 = Linear(d_model, dim_feedforward, **options)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **options)
        block_numbers = range(1, len(self._attention_names) + 2)
        for number in block_numbers:
            setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps, **options))
        for number in block_numbers:
            setattr(self, f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _get_activation_fn(activation) if isinstance(activation, str) else activation
        self._initialize_derived_attributes()

    def _initialize_derived_attributes(self) -> None:
        pass

    def _add_block(self, x: Tensor, norm: Module, block: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        return x + block(norm(x), *args, **kwargs) if self.norm_first else norm(x + block(x, *args, **kwargs))

    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout1(_call_attention(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _apply_feedforward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _call_attention(
    attention: Module, x: Tensor, memory: Tensor, mask: Tensor | None, padding_mask: Tensor | None, is_causal: bool
) -> Tensor:
    return attention(
        x, memory, memory, attn_mask=mask, key_padding_mask=padding_mask, need_weights=False, is_causal=is_causal
    )[0]


class TransformerEncoderLayer(_TransformerLayer):
    """Apply self-attention and a feed-forward network, each with dropout, a residual connection and a layer norm.

    The input has `d_model` features, split among `nhead` heads, and the network has `dim_feedforward` hidden units.
    `norm_first` normalizes each block's input instead of its sum. `MultiheadAttention` describes the shapes and masks.
    """

    _attention_names = ("self_attn",)

    def _initialize_derived_attributes(self) -> None:
        is_relu = self.activation is F.relu or isinstance(self.activation, ReLU)
        is_gelu = self.activation is F.gelu or isinstance(self.activation, GELU)
        self.activation_relu_or_gelu = 1 if is_relu else 2 if is_gelu else 0

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout2(self._apply_feedforward(x))

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        mask = make_additive_mask(src_mask, "src_mask", src.dtype)
        padding_mask = make_additive_mask(src_key_padding_mask, "src_key_padding_mask", src.dtype)
        x = self._add_block(src, self.norm1, self._sa_block, mask, padding_mask, is_causal=is_causal)
        return self._add_block(x, self.norm2, self._ff_block)


class TransformerDecoderLayer(_TransformerLayer):
    """Apply the blocks of `TransformerEncoderLayer`, with attention to the encoder's output, `memory`, between them."""

    _attention_names = ("self_attn", "multihead_attn")

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout2(_call_attention(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        return self.dropout3(self._apply_feedforward(x))

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = self._add_block(tgt, self.norm1, self._sa_block, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._add_block(
            x, self.norm2, self._mha_block, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return self._add_block(x, self.norm3, self._ff_block)


def _can_skip_padding(layer: Module) -> bool:
    """Return whether PyTorch runs `layer` on nested tensors, and so returns zeros for the padding."""
    return bool(
        isinstance(layer, TransformerEncoderLayer)
        and not layer.norm_first
        and layer.activation_relu_or_gelu
        and layer.norm1.eps == layer.norm2.eps
        and layer.self_attn.batch_first
        and layer.self_attn._qkv_same_embed_dim
        and layer.self_attn.in_proj_bias is not None
        and layer.self_attn.num_heads % 2 == 0
    )


def _group_by_length(lengths: list[int], min_token_count: float) -> Iterator[list[int]]:
    """Yield the indices of the nonempty sequences, in groups of similar length that each start with the longest."""
    group: list[int] = []
    for index in sorted(filter(lengths.__getitem__, range(len(lengths))), key=lengths.__getitem__, reverse=True):
        if group and len(group) * lengths[group[0]] >= min_token_count and lengths[index] < 0.9 * lengths[group[0]]:
            yield group
            group = []
        group.append(index)
    if group:
        yield group


class TransformerEncoder(Module):
    """Apply `num_layers` copies of `encoder_layer`, and then `norm`.

    With `enable_nested_tensor`, inference on batch-first sequences that are padded at the end skips the padding, and
    gives zeros for it before `norm`. The mask is always checked for that, whatever `mask_check` is.
    """

    _attribute_defaults: ClassVar = {"use_nested_tensor": False}

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(encoder_layer, num_layers), num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _can_skip_padding(encoder_layer)

    def _run_layers(self, x: Tensor, mask: Tensor | None, padding_mask: Tensor | None, is_causal: bool) -> Tensor:
        for layer in self.layers:
            x = layer(x, src_mask=mask, is_causal=is_causal, src_key_padding_mask=padding_mask)
        return x

    def _run_without_padding(self, src: Tensor, padding_mask: Tensor) -> Tensor | None:
        """Run the layers on groups of sequences, each sliced to its longest. Return None if PyTorch would not."""
        first_layer = self.layers[0]
        if (
            not (self.use_nested_tensor and mha.get_fastpath_enabled())
            or first_layer.training
            or src.is_meta
            or src.ndim != 3
            or src.shape[:2] != padding_mask.shape
            or ctensor.is_autocast_enabled()
            or (ctensor.is_grad_enabled() and any(x.requires_grad for x in (src, *first_layer.parameters())))
        ):
            return None
        is_padding = padding_mask != 0
        if (is_padding[:, :-1] > is_padding[:, 1:]).any():
            return None
        lengths, output = (~is_padding).sum(1).tolist(), ctensor.zeros_like(src)
        for group in _group_by_length(lengths, _MIN_GROUP_TOKENS if src.is_cpu else math.inf):
            index = ctensor.tensor(group, device=src.device), slice(lengths[group[0]])
            mask = make_additive_mask(is_padding[index], "src_key_padding_mask", src.dtype)
            output[index] = self._run_layers(src[index], None, mask, False).to(src.dtype)
        return output.masked_fill_(is_padding[..., None], 0)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        mask = make_additive_mask(mask, "mask", src.dtype)
        padding_mask = make_additive_mask(src_key_padding_mask, "src_key_padding_mask", src.dtype)
        output = self._run_without_padding(src, padding_mask) if mask is None and padding_mask is not None else None
        if output is None:
            length = _get_seq_len(src, self.layers[0].self_attn.batch_first)
            is_causal = _detect_is_causal_mask(mask, is_causal, length)
            output = self._run_layers(src, mask, padding_mask, is_causal)
        return output if self.norm is None else self.norm(output)


class TransformerDecoder(Module):
    """Apply `num_layers` copies of `decoder_layer`, and then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(decoder_layer, num_layers), num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        length = _get_seq_len(tgt, self.layers[0].self_attn.batch_first)
        tgt_is_causal = _detect_is_causal_mask(tgt_mask, tgt_is_causal, length)
        for layer in self.layers:
            tgt = layer(
                tgt,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=tgt_is_causal,
                memory_is_causal=memory_is_causal,
            )
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """Encode the sequence `src`, and decode `tgt` with attention to the result.

    `custom_encoder` and `custom_decoder` replace the default stacks. The other options are `TransformerEncoderLayer`'s.
    """

    generate_square_subsequent_mask = staticmethod(_generate_square_subsequent_mask)

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = F.relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        options = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first

        def create_stack(stack_class: Any, layer_class: Any, layer_count: int) -> Module:
            layer = layer_class(*options, bias, device, dtype)
            return stack_class(layer, layer_count, LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype))

        if custom_encoder is None:
            custom_encoder = create_stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = create_stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        batch_dim = 0 if self.batch_first else 1
        if not src.size(-1) == tgt.size(-1) == self.d_model or (
            src.ndim == 3 and src.size(batch_dim) != tgt.size(batch_dim)
        ):
            raise RuntimeError(
                f"src and tgt must have the same batch size and d_model={self.d_model} features, but got shapes "
                f"{list(src.shape)} and {list(tgt.shape)}"
            )
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal)
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
