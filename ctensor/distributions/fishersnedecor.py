"""The F-distribution."""

import math
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.gamma import Gamma
from ctensor.distributions.utils import broadcast_all, compute_log_beta

__all__ = ["FisherSnedecor"]


class FisherSnedecor(Distribution):
    """Create F-distributions with `df1` degrees of freedom in the numerator and `df2` in the denominator."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support, has_rsample = constraints.positive, True
    _batched_attributes = ("df1", "df2")
    mean = property(lambda self: self.df2 / (self.df2 - 2).where(self.df2 > 2, math.nan))
    mode = property(lambda self: ((1 - 2 / self.df1) / (1 + 2 / self.df2)).where(self.df1 > 2, math.nan))

    def __init__(self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = broadcast_all(df1, df2)
        super().__init__(self.df1.shape, validate_args=validate_args)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with those that PyTorch's class needs to load them."""
        return self.__dict__ | dict(zip(("_gamma1", "_gamma2"), self._create_gammas(), strict=True))

    def _create_gammas(self) -> list[Gamma]:
        return [Gamma(df / 2, df, False) for df in (self.df1, self.df2)]

    @property
    def variance(self) -> Tensor:
        return 2 * self.mean.square() * (1 + (self.df2 - 2) / self.df1) / (self.df2 - 4).where(self.df2 > 4, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        numerator, denominator = (gamma.rsample(sample_shape) for gamma in self._create_gammas())
        return (numerator / denominator).clamp(min=ctensor.finfo(numerator.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        a, b, odds = self.df1 / 2, self.df2 / 2, value * self.df1 / self.df2
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - compute_log_beta(a, b)
