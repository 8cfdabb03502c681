"""The multinomial distribution."""

import math
from collections.abc import Sequence
from typing import Any

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.binomial import Binomial
from ctensor.distributions.categorical import _CategoricalVector
from ctensor.distributions.utils import broadcast_all

__all__ = ["Multinomial"]


class Multinomial(_CategoricalVector):
    """Create distributions of the count of each category in `total_count` draws, given `probs` or `logits`.

    `log_prob` takes the number of draws from its argument, which may be less than `total_count`.
    """

    _shared_attributes = ("total_count",)
    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"total_count must be one int for the whole batch, but got {total_count!r}")
        if total_count < 0:
            raise ValueError(f"total_count must be non-negative, but got {total_count}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with those that PyTorch's class needs to load them."""
        return self.__dict__ | {"_binomial": self._create_marginals()}

    def _create_marginals(self) -> Binomial:
        return Binomial(self.total_count, self.probs, validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = draws.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, draws, draws.new_ones(()).expand(draws.shape)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        logits, value = broadcast_all(self.logits, value)
        log_powers = value * logits.masked_fill(logits.isneginf() & (value == 0), 0)
        return (value.sum(-1) + 1).lgamma() + (log_powers - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        marginals = self._create_marginals()
        counts = marginals.enumerate_support(expand=False)
        mean_log_factorials = (marginals.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() + mean_log_factorials - math.lgamma(self.total_count + 1)
