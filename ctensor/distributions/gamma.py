"""The gamma distribution."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor
from ctensor._ops.random.samplers import sample_standard_gamma
from ctensor.distributions import constraints
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.utils import broadcast_all

__all__ = ["Gamma"]


class Gamma(ExponentialFamily):
    """Create gamma distributions with shape parameter `concentration` and inverse scale `rate`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support, has_rsample, _mean_carrier_measure = constraints.nonnegative, True, 0
    _batched_attributes = ("concentration", "rate")
    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: (self.concentration - 1).clamp(min=0) / self.rate)
    variance = property(lambda self: self.concentration / self.rate.square())
    _natural_params = property(lambda self: (self.concentration - 1, -self.rate))

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        samples = sample_standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        samples.detach().clamp_min_(ctensor.finfo(samples.dtype).tiny)  # log_prob(0) may be infinite
        return samples

    def log_prob(self, value: Tensor) -> Tensor:
        shape, rate = self.concentration, self.rate
        value = ctensor.as_tensor(value, dtype=rate.dtype, device=rate.device)
        if self._validate_args:
            self._validate_sample(value)
        return (shape - 1).xlogy(value) - value * rate + (shape.xlogy(rate) - shape.lgamma())

    def cdf(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self.concentration.igamma(value * self.rate)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape.lgamma() - (shape - 1) * shape.digamma() + shape - self.rate.log()

    def _log_normalizer(self, exponent: Tensor, negative_rate: Tensor) -> Tensor:
        return (exponent + 1).lgamma() - (exponent + 1) * (-negative_rate).log()
