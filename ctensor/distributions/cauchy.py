"""The Cauchy distribution."""

import math
from collections.abc import Sequence

from ctensor import Tensor
from ctensor.distributions._parameters import LocationScaleDistribution

__all__ = ["Cauchy"]


class Cauchy(LocationScaleDistribution):
    """Create Cauchy distributions with median `loc` and half-width `scale`."""

    mean = property(lambda self: self.loc.new_full(self.batch_shape, math.nan))
    variance = property(lambda self: self.loc.new_full(self.batch_shape, math.inf))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.loc.new_empty(self._extended_shape(sample_shape)).cauchy_() * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardize_value(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return 0.5 + self._standardize_value(value).atan() / math.pi

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * ((value - 0.5) * math.pi).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()
