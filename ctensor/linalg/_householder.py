"""Products of Householder reflections `I - tau * v @ v.mH`, whose vectors are packed below a matrix's diagonal."""

from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._ops.matmul.gemm import disable_tf32
from ctensor._ops.pointwise.composite import freeze_operand
from ctensor._runtime.registry import op, register_namespace_op
from ctensor.linalg._matrices import (
    check_matrices,
    check_same_dtype_and_device,
    define_missing_derivative,
    get_diagonal,
    should_record_grad,
)
from ctensor.linalg._routines import get_routines, select_routines
from ctensor.linalg._solvers import solve_triangular

_GEQRF = define_missing_derivative("geqrf", "input", "a tau")


def _check_reflections(input: Tensor, tau: Tensor) -> None:
    select_routines(input)
    check_same_dtype_and_device(input, tau)
    if tau.ndim != input.ndim - 1 or tau.shape[:-1] != input.shape[:-2]:
        raise RuntimeError(
            f"tau must have one vector for each matrix of input, but got shapes {list(tau.shape)} and "
            f"{list(input.shape)}"
        )


@disable_tf32
def _apply_reflections(input: Tensor, tau: Tensor, matrices: Tensor, adjoint: bool) -> Tensor:
    """Return `Q @ matrices` or `Q.mH @ matrices`, in the compact WY form `Q = I - V @ T @ V.mH`.

    With `D = diag(tau)`, T is `inv(I + D @ triu(V.mH @ V, 1)) @ D`, which also holds where `tau` is 0.
    """
    if input.is_cpu and not (should_record_grad(input, tau) or should_record_grad(matrices)):
        return get_routines(input).apply_reflections(input, tau, matrices, bool(adjoint))
    V = input[..., : tau.shape[-1]].tril(-1)
    get_diagonal(V).fill_(1)
    scaled_adjoint = (tau.conj() if adjoint else tau).unsqueeze(-1) * V.mH
    coefficients = solve_triangular(
        scaled_adjoint @ V, scaled_adjoint @ matrices, upper=not adjoint, unitriangular=True
    )
    return matrices - V @ coefficients


@register_namespace_op("linalg", autocast={"cpu": "float32"})
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """Return the first `input.size(-1)` columns of the product of the reflections that `geqrf` returns.

    Reflection i has the scale `tau[..., i]`. Its vector is 1 at index i, and continues as column i of `input`.
    """
    _check_reflections(input, tau)
    if not input.shape[-2] >= input.shape[-1] >= tau.shape[-1]:
        raise RuntimeError(
            "input must have no more columns than rows, and tau no more elements than that, but got shapes "
            f"{list(input.shape)} and {list(tau.shape)}"
        )
    if input.is_cpu and not should_record_grad(input, tau):
        return get_routines(input).apply_reflections(input, tau, None, False)
    identity = input.new_zeros(input.shape[-2:])
    get_diagonal(identity).fill_(1)
    return _apply_reflections(input, tau, identity, False)


@op(out=True, autocast={"cpu": "float32"})
def geqrf(input: Tensor) -> Any:
    """Return the QR decomposition in LAPACK's packed form: R and the reflections' vectors in `a`, and their scales."""
    return return_types.geqrf(*_GEQRF.record(select_routines(input).factor_qr(input), input))


@op(out=True, autocast={"cpu": "float32"})
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """Return `linalg.householder_product(input, input2)`."""
    return householder_product(input, input2)


@op(out=True, autocast={"cpu": "float32"})
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Return `Q @ input3`, or `input3 @ Q` if `left` is False, for the square Q of `input, input2 = geqrf(A)`.

    With `transpose`, `Q.mH` replaces Q.
    """
    _check_reflections(input, input2)
    check_matrices(input3)
    check_same_dtype_and_device(input, input3)
    if input2.shape[-1] != min(input.shape[-2:]):
        raise RuntimeError(f"tau must have {min(input.shape[-2:])} scales per matrix, but got {input2.shape[-1]}")
    if input3.shape[:-2] != input.shape[:-2] or input3.shape[-2 if left else -1] != input.shape[-2]:
        raise RuntimeError(
            f"other must have the batch shape of input and {input.shape[-2]} {'rows' if left else 'columns'}, "
            f"but got shapes {list(input3.shape)} and {list(input.shape)}"
        )
    if left:
        return _apply_reflections(input, input2, freeze_operand(input3), transpose)
    return _apply_reflections(input, input2, input3.mH, not transpose).mH.contiguous()
