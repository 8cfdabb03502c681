"""The distribution of a function of a random variable."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions._transform_base import extend_event
from ctensor.distributions.distribution import EMPTY_SHAPE, Distribution
from ctensor.distributions.independent import Independent
from ctensor.distributions.transforms import ComposeTransform, Transform
from ctensor.distributions.utils import _sum_rightmost, check_min_ndim

__all__ = ["TransformedDistribution"]


class TransformedDistribution(Distribution):
    """Create the distribution of samples of `base_distribution` after `transforms`, one transform or a list of them."""

    arg_constraints: Any = {}
    _batched_attributes: ClassVar[tuple[str, ...]] = ("base_dist",)
    _shared_attributes = ("transforms",)
    has_rsample = forward_attribute("base_dist.has_rsample")

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not (isinstance(self.transforms, list) and all(isinstance(part, Transform) for part in self.transforms)):
            raise ValueError(f"transforms must be a Transform or a list of them, but got {transforms}")
        chain = self.transforms[0] if len(self.transforms) == 1 else ComposeTransform(self.transforms)
        domain_ndim, base_event_ndim = chain.domain.event_dim, len(base_distribution.event_shape)
        base_shape = base_distribution.batch_shape + base_distribution.event_shape
        check_min_ndim("a sample of base_distribution", base_shape, domain_ndim)
        shape = chain.forward_shape(base_shape)
        if (input_shape := chain.inverse_shape(shape)) != base_shape:  # the transforms' parameters broadcast
            base_distribution = base_distribution.expand(input_shape[: len(input_shape) - base_event_ndim])
        if domain_ndim > base_event_ndim:
            base_distribution = Independent(base_distribution, domain_ndim - base_event_ndim)
        self.base_dist: Any = base_distribution
        event_ndim = chain.codomain.event_dim + max(base_event_ndim - domain_ndim, 0)
        check_min_ndim("a transformed sample", shape, event_ndim)
        super().__init__(shape[: len(shape) - event_ndim], shape[len(shape) - event_ndim :], validate_args)

    def _get_support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        return extend_event(self.transforms[-1].codomain, len(self.event_shape))

    support: Any = constraints.dependent_property(_get_support, is_discrete=False)

    def _apply_transforms(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Sequence[int] = EMPTY_SHAPE) -> Tensor:
        with ctensor.no_grad():
            return self._apply_transforms(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = EMPTY_SHAPE) -> Tensor:
        return self._apply_transforms(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        event_ndim, log_determinants = len(self.event_shape), []
        for transform in reversed(self.transforms):
            output, value = value, transform.inv(value)
            independent_ndim = event_ndim - transform.codomain.event_dim
            log_determinants.append(_sum_rightmost(transform.log_abs_det_jacobian(value, output), independent_ndim))
            event_ndim = independent_ndim + transform.domain.event_dim
        result = _sum_rightmost(self.base_dist.log_prob(value), event_ndim - len(self.base_dist.event_shape))
        for log_determinant in log_determinants:
            result = result - log_determinant
        return result

    def _monotonize_cdf(self, value: Tensor) -> Tensor:
        """Return the probability `value`, or its complement where the transforms reverse the order of samples."""
        sign = math.prod(transform.sign for transform in self.transforms)
        return value if isinstance(sign, int) and sign == 1 else (1 - sign) / 2 + sign * value

    def cdf(self, value: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            value = transform.inv(value)
        if self._validate_args:
            self.base_dist._validate_sample(value)
        return self._monotonize_cdf(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._apply_transforms(self.base_dist.icdf(self._monotonize_cdf(value)))
