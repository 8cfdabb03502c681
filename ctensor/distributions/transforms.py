"""Invertible functions with known Jacobian determinants, for `TransformedDistribution`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ctensor
from ctensor import Size, Tensor
from ctensor.distributions import constraints
from ctensor.distributions._linalg import make_identity
from ctensor.distributions._transform_base import (
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    StackTransform,
    Transform,
    extend_event,
    identity_transform,
)
from ctensor.distributions._transform_base import _InverseTransform as _InverseTransform
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.utils import (
    _sum_rightmost,
    broadcast_all,
    check_min_ndim,
    get_tril_size,
    tril_matrix_to_vec,
    vec_to_tril_matrix,
)
from ctensor.nn.functional import logsigmoid, pad, softplus

__all__ = [
    "AbsTransform", "AffineTransform", "CatTransform", "ComposeTransform", "CorrCholeskyTransform",
    "CumulativeDistributionTransform", "ExpTransform", "IndependentTransform", "LowerCholeskyTransform",
    "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform",
    "SoftplusTransform", "StackTransform", "StickBreakingTransform", "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip


def _replace_event_shape(shape: Any, old_event_shape: Size, new_event_shape: Sequence[int]) -> Any:
    batch_ndim = len(shape) - len(old_event_shape)
    if batch_ndim < 0 or tuple(shape[batch_ndim:]) != old_event_shape:
        raise ValueError(f"the shape must end with {list(old_event_shape)}, but got {list(shape)}")
    return shape[:batch_ndim] + new_event_shape


class ReshapeTransform(Transform):
    """Reshape each event from `in_shape` to `out_shape`."""

    bijective = True
    domain = constraints.dependent_property(lambda self: constraints.independent(constraints.real, len(self.in_shape)))
    codomain = constraints.dependent_property(
        lambda self: constraints.independent(constraints.real, len(self.out_shape))
    )

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"out_shape must have as many elements as in_shape={in_shape}, but got {out_shape}")

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[: x.ndim - len(self.in_shape)] + self.out_shape)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(y.shape[: y.ndim - len(self.out_shape)] + self.in_shape)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Any) -> Any:
        return _replace_event_shape(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Any) -> Any:
        return _replace_event_shape(shape, self.out_shape, self.in_shape)


class _ParameterlessTransform(Transform):
    """Equal every instance of the same class of this module, including instances of its subclasses."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, next(cls for cls in type(self).__mro__ if cls.__module__ == __name__))


class ExpTransform(_ParameterlessTransform):
    """Compute `exp(x)`."""

    domain, codomain, bijective, sign = constraints.real, constraints.positive, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def _clamp_to_open_interval(probs: Tensor) -> Tensor:
    limits = ctensor.finfo(probs.dtype)
    return probs.clamp(limits.tiny, 1 - limits.eps)


class SigmoidTransform(_ParameterlessTransform):
    """Compute `sigmoid(x)`, clamped so that it is never 0 or 1."""

    domain, codomain, bijective, sign = constraints.real, constraints.unit_interval, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return _clamp_to_open_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _clamp_to_open_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(_ParameterlessTransform):
    """Compute `log(1 + exp(x))`."""

    domain, codomain, bijective, sign = constraints.real, constraints.positive, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


def _compute_log_tanh_derivative(x: Tensor) -> Tensor:
    """Return `log(1 - tanh(x) ** 2)`, accurate where tanh saturates."""
    return 2 * (logsigmoid(2 * x) - x + math.log(2))


class TanhTransform(_ParameterlessTransform):
    """Compute `tanh(x)`. Its inverse is infinite where it saturates, which `cache_size=1` avoids."""

    domain, codomain, bijective, sign = constraints.real, constraints.interval(-1.0, 1.0), True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _compute_log_tanh_derivative(x)


class AbsTransform(_ParameterlessTransform):
    """Compute `abs(x)`."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


def _are_equal(first: Tensor | float, second: Tensor | float) -> bool:
    is_equal = first == second
    return bool(is_equal.all() if isinstance(is_equal, Tensor) else is_equal)


class PowerTransform(Transform):
    """Compute `x ** exponent`."""

    domain, codomain, bijective = constraints.positive, constraints.positive, True
    sign = property(lambda self: self.exponent.sign())

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PowerTransform) and _are_equal(self.exponent, other.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** self.exponent.reciprocal()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y / x * self.exponent).abs().log()

    def forward_shape(self, shape: Any) -> Any:
        return ctensor.broadcast_shapes(shape, self.exponent.shape)

    inverse_shape = forward_shape


class AffineTransform(Transform):
    """Compute `loc + scale * x`, where an event spans the last `event_dim` dimensions."""

    bijective = True
    event_dim = property(lambda self: self._event_dim)
    domain = codomain = constraints.dependent_property(
        lambda self: extend_event(constraints.real, self.event_dim), is_discrete=False
    )

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    @property
    def sign(self) -> Tensor | int:
        return self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, AffineTransform)
            and _are_equal(self.loc, other.loc)
            and _are_equal(self.scale, other.scale)
        )

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if isinstance(self.scale, Tensor):
            log_scale = self.scale.abs().log().expand(x.shape)
        else:
            log_scale = ctensor.full_like(x, math.log(abs(self.scale)))
        return _sum_rightmost(log_scale, self.event_dim)

    def forward_shape(self, shape: Any) -> Any:
        return ctensor.broadcast_shapes(shape, getattr(self.loc, "shape", ()), getattr(self.scale, "shape", ()))

    inverse_shape = forward_shape


def _shift_right(values: Tensor) -> Tensor:
    """Shift the last dimension by one index, and put 1 first."""
    return pad(values[..., :-1], (1, 0), value=1)


class CorrCholeskyTransform(Transform):
    """Map a vector of `n * (n - 1) / 2` reals to the Cholesky factor of an n x n correlation matrix.

    `tanh(x)` gives partial correlations. Each is its element's signed fraction of the row's remaining norm.
    """

    domain, codomain, bijective = constraints.real_vector, constraints.corr_cholesky, True

    def _call(self, x: Tensor) -> Tensor:
        bound = 1 - ctensor.finfo(x.dtype).eps
        fractions = vec_to_tril_matrix(x.tanh().clamp(-bound, bound), -1)
        remaining_norms = _shift_right((1 - fractions.square()).sqrt().cumprod(-1))
        return (fractions + make_identity(fractions)) * remaining_norms

    def _inverse(self, y: Tensor) -> Tensor:
        remaining_squares = tril_matrix_to_vec(_shift_right(1 - y.square().cumsum(-1)), -1)
        return (tril_matrix_to_vec(y, -1) * remaining_squares.rsqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor, intermediates: object = None) -> Tensor:
        remaining_squares = tril_matrix_to_vec(_shift_right(1 - y.square().cumsum(-1)), -1)
        return (remaining_squares.log() / 2 + _compute_log_tanh_derivative(x)).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        check_min_ndim("the input", shape, 1)
        return shape[:-1] + (get_tril_size(shape[-1], -1),) * 2

    def inverse_shape(self, shape: Any) -> Any:
        check_min_ndim("the output", shape, 2)
        return _replace_event_shape(shape, Size(shape[-1:] * 2), (shape[-1] * (shape[-1] - 1) // 2,))


def _resize_last_dim(shape: Any, change: int) -> Any:
    check_min_ndim("a batch of vectors", shape, 1)
    return type(shape)((*shape[:-1], shape[-1] + change))


class SoftmaxTransform(_ParameterlessTransform):
    """Compute `softmax(x, -1)`, which is not bijective."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def forward_shape(self, shape: Any) -> Any:
        return _resize_last_dim(shape, 0)

    inverse_shape = forward_shape


def _compute_stick_offsets(x: Tensor) -> Tensor:
    """Return the log-odds against each break that make all the pieces equal."""
    return ctensor.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


class StickBreakingTransform(_ParameterlessTransform):
    """Map n reals to n + 1 probabilities. Each takes a fraction of what remains, and zeros give equal probabilities."""

    domain, codomain, bijective = constraints.real_vector, constraints.simplex, True

    def _call(self, x: Tensor) -> Tensor:
        fractions = _clamp_to_open_interval((x - _compute_stick_offsets(x)).sigmoid())
        return pad(fractions, (0, 1), value=1) * pad((1 - fractions).cumprod(-1), (1, 0), value=1)

    def _inverse(self, y: Tensor) -> Tensor:
        pieces = y[..., :-1]
        remainders = (1 - pieces.cumsum(-1)).clamp(min=ctensor.finfo(y.dtype).tiny)
        return pieces.log() - remainders.log() + _compute_stick_offsets(pieces)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (logsigmoid(_compute_stick_offsets(x) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Any) -> Any:
        return _resize_last_dim(shape, 1)

    def inverse_shape(self, shape: Any) -> Any:
        return _resize_last_dim(shape, -1)


def _map_diagonal(function: Callable[[Tensor], Tensor], matrix: Tensor) -> Tensor:
    """Return the lower triangle of `matrix`, with `function` applied to its diagonal."""
    return function(matrix.diagonal(0, -2, -1)).diag_embed() + matrix.tril(-1)


class LowerCholeskyTransform(_ParameterlessTransform):
    """Take the lower triangle of a matrix, and exponentiate its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return _map_diagonal(ctensor.exp, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return _map_diagonal(ctensor.log, y)


class PositiveDefiniteTransform(_ParameterlessTransform):
    """Compute `L @ L.mT`, where L is the result of `LowerCholeskyTransform`."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = _map_diagonal(ctensor.exp, x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return _map_diagonal(ctensor.log, ctensor.linalg.cholesky(y))


class CumulativeDistributionTransform(Transform):
    """Compute `distribution.cdf(x)`."""

    codomain, bijective, sign = constraints.unit_interval, True, 1
    domain = property(lambda self: self.distribution.support)

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)
