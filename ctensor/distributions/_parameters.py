"""Base classes for distributions that share a parameterization."""

import operator
from typing import Any, ClassVar

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.utils import broadcast_all, lazy_property, logits_to_probs, probs_to_logits


def check_one_given(**arguments: object) -> None:
    given_names = [name for name, value in arguments.items() if value is not None]
    if len(given_names) != 1:
        raise ValueError(f"exactly one of {', '.join(arguments)} must be specified, but got {given_names}")


class LocationScaleDistribution(Distribution):
    """Hold the parameters `loc` and `scale` of a distribution on the real line, whose mode is `loc`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support, has_rsample = constraints.real, True
    _batched_attributes = ("loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    mode = property(lambda self: self.loc)

    def _standardize_value(self, value: Tensor) -> Tensor:
        """Validate `value`, and return `(value - loc) / scale`."""
        if self._validate_args:
            self._validate_sample(value)
        return (value - self.loc) / self.scale


class ProbabilityParameters(Distribution):
    """Hold `probs` or `logits`, whichever was given, and compute the other on first use."""

    _param: Tensor
    _is_binary: ClassVar[bool] = True  # otherwise the last dimension indexes categories
    _batched_attributes: ClassVar[tuple[str, ...]] = ("probs", "logits", "_param")

    def _set_probabilities(self, probs: Any, logits: Any, total_count: Any = None) -> None:
        if (probs is None) == (logits is None):
            check_one_given(probs=probs, logits=logits)
        name, value = ("logits", logits) if probs is None else ("probs", probs)
        if total_count is None:
            (self._param,) = broadcast_all(value)
        else:
            total_count, self._param = broadcast_all(total_count, value)
            self.total_count = total_count.type_as(self._param)
        setattr(self, name, self._param)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self._is_binary)

    param_shape = property(lambda self: self._param.shape)

    def _new(self, *args: Any, **kwargs: Any) -> Tensor:
        return self._param.new(*args, **kwargs)


def forward_attribute(path: str) -> Any:
    """Return a property that reads the dotted attribute `path` of the instance."""
    return property(operator.attrgetter(path))
