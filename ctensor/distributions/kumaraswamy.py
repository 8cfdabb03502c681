"""The Kumaraswamy distribution."""

import math

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import AffineTransform, PowerTransform
from ctensor.distributions.uniform import Uniform
from ctensor.distributions.utils import broadcast_all, compute_log_beta, euler_constant

__all__ = ["Kumaraswamy"]


class Kumaraswamy(TransformedDistribution):
    """Create distributions on [0, 1] with survival function `(1 - x ** concentration1) ** concentration0`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support, has_rsample = constraints.unit_interval, True
    _batched_attributes = ("base_dist", "concentration1", "concentration0")
    mean = property(lambda self: self._compute_moment(1))
    variance = property(lambda self: self._compute_moment(2) - self.mean.square())

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = a, b = broadcast_all(concentration1, concentration0)
        transforms = [PowerTransform(1 / b), AffineTransform(1.0, -1.0), PowerTransform(1 / a)]
        super().__init__(Uniform(ctensor.zeros_like(b), 1, validate_args), transforms, validate_args)

    def _compute_moment(self, order: int) -> Tensor:
        return self.concentration0 * compute_log_beta(1 + order / self.concentration1, self.concentration0).exp()

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + euler_constant) - (a * b).log()
