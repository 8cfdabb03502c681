"""Continuous relaxations of the one-hot categorical distribution, also called Gumbel-softmax."""

import math
from collections.abc import Sequence

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.categorical import _CategoricalVector
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import ExpTransform
from ctensor.distributions.utils import clamp_probs

__all__ = ["ExpRelaxedCategorical", "RelaxedOneHotCategorical"]


class ExpRelaxedCategorical(_CategoricalVector):
    """Create the distributions of the logarithms of `RelaxedOneHotCategorical` samples."""

    support, has_rsample = constraints.real_vector, True
    _shared_attributes = ("temperature",)

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        uniforms = self.logits.new_empty(self._extended_shape(sample_shape)).uniform_()
        return ((self.logits - clamp_probs(uniforms).log_().neg_().log_()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        (category_count,) = self.event_shape
        log_constant = math.lgamma(category_count) + (category_count - 1) * self.temperature.log()
        return (self.logits - value * self.temperature).log_softmax(-1).sum(-1) + log_constant


class RelaxedOneHotCategorical(TransformedDistribution):
    """Create distributions on the simplex that approach `OneHotCategorical` as `temperature` approaches 0."""

    arg_constraints = _CategoricalVector.arg_constraints
    support, has_rsample = constraints.simplex, True
    temperature, probs, logits = (forward_attribute(f"base_dist.{name}") for name in ("temperature", "probs", "logits"))

    def __init__(
        self,
        temperature: Tensor,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        logarithm = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(logarithm, ExpTransform(), validate_args)
