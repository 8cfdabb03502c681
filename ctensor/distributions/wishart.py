"""The Wishart distribution."""

import math
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor import Tensor, linalg
from ctensor._ops.validation import is_violated
from ctensor.distributions import constraints
from ctensor.distributions._covariance import (
    MATRIX_CONSTRAINTS,
    CovarianceParameters,
    compute_scale_tril,
    select_matrix,
)
from ctensor.distributions._linalg import compute_half_log_det
from ctensor.distributions.chi2 import Chi2
from ctensor.distributions.exp_family import ExponentialFamily
from ctensor.distributions.utils import vec_to_tril_matrix

__all__ = ["Wishart"]


class Wishart(CovarianceParameters, ExponentialFamily):
    """Create the distributions of the sum of the outer products of `df` normal vectors with mean 0.

    Give their `covariance_matrix`, its inverse `precision_matrix`, or its lower Cholesky factor `scale_tril`.
    """

    support, has_rsample, _mean_carrier_measure = constraints.positive_definite, True, 0
    _batched_attributes = ("df", *MATRIX_CONSTRAINTS)
    mean = property(lambda self: self.df[..., None, None] * self.covariance_matrix)
    _natural_params = property(lambda self: (self.precision_matrix / -2, (self.df - self.event_shape[0] - 1) / 2))

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = select_matrix(covariance_matrix, precision_matrix, scale_tril)
        df = df if isinstance(df, Tensor) else matrix.new_tensor(df)
        if is_violated(df > matrix.shape[-1] - 1):
            raise ValueError(f"df must be greater than {matrix.shape[-1] - 1}, but got {df.min().item()}")
        batch_shape = ctensor.broadcast_shapes(df.shape, matrix.shape[:-2])
        self.df = df.expand(batch_shape)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        super().__init__(batch_shape, matrix.shape[-2:], validate_args)
        self._unbroadcasted_scale_tril = compute_scale_tril(name, matrix)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with those that PyTorch's class needs to load them."""
        batch_dims = list(range(-len(self.batch_shape), 0))
        return self.__dict__ | {"_batch_dims": batch_dims, "_dist_chi2": Chi2(self._compute_diagonal_df(), False)}

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {**MATRIX_CONSTRAINTS, "df": constraints.greater_than(self.event_shape[0] - 1)}

    @property
    def mode(self) -> Tensor:
        factor = self.df[..., None, None] - self.event_shape[0] - 1
        return factor.where(factor > 0, math.nan) * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        variances = self.covariance_matrix.diagonal(0, -2, -1)
        products = variances.unsqueeze(-1) * variances.unsqueeze(-2)
        return self.df[..., None, None] * (products + self.covariance_matrix.square())

    def _compute_diagonal_df(self) -> Tensor:
        """Return the degrees of freedom of the squared diagonal elements of the Bartlett factor."""
        return self.df.unsqueeze(-1) - ctensor.arange(self.event_shape[0], dtype=self.df.dtype, device=self.df.device)

    def _sample_bartlett(self, sample_shape: Sequence[int]) -> Tensor:
        diagonal = Chi2(self._compute_diagonal_df(), False).rsample(sample_shape).sqrt()
        noise = diagonal.new_empty(*diagonal.shape[:-1], math.comb(diagonal.shape[-1], 2)).normal_()
        triangle = diagonal.clamp(min=ctensor.finfo(diagonal.dtype).eps).diag_embed() + vec_to_tril_matrix(noise, -1)
        factor = self._unbroadcasted_scale_tril @ triangle
        return factor @ factor.mT

    def rsample(self, sample_shape: Sequence[int] = (), max_try_correction: int | None = None) -> Tensor:
        """Draw samples. Those that round to a singular matrix are drawn again, by default up to 10 times."""
        samples = self._sample_bartlett(sample_shape)
        for _ in range(10 if max_try_correction is None else max_try_correction):
            if not is_violated(is_definite := self.support.check(samples)):
                break
            samples = samples.where(is_definite[..., None, None], self._sample_bartlett(sample_shape))
        return samples

    def _compute_log_partition(self, half_df: Tensor, half_log_det: Tensor) -> Tensor:
        """Return the logarithm of the normalizing constant, given half the covariance matrix's log-determinant."""
        size = self.event_shape[0]
        return half_df * (2 * half_log_det + size * math.log(2)) + half_df.mvlgamma(size)

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        log_det = linalg.slogdet(value).logabsdet
        trace = (self.precision_matrix * value).sum((-2, -1))
        log_partition = self._compute_log_partition(self.df / 2, compute_half_log_det(self._unbroadcasted_scale_tril))
        return ((self.df - self.event_shape[0] - 1) * log_det - trace) / 2 - log_partition

    def entropy(self) -> Tensor:
        size, half_log_det = self.event_shape[0], compute_half_log_det(self._unbroadcasted_scale_tril)
        mean_log_det = (self._compute_diagonal_df() / 2).digamma().sum(-1) + size * math.log(2) + 2 * half_log_det
        log_partition = self._compute_log_partition(self.df / 2, half_log_det)
        return log_partition + (self.df * size - (self.df - size - 1) * mean_log_det) / 2

    def _log_normalizer(self, negative_half_precision: Tensor, exponent: Tensor) -> Tensor:
        half_log_det = -compute_half_log_det(linalg.cholesky(-2 * negative_half_precision))
        return self._compute_log_partition(exponent + (self.event_shape[0] + 1) / 2, half_log_det)
