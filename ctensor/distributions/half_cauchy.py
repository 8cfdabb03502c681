"""The half-Cauchy distribution."""

import math

from ctensor.distributions._folded import FoldedDistribution
from ctensor.distributions.cauchy import Cauchy

__all__ = ["HalfCauchy"]


class HalfCauchy(FoldedDistribution):
    """Create the distributions of `abs(x)`, where x is Cauchy with median 0 and half-width `scale`."""

    _base_class = Cauchy
    mean = variance = property(lambda self: self.scale.new_full(self.batch_shape, math.inf))
