"""Weight normalization, spectral normalization and orthogonality, as parametrizations."""

import enum
import functools
from typing import TypeVar

import ctensor
from ctensor._core import Tensor
from ctensor.nn import functional as F
from ctensor.nn.modules.module import Module
from ctensor.nn.utils._reparametrization import (
    check_iteration_count,
    compute_slice_norms,
    draw_unit_vectors,
    estimate_spectral_norm,
    get_output_dim,
    get_weight,
    rename_weight_norm_keys,
    reshape_to_matrix,
    run_power_iterations,
    scale_to_norms,
)
from ctensor.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_AnyModule = TypeVar("_AnyModule", bound=Module)
_OrthMaps = enum.Enum("_OrthMaps", "matrix_exp cayley householder")
_INITIAL_ITERATION_COUNT = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return scale_to_norms(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return compute_slice_norms(weight, self.dim), weight


def weight_norm(module: _AnyModule, name: str = "weight", dim: int | None = 0) -> _AnyModule:
    """Parametrize the tensor `name` by its norms, `original0`, and its direction, `original1`.

    There is one norm for each index of `dim`, or one in all if `dim` is None or -1. The module also loads the state
    dicts of `nn.utils.weight_norm`.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(rename_weight_norm_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        if not -weight.ndim <= dim < weight.ndim:
            raise IndexError(f"dim must be in [{-weight.ndim}, {weight.ndim}), but got {dim}")
        check_iteration_count(n_power_iterations)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim % weight.ndim, eps
        if weight.ndim > 1:
            matrix = reshape_to_matrix(weight, dim)
            for name, vector in zip(("_u", "_v"), draw_unit_vectors(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            run_power_iterations(matrix, self._u, self._v, _INITIAL_ITERATION_COUNT, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = reshape_to_matrix(weight, self.dim)
        if self.training:
            run_power_iterations(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / estimate_spectral_norm(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: _AnyModule, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> _AnyModule:
    """Parametrize the tensor `name` as a matrix divided by its largest singular value.

    The matrix has one row for each index of `dim`, by default the dimension of the output features. In training mode,
    each read refines the estimate by `n_power_iterations` iterations, in which `eps` bounds the divisors from below.
    """
    dim = get_output_dim(module) if dim is None else dim
    return register_parametrization(module, name, _SpectralNorm(get_weight(module, name), n_power_iterations, dim, eps))


def _create_identity(matrices: Tensor, column_count: int) -> Tensor:
    return ctensor.eye(matrices.size(-2), column_count, dtype=matrices.dtype, device=matrices.device)


def _multiply_reflections(matrices: Tensor) -> Tensor:
    """Return the leading columns of the product of the Householder reflections below the diagonal of `matrices`."""
    vectors = matrices.tril(-1)
    return ctensor.linalg.householder_product(vectors, 2 / (1 + vectors.square().sum(-2)))


def _find_reflections(matrices: Tensor) -> Tensor:
    """Return the Householder vectors of the QR decomposition of `matrices`, with each column's sign on the diagonal."""
    factors, scales = matrices.double().geqrf()
    # LAPACK's scale of 0 means no reflection, whereas a zero vector here negates the column.
    factors.diagonal(0, -2, -1).sign_().mul_(ctensor.where(scales == 0, -1, 1))
    return factors.to(matrices)


def _orthogonalize_columns(matrices: Tensor) -> Tensor:
    q, r = ctensor.linalg.qr(matrices)
    return q * r.diagonal(0, -2, -1).sgn().unsqueeze(-2)


def _is_orthogonal(matrices: Tensor) -> bool:
    tolerance = 10 * (size := matrices.size(-1)) * ctensor.finfo(matrices.dtype).eps
    return matrices.is_meta or (matrices.mH @ matrices).allclose(_create_identity(matrices, size), atol=tolerance)


class _Orthogonal(Module):
    """Map a matrix to one with orthonormal columns, or rows if it is wide, and multiply by `base` if that exists."""

    def __init__(self, weight: Tensor, orthogonal_map: _OrthMaps, *, use_trivialization: bool = True) -> None:
        super().__init__()
        if weight.is_complex() and orthogonal_map is _OrthMaps.householder:
            raise ValueError(f"the householder map requires a real tensor, but got the complex dtype {weight.dtype}")
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _map_tall_matrices(self, matrices: Tensor) -> Tensor:
        if self.orthogonal_map is _OrthMaps.householder:
            return _multiply_reflections(matrices) * matrices.detach().diagonal(0, -2, -1).sign().unsqueeze(-2)
        row_count, column_count = matrices.shape[-2:]
        lower = F.pad(matrices.tril(), (0, row_count - column_count))
        skew = lower - lower.mH
        if self.orthogonal_map is _OrthMaps.matrix_exp:
            return skew.matrix_exp()[..., :column_count]
        identity = _create_identity(skew, row_count)
        return ctensor.linalg.solve(identity - skew / 2, (identity + skew / 2)[..., :column_count])

    def forward(self, X: Tensor) -> Tensor:
        is_wide = X.size(-2) < X.size(-1)
        with ctensor.autocast("cuda" if X.is_cuda else "cpu", enabled=False):
            result = self._map_tall_matrices(X.mT if is_wide else X)
        if hasattr(self, "base"):
            result = self.base @ result
        return result.mT if is_wide else result

    @ctensor.no_grad()
    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"the value must have shape {list(self.shape)}, but got {list(Q.shape)}")
        matrices = Q.mT if (is_wide := Q.size(-2) < Q.size(-1)) else Q
        if not hasattr(self, "base"):
            if self.orthogonal_map is not _OrthMaps.householder:
                raise NotImplementedError(f"assigning requires use_trivialization=True with {self.orthogonal_map.name}")
            return _find_reflections(matrices).mT if is_wide else _find_reflections(matrices)
        if missing_count := matrices.size(-2) - matrices.size(-1):
            random_columns = ctensor.randn(*matrices.shape[:-1], missing_count, dtype=Q.dtype, device=Q.device)
            self.base = _orthogonalize_columns(ctensor.cat([matrices, random_columns], -1))
        else:
            self.base = matrices.clone() if _is_orthogonal(matrices) else _orthogonalize_columns(matrices)
        result = ctensor.zeros_like(Q)  # every map takes the negated identity to the identity
        result.diagonal(0, -2, -1).fill_(-1)
        return result


def orthogonal(
    module: _AnyModule, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> _AnyModule:
    """Parametrize the tensor `name` as a batch of matrices with orthonormal columns, or rows if they are wide.

    `orthogonal_map` is "matrix_exp", the default for square or complex matrices, "cayley", or "householder", the
    default otherwise. `use_trivialization` stores a square matrix that multiplies the map's result.
    """
    if (weight := get_weight(module, name)).ndim < 2:
        raise ValueError(f"{name} must be a matrix or a batch of matrices, but got shape {list(weight.shape)}")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight.size(-2) == weight.size(-1) or weight.is_complex() else "householder"
    if orthogonal_map not in _OrthMaps.__members__:
        raise ValueError(f"orthogonal_map must be one of {list(_OrthMaps.__members__)}, but got {orthogonal_map!r}")
    parametrization = _Orthogonal(weight, _OrthMaps[orthogonal_map], use_trivialization=use_trivialization)
    return register_parametrization(module, name, parametrization, unsafe=True)
