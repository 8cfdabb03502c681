"""Constraints: the sets of valid parameters and samples."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import ctensor
from ctensor import Tensor, linalg
from ctensor.distributions.utils import check_min_ndim

__all__ = [
    "Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent", "dependent_property",
    "greater_than", "greater_than_eq", "half_open_interval", "independent", "integer_interval", "interval",
    "is_dependent", "less_than", "lower_cholesky", "lower_triangular", "multinomial", "nonnegative",
    "nonnegative_integer", "one_hot", "positive", "positive_definite", "positive_integer", "positive_semidefinite",
    "real", "real_vector", "simplex", "square", "stack", "symmetric", "unit_interval",
]  # fmt: skip


class Constraint:
    """Describe a set of valid values. One value, an event, spans the last `event_dim` dimensions of a tensor."""

    is_discrete: Any = False
    event_dim: Any = 0
    _repr_attributes: ClassVar[tuple[str, ...]] = ()

    def check(self, value: Tensor) -> Tensor:
        """Return a bool tensor that is True for each event of `value` that is in the set."""
        raise NotImplementedError(f"{type(self).__name__} does not implement check")

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={getattr(self, name)}" for name in self._repr_attributes)
        return f"{type(self).__name__.removeprefix('_')}({arguments})"


class _Dependent(Constraint):
    """Represent a constraint that depends on an instance's parameters. Calling it overrides the static attributes."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        self._is_discrete, self._event_dim = is_discrete, event_dim

    def _get_static_attribute(self, name: str) -> Any:
        if (value := getattr(self, f"_{name}")) is NotImplemented:
            raise NotImplementedError(f"{name} of this dependent constraint cannot be determined statically")
        return value

    is_discrete = property(lambda self: self._get_static_attribute("is_discrete"))
    event_dim = property(lambda self: self._get_static_attribute("event_dim"))

    def __call__(self, *args: Any, **attributes: Any) -> Any:
        return type(self)(*args, **{"is_discrete": self._is_discrete, "event_dim": self._event_dim} | attributes)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot check a value; use the constraint of an instance")


class _DependentProperty(property, _Dependent):
    """Decorate a method as a property that is a dependent constraint when it is read from the class."""

    def __init__(self, fn: Callable[..., Any] | None = None, **attributes: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **attributes)


def is_dependent(constraint: Constraint) -> bool:
    """Return whether `constraint` is a placeholder for one that depends on an instance's parameters."""
    return isinstance(constraint, _Dependent)


def _check_constraints(name: str, values: Sequence[Any]) -> None:
    for value in values:
        if not isinstance(value, Constraint):
            raise AssertionError(f"{name} must hold Constraint instances, but got {type(value).__name__}")


def _is_integral(value: Tensor) -> Tensor | bool:
    return value.frac() == 0 if value.is_floating_point() else True


class _IndependentConstraint(Constraint):
    """Treat the last `reinterpreted_batch_ndims` batch dimensions of `base_constraint` as part of an event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        _check_constraints("base_constraint", [base_constraint])
        if not (isinstance(reinterpreted_batch_ndims, int) and reinterpreted_batch_ndims >= 0):
            raise AssertionError(
                f"reinterpreted_batch_ndims must be a non-negative int, but got {reinterpreted_batch_ndims!r}"
            )
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims

    is_discrete = property(lambda self: self.base_constraint.is_discrete)
    event_dim = property(lambda self: self.base_constraint.event_dim + self.reinterpreted_batch_ndims)

    def check(self, value: Tensor) -> Tensor:
        is_valid = self.base_constraint.check(value)
        if is_valid.ndim < self.reinterpreted_batch_ndims:
            check_min_ndim("value", value.shape, self.event_dim)
        for _ in range(self.reinterpreted_batch_ndims):
            is_valid = is_valid.all(-1)
        return is_valid

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint!r}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(Constraint):
    """Require an event to satisfy `base_constraint` for every component, which its last batch dimension indexes."""

    def __init__(self, base_constraint: Constraint) -> None:
        _check_constraints("base_constraint", [base_constraint])
        self.base_constraint = base_constraint

    is_discrete = property(lambda self: self.base_constraint.is_discrete)
    event_dim = property(lambda self: self.base_constraint.event_dim)

    def check(self, value: Tensor) -> Tensor:
        check_min_ndim("value", value.shape, self.event_dim)
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_constraint!r})"


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _LowerBounded(Constraint):
    _repr_attributes = ("lower_bound",)

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound


class _UpperBounded(Constraint):
    _repr_attributes: ClassVar[tuple[str, ...]] = ("upper_bound",)

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound


class _Bounded(Constraint):
    _repr_attributes = ("lower_bound", "upper_bound")

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound


class _GreaterThan(_LowerBounded):
    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_LowerBounded):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _LessThan(_UpperBounded):
    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Interval(_Bounded):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _HalfOpenInterval(_Bounded):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerGreaterThan(_LowerBounded):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & _is_integral(value)


class _IntegerLessThan(_UpperBounded):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value <= self.upper_bound) & _is_integral(value)


class _IntegerInterval(_Bounded):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound) & _is_integral(value)


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-6)


class _Multinomial(_UpperBounded):
    """Require non-negative counts whose sum is at most `upper_bound`."""

    is_discrete, event_dim, _repr_attributes = True, 1, ()

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).all((-2, -1))


class _LowerCholesky(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return lower_triangular.check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(Constraint):
    """Require the Cholesky factor of a correlation matrix, whose rows have unit length."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        tolerance = 10 * value.shape[-1] * ctensor.finfo(value.dtype).eps
        return lower_cholesky.check(value) & ((value.detach().norm(dim=-1) - 1).abs() <= tolerance).all(-1)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return value.new_full(value.shape[:-2], operator.eq(*value.shape[-2:]), dtype=ctensor.bool)


class _Symmetric(_Square):
    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1] or value.is_meta:
            return super().check(value)
        is_symmetric = value.isclose(value.mT, atol=1e-6).all((-2, -1))
        return self._check_definiteness(value.detach(), is_symmetric) if is_symmetric.all() else is_symmetric

    def _check_definiteness(self, value: Tensor, is_symmetric: Tensor) -> Tensor:
        return is_symmetric


class _PositiveSemidefinite(_Symmetric):
    def _check_definiteness(self, value: Tensor, is_symmetric: Tensor) -> Tensor:
        return (linalg.eigvalsh(value) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    def _check_definiteness(self, value: Tensor, is_symmetric: Tensor) -> Tensor:
        return linalg.cholesky_ex(value).info == 0


class _Joined(Constraint):
    """Apply each constraint of `cseq` to its own slice along `dim`."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        _check_constraints("cseq", self.cseq)

    is_discrete = property(lambda self: any(part.is_discrete for part in self.cseq))
    event_dim = property(lambda self: max(part.event_dim for part in self.cseq))


class _Cat(_Joined):
    def __init__(self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None) -> None:
        super().__init__(cseq, dim)
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.cseq):
            raise AssertionError(f"lengths must have the length of cseq, {len(self.cseq)}, but got {self.lengths}")

    def check(self, value: Tensor) -> Tensor:
        slices = value.narrow(self.dim, 0, sum(self.lengths)).split(self.lengths, self.dim)
        return ctensor.cat([part.check(x) for part, x in zip(self.cseq, slices, strict=True)], self.dim)


class _Stack(_Joined):
    @property
    def event_dim(self) -> int:
        event_dim = super().event_dim
        return event_dim + (self.dim + event_dim < 0)

    def check(self, value: Tensor) -> Tensor:
        slices = value.unbind(self.dim)
        return ctensor.stack([part.check(x) for part, x in zip(self.cseq, slices, strict=False)], self.dim)


dependent, dependent_property = _Dependent(), _DependentProperty
independent, cat, stack = _IndependentConstraint, _Cat, _Stack
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval = _Interval, _HalfOpenInterval
integer_interval, multinomial = _IntegerInterval, _Multinomial

real, boolean, one_hot, simplex = _Real(), _Boolean(), _OneHot(), _Simplex()
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
positive_integer, nonnegative_integer = _IntegerGreaterThan(1), _IntegerGreaterThan(0)
lower_triangular, lower_cholesky, corr_cholesky = _LowerTriangular(), _LowerCholesky(), _CorrCholesky()
square, symmetric = _Square(), _Symmetric()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()
