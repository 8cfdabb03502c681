"""The activation functions as layers, and multi-head attention, which PyTorch has in this module."""

import warnings
from typing import ClassVar

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.autograd.parameter import Parameter
from ctensor.nn import functional as F
from ctensor.nn import init
from ctensor.nn.functional._multi_head import compute_multi_head_attention
from ctensor.nn.modules._base import Layer, create_parameter
from ctensor.nn.modules.linear import NonDynamicallyQuantizableLinear
from ctensor.nn.modules.module import Module

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "MultiheadAttention", "PReLU", "RReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid",
    "Softmax", "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip


class _InPlaceActivation(Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), "inplace=True" if self.inplace else ""]))


class ReLU(_InPlaceActivation):
    """Apply max(input, 0), element-wise."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class Hardtanh(_InPlaceActivation):
    """Clamp the input to [min_val, max_val]."""

    _repr_attributes = "min_val max_val"

    def __init__(
        self,
        min_val: float = -1.0,
        max_val: float = 1.0,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        super().__init__(inplace)
        if min_value is not None or max_value is not None:
            warnings.warn("min_value and max_value are deprecated; use min_val and max_val", FutureWarning, 2)
        self.min_val = min_val if min_value is None else min_value
        self.max_val = max_val if max_value is None else max_value
        if self.max_val <= self.min_val:
            raise AssertionError(f"max_val must be greater than min_val={self.min_val}, but got {self.max_val}")

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """Clamp the input to [0, 6]."""

    _repr_attributes = ""
    _attribute_defaults: ClassVar = {"min_val": 0.0, "max_val": 6.0}

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class LeakyReLU(_InPlaceActivation):
    """Multiply the negative elements of the input by `negative_slope`."""

    _repr_attributes = "negative_slope"

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(Layer):
    """Multiply the negative elements by a trainable slope, initially `init`: one for all, or one per channel."""

    _repr_attributes = "num_parameters"
    _attribute_defaults: ClassVar = {"init": 0.25}

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = create_parameter((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class RReLU(_InPlaceActivation):
    """Multiply the negative elements by random slopes in [lower, upper), or in evaluation mode by their mean."""

    _repr_attributes = "lower upper"

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Threshold(_InPlaceActivation):
    """Replace the elements that are at most `threshold` with `value`."""

    _repr_attributes = "threshold value"

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class _ExponentialUnit(_InPlaceActivation):
    _repr_attributes = "alpha"

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha


class ELU(_ExponentialUnit):
    """Apply `alpha * (exp(input) - 1)` to the negative elements of the input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class CELU(_ExponentialUnit):
    """Apply `alpha * (exp(input / alpha) - 1)` to the negative elements of the input."""

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class SELU(_InPlaceActivation):
    """Apply `1.0507 * elu(input, 1.6733)`, which preserves zero mean and unit variance."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class Hardsigmoid(_InPlaceActivation):
    """Apply `input / 6 + 1 / 2`, clamped to [0, 1]."""

    extra_repr = Layer.extra_repr  # PyTorch omits `inplace`

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(_InPlaceActivation):
    """Apply `input * hardsigmoid(input)`."""

    extra_repr = Layer.extra_repr

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


class Mish(_InPlaceActivation):
    """Apply `input * tanh(softplus(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class GLU(Layer):
    """Split the input into halves `a` and `b` along `dim`, and return `a * sigmoid(b)`."""

    _repr_attributes = "dim"

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class SiLU(_InPlaceActivation):
    """Apply `input * sigmoid(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class GELU(Layer):
    """Multiply the input by its standard normal CDF. `approximate="tanh"` uses the tanh approximation."""

    _repr_attributes = "approximate"
    _attribute_defaults: ClassVar = {"approximate": "none"}

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class Softplus(Layer):
    """Apply `log(1 + exp(beta * input)) / beta`, or the identity where `beta * input` exceeds `threshold`."""

    _repr_attributes = "beta threshold"

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Tanh(Layer):
    """Apply the hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return Tensor.tanh(input)


class Sigmoid(Layer):
    """Apply `1 / (1 + exp(-input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return Tensor.sigmoid(input)


class LogSigmoid(Layer):
    """Apply `log(sigmoid(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Softsign(Layer):
    """Apply `input / (1 + abs(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class Tanhshrink(Layer):
    """Apply `input - tanh(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class _Shrink(Layer):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink):
    """Zero the elements whose magnitude is at most `lambd`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(_Shrink):
    """Reduce the magnitude of each element by `lambd`, to no less than zero."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class _SoftmaxBase(Layer):
    _repr_attributes = "dim"
    _attribute_defaults: ClassVar = {"dim": None}

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Softmax(_SoftmaxBase):
    """Apply `exp(input)`, normalized to sum to 1 along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(_SoftmaxBase):
    """Apply the logarithm of the softmax along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class Softmin(_SoftmaxBase):
    """Apply the softmax of `-input` along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, self.dim)


class Softmax2d(Layer):
    """Apply the softmax over the channels of an input of shape [N, C, H, W] or [C, H, W]."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"input must have 3 or 4 dimensions, but got shape {list(input.shape)}")
        return F.softmax(input, -3)


class MultiheadAttention(Module):
    """Project the query, key and value, attend with `num_heads` heads, and project the result.

    The inputs have the shape [length, batch, features], [batch, length, features] if `batch_first`, or [length,
    features]. The key has `kdim` features and the value `vdim`, by default `embed_dim`. `add_bias_kv` appends a
    trainable key and value to each sequence, and `add_zero_attn` one of zeros. `dropout` applies to the attention
    weights.

    Example:
        >>> x = ctensor.ones(5, 2, 8)
        >>> output, weights = ctensor.nn.MultiheadAttention(8, 2)(x, x, x)
        >>> tuple(output.shape), tuple(weights.shape)
        ((5, 2, 8), (2, 5, 5))
    """

    _attribute_defaults: ClassVar = {"_qkv_same_embed_dim": True, "batch_first": False}
    in_proj_weight: Parameter
    in_proj_bias: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"embed_dim and num_heads must be positive, but got {embed_dim} and {num_heads}")
        if embed_dim % num_heads:
            raise AssertionError(f"embed_dim must be divisible by num_heads={num_heads}, but got {embed_dim}")
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self._qkv_same_embed_dim = is_packed = self.kdim == self.vdim == embed_dim
        for name, shape, is_present in [
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_packed),
            ("q_proj_weight", (embed_dim, embed_dim), not is_packed),
            ("k_proj_weight", (embed_dim, self.kdim), not is_packed),
            ("v_proj_weight", (embed_dim, self.vdim), not is_packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
        ]:
            self.register_parameter(name, create_parameter(shape, device, dtype) if is_present else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self.bias_k, self.bias_v = (
            create_parameter((1, 1, embed_dim), device, dtype) if add_bias_kv else None for _ in range(2)
        )
        self._reset_parameters()

    def _get_separate_weights(self) -> tuple[Tensor, ...]:
        return self.q_proj_weight, self.k_proj_weight, self.v_proj_weight

    def _reset_parameters(self) -> None:
        for weight in [self.in_proj_weight] if self._qkv_same_embed_dim else self._get_separate_weights():
            init.xavier_uniform_(weight)
        for bias in (self.in_proj_bias, self.out_proj.bias):
            if bias is not None:
                init.constant_(bias, 0.0)
        for bias in (self.bias_k, self.bias_v):
            if bias is not None:
                init.xavier_normal_(bias)

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Tensor | None, int | None]:
        """Return the masks of self-attention on the batch-first `query` as one, and a code for its shape.

        The code is 1 for [batch, keys], if there is no `attn_mask`, and 2 for [batch, heads, queries, keys].
        """
        if attn_mask is None:
            return key_padding_mask, None if key_padding_mask is None else 1
        batch_size, length = query.shape[:2]
        mask = attn_mask.unflatten(0, (batch_size, -1)) if attn_mask.ndim == 3 else attn_mask
        mask = mask if key_padding_mask is None else mask + key_padding_mask[:, None, None]
        return mask.expand(batch_size, self.num_heads, length, length), 2

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output, and the attention weights if `need_weights`, averaged over the heads by default.

        `key_padding_mask` has the shape [batch, keys], and `attn_mask` [queries, keys] or [batch * num_heads, queries,
        keys]. A bool mask is True where attention is forbidden; a floating-point one is added to the scores.
        `is_causal` states that `attn_mask` is causal. `need_weights=False` is faster, and needs less memory.
        """
        weights = self.in_proj_weight if self._qkv_same_embed_dim else self._get_separate_weights()
        # PyTorch's order in memory, on which `view` and the random numbers of a later dropout depend.
        is_inference = not (self.training or (ctensor.is_grad_enabled() and self.out_proj.weight.requires_grad))
        return compute_multi_head_attention(
            (query, key, value),
            self.embed_dim,
            self.num_heads,
            (weights, self.in_proj_bias),
            (self.out_proj.weight, self.out_proj.bias),
            biases=(self.bias_k, self.bias_v),
            add_zero_attn=self.add_zero_attn,
            dropout_p=self.dropout if self.training else 0.0,
            key_padding_mask=key_padding_mask,
            attn_mask=attn_mask,
            is_causal=is_causal,
            need_weights=need_weights,
            average_attn_weights=average_attn_weights,
            batch_first=bool(self.batch_first),
            stores_batch_first=bool(self.batch_first and is_inference and query is key is value),
        )
