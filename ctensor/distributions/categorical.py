"""The categorical distribution."""

import math
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor import Size, Tensor
from ctensor._ops.pointwise.composite import promote_to_floating
from ctensor.distributions import constraints
from ctensor.distributions._parameters import ProbabilityParameters, check_one_given, forward_attribute
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.utils import check_min_ndim

__all__ = ["Categorical"]


class Categorical(ProbabilityParameters):
    """Create distributions over the indices of the last dimension of `probs` or `logits`, which need not be normalized.

    Example:
        >>> policy = ctensor.distributions.Categorical(probs=ctensor.tensor([0.0, 3.0]))
        >>> policy.sample()
        tensor(1)
    """

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support, _is_binary = True, False
    _shared_attributes = ("_num_events",)
    mean = variance = property(lambda self: self._param.new_full(self.batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        weights: Any = probs if logits is None else logits
        if (probs is None) == (logits is None):
            check_one_given(probs=probs, logits=logits)
        if not weights.ndim:
            check_min_ndim("probs" if logits is None else "logits", weights.shape, 1)
        if logits is None:
            self._param = self.probs = weights / weights.sum(-1, keepdim=True)
        else:
            self._param = self.logits = promote_to_floating(logits).log_softmax(-1)
        *batch_sizes, self._num_events = weights.shape
        super().__init__(Size(batch_sizes), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        indices = self.probs.reshape(-1, self._num_events).multinomial(math.prod(sample_shape), replacement=True)
        return indices.T.reshape((*sample_shape, *self._batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        logits, indices = self.logits, value.long()
        if (*indices.shape, self._num_events) != logits.shape:
            shape = ctensor.broadcast_shapes(indices.shape, logits.shape[:-1])
            logits, indices = logits.expand(*shape, -1), indices.expand(shape)
        return logits.gather(-1, indices.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        finite_logits = self.logits.clamp(min=ctensor.finfo(self.logits.dtype).min)  # because 0 * -inf is NaN
        return -(self.probs * finite_logits).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._broadcast_support(ctensor.arange(self._num_events, device=self._param.device), expand)


class _CategoricalVector(Distribution):
    """Hold the parameters of a distribution over vectors with one element for each category."""

    arg_constraints = Categorical.arg_constraints
    _batched_attributes = ("_categorical",)
    probs, logits = forward_attribute("_categorical.probs"), forward_attribute("_categorical.logits")
    param_shape, _param = forward_attribute("_categorical.param_shape"), forward_attribute("_categorical._param")
    _new = forward_attribute("_categorical._new")

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args=False)
        super().__init__(self._categorical.batch_shape, self.param_shape[-1:], validate_args)
