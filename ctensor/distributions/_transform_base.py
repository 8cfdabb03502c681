"""The base class of transforms, and the transforms that combine others."""

import copy
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.distribution import make_abstract_property
from ctensor.distributions.utils import _sum_rightmost, check_min_ndim


class Transform:
    """Map `domain` to `codomain`. A subclass defines those, `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1`, the last pair of input and output is kept, so `t.inv(t(x))` is `x` even where `t` saturates.
    `sign` is the sign of the derivative of a monotonic transform.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    sign: Any = make_abstract_property("sign")

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, but got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: Any = (None, None)
        self._inv: Any = None  # a weak reference, because a cycle would keep the cached tensors alive
        super().__init__()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_inv": None}

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @property
    def event_dim(self) -> int:
        """Return the number of event dimensions, if the domain and the codomain agree on it."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim is ambiguous for this transform; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> "Transform":
        """Return the inverse transform, which shares this one's cache."""
        if (inverse := self._inv and self._inv()) is None:
            inverse = self._create_inverse()
            self._inv = weakref.ref(inverse)
        return inverse

    def _create_inverse(self) -> "Transform":
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> "Transform":
        """Return an equivalent transform with the given `cache_size`."""
        if cache_size == self._cache_size:
            return self
        transform = copy.copy(self)
        Transform.__init__(transform, cache_size)
        transform._set_cache_of_parts(cache_size)
        return transform

    def _set_cache_of_parts(self, cache_size: int) -> None:
        """Apply `with_cache` to the transforms that this one is made of."""

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        pair = self._cached_x_y
        if x is not pair[0]:
            pair = self._cached_x_y = x, self._call(x)
        return pair[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        pair = self._cached_x_y
        if y is not pair[1]:
            pair = self._cached_x_y = self._inverse(y), y
        return pair[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not implement _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not implement _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return `log(abs(det(dy/dx)))` for each event, given `y = self(x)`."""
        raise NotImplementedError(f"{type(self).__name__} does not implement log_abs_det_jacobian")

    def forward_shape(self, shape: Any) -> Any:
        """Return the shape of the output for an input of `shape`."""
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        """Return the shape of the input for an output of `shape`."""
        return shape


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    inv = property(lambda self: self._inv)
    domain = constraints.dependent_property(lambda self: self._inv.codomain, is_discrete=False)
    codomain = constraints.dependent_property(lambda self: self._inv.domain, is_discrete=False)
    bijective = property(lambda self: self._inv.bijective)
    sign = property(lambda self: self._inv.sign)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _InverseTransform) and self._inv == other._inv

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._inv!r})"

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Any) -> Any:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self._inv.forward_shape(shape)


def extend_event(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    """Return `constraint`, with batch dimensions reinterpreted so that it has at least `event_dim` event dimensions."""
    extra_ndim = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra_ndim) if extra_ndim > 0 else constraint


def _compose_constraints(steps: list[tuple[Any, Any]]) -> constraints.Constraint:
    """Return the final constraint of a chain of (input, output) constraints, with events that span every step's."""
    event_dim = 0
    for source, target in steps:
        event_dim = max(event_dim, source.event_dim) + target.event_dim - source.event_dim
    return extend_event(steps[-1][1], event_dim) if steps else constraints.real


class ComposeTransform(Transform):
    """Apply the transforms `parts` in order."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = parts
        self._set_cache_of_parts(cache_size)

    def _set_cache_of_parts(self, cache_size: int) -> None:
        if cache_size:
            self.parts = [part.with_cache(cache_size) for part in self.parts]

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        return _compose_constraints([(part.codomain, part.domain) for part in reversed(self.parts)])

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> constraints.Constraint:
        return _compose_constraints([(part.domain, part.codomain) for part in self.parts])

    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ComposeTransform) and self.parts == other.parts

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"

    def _create_inverse(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = lambda: self  # a strong reference, so that `inv.inv` is this transform
        return inverse

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, event_dim = None, self.domain.event_dim
        for index, part in enumerate(self.parts, 1):
            output = y if index == len(self.parts) else part(x)
            term = _sum_rightmost(part.log_abs_det_jacobian(x, output), event_dim - part.domain.event_dim)
            total, x = term if total is None else total + term, output
            event_dim += part.codomain.event_dim - part.domain.event_dim
        return ctensor.zeros_like(x) if total is None else total

    def forward_shape(self, shape: Any) -> Any:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Any) -> Any:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Treat the last `reinterpreted_batch_ndims` batch dimensions of `base_transform` as part of an event."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self._set_cache_of_parts(cache_size)

    def _set_cache_of_parts(self, cache_size: int) -> None:
        self.base_transform = self.base_transform.with_cache(cache_size)

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        return constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims)

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> constraints.Constraint:
        return constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

    bijective = property(lambda self: self.base_transform.bijective)
    sign = property(lambda self: self.base_transform.sign)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform!r}, {self.reinterpreted_batch_ndims})"

    def _call(self, x: Tensor) -> Tensor:
        check_min_ndim("x", x.shape, self.domain.event_dim)
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        check_min_ndim("y", y.shape, self.codomain.event_dim)
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Any) -> Any:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Any) -> Any:
        return self.base_transform.inverse_shape(shape)


class _SlicewiseTransform(Transform):
    """Apply each transform of `tseq` to its own slice along `dim`."""

    length: Any  # the size of `dim`
    _join_slices: Callable[[list[Tensor], int], Tensor]
    _split_slices: Any  # a method that returns the slices of a tensor
    bijective = property(lambda self: all(part.bijective for part in self.transforms))

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        if not all(isinstance(part, Transform) for part in self.transforms):
            raise AssertionError(f"tseq must hold Transform instances, but got {self.transforms}")
        self._set_cache_of_parts(cache_size)

    def _set_cache_of_parts(self, cache_size: int) -> None:
        if cache_size:
            self.transforms = [part.with_cache(cache_size) for part in self.transforms]

    def _zip_slices(self, *values: Tensor) -> Iterable[tuple[Any, ...]]:
        """Yield each transform with its slice of each of `values`."""
        for value in values:
            if not -value.ndim <= self.dim < value.ndim or value.shape[self.dim] != self.length:
                raise AssertionError(f"dim {self.dim} must have size {self.length}, but got shape {list(value.shape)}")
        return zip(self.transforms, *map(self._split_slices, values), strict=True)

    def _call(self, x: Tensor) -> Tensor:
        return self._join_slices([part(x_slice) for part, x_slice in self._zip_slices(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join_slices([part.inv(y_slice) for part, y_slice in self._zip_slices(y)], self.dim)


class CatTransform(_SlicewiseTransform):
    """Apply the transforms `tseq` to consecutive slices along `dim`, whose sizes are `lengths`."""

    _join_slices = staticmethod(ctensor.cat)
    length = property(lambda self: sum(self.lengths))
    event_dim = property(lambda self: max(part.event_dim for part in self.transforms))

    def __init__(
        self, tseq: Iterable[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise AssertionError(f"lengths must have the length of tseq, {len(self.transforms)}, but got {lengths}")

    @constraints.dependent_property
    def domain(self) -> constraints.Constraint:
        return constraints.cat([part.domain for part in self.transforms], self.dim, self.lengths)

    @constraints.dependent_property
    def codomain(self) -> constraints.Constraint:
        return constraints.cat([part.codomain for part in self.transforms], self.dim, self.lengths)

    def _split_slices(self, value: Tensor) -> Sequence[Tensor]:
        return value.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(*slices), self.event_dim - part.event_dim)
            for part, *slices in self._zip_slices(x, y)
        ]
        dim = self.dim % x.ndim - x.ndim + self.event_dim  # negative for a batch dimension
        return ctensor.cat(terms, dim) if dim < 0 else sum(terms[1:], terms[0])


class StackTransform(_SlicewiseTransform):
    """Apply the transforms `tseq` to the successive indices of `dim`."""

    _join_slices = staticmethod(ctensor.stack)
    length = property(lambda self: len(self.transforms))

    @constraints.dependent_property
    def domain(self) -> constraints.Constraint:
        return constraints.stack([part.domain for part in self.transforms], self.dim)

    @constraints.dependent_property
    def codomain(self) -> constraints.Constraint:
        return constraints.stack([part.codomain for part in self.transforms], self.dim)

    def _split_slices(self, value: Tensor) -> Sequence[Tensor]:
        return value.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ctensor.stack([part.log_abs_det_jacobian(*slices) for part, *slices in self._zip_slices(x, y)], self.dim)
