"""Student's t-distribution."""

import math
from collections.abc import Sequence
from typing import Any

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.chi2 import Chi2
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.utils import broadcast_all

__all__ = ["StudentT"]


class StudentT(Distribution):
    """Create Student's t-distributions with `df` degrees of freedom, shifted by `loc` and scaled by `scale`."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support, has_rsample = constraints.real, True
    _batched_attributes = ("df", "loc", "scale")
    mean = property(lambda self: self.loc.masked_fill(self.df <= 1, math.nan))
    mode = forward_attribute("loc")

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with those that PyTorch's class needs to load them."""
        return self.__dict__ | {"_chi2": Chi2(self.df, False)}

    @property
    def variance(self) -> Tensor:
        is_finite = self.df > 2
        variance = self.scale.square() * self.df / (self.df - 2).where(is_finite, 1)
        return variance.where(is_finite, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.df.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + self.scale * (noise * (Chi2(self.df, False).rsample(sample_shape) / self.df).rsqrt())

    def _compute_log_normalizer(self) -> Tensor:
        half_df = self.df / 2
        return half_df.lgamma() - (half_df + 0.5).lgamma() + (math.pi * self.df).log() / 2 + self.scale.log()

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        distance = ((value - self.loc) / self.scale).square() / self.df
        return distance.log1p() * ((self.df + 1) / -2) - self._compute_log_normalizer()

    def entropy(self) -> Tensor:
        exponent = (self.df + 1) / 2
        return exponent * (exponent.digamma() - (self.df / 2).digamma()) + self._compute_log_normalizer()
