"""The negative binomial distribution."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import ProbabilityParameters
from ctensor.distributions.gamma import Gamma
from ctensor.distributions.utils import lazy_property
from ctensor.nn.functional import logsigmoid

__all__ = ["NegativeBinomial"]


class NegativeBinomial(ProbabilityParameters):
    """Create distributions of the number of successes before `total_count` failures, given `probs` or `logits`."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    _batched_attributes = (*ProbabilityParameters._batched_attributes, "total_count")
    mean = property(lambda self: self.logits.exp() * self.total_count)
    mode = property(lambda self: (self.logits.exp() * (self.total_count - 1)).floor().clamp(min=0))
    variance = property(lambda self: self.mean * (1 + self.logits.exp()))

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_probabilities(probs, logits, total_count)
        super().__init__(self._param.shape, validate_args=validate_args)

    @lazy_property
    def _gamma(self) -> Gamma:
        """Return the distribution of the rate of the Poisson mixture that this distribution equals."""
        return Gamma(self.total_count, (-self.logits).exp(), validate_args=False)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ctensor.poisson(self._gamma.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        trial_count = self.total_count + value
        log_choices = trial_count.lgamma() - (value + 1.0).lgamma() - self.total_count.lgamma()
        log_sequence_prob = value * logsigmoid(self.logits) + self.total_count * logsigmoid(-self.logits)
        return log_choices.masked_fill(trial_count == 0, 0) + log_sequence_prob
