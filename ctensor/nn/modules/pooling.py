"""Pooling layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ctensor._core import Tensor
from ctensor.nn import functional as F
from ctensor.nn.functional._pooling import Sizes
from ctensor.nn.modules._base import Layer
from ctensor.nn.modules.utils import _ntuple, _single

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "FractionalMaxPool2d", "FractionalMaxPool3d",
    "LPPool1d", "LPPool2d", "LPPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d",
    "MaxUnpool3d",
]  # fmt: skip


class _PoolingLayer(Layer):
    """A layer that calls the function of `nn.functional` whose name is `_function_name`."""

    _function_name: ClassVar[str]
    _spatial_ndim: ClassVar[int]


class _MaxPoolNd(_PoolingLayer):
    _repr_attributes = "kernel_size stride padding dilation ceil_mode"

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.return_indices, self.ceil_mode = padding, dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._function_name)(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class _MaxUnpoolNd(_PoolingLayer):
    _repr_attributes = "kernel_size stride padding"

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        sizes = kernel_size, kernel_size if stride is None else stride, padding
        self.kernel_size, self.stride, self.padding = map(_ntuple(self._spatial_ndim), sizes)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return getattr(F, self._function_name)(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _AvgPoolNd(_PoolingLayer):
    _repr_attributes = "kernel_size stride padding"
    _attribute_defaults: ClassVar = {"padding": 0, "ceil_mode": False, "count_include_pad": True}
    divisor_override: int | None = None

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        sizes = [kernel_size, kernel_size if stride is None else stride, padding]
        if self._spatial_ndim == 1:
            sizes = [_single(size) for size in sizes]
        self.kernel_size, self.stride, self.padding = sizes
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        return getattr(F, self._function_name)(
            input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad,
            self.divisor_override,
        )  # fmt: skip


class _FractionalMaxPoolNd(_PoolingLayer):
    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        expand = _ntuple(self._spatial_ndim)
        self.kernel_size, self.return_indices = expand(kernel_size), return_indices
        self.register_buffer("_random_samples", _random_samples)
        self.output_size = None if output_size is None else expand(output_size)
        self.output_ratio = None if output_ratio is None else expand(output_ratio)
        if min(self.kernel_size) <= 0:
            raise ValueError(f"kernel_size must be positive, but got {kernel_size}")
        if (output_size is None) == (output_ratio is None):
            raise ValueError(
                f"exactly one of output_size and output_ratio must be given, but got {output_size} and {output_ratio}"
            )
        if not all(0 < ratio < 1 for ratio in self.output_ratio or ()):
            raise ValueError(f"output_ratio must be between 0 and 1, but got {output_ratio}")

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._function_name)(
            input, self.kernel_size, self.output_size, self.output_ratio, self.return_indices, self._random_samples
        )


class _LPPoolNd(_PoolingLayer):
    _repr_attributes = "norm_type kernel_size stride ceil_mode"

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return getattr(F, self._function_name)(
            input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode
        )


class _AdaptiveMaxPoolNd(_PoolingLayer):
    _repr_attributes = "output_size"

    def __init__(self, output_size: int | Sequence[int | None], return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._function_name)(input, self.output_size, self.return_indices)


class _AdaptiveAvgPoolNd(_PoolingLayer):
    _repr_attributes = "output_size"

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return getattr(F, self._function_name)(input, self.output_size)


class MaxPool1d(_MaxPoolNd):
    """Take the maximum of each window of a sequence, as `nn.functional.max_pool1d` does."""

    _function_name, _spatial_ndim = "max_pool1d", 1


class MaxPool2d(_MaxPoolNd):
    """Take the maximum of each window of an image, as `nn.functional.max_pool2d` does."""

    _function_name, _spatial_ndim = "max_pool2d", 2


class MaxPool3d(_MaxPoolNd):
    """Take the maximum of each window of a volume, as `nn.functional.max_pool3d` does."""

    _function_name, _spatial_ndim = "max_pool3d", 3


class MaxUnpool1d(_MaxUnpoolNd):
    """Put pooled maxima back at their indices in a sequence, as `nn.functional.max_unpool1d` does."""

    _function_name, _spatial_ndim = "max_unpool1d", 1


class MaxUnpool2d(_MaxUnpoolNd):
    """Put pooled maxima back at their indices in an image, as `nn.functional.max_unpool2d` does."""

    _function_name, _spatial_ndim = "max_unpool2d", 2


class MaxUnpool3d(_MaxUnpoolNd):
    """Put pooled maxima back at their indices in a volume, as `nn.functional.max_unpool3d` does."""

    _function_name, _spatial_ndim = "max_unpool3d", 3


class AvgPool1d(_AvgPoolNd):
    """Take the mean of each window of a sequence, as `nn.functional.avg_pool1d` does."""

    _function_name, _spatial_ndim = "avg_pool1d", 1


class AvgPool2d(_AvgPoolNd):
    """Take the mean of each window of an image, as `nn.functional.avg_pool2d` does."""

    _function_name, _spatial_ndim = "avg_pool2d", 2


class AvgPool3d(_AvgPoolNd):
    """Take the mean of each window of a volume, as `nn.functional.avg_pool3d` does."""

    _function_name, _spatial_ndim = "avg_pool3d", 3


class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Take the maxima of randomly spaced windows of an image, as `nn.functional.fractional_max_pool2d` does."""

    _function_name, _spatial_ndim = "fractional_max_pool2d", 2


class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """Take the maxima of randomly spaced windows of a volume, as `nn.functional.fractional_max_pool3d` does."""

    _function_name, _spatial_ndim = "fractional_max_pool3d", 3


class LPPool1d(_LPPoolNd):
    """Take the p-norm of each window of a sequence, as `nn.functional.lp_pool1d` does."""

    _function_name, _spatial_ndim = "lp_pool1d", 1


class LPPool2d(_LPPoolNd):
    """Take the p-norm of each window of an image, as `nn.functional.lp_pool2d` does."""

    _function_name, _spatial_ndim = "lp_pool2d", 2


class LPPool3d(_LPPoolNd):
    """Take the p-norm of each window of a volume, as `nn.functional.lp_pool3d` does."""

    _function_name, _spatial_ndim = "lp_pool3d", 3


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """Take the maxima of `output_size` windows of a sequence, as `nn.functional.adaptive_max_pool1d` does."""

    _function_name, _spatial_ndim = "adaptive_max_pool1d", 1


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """Take the maxima of `output_size` windows of an image, as `nn.functional.adaptive_max_pool2d` does."""

    _function_name, _spatial_ndim = "adaptive_max_pool2d", 2


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """Take the maxima of `output_size` windows of a volume, as `nn.functional.adaptive_max_pool3d` does."""

    _function_name, _spatial_ndim = "adaptive_max_pool3d", 3


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Take the means of `output_size` windows of a sequence, as `nn.functional.adaptive_avg_pool1d` does."""

    _function_name, _spatial_ndim = "adaptive_avg_pool1d", 1


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Take the means of `output_size` windows of an image, as `nn.functional.adaptive_avg_pool2d` does."""

    _function_name, _spatial_ndim = "adaptive_avg_pool2d", 2


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Take the means of `output_size` windows of a volume, as `nn.functional.adaptive_avg_pool3d` does."""

    _function_name, _spatial_ndim = "adaptive_avg_pool3d", 3
