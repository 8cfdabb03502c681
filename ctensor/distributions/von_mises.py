"""The von Mises distribution."""

import math
from collections.abc import Sequence

from ctensor import Tensor, special
from ctensor._ops.validation import is_violated
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.utils import broadcast_all, lazy_property

__all__ = ["VonMises"]


class VonMises(Distribution):
    """Create distributions of angles with density proportional to `exp(concentration * cos(x - loc))`."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    _batched_attributes = ("loc", "concentration")
    mean = mode = forward_attribute("loc")

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @lazy_property
    def variance(self) -> Tensor:
        """Return the circular variance."""
        return 1 - special.i1e(self.concentration) / special.i0e(self.concentration)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw angles in [-pi, pi) by Best and Fisher's rejection from a wrapped Cauchy distribution, in float64."""
        kappa, shape = self.concentration.detach().double(), self._extended_shape(sample_shape)
        envelope = (1 + (1 + 4 * kappa.square()).sqrt()) / (2 * kappa)
        angles = kappa.new_full(shape, math.nan)
        is_done = ~envelope.isfinite().expand(shape)  # no proposal would ever be accepted
        while is_violated(is_done):
            angle_noise, acceptance_noise, sign_noise = kappa.new_empty(3, *shape).uniform_()
            cosine = (math.pi * angle_noise).cos()
            proposal = (1 + envelope * cosine) / (envelope + cosine)
            gap = kappa * (envelope - proposal)
            is_accepted = acceptance_noise <= gap * (1 - gap).exp()
            angles = proposal.acos().copysign(sign_noise - 0.5).where(is_accepted, angles)
            is_done = is_done | is_accepted
        return ((angles + math.pi + self.loc.detach()) % math.tau - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        exponent = -2 * self.concentration * ((value - self.loc) / 2).sin().square()
        return exponent - (math.tau * special.i0e(self.concentration)).log()
