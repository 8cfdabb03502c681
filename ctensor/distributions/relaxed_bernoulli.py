"""Continuous relaxations of the Bernoulli distribution."""

from collections.abc import Sequence

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import ProbabilityParameters, forward_attribute
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import SigmoidTransform
from ctensor.distributions.utils import probs_to_logits
from ctensor.nn.functional import logsigmoid

__all__ = ["LogitRelaxedBernoulli", "RelaxedBernoulli"]


class LogitRelaxedBernoulli(ProbabilityParameters):
    """Create the distributions of the log-odds of `RelaxedBernoulli` samples, which are logistic."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.real
    _shared_attributes = ("temperature",)

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._set_probabilities(probs, logits)
        super().__init__(self._param.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniforms = self.probs.new_empty(self._extended_shape(sample_shape)).uniform_()
        return (probs_to_logits(uniforms, True) + probs_to_logits(self.probs, True)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        noise = value * self.temperature - self.logits
        return logsigmoid(noise) + logsigmoid(-noise) + self.temperature.log()


class RelaxedBernoulli(TransformedDistribution):
    """Create distributions on (0, 1) that approach `Bernoulli(probs, logits)` as `temperature` approaches 0."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support, has_rsample = constraints.unit_interval, True
    temperature, probs, logits = (forward_attribute(f"base_dist.{name}") for name in ("temperature", "probs", "logits"))

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        logistic = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(logistic, SigmoidTransform(), validate_args)
