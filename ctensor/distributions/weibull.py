"""The Weibull distribution."""

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.exponential import Exponential
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import AffineTransform, PowerTransform
from ctensor.distributions.utils import broadcast_all, euler_constant

__all__ = ["Weibull"]


class Weibull(TransformedDistribution):
    """Create Weibull distributions with survival function `exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    _batched_attributes = ("base_dist", "scale", "concentration", "concentration_reciprocal")
    mean = property(lambda self: self._compute_moment(1))
    mode = property(lambda self: self.scale * (1 - self.concentration_reciprocal) ** self.concentration_reciprocal)
    variance = property(lambda self: self._compute_moment(2) - self.mean.square())

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        self.concentration_reciprocal = 1 / self.concentration
        transforms = [PowerTransform(self.concentration_reciprocal), AffineTransform(0, self.scale)]
        super().__init__(Exponential(ctensor.ones_like(self.scale), validate_args), transforms, validate_args)

    def _compute_moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    def entropy(self) -> Tensor:
        return 1 + (self.scale / self.concentration).log() + (1 - self.concentration_reciprocal) * euler_constant
