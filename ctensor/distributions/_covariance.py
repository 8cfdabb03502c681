"""The base class of distributions that have a positive definite matrix as a parameter."""

from typing import Any, ClassVar

from ctensor import Tensor, linalg
from ctensor.distributions import constraints
from ctensor.distributions._linalg import apply_to_vectors, compute_half_log_det, invert_lower, solve_lower
from ctensor.distributions._parameters import check_one_given, forward_attribute
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.utils import LOG_SQRT_TAU, check_min_ndim, lazy_property

MATRIX_CONSTRAINTS = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


def select_matrix(*matrices: Tensor | None) -> tuple[str, Tensor]:
    """Return the name and the value of the one matrix that is given, of those in MATRIX_CONSTRAINTS."""
    arguments = dict(zip(MATRIX_CONSTRAINTS, matrices, strict=True))
    check_one_given(**arguments)
    name, matrix = next((name, matrix) for name, matrix in arguments.items() if matrix is not None)
    check_min_ndim(name, matrix.shape, 2)
    return name, matrix


def compute_scale_tril(name: str, matrix: Tensor) -> Tensor:
    """Return the lower Cholesky factor of the covariance matrix, given the result of `select_matrix`."""
    if name == "precision_matrix":  # reversing the indices gives P = U @ U.mT, and then inverse(U.mT) is the factor
        return invert_lower(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
    return matrix if name == "scale_tril" else linalg.cholesky(matrix)


class CovarianceParameters(Distribution):
    """Compute each form of the covariance matrix on first use, from its Cholesky factor before broadcasting."""

    _unbroadcasted_scale_tril: Any
    _shared_attributes: ClassVar[tuple[str, ...]] = ("_unbroadcasted_scale_tril",)

    def _expand_matrix(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._expand_matrix(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._expand_matrix(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse_factor = invert_lower(self._unbroadcasted_scale_tril)
        return self._expand_matrix(inverse_factor.mT @ inverse_factor)


class GaussianVector(CovarianceParameters):
    """Compute the density and the entropy of a multivariate normal distribution with mean `loc`."""

    loc: Tensor
    support, has_rsample = constraints.real_vector, True
    mean = mode = forward_attribute("loc")

    def _compute_half_log_det(self) -> Tensor:
        """Return half the log-determinant of the covariance matrix."""
        return compute_half_log_det(self._unbroadcasted_scale_tril)

    def _compute_mahalanobis(self, offsets: Tensor) -> Tensor:
        """Return `x @ precision_matrix @ x` for each vector x of `offsets`."""
        return apply_to_vectors(solve_lower, self._unbroadcasted_scale_tril, offsets).square().sum(-1)

    def _compute_precision_diagonal(self) -> Tensor:
        return invert_lower(self._unbroadcasted_scale_tril).square().sum(-2)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        log_normalizer = self._compute_half_log_det() + self.event_shape[0] * LOG_SQRT_TAU
        return -0.5 * self._compute_mahalanobis(value - self.loc) - log_normalizer

    def entropy(self) -> Tensor:
        return (self._compute_half_log_det() + self.event_shape[0] * (LOG_SQRT_TAU + 0.5)).expand(self.batch_shape)
