"""Layers that normalize each sample by its own statistics."""

from collections.abc import Iterable, Sequence

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.nn import functional as F
from ctensor.nn.functional._norms import divide_by_local_response
from ctensor.nn.modules._base import AffineLayer, Layer

__all__ = ["CrossMapLRN2d", "GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


def _convert_to_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Iterable) else (shape,)


class LayerNorm(AffineLayer):
    """Standardize the input over its trailing `normalized_shape`, then apply a trainable scale and shift.

    `eps` is added to the variance. `elementwise_affine=False` omits the scale and shift, and `bias=False` the shift.
    """

    _repr_attributes = "eps elementwise_affine"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = _convert_to_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._register_affine_parameters(
            self.normalized_shape, device, dtype, weight=elementwise_affine, bias=elementwise_affine and bias
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}, bias={self.bias is not None}"


class RMSNorm(AffineLayer):
    """Divide the input by its root mean square over the trailing `normalized_shape`, then apply a trainable scale.

    `eps` is added to the mean square. `elementwise_affine=False` omits the scale.
    """

    _repr_attributes = "eps elementwise_affine"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = _convert_to_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._register_affine_parameters(self.normalized_shape, device, dtype, weight=elementwise_affine)

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}"


class GroupNorm(AffineLayer):
    """Standardize each of `num_groups` groups of a sample's channels, then apply a trainable scale and shift.

    The input has the shape `[N, num_channels, *]`. `eps` is added to the variance. `affine=False` omits the scale and
    shift, and `bias=False` the shift.
    """

    _repr_attributes = "eps affine"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_channels % num_groups:
            raise ValueError(f"num_channels must be divisible by num_groups={num_groups}, but got {num_channels}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._register_affine_parameters((num_channels,), device, dtype, weight=affine, bias=affine and bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {super().extra_repr()}, bias={self.bias is not None}"


class _LocalResponseLayer(Layer):
    _repr_attributes = "alpha beta k"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def extra_repr(self) -> str:
        return f"{self.size}, {super().extra_repr()}"


class LocalResponseNorm(_LocalResponseLayer):
    """Divide each element by `(k + alpha * m) ** beta`, where m is the mean square of `size` adjacent channels."""

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class CrossMapLRN2d(_LocalResponseLayer):
    """Do what `LocalResponseNorm` does for a batch of images.

    As in PyTorch, every window also includes channel 0, and an even `size` has a window of `size - 1` channels.
    """

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1) -> None:
        super().__init__(size, alpha, beta, k)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4:
            raise ValueError(f"input must have 4 dimensions, but got shape {list(input.shape)}")
        return divide_by_local_response(input, self.size, self.alpha, self.beta, self.k, is_cross_map=True)
