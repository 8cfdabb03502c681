"""The base class of the distributions of an absolute value."""

import math
from typing import Any, ClassVar

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import AbsTransform


class FoldedDistribution(TransformedDistribution):
    """Hold the distribution of `abs(x)`, where x has the distribution `_base_class(0, scale)`, which is symmetric."""

    arg_constraints = {"scale": constraints.positive}
    support, has_rsample = constraints.nonnegative, True
    _base_class: ClassVar[Any]
    scale = forward_attribute("base_dist.scale")
    mode = property(lambda self: ctensor.zeros_like(self.scale))

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(self._base_class(0, scale, validate_args=False), AbsTransform(), validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        value = value if isinstance(value, Tensor) else self.scale.new_tensor(value)
        return (self.base_dist.log_prob(value) + math.log(2)).where(value >= 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self.base_dist.cdf(value) * 2 - 1

    def icdf(self, prob: Tensor) -> Tensor:
        return self.base_dist.icdf(0.5 + prob / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)
