"""The binomial distribution."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import ProbabilityParameters
from ctensor.nn.functional import logsigmoid

__all__ = ["Binomial"]


class Binomial(ProbabilityParameters):
    """Create distributions of the number of successes in `total_count` trials, given `probs` or `logits` of success."""

    arg_constraints = {
        "total_count": constraints.nonnegative_integer,
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    has_enumerate_support = True
    _batched_attributes = (*ProbabilityParameters._batched_attributes, "total_count")
    mean = property(lambda self: self.probs * self.total_count)
    mode = property(lambda self: (self.probs * (self.total_count + 1)).floor().clamp(max=self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self,
        total_count: Tensor | int = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_probabilities(probs, logits, total_count)
        super().__init__(self._param.shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return ctensor.binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        failure_count = self.total_count - value
        log_choices = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failure_count + 1).lgamma()
        return log_choices + value * logsigmoid(self.logits) + failure_count * logsigmoid(-self.logits)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(expand=False))
        return -(log_probs * log_probs.exp()).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        lowest, highest = (int(bound) for bound in self.total_count.aminmax())
        if lowest != highest:
            raise NotImplementedError(
                f"total_count must be uniform across the batch to enumerate the support, but got {lowest} and {highest}"
            )
        values = ctensor.arange(highest + 1, dtype=self._param.dtype, device=self._param.device)
        return self._broadcast_support(values, expand)
