"""Linear layers."""

import math
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.autograd.parameter import Parameter
from ctensor.nn import functional as F
from ctensor.nn import init
from ctensor.nn.modules._base import create_parameter
from ctensor.nn.modules.module import Module

__all__ = ["Bilinear", "Identity", "Linear"]


class Identity(Module):
    """Return the input unchanged. The constructor ignores its arguments, so that it can replace any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Module):
    """Apply `input @ weight.T + bias` to the last dimension of the input.

    `weight` has the shape [out_features, in_features]. With `bias=False`, the layer has no bias.

    Example:
        >>> layer = ctensor.nn.Linear(3, 2)
        >>> tuple(layer(ctensor.ones(5, 3)).shape)
        (5, 2)
    """

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = create_parameter((out_features, in_features), device, dtype)
        self.register_parameter("bias", create_parameter((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize the weight and the bias uniformly in [-1 / sqrt(in_features), 1 / sqrt(in_features))."""
        init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(self.in_features) if self.in_features else 0
            init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """A `Linear` under the class name that PyTorch gives to the output projection of `MultiheadAttention`."""


class Bilinear(Module):
    """Apply `input1 @ weight[o] @ input2 + bias[o]` for each output feature `o`, along the last dimensions."""

    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.weight = create_parameter((out_features, in1_features, in2_features), device, dtype)
        self.register_parameter("bias", create_parameter((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize the weight and the bias uniformly in [-1 / sqrt(in1_features), 1 / sqrt(in1_features))."""
        if self.in1_features <= 0:
            raise ValueError(f"in1_features must be positive, but got {self.in1_features}")
        bound = 1 / math.sqrt(self.in1_features)
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        inputs = f"in1_features={self.in1_features}, in2_features={self.in2_features}"
        return f"{inputs}, out_features={self.out_features}, bias={self.bias is not None}"
