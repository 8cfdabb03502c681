"""Helpers for defining distributions."""

import functools
import math
from collections.abc import Callable
from numbers import Number
from typing import Any, TypeVar

import ctensor
from ctensor import Tensor

__all__ = [
    "broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits", "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]  # fmt: skip

euler_constant = 0.5772156649015329
LOG_SQRT_TAU = math.log(math.tau) / 2  # the logarithm of the standard normal density's normalizer
_Value = TypeVar("_Value")


class lazy_property(functools.cached_property[_Value]):
    """Decorate a method as an attribute that is computed on first use, with gradients enabled, and then stored."""

    def __init__(self, wrapped: Callable[[Any], _Value]) -> None:
        super().__init__(wrapped)
        self.wrapped = wrapped

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        if ctensor.is_grad_enabled():
            value = self.wrapped(instance)
        else:
            with ctensor.enable_grad():
                value = self.wrapped(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Broadcast tensors and numbers to one shape. Numbers take the dtype and the device of the first tensor."""
    first = values[0] if values else None
    for value in values:
        if not isinstance(value, Tensor) or value.shape != first.shape:  # type: ignore[union-attr]
            break
    else:
        return values  # type: ignore[return-value]
    like = next((value for value in values if isinstance(value, Tensor)), None)
    options: Any = (
        {"dtype": ctensor.get_default_dtype()} if like is None else {"dtype": like.dtype, "device": like.device}
    )
    for value in values:
        if not (isinstance(value, Tensor | Number) or hasattr(value, "__torch_function__")):
            raise ValueError(f"each value must be a number or a tensor, but got {type(value).__name__}")
    tensors: Any = [ctensor.tensor(value, **options) if isinstance(value, Number) else value for value in values]
    return ctensor.broadcast_tensors(*tensors)


def _standard_normal(shape: Any, dtype: ctensor.dtype, device: ctensor.device) -> Tensor:
    return ctensor.randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """Sum over the last `dim` dimensions, or over all of them if there are fewer."""
    return value.sum(tuple(range(-min(dim, value.ndim), 0))) if dim else value


def check_min_ndim(name: str, shape: tuple[int, ...], min_ndim: int) -> None:
    if len(shape) < min_ndim:
        raise ValueError(f"{name} must have at least {min_ndim} dimension(s), but got shape {list(shape)}")


def compute_log_beta(a: Tensor, b: Tensor) -> Tensor:
    """Return the logarithm of the beta function."""
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def clamp_probs(probs: Tensor) -> Tensor:
    """Clamp `probs` to [eps, 1 - eps], so that the logarithms of `probs` and `1 - probs` are finite."""
    eps = ctensor.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Convert log-odds if `is_binary`, and otherwise unnormalized log-probabilities along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Return finite log-odds if `is_binary`, and otherwise finite log-probabilities."""
    return clamp_probs(probs).logit() if is_binary else clamp_probs(probs).log()


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """Return the elements on and below diagonal `diag` of each square matrix, in row-major order."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"diag must be in [{-size}, {size - 1}], but got {diag}")
    rows, columns = ctensor.tril_indices(size, size, diag, device=mat.device)
    return mat[..., rows, columns]


def get_tril_size(element_count: int, diag: int) -> int:
    """Return the size of the square matrix that has `element_count` elements on and below diagonal `diag`."""
    full_count = element_count + max(diag, 0) * (diag + 1)  # of the triangle that extends past the matrix's corners
    side = (math.isqrt(8 * full_count + 1) - 1) // 2
    if side * (side + 1) // 2 != full_count:
        raise ValueError(f"the last dimension must hold the lower triangle of a matrix, but got size {element_count}")
    return side - diag


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """Return the matrices that `tril_matrix_to_vec` maps to `vec`, with zeros above diagonal `diag`."""
    size = get_tril_size(vec.shape[-1], diag)
    rows, columns = ctensor.tril_indices(size, size, diag, device=vec.device)
    matrix = vec.new_zeros(*vec.shape[:-1], size, size)
    matrix[..., rows, columns] = vec
    return matrix
