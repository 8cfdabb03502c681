"""The geometric distribution."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor, special
from ctensor._ops.validation import is_violated
from ctensor.distributions import constraints
from ctensor.distributions._parameters import ProbabilityParameters
from ctensor.nn.functional import binary_cross_entropy_with_logits

__all__ = ["Geometric"]


class Geometric(ProbabilityParameters):
    """Create distributions of the number of failures before the first success, given `probs` or `logits` of success."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.nonnegative_integer
    mean = property(lambda self: (1 - self.probs) / self.probs)
    mode = property(lambda self: ctensor.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_probabilities(probs, logits)
        super().__init__(self._param.shape, validate_args=validate_args)
        if self._validate_args and probs is not None and is_violated(self.probs > 0):
            raise ValueError(f"probs must be positive, but got {self.probs.min().item()}")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        probs = self.probs.detach()
        noise = probs.new_empty(self._extended_shape(sample_shape)).uniform_(ctensor.finfo(probs.dtype).tiny, 1)
        return noise.log_().div_((-probs).log1p()).floor_()

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return special.xlog1py(value, -self.probs) + self.probs.log()

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none") / self.probs
