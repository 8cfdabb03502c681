"""Mixtures of distributions of one class."""

from collections.abc import Sequence
from typing import Any, Self

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.categorical import Categorical
from ctensor.distributions.distribution import EMPTY_SHAPE, Distribution

__all__ = ["MixtureSameFamily"]


class MixtureSameFamily(Distribution):
    """Create mixtures of the last batch dimension of `component_distribution`, weighted by a Categorical."""

    arg_constraints: Any = {}
    _batched_attributes, _shared_attributes = ("_component_distribution",), ("_num_component", "_event_ndims")
    mixture_distribution = forward_attribute("_mixture_distribution")
    component_distribution = forward_attribute("_component_distribution")
    mean = property(lambda self: self._average_components(self.component_distribution.mean))

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not (isinstance(mixture_distribution, Categorical) and isinstance(component_distribution, Distribution)):
            raise ValueError(
                "mixture_distribution must be a Categorical and component_distribution a Distribution, but got "
                f"{type(mixture_distribution).__name__} and {type(component_distribution).__name__}"
            )
        weight_shape, shape = mixture_distribution.logits.shape, component_distribution.batch_shape
        size_pairs = zip(reversed(weight_shape), reversed(shape), strict=False)
        if weight_shape[-1:] != shape[-1:] or any(a != b and 1 not in (a, b) for a, b in size_pairs):
            raise ValueError(
                "component_distribution.batch_shape must broadcast with the shape of the mixture weights, "
                f"{list(weight_shape)}, and have the same last size, but got {list(shape)}"
            )
        self._mixture_distribution, self._component_distribution = mixture_distribution, component_distribution
        self._num_component, self._event_ndims = shape[-1], len(component_distribution.event_shape)
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        expanded = super().expand(batch_shape, _instance)
        expanded._mixture_distribution = self._mixture_distribution.expand(batch_shape)
        return expanded

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    def _pad(self, x: Tensor) -> Tensor:
        """Insert the component dimension."""
        return x.unsqueeze(-1 - self._event_ndims)

    def _average_components(self, values: Tensor) -> Tensor:
        """Return the weighted mean over the component dimension."""
        weights = self.mixture_distribution.probs[(..., *[None] * self._event_ndims)]
        return (weights * values).sum(-1 - self._event_ndims)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._average_components(components.variance + (components.mean - self._pad(self.mean)).square())

    def sample(self, sample_shape: Sequence[int] = EMPTY_SHAPE) -> Tensor:
        weights = self.mixture_distribution
        if weights.batch_shape != self.batch_shape:  # each mixture chooses its component independently
            weights = weights.expand(self.batch_shape)
        choices = weights.sample(sample_shape)[(..., *[None] * self._event_ndims)]
        indices, dim = self._pad(choices.expand(self._extended_shape(sample_shape))), -1 - self._event_ndims
        return self.component_distribution.sample(sample_shape).gather(dim, indices).squeeze(dim)

    def log_prob(self, x: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(x)
        log_weights = self.mixture_distribution.logits.log_softmax(-1)
        return (log_weights + self.component_distribution.log_prob(self._pad(x))).logsumexp(-1)

    def cdf(self, x: Tensor) -> Tensor:
        return (self.mixture_distribution.probs * self.component_distribution.cdf(self._pad(x))).sum(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamily(\n  {self.mixture_distribution},\n  {self.component_distribution})"
