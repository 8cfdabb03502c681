"""The LKJ distribution over Cholesky factors of correlation matrices."""

import math
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor import Size, Tensor
from ctensor.distributions import constraints
from ctensor.distributions.beta import Beta
from ctensor.distributions.distribution import Distribution
from ctensor.distributions.utils import broadcast_all

__all__ = ["LKJCholesky"]


class LKJCholesky(Distribution):
    """Create distributions of the Cholesky factor of a `dim` x `dim` correlation matrix M.

    The density of M is proportional to `det(M) ** (concentration - 1)`.
    """

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    _batched_attributes, _shared_attributes = ("concentration",), ("dim",)

    def __init__(self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"dim must be at least 2, but got {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, Size((dim, dim)), validate_args)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with those that PyTorch's class needs to load them."""
        return self.__dict__ | {"_beta": self._create_length_distribution()}

    def _make_row_indices(self) -> Tensor:
        return ctensor.arange(self.dim, dtype=self.concentration.dtype, device=self.concentration.device)

    def _create_length_distribution(self) -> Beta:
        rows = self._make_row_indices().clamp(min=1)  # row 0 is constant, but consumes random numbers as in PyTorch
        return Beta(rows / 2, self.concentration.unsqueeze(-1) + (self.dim - 1 - rows) / 2, False)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw each row, left of the diagonal, as a uniform direction with a beta-distributed squared length."""
        lengths = self._create_length_distribution().sample(sample_shape)
        directions = lengths.new_empty(self._extended_shape(sample_shape)).normal_().tril_(-1)
        tiny = ctensor.finfo(lengths.dtype).tiny
        triangle = directions / directions.norm(dim=-1, keepdim=True).clamp_(min=tiny) * lengths.sqrt().unsqueeze(-1)
        return triangle + (1 - triangle.square().sum(-1)).clamp_(min=tiny).sqrt_().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        rows = self._make_row_indices()[1:]
        shapes = self.concentration.unsqueeze(-1) + (self.dim - 1 - rows) / 2
        log_normalizers = rows / 2 * math.log(math.pi) + shapes.lgamma() - (shapes + rows / 2).lgamma()
        return (2 * (shapes - 1) * value.diagonal(0, -2, -1)[..., 1:].log() - log_normalizers).sum(-1)
