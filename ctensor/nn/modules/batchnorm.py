"""Batch normalization layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.nn import functional as F
from ctensor.nn.modules._base import AffineLayer
from ctensor.nn.modules.module import Module

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(AffineLayer):
    """The parameters and running statistics of batch and instance normalization."""

    _repr_attributes = "eps momentum affine"
    _version = 2  # added num_batches_tracked
    _attribute_defaults: ClassVar = {"track_running_stats": True}
    _input_ndims: ClassVar[tuple[int, ...]] = ()
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        shape = tuple(num_features) if isinstance(num_features, Sequence) else (num_features,)
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            size, buffer_dtype = (shape, dtype) if name.startswith("running") else ((), ctensor.int64)
            fill = ctensor.ones if name == "running_var" else ctensor.zeros  # a subclass may not reset them
            self.register_buffer(name, fill(size, device=device, dtype=buffer_dtype) if track_running_stats else None)
        self._register_affine_parameters(shape, device, dtype, weight=affine, bias=affine and bias)

    def reset_running_stats(self) -> None:
        """Set the running mean to 0, the running variance to 1 and the batch count to 0."""
        for buffer, value in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if buffer is not None and self.track_running_stats:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        """Reset the running statistics, the weight and the bias."""
        self.reset_running_stats()
        super().reset_parameters()

    def _add_missing_attributes(self) -> None:
        super()._add_missing_attributes()
        if not hasattr(self, "num_batches_tracked"):
            batch_count = None if self.running_mean is None else self.running_mean.new_zeros((), dtype=ctensor.int64)
            self.register_buffer("num_batches_tracked", batch_count)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        if (local_metadata.get("version") or 1) < 2 and self.num_batches_tracked is not None:
            batch_count = ctensor.tensor(0) if self.num_batches_tracked.is_meta else self.num_batches_tracked
            state_dict.setdefault(f"{prefix}num_batches_tracked", batch_count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def _check_input_dim(self, input: Tensor) -> None:
        """Raise unless the layer accepts the dimension count of `input`."""
        if input.ndim not in self._input_ndims:
            if not self._input_ndims:
                raise NotImplementedError(f"{type(self).__name__} must override _check_input_dim")
            expected = " or ".join(map(str, self._input_ndims))
            raise ValueError(f"input must have {expected} dimensions, but got shape {list(input.shape)}")

    def extra_repr(self) -> str:
        suffix = f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        return f"{self.num_features}, {super().extra_repr()}, {suffix}"


class _BatchNorm(_NormBase):
    def _normalize_batch(self, *args: Any) -> Tensor:
        return F.batch_norm(*args)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch_count = self.num_batches_tracked if self.training and self.track_running_stats else None
        uses_running_stats = self.track_running_stats or not self.training
        running_stats = (self.running_mean, self.running_var) if uses_running_stats else (None, None)
        momentum = self.momentum
        if momentum is None:
            momentum = 0 if batch_count is None else 1 / (int(batch_count) + 1)
        output = self._normalize_batch(
            input,
            *running_stats,
            self.weight,
            self.bias,
            self.training or self.running_mean is None,
            momentum,
            self.eps,
        )
        if batch_count is not None:
            batch_count.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Standardize each channel by the batch's statistics in training, and by running statistics otherwise.

    The input has the shape [N, num_features] or [N, num_features, L]. `momentum` is the weight of each batch in the
    running statistics; with None, they are cumulative averages. `affine` adds a trainable scale and shift. With
    `track_running_stats=False`, the batch's statistics are always used.
    """

    _input_ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Do what `BatchNorm1d` does, for an input of shape [N, num_features, H, W]."""

    _input_ndims = (4,)


class BatchNorm3d(_BatchNorm):
    """Do what `BatchNorm1d` does, for an input of shape [N, num_features, D, H, W]."""

    _input_ndims = (5,)


class SyncBatchNorm(_BatchNorm):
    """Do what `BatchNorm1d` does, for an input of shape `[N, num_features, *]`, with the statistics of all ranks.

    In training, every rank of `process_group` must call it. Without a process group, it uses this process's batch.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _normalize_batch(self, *args: Any) -> Tensor:
        distributed = ctensor.distributed
        if self.training and distributed.is_initialized() and distributed.get_world_size(self.process_group) > 1:
            from ctensor.nn.parallel._sync_batch_norm import sync_batch_norm

            return sync_batch_norm(self.process_group, *args)
        return F.batch_norm(*args)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2 or input.size(1) == 0:
            raise ValueError(f"input must have at least 2 dimensions and 1 channel, but got shape {list(input.shape)}")

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Return `module` with each batch norm replaced by a `SyncBatchNorm` that shares its tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            options = module.eps, module.momentum, module.affine, module.track_running_stats
            result = SyncBatchNorm(module.num_features, *options, process_group)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked", "training", "qconfig"):
                if hasattr(module, name):
                    setattr(result, name, getattr(module, name))
        for name, child in module.named_children():
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result
