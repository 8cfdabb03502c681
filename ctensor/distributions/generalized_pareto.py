"""The generalized Pareto distribution."""

import math
from collections.abc import Callable, Sequence

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.utils import broadcast_all

__all__ = ["GeneralizedPareto"]


class GeneralizedPareto(Distribution):
    """Create distributions with survival function `(1 + concentration * (x - loc) / scale) ** (-1 / concentration)`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}
    has_rsample = True
    _batched_attributes = ("loc", "scale", "concentration")
    mode = forward_attribute("loc")

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        upper_bound = (self.loc - self.scale / self.concentration).where(self.concentration < 0, math.inf)
        return constraints.interval(self.loc, upper_bound)

    @property
    def mean(self) -> Tensor:
        is_defined = self.concentration < 1
        return (self.loc + self.scale / (1 - self.concentration.where(is_defined, 0))).where(is_defined, math.nan)

    @property
    def variance(self) -> Tensor:
        is_defined = self.concentration < 0.5
        shape = self.concentration.where(is_defined, 0)
        return ((self.scale / (1 - shape)).square() / (1 - 2 * shape)).where(is_defined, math.nan)

    def _apply_shape(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Return `function(concentration * x) / concentration`, or its limit x where the concentration is about 0."""
        is_zero = self.concentration.abs() <= 1e-8
        divisor = self.concentration.masked_fill(is_zero, 1)
        return x.where(is_zero, function(divisor * x.masked_fill(is_zero, 0)) / divisor)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self.loc.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_survival_function(self, value: Tensor) -> Tensor:
        """Return `log(1 - cdf(value))`."""
        if self._validate_args:
            self._validate_sample(value)
        return -self._apply_shape(ctensor.log1p, (value - self.loc) / self.scale)

    def log_prob(self, value: Tensor) -> Tensor:
        exponent = 1 + self.concentration
        return exponent * self.log_survival_function(value).masked_fill(exponent == 0, 0) - self.scale.log()

    def log_cdf(self, value: Tensor) -> Tensor:
        """Return `log(cdf(value))`."""
        return (-self.log_survival_function(value).exp()).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._apply_shape(ctensor.expm1, -(-value).log1p())

    def entropy(self) -> Tensor:
        return 1 + self.concentration + self.scale.log()
