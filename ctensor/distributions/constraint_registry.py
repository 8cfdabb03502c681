"""Transforms from unconstrained space to the set that a constraint describes."""

import functools
from collections.abc import Callable
from typing import Any

from ctensor import Tensor
from ctensor.distributions import constraints, transforms
from ctensor.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    StickBreakingTransform,
    Transform,
)

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Map each class of constraints to a function that takes a constraint and returns a transform onto it."""

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], Transform] | None = None) -> Any:
        """Register `factory` for a constraint class, or the class of an instance. Without it, return a decorator."""
        if factory is None:
            return functools.partial(self.register, constraint)
        cls = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(cls, constraints.Constraint):
            raise TypeError(f"constraint must be a Constraint or a subclass of it, but got {constraint!r}")
        self._registry[cls] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        """Return the transform whose codomain is `constraint`."""
        if (factory := self._registry.get(type(constraint))) is None:
            raise NotImplementedError(f"no transform is registered for {type(constraint).__name__} constraints")
        return factory(constraint)


def _make_half_line_transform(bound: Any, direction: int) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(bound, direction)])


def _make_interval_transform(constraint: Any) -> Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    if not (isinstance(low, Tensor) or isinstance(high, Tensor)) and (low, high) == (0, 1):
        return SigmoidTransform()
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def _create_registry(specific_transforms: dict[Any, Callable[[Any], Transform]]) -> ConstraintRegistry:
    registry = ConstraintRegistry()
    factories: dict[Any, Callable[[Any], Transform]] = {
        constraints.real: lambda _: transforms.identity_transform,
        constraints.greater_than: lambda c: _make_half_line_transform(c.lower_bound, 1),
        constraints.greater_than_eq: lambda c: _make_half_line_transform(c.lower_bound, 1),
        constraints.less_than: lambda c: _make_half_line_transform(c.upper_bound, -1),
        constraints.interval: _make_interval_transform,
        constraints.half_open_interval: _make_interval_transform,
        constraints.corr_cholesky: lambda _: transforms.CorrCholeskyTransform(),
        constraints.independent: lambda c: transforms.IndependentTransform(
            registry(c.base_constraint), c.reinterpreted_batch_ndims
        ),
        constraints.cat: lambda c: transforms.CatTransform(map(registry, c.cseq), c.dim, c.lengths),
        constraints.stack: lambda c: transforms.StackTransform(map(registry, c.cseq), c.dim),
    }
    for constraint, factory in (factories | specific_transforms).items():
        registry.register(constraint, factory)
    return registry


# `biject_to` gives bijections, which have Jacobian determinants. `transform_to` may give cheaper surjections.
biject_to = _create_registry({constraints.simplex: lambda _: StickBreakingTransform()})
transform_to = _create_registry(
    {
        constraints.simplex: lambda _: transforms.SoftmaxTransform(),
        constraints.lower_cholesky: lambda _: transforms.LowerCholeskyTransform(),
        constraints.positive_definite: lambda _: transforms.PositiveDefiniteTransform(),
        constraints.positive_semidefinite: lambda _: transforms.PositiveDefiniteTransform(),
    }
)
