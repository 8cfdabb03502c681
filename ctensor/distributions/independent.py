"""A batch of independent distributions as one joint distribution."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.distribution import EMPTY_SHAPE, Distribution
from ctensor.distributions.utils import _sum_rightmost

__all__ = ["Independent"]

_Base = TypeVar("_Base", bound=Distribution)


class Independent(Distribution, Generic[_Base]):
    """Treat the last `reinterpreted_batch_ndims` batch dimensions of `base_distribution` as part of an event."""

    arg_constraints: Any = {}
    _batched_attributes, _shared_attributes = ("base_dist",), ("reinterpreted_batch_ndims",)
    mean, mode, variance = (forward_attribute(f"base_dist.{name}") for name in ("mean", "mode", "variance"))
    has_rsample = forward_attribute("base_dist.has_rsample")

    def __init__(
        self, base_distribution: _Base, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        shape = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(shape):
            raise ValueError(
                f"reinterpreted_batch_ndims must be in [0, {len(shape)}], the number of batch dimensions, "
                f"but got {reinterpreted_batch_ndims}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        batch_ndim = len(shape) - reinterpreted_batch_ndims
        super().__init__(shape[:batch_ndim], shape[batch_ndim:] + base_distribution.event_shape, validate_args)

    @property
    def has_enumerate_support(self) -> bool:
        return not self.reinterpreted_batch_ndims and self.base_dist.has_enumerate_support

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        support, ndim = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(support, ndim) if ndim else support

    def sample(self, sample_shape: Sequence[int] = EMPTY_SHAPE) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = EMPTY_SHAPE) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError(
                f"reinterpreted_batch_ndims must be 0 for enumeration, but got {self.reinterpreted_batch_ndims}"
            )
        return self.base_dist.enumerate_support(expand=expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"
