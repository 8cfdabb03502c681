"""The multivariate normal distribution."""

from collections.abc import Sequence

import ctensor
from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._covariance import MATRIX_CONSTRAINTS, GaussianVector, compute_scale_tril, select_matrix
from ctensor.distributions._linalg import apply_to_vectors
from ctensor.distributions.utils import check_min_ndim

__all__ = ["MultivariateNormal"]


def _batch_mv(bmat: Tensor, bvec: Tensor) -> Tensor:
    """Multiply a batch of matrices with a batch of vectors."""
    return apply_to_vectors(ctensor.matmul, bmat, bvec)


class MultivariateNormal(GaussianVector):
    """Create normal distributions over vectors with mean `loc`.

    Give one of `covariance_matrix`, its inverse `precision_matrix`, and its lower Cholesky factor `scale_tril`.
    """

    arg_constraints = {"loc": constraints.real_vector, **MATRIX_CONSTRAINTS}
    _batched_attributes = ("loc", *MATRIX_CONSTRAINTS)
    variance = property(lambda self: self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape))

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        check_min_ndim("loc", loc.shape, 1)
        name, matrix = select_matrix(covariance_matrix, precision_matrix, scale_tril)
        batch_shape = ctensor.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        self._unbroadcasted_scale_tril = compute_scale_tril(name, matrix)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return (self.loc + _batch_mv(self._unbroadcasted_scale_tril, noise)).contiguous()
