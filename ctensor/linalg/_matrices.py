"""The checks and small helpers that all of `linalg` shares."""

from typing import NoReturn

import numpy as np

from ctensor._core import Tensor
from ctensor._device import check_devices_match
from ctensor._runtime.autograd_graph import Derivative, is_grad_enabled
from ctensor._runtime.registry import register_namespace_op

linalg_op = register_namespace_op("linalg")


class LinAlgError(RuntimeError, np.linalg.LinAlgError):
    """Raised if a matrix is singular or not positive definite, or if an iteration does not converge."""

    __module__ = "ctensor.linalg"


def _describe_first_failure(info: Tensor) -> tuple[int, str]:
    """Return the first nonzero status of `info`, and the text that locates it in a batch."""
    index = int(info.flatten().nonzero()[0])
    return int(info.flatten()[index]), f" in batch element {index}" * bool(info.ndim)


def raise_singular(name: str, info: Tensor) -> NoReturn:
    order, location = _describe_first_failure(info)
    raise LinAlgError(
        f"linalg.{name}(): A must be invertible, but the input matrix is singular{location}: "
        f"diagonal element {order} of U is zero"
    )


def raise_not_positive_definite(info: Tensor) -> NoReturn:
    order, location = _describe_first_failure(info)
    raise LinAlgError(
        f"linalg.cholesky(): input must be positive-definite, but the leading minor of order {order} "
        f"is not positive-definite{location}"
    )


def check_matrices(input: Tensor, square: bool = False) -> None:
    if input.ndim < 2 or (square and input.size(-1) != input.size(-2)):
        raise RuntimeError(f"input must hold {'square ' * square}matrices, but got shape {list(input.shape)}")


def check_same_dtype_and_device(a: Tensor, b: Tensor) -> None:
    if a.dtype is not b.dtype:
        raise RuntimeError(f"operands must have the same dtype, but got {a.dtype} and {b.dtype}")
    if not (a.is_cpu and b.is_cpu):
        check_devices_match(a.device, b.device)


def check_finite(values: Tensor) -> None:
    """Guard an iterative routine, which may not terminate on NaN."""
    if not (values.is_meta or values.isfinite().all()):
        raise LinAlgError("input must be finite, but got NaN or an infinity")


def make_identity_like(matrices: Tensor) -> Tensor:
    return matrices.new_ones(matrices.shape[-1]).diag_embed()


def make_identities(like: Tensor, row_count: int, column_count: int) -> Tensor:
    """Return a rectangular identity for each matrix of `like`."""
    identities = like.new_zeros(*like.shape[:-2], row_count, column_count)
    get_diagonal(identities).fill_(1)
    return identities


def merge_right_sides(B: Tensor) -> Tensor:
    """Return one matrix with the columns of the whole batch."""
    return B.movedim(-2, 0).flatten(1)


def split_right_sides(X: Tensor, B: Tensor) -> Tensor:
    """Undo `merge_right_sides(B)` for the solution `X`."""
    return B.new_empty(B.shape).copy_(X.view(B.shape[-2], *B.shape[:-2], B.shape[-1]).movedim(0, -2))


def should_record_grad(first: Tensor, second: Tensor | None = None) -> bool:
    return (first.requires_grad or (second is not None and second.requires_grad)) and is_grad_enabled()


def get_diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1)


def find_first_failure(failure_mask: Tensor) -> Tensor:
    """Return the 1-based int32 index of the first True in each row, or 0, as LAPACK's `info` has it."""
    if not failure_mask.shape[-1]:
        return failure_mask.new_zeros(failure_mask.shape[:-1], dtype=np.int32)
    has_failed, index = failure_mask.max(-1)
    return (index + 1).mul_(has_failed).int()


def define_missing_derivative(name: str, inputs: str, outputs: str = "result") -> Derivative:
    """Return a derivative that raises in the backward pass, for an operator that has none in PyTorch."""

    def raise_error(grad: Tensor) -> NoReturn:
        raise NotImplementedError(f"the derivative of {name} is not implemented")

    return Derivative(name, inputs, backward=raise_error, inputs=inputs, outputs=outputs)
