"""The continuous Bernoulli distribution."""

from collections.abc import Callable, Sequence

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import ProbabilityParameters
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.utils import clamp_probs, lazy_property

__all__ = ["ContinuousBernoulli"]


class ContinuousBernoulli(ProbabilityParameters, ExponentialFamily):
    """Create distributions on [0, 1] with density proportional to `exp(logits * x)`.

    Where `probs` is within `lims`, the closed forms cancel, and Taylor series in `logits` replace them.
    """

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support, has_rsample, _mean_carrier_measure = constraints.unit_interval, True, 0
    _shared_attributes = ("_lims",)
    _natural_params = property(lambda self: (self.logits,))

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._set_probabilities(probs, logits)
        self._lims = lims
        super().__init__(self._param.shape, validate_args=validate_args)
        if probs is not None:
            self.probs = self._param = clamp_probs(self._param)

    @lazy_property
    def probs(self) -> Tensor:
        return clamp_probs(self.logits.sigmoid())

    def _evaluate_piecewise(
        self, logits: Tensor, closed_form: Callable[[Tensor], Tensor], series: Callable[[Tensor], Tensor]
    ) -> Tensor:
        probs = logits.detach().sigmoid()
        is_central = (probs > self._lims[0]) & (probs <= self._lims[1])
        return series(logits.where(is_central, 0)).where(is_central, closed_form(logits.masked_fill(is_central, 1)))

    def _log_normalizer(self, logits: Tensor) -> Tensor:
        return self._evaluate_piecewise(
            logits,
            lambda t: t.relu() + (-(-t.abs()).expm1() / t.abs()).log(),
            lambda t: t / 2 + t * t / 24 - t**4 / 2880,
        )

    @property
    def mean(self) -> Tensor:
        return self._evaluate_piecewise(
            self.logits, lambda t: 0.5 + 0.5 / (t / 2).tanh() - 1 / t, lambda t: 0.5 + t / 12 - t**3 / 720
        )

    @property
    def variance(self) -> Tensor:
        return self._evaluate_piecewise(
            self.logits, lambda t: t**-2 - (2 * (t / 2).sinh()) ** -2, lambda t: 1 / 12 - t * t / 240 + t**4 / 6048
        )

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(self._param.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self.logits * value - self._log_normalizer(self.logits)

    def cdf(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        x = value.clamp(0, 1)
        return self._evaluate_piecewise(
            self.logits,
            lambda t: (t.relu() * (x - 1)).exp() * (-t.abs() * x).expm1() / (-t.abs()).expm1(),
            lambda t: x + t * x * (x - 1) * (0.5 + t * (2 * x - 1) / 12),
        )

    def icdf(self, value: Tensor) -> Tensor:
        return self._evaluate_piecewise(
            self.probs.logit(),  # clamped, so that expm1 is finite
            lambda t: (value * t.expm1()).log1p() / t,
            lambda t: value + t * value * (1 - value) * (0.5 + t * (1 - 2 * value) / 6),
        )

    def entropy(self) -> Tensor:
        return self._log_normalizer(self.logits) - self.logits * self.mean
