"""Convolution layers and their transposes."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike, Shape
from ctensor.autograd.parameter import Parameter
from ctensor.nn import functional as F
from ctensor.nn import init
from ctensor.nn.modules._base import create_parameter
from ctensor.nn.modules.module import Module
from ctensor.nn.modules.utils import _ntuple, _reverse_repeat_tuple

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    """The parameters and attributes of every convolution layer."""

    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: str | tuple[int, ...],
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        if groups <= 0:
            raise ValueError(f"groups must be a positive integer, but got {groups}")
        for name, channel_count in (("in_channels", in_channels), ("out_channels", out_channels)):
            if channel_count % groups:
                raise ValueError(f"{name} must be divisible by groups={groups}, but got {channel_count}")
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"padding must be 'same', 'valid' or ints, but got {padding!r}")
        if padding == "same" and set(stride) != {1}:
            raise ValueError(f"stride must be 1 with padding='same', but got {stride}")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, but got {padding_mode!r}")
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, kernel_size
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.transposed, self.output_padding = transposed, output_padding
        self.groups, self.padding_mode = groups, padding_mode
        self._reversed_padding_repeated_twice = self._compute_explicit_padding()
        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.weight = create_parameter((first, second // groups, *kernel_size), device, dtype)
        self.register_parameter("bias", create_parameter((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def _compute_explicit_padding(self) -> Sequence[int]:
        """Return `padding` in the form that `nn.functional.pad` takes."""
        if not isinstance(self.padding, str):
            return _reverse_repeat_tuple(self.padding, 2)
        totals = [
            dilation * (size - 1) if self.padding == "same" else 0
            for dilation, size in zip(self.dilation, self.kernel_size, strict=False)
        ]
        return [size for total in reversed(totals) for size in (total // 2, total - total // 2)]

    def reset_parameters(self) -> None:
        """Initialize the weight and the bias uniformly in [-1 / sqrt(fan_in), 1 / sqrt(fan_in))."""
        values = self.weight if self.weight.is_contiguous() else self.weight.new_empty(self.weight.shape)
        init.kaiming_uniform_(values, a=math.sqrt(5))
        if values is not self.weight:  # so that a seed gives the same values in every memory format
            self.weight.detach().copy_(values)
        if self.bias is not None:
            fan_in = math.prod(self.weight.shape[1:])
            bound = 1 / math.sqrt(fan_in) if fan_in else 0
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        options = [
            ("kernel_size", self.kernel_size, True),
            ("stride", self.stride, True),
            ("padding", self.padding, any(self.padding)),
            ("dilation", self.dilation, set(self.dilation) != {1}),
            ("output_padding", self.output_padding, any(self.output_padding)),
            ("groups", self.groups, self.groups != 1),
            ("bias", False, self.bias is None),
            ("padding_mode", self.padding_mode, self.padding_mode != "zeros"),
        ]
        shown_options = (f"{name}={value}" for name, value, is_shown in options if is_shown)
        return ", ".join([str(self.in_channels), str(self.out_channels), *shown_options])


class _Conv(_ConvNd):
    _spatial_ndim: ClassVar[int]
    _convolve: ClassVar[Any]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Shape = 1,
        padding: str | Shape = 0,
        dilation: Shape = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        to_tuple = _ntuple(self._spatial_ndim)
        super().__init__(
            in_channels, out_channels, to_tuple(kernel_size), to_tuple(stride),
            padding if isinstance(padding, str) else to_tuple(padding), to_tuple(dilation), False, to_tuple(0), groups,
            bias, padding_mode, device, dtype,
        )  # fmt: skip

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            return self._convolve(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        padded_input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
        return self._convolve(padded_input, weight, bias, self.stride, 0, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Apply `nn.functional.conv1d` with a learned weight and bias. `Conv2d` describes the parameters."""

    _spatial_ndim, _convolve = 1, F.conv1d


class Conv2d(_Conv):
    """Apply `nn.functional.conv2d` with a learned weight and bias.

    `weight` has the shape `[out_channels, in_channels / groups, *kernel_size]`. `padding_mode` is "zeros", "reflect",
    "replicate" or "circular".

    Example:
        >>> layer = ctensor.nn.Conv2d(3, 8, 3, stride=2, padding=1)
        >>> tuple(layer(ctensor.ones(5, 3, 32, 32)).shape)
        (5, 8, 16, 16)
    """

    _spatial_ndim, _convolve = 2, F.conv2d


class Conv3d(_Conv):
    """Apply `nn.functional.conv3d` with a learned weight and bias. `Conv2d` describes the parameters."""

    _spatial_ndim, _convolve = 3, F.conv3d


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Any,
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """Return the `output_padding` that gives `output_size`, which is a whole shape or only its spatial sizes."""
        if output_size is None:
            return self.output_padding
        if len(output_size) not in (num_spatial_dims, input.ndim):
            raise ValueError(
                f"output_size must have {num_spatial_dims} or {input.ndim} elements, but got {list(output_size)}"
            )
        sizes, dims = list(output_size)[-num_spatial_dims:], range(-num_spatial_dims, 0)
        dilation = dilation or [1] * num_spatial_dims
        lows = [
            (input.shape[d] - 1) * stride[d] - 2 * padding[d] + dilation[d] * (kernel_size[d] - 1) + 1 for d in dims
        ]
        highs = [lows[d] + stride[d] - 1 for d in dims]
        if not all(lows[d] <= sizes[d] <= highs[d] for d in dims):
            raise ValueError(
                f"output_size must be from {lows} to {highs} for input of shape {list(input.shape)}, but got {sizes}"
            )
        return [sizes[d] - lows[d] for d in dims]


class _ConvTranspose(_ConvTransposeNd):
    _spatial_ndim: ClassVar[int]
    _convolve: ClassVar[Any]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Shape = 1,
        padding: Shape = 0,
        output_padding: Shape = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Shape = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        self._check_padding_mode(padding_mode)
        to_tuple = _ntuple(self._spatial_ndim)
        super().__init__(
            in_channels, out_channels, to_tuple(kernel_size), to_tuple(stride), to_tuple(padding), to_tuple(dilation),
            True, to_tuple(output_padding), groups, bias, padding_mode, device, dtype,
        )  # fmt: skip

    @staticmethod
    def _check_padding_mode(padding_mode: str) -> None:
        if padding_mode != "zeros":
            raise ValueError(f"padding_mode must be 'zeros' in a transposed convolution, but got {padding_mode!r}")

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        self._check_padding_mode(self.padding_mode)
        output_padding = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, self._spatial_ndim, self.dilation
        )
        return self._convolve(
            input, self.weight, self.bias, self.stride, self.padding, output_padding, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTranspose):
    """Apply `nn.functional.conv_transpose1d` with a learned weight and bias, as `ConvTranspose2d` does."""

    _spatial_ndim, _convolve = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """Apply `nn.functional.conv_transpose2d` with a learned weight and bias.

    `weight` has the shape `[in_channels, out_channels / groups, *kernel_size]`. With a stride, several sizes of the
    result are consistent with the input; `output_padding`, or `output_size` in the call, selects one.
    """

    _spatial_ndim, _convolve = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """Apply `nn.functional.conv_transpose3d` with a learned weight and bias, as `ConvTranspose2d` does."""

    _spatial_ndim, _convolve = 3, F.conv_transpose3d
