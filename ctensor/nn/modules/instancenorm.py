"""Instance normalization layers."""

import warnings
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.nn import functional as F
from ctensor.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # Before PyTorch 0.4, state dicts had no versions, and running statistics were the default.
        if local_metadata.get("version") is None and not self.track_running_stats:
            keys = [key for key in (f"{prefix}running_mean", f"{prefix}running_var") if key in state_dict]
            for key in keys:
                del state_dict[key]
            if keys:
                error_msgs.append(
                    f"Unexpected running stats buffer(s) {keys} for {type(self).__name__} with "
                    "track_running_stats=False; remove these keys, or pass track_running_stats=True"
                )
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _get_no_batch_dim(self) -> int:
        """Return the dimension count of an unbatched input."""
        return self._input_ndims[0]

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        use_input_stats = self.training or not self.track_running_stats
        return F.instance_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, use_input_stats, self.momentum or 0.0,
            self.eps,
        )  # fmt: skip

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        channel_dim = input.ndim - self._get_no_batch_dim()
        if input.size(channel_dim) != self.num_features:
            message = f"input must have num_features={self.num_features} channels, but got shape {list(input.shape)}"
            if self.affine:
                raise ValueError(message)
            warnings.warn(f"{message}; num_features is unused because affine=False", stacklevel=2)
        if channel_dim == 0:
            return self._apply_instance_norm(input.unsqueeze(0)).squeeze(0)
        return self._apply_instance_norm(input)


class InstanceNorm1d(_InstanceNorm):
    """Standardize each channel of each sample, whose shape is [num_features, L].

    `affine` adds a trainable scale and shift. With `track_running_stats`, evaluation uses running statistics, in which
    each training batch has the weight `momentum`.
    """

    _input_ndims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Do what `InstanceNorm1d` does, for samples of shape [num_features, H, W]."""

    _input_ndims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Do what `InstanceNorm1d` does, for samples of shape [num_features, D, H, W]."""

    _input_ndims = (4, 5)
