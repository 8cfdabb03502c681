"""The half-normal distribution."""

import math

from ctensor.distributions._folded import FoldedDistribution
from ctensor.distributions.normal import Normal

__all__ = ["HalfNormal"]


class HalfNormal(FoldedDistribution):
    """Create the distributions of `abs(x)`, where x is normal with mean 0 and standard deviation `scale`."""

    _base_class = Normal
    mean = property(lambda self: math.sqrt(2 / math.pi) * self.scale)
    variance = property(lambda self: (1 - 2 / math.pi) * self.scale.square())
