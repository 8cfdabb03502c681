"""The beta distribution."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.dirichlet import Dirichlet
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.utils import broadcast_all, compute_log_beta

__all__ = ["Beta"]


class Beta(ExponentialFamily):
    """Create beta distributions with the shape parameters alpha = `concentration1` and beta = `concentration0`."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support, has_rsample = constraints.unit_interval, True
    _batched_attributes = ("_dirichlet",)
    concentration1 = property(lambda self: self._dirichlet.concentration[..., 0])
    concentration0 = property(lambda self: self._dirichlet.concentration[..., 1])
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.mean.prod(-1) / (self._dirichlet.concentration.sum(-1) + 1))
    _natural_params = property(lambda self: (self.concentration1, self.concentration0))
    _log_normalizer = staticmethod(compute_log_beta)

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._dirichlet = Dirichlet(ctensor.stack(broadcast_all(concentration1, concentration0), -1), False)
        super().__init__(self._dirichlet.batch_shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        a, b = self.concentration1, self.concentration0
        return (a - 1).xlogy(value) + (b - 1).xlogy(1 - value) - compute_log_beta(a, b)

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
