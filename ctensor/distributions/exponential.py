"""The exponential distribution."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.utils import broadcast_all

__all__ = ["Exponential"]


class Exponential(ExponentialFamily):
    """Create exponential distributions with mean `1 / rate`."""

    arg_constraints = {"rate": constraints.positive}
    support, has_rsample, _mean_carrier_measure = constraints.nonnegative, True, 0
    _batched_attributes = ("rate",)
    mean = stddev = property(lambda self: self.rate.reciprocal())
    mode = property(lambda self: ctensor.zeros_like(self.rate))
    variance = property(lambda self: self.rate.reciprocal().square())
    _natural_params = property(lambda self: (-self.rate,))

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self.rate.log() - value * self.rate

    def cdf(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-value).log1p() / -self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def _log_normalizer(self, negative_rate: Tensor) -> Tensor:
        return -(-negative_rate).log()
