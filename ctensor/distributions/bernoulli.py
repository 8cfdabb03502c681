"""The Bernoulli distribution."""

import math
from collections.abc import Sequence

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import ProbabilityParameters, forward_attribute
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.utils import broadcast_all
from ctensor.nn.functional import binary_cross_entropy_with_logits, logsigmoid

__all__ = ["Bernoulli"]


class Bernoulli(ProbabilityParameters, ExponentialFamily):
    """Create distributions over 0 and 1, given the probability of 1 as `probs` or its log-odds as `logits`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support, has_enumerate_support, _mean_carrier_measure = constraints.boolean, True, 0
    mean = forward_attribute("probs")
    mode = property(lambda self: (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan))
    variance = property(lambda self: (1 - self.probs) * self.probs)
    _natural_params = property(lambda self: (self.probs.logit(),))

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_probabilities(probs, logits)
        super().__init__(self._param.shape, validate_args=validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        logits, value = broadcast_all(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._broadcast_support(self._param.new_tensor([0, 1]), expand)

    def _log_normalizer(self, logits: Tensor) -> Tensor:
        return -logsigmoid(-logits)
