"""The Laplace distribution."""

import math
from collections.abc import Sequence

import ctensor
from ctensor import Tensor
from ctensor.distributions._parameters import LocationScaleDistribution, forward_attribute

__all__ = ["Laplace"]


class Laplace(LocationScaleDistribution):
    """Create Laplace distributions with mean `loc` and mean absolute deviation `scale`."""

    mean = forward_attribute("loc")
    variance = property(lambda self: 2 * self.scale.square())
    stddev = property(lambda self: math.sqrt(2) * self.scale)

    def _compute_quantile(self, signed_mass: Tensor) -> Tensor:
        """Return the point at which `2 * cdf - 1` equals `signed_mass`."""
        return self.loc - self.scale * (signed_mass.sign() * (-signed_mass.abs()).log1p())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape))
        return self._compute_quantile(noise.uniform_(ctensor.finfo(noise.dtype).eps - 1, 1))

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardize_value(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        standardized = self._standardize_value(value)
        tail = (standardized.where(standardized < 0, -standardized)).exp() / 2
        return tail.where(standardized < 0, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        return self._compute_quantile(2 * value - 1)

    def entropy(self) -> Tensor:
        return (2 * math.e * self.scale).log()
