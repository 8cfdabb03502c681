"""The normal distribution."""

import math
from collections.abc import Sequence

import ctensor
from ctensor import Tensor, special
from ctensor.distributions._parameters import LocationScaleDistribution, forward_attribute
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.utils import LOG_SQRT_TAU

__all__ = ["Normal"]


class Normal(LocationScaleDistribution, ExponentialFamily):
    """Create normal distributions with mean `loc` and standard deviation `scale`.

    Example:
        >>> normal = ctensor.distributions.Normal(ctensor.zeros(2), 1.0)
        >>> normal.log_prob(normal.sample((3,))).shape
        ctensor.Size([3, 2])
    """

    _mean_carrier_measure = 0
    mean, stddev = forward_attribute("loc"), forward_attribute("scale")
    variance = property(lambda self: self.stddev.square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        loc = self.loc.detach()
        return ctensor.normal(loc.expand(self._extended_shape(sample_shape)), self.scale.detach())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.loc.new_empty(self._extended_shape(sample_shape)).normal_() * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standardize_value(value).square() * -0.5 - self.scale.log() - LOG_SQRT_TAU

    def cdf(self, value: Tensor) -> Tensor:
        return special.ndtr(self._standardize_value(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * special.ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (LOG_SQRT_TAU + 0.5)

    @property
    def _natural_params(self) -> tuple[Tensor, Tensor]:
        return self.loc / self.variance, -0.5 / self.variance

    def _log_normalizer(self, linear: Tensor, quadratic: Tensor) -> Tensor:
        return (-math.pi / quadratic).log() / 2 - linear.square() / (4 * quadratic)
