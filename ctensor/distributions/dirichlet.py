"""The Dirichlet distribution."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor
from ctensor._ops.random.samplers import sample_dirichlet
from ctensor.distributions import constraints
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.utils import check_min_ndim

__all__ = ["Dirichlet"]


class Dirichlet(ExponentialFamily):
    """Create Dirichlet distributions over probability vectors, with one `concentration` for each component."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support, has_rsample = constraints.simplex, True
    _batched_attributes = ("concentration",)
    mean = property(lambda self: self.concentration / self.concentration.sum(-1, keepdim=True))
    _natural_params = property(lambda self: (self.concentration,))

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        check_min_ndim("concentration", concentration.shape, 1)
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mode(self) -> Tensor:
        """Return the mode. If every concentration is below 1, each vertex is a mode, and this is the first."""
        weights = (self.concentration - 1).clamp(min=0)
        is_first = ctensor.arange(weights.shape[-1], device=weights.device) == 0
        weights = weights + (is_first & (self.concentration < 1).all(-1, keepdim=True))
        return weights / weights.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, keepdim=True)
        return self.mean * ((total - self.concentration) / total) / (total + 1)

    def _compute_mean_log(self) -> Tensor:
        """Return the mean of the logarithm of each component."""
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return (self.concentration - 1).xlogy(value).sum(-1) - self._log_normalizer(self.concentration)

    def entropy(self) -> Tensor:
        return self._log_normalizer(self.concentration) - ((self.concentration - 1) * self._compute_mean_log()).sum(-1)

    def _log_normalizer(self, concentration: Tensor) -> Tensor:
        return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()
