"""The Gumbel distribution."""

import math

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import AffineTransform, ExpTransform
from ctensor.distributions.uniform import Uniform
from ctensor.distributions.utils import broadcast_all, euler_constant

__all__ = ["Gumbel"]


class Gumbel(TransformedDistribution):
    """Create Gumbel distributions with mode `loc` and scale `scale`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    _batched_attributes = ("base_dist", "loc", "scale")
    mean = property(lambda self: self.loc + euler_constant * self.scale)
    mode = forward_attribute("loc")
    variance = property(lambda self: self.stddev.square())
    stddev = property(lambda self: self.scale * (math.pi / math.sqrt(6)))

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        limits, logarithm = ctensor.finfo(self.loc.dtype), ExpTransform().inv
        uniform = Uniform(ctensor.full_like(self.loc, limits.tiny), 1 - limits.eps, validate_args=False)
        transforms = [logarithm, AffineTransform(0, -1), logarithm, AffineTransform(self.loc, -self.scale)]
        super().__init__(uniform, transforms, validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        standardized = (value - self.loc) / self.scale
        return -(standardized + (-standardized).exp() + self.scale.log())

    def cdf(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return (-((self.loc - value) / self.scale).exp()).exp()

    def entropy(self) -> Tensor:
        return euler_constant + 1 + self.scale.log()
