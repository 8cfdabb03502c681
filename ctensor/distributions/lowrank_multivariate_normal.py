"""The multivariate normal distribution with a low-rank plus diagonal covariance matrix."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor, linalg
from ctensor.distributions import constraints
from ctensor.distributions._covariance import GaussianVector
from ctensor.distributions._linalg import apply_to_vectors, compute_half_log_det, make_identity, solve_lower
from ctensor.distributions.multivariate_normal import _batch_mv
from ctensor.distributions.utils import lazy_property

__all__ = ["LowRankMultivariateNormal"]


class LowRankMultivariateNormal(GaussianVector):
    """Create normal distributions with mean `loc` and covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    By the Woodbury identity, `log_prob` factors only a matrix whose size is the rank.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _batched_attributes = ("loc", "cov_factor", "cov_diag")
    _shared_attributes = ("_unbroadcasted_cov_factor", "_unbroadcasted_cov_diag", "_capacitance_tril")

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        shapes = f"{list(loc.shape)}, {list(cov_factor.shape)} and {list(cov_diag.shape)}"
        if not (loc.ndim and loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]):
            raise ValueError(
                f"loc, cov_factor and cov_diag must have shapes [..., n], [..., n, rank] and [..., n], but got {shapes}"
            )
        try:
            shape = ctensor.broadcast_shapes(loc.shape, cov_factor.shape[:-1], cov_diag.shape)
        except RuntimeError as error:
            raise ValueError(f"the batches of loc, cov_factor and cov_diag must broadcast, but got {shapes}") from error
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand(*shape, -1)
        super().__init__(shape[:-1], shape[-1:], validate_args)
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        self._capacitance_tril = linalg.cholesky(
            make_identity(cov_factor) + cov_factor.mT / cov_diag.unsqueeze(-2) @ cov_factor
        )

    @lazy_property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        stddevs = self._unbroadcasted_cov_diag.sqrt().unsqueeze(-1)
        whitened = self._unbroadcasted_cov_factor / stddevs  # no eigenvalue of the matrix below is less than 1
        return stddevs * linalg.cholesky(make_identity(self.loc) + whitened @ whitened.mT)

    @lazy_property
    def _precision_factor(self) -> Tensor:
        """Return the A for which the precision matrix is `diag(1 / cov_diag) - A.mT @ A`."""
        scaled_factor = self._unbroadcasted_cov_factor / self._unbroadcasted_cov_diag.unsqueeze(-1)
        return solve_lower(self._capacitance_tril, scaled_factor.mT)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        factor = self._unbroadcasted_cov_factor
        return self._expand_matrix(self._unbroadcasted_cov_diag.diag_embed() + factor @ factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        factor = self._precision_factor
        return self._expand_matrix((1 / self._unbroadcasted_cov_diag).diag_embed() - factor.mT @ factor)

    @lazy_property
    def variance(self) -> Tensor:
        return (self._unbroadcasted_cov_diag + self._unbroadcasted_cov_factor.square().sum(-1)).expand(self.loc.shape)

    def _compute_half_log_det(self) -> Tensor:
        return compute_half_log_det(self._capacitance_tril) + self._unbroadcasted_cov_diag.log().sum(-1) / 2

    def _compute_mahalanobis(self, offsets: Tensor) -> Tensor:
        scaled_offsets = offsets / self._unbroadcasted_cov_diag
        projections = _batch_mv(self._unbroadcasted_cov_factor.mT, scaled_offsets)
        correction = apply_to_vectors(solve_lower, self._capacitance_tril, projections).square().sum(-1)
        return (offsets * scaled_offsets).sum(-1) - correction

    def _compute_precision_diagonal(self) -> Tensor:
        return 1 / self._unbroadcasted_cov_diag - self._precision_factor.square().sum(-2)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        factor_noise = self.loc.new_empty(*shape[:-1], self.cov_factor.shape[-1]).normal_()
        diagonal_part = self.loc.new_empty(shape).normal_() * self._unbroadcasted_cov_diag.sqrt()
        return diagonal_part + self.loc + _batch_mv(self._unbroadcasted_cov_factor, factor_noise)
