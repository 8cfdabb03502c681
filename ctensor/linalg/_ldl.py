"""The LDL factorization of symmetric and Hermitian matrices, with Bunch-Kaufman pivoting, in LAPACK's packed form.

D has blocks of order 1 and 2. The 1-based pivot of a column is the row that was swapped with it. Both columns of a
block of order 2 have the negated row that was swapped with the second. A swap does not apply to earlier columns of L.
"""

import math
from typing import Any

from ctensor import return_types
from ctensor._core import Tensor
from ctensor._ops.creation.ranges import arange
from ctensor._ops.validation import is_violated
from ctensor.linalg import _cpu_routines, _device_routines
from ctensor.linalg._lu import check_pivots, compute_row_order, select_rows
from ctensor.linalg._matrices import LinAlgError, define_missing_derivative, find_first_failure, get_diagonal, linalg_op
from ctensor.linalg._routines import select_routines
from ctensor.linalg._solvers import check_system, solve_triangular

_PIVOT_THRESHOLD = (1 + math.sqrt(17)) / 8  # minimizes the bound on the growth of the elements
_LDL_FACTOR = define_missing_derivative("linalg_ldl_factor_ex", "input")
_LDL_SOLVE = define_missing_derivative("linalg_ldl_solve", "LD B")


def _conjugate_if(hermitian: bool, values: Tensor) -> Tensor:
    return values.conj() if hermitian else values


def _take_real_if(hermitian: bool, values: Tensor) -> Tensor:
    return values.real.to(values.dtype) if hermitian else values


def _compute_magnitudes(values: Tensor) -> Tensor:
    return values.real.abs() + values.imag.abs() if values.dtype.is_complex else values.abs()


def _factor_by_columns(A: Tensor, hermitian: bool) -> tuple[Tensor, Tensor]:
    """Factor a 3-D batch by the left-looking method, in which masks stand for the choices of each matrix."""
    batch_size, size = A.shape[:2]
    lower = A.tril(-1)
    columns = lower.mT + _conjugate_if(hermitian, lower) + _take_real_if(hermitian, get_diagonal(A)).diag_embed()
    # Row k of these is column k of L and of L @ D. Its elements stay in the order of A's rows.
    multipliers, products = A.new_zeros(A.shape), A.new_zeros(A.shape)
    LD, pivots = A.new_zeros(A.shape), A.new_empty(batch_size, size, dtype=int)
    order = arange(size, device=A.device).repeat(batch_size, 1)

    def compute_updated_column(index: Tensor, k: int) -> Tensor:
        weights = _conjugate_if(hermitian, multipliers[:, :k].take_along_dim(index.unsqueeze(1), 2))
        return (columns.take_along_dim(index.unsqueeze(2), 1) - weights.mT @ products[:, :k]).squeeze(1)

    is_second = A.new_zeros(batch_size, 1, dtype=bool)  # whether column k completes a block of order 2
    next_product = next_multiplier = A.new_zeros(batch_size, 1)
    for k in range(size):
        rows = order[:, k:]
        column = compute_updated_column(rows[:, :1], k)
        magnitudes = _compute_magnitudes(column.gather(1, rows))
        diagonal_magnitude = magnitudes[:, :1].clone()
        magnitudes[:, 0] = 0
        column_max, offset = magnitudes.max(1, keepdim=True)
        other_column = compute_updated_column(rows.gather(1, offset), k)
        magnitudes = _compute_magnitudes(other_column.gather(1, rows))
        row_max = magnitudes.scatter(1, offset, 0).amax(1, keepdim=True)
        is_swapped = ~is_second & (diagonal_magnitude < _PIVOT_THRESHOLD * column_max * (column_max / row_max))
        is_block = is_swapped & (magnitudes.gather(1, offset) < _PIVOT_THRESHOLD * row_max)

        source, target = offset * is_swapped, is_block.long()
        pivot_row, displaced_row = rows.gather(1, source), rows.gather(1, target)
        rows.scatter_(1, source, displaced_row).scatter_(1, target, pivot_row)
        column = other_column.where(is_swapped & ~is_block, column)
        first_diagonal = _take_real_if(hermitian, column.gather(1, rows[:, :1]))
        second_diagonal = _take_real_if(hermitian, other_column.gather(1, pivot_row))
        below = column.gather(1, pivot_row)
        above = _conjugate_if(hermitian, below)
        first_ratio, second_ratio = first_diagonal / above, second_diagonal / below  # these keep products in range
        determinant = first_ratio * second_ratio - 1
        multiplier = ((column * second_ratio - other_column) / (above * determinant)).where(
            is_block, column / first_diagonal.masked_fill(first_diagonal == 0, 1)
        )
        multiplier.scatter_(1, pivot_row, below).scatter_(1, rows[:, :1], first_diagonal)

        products[:, k] = next_product.where(is_second, column)
        multipliers[:, k] = next_multiplier.where(is_second, multiplier)
        LD[:, k:, k] = multipliers[:, k].gather(1, rows)
        pivot = source + (k + 1)
        pivots[:, k : k + 1] = pivots[:, k - 1, None].where(is_second, (-pivot).where(is_block, pivot))
        next_multiplier = (other_column * first_ratio - column) / (below * determinant)
        next_multiplier.scatter_(1, pivot_row, second_diagonal)
        next_product, is_second = other_column, is_block
    return LD, pivots.int()


def _factor_on_device(A: Tensor, hermitian: bool) -> tuple[Tensor, Tensor, Tensor]:
    batch_size, size = A.shape[:-2].numel(), A.shape[-1]
    if not hermitian and batch_size <= size:  # cuSOLVER takes one symmetric matrix per call
        LD, pivots = _device_routines.factor_symmetric(A)
    else:
        LD, pivots = _factor_by_columns(A.reshape(batch_size, size, size), hermitian)
        LD, pivots = LD.view(A.shape).clone(), pivots.view(A.shape[:-1])
    return LD, pivots, find_first_failure((pivots > 0) & ~(get_diagonal(LD).abs() > 0))


@linalg_op
def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Any:
    """Return `ldl_factor(input)` and an int32 status `info` for each matrix. Raise only if `check_errors` is True.

    `info` is 0, or the 1-based index of the first block of D that is zero or NaN.
    """
    select_routines(input, True)
    A, hermitian = input.detach(), bool(hermitian) and input.dtype.is_complex
    LD, pivots, info = (_cpu_routines.factor_ldl if A.is_cpu else _factor_on_device)(A, hermitian)
    if check_errors and is_violated(info == 0):
        raise LinAlgError(f"input must be nonsingular, but got a zero at diagonal element {int(info.max())} of D")
    return return_types.linalg_ldl_factor_ex(_LDL_FACTOR.record(LD, input), pivots, info)


@linalg_op
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> Any:
    """Return the packed factors and the pivots of `input = L @ D @ L.mT`, for `ldl_solve`.

    Only the lower triangle is read. With `hermitian`, `L.mH` replaces `L.mT`.
    """
    return return_types.linalg_ldl_factor(*ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2])


def _solve_block_diagonal(LD: Tensor, is_first: Tensor, is_second: Tensor, B: Tensor, hermitian: bool) -> Tensor:
    """Solve `D @ X = B`. The masks mark the first and the second column of each block of order 2."""
    size, diagonal = LD.shape[-1], _take_real_if(hermitian, get_diagonal(LD))
    indices = arange(size, device=LD.device)
    partners = (indices + is_first.long() - is_second.long()).clamp(0, size - 1)
    below = LD.flatten(-2).gather(-1, indices.maximum(partners) * size + indices.minimum(partners))
    above = _conjugate_if(hermitian, below)
    row_element, column_element = above.where(is_first, below), below.where(is_first, above)
    partner_ratio = diagonal.gather(-1, partners) / row_element
    denominator = column_element * (partner_ratio * (diagonal / column_element) - 1)
    block_solution = (B * partner_ratio.unsqueeze(-1) - select_rows(B, partners)) / denominator.unsqueeze(-1)
    return block_solution.where((is_first | is_second).unsqueeze(-1), B / diagonal.unsqueeze(-1))


@linalg_op
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """Solve `A @ X = B` for X, given `LD, pivots = ldl_factor(A, hermitian=hermitian)`."""
    check_system(LD, B, True)
    check_pivots(LD, pivots)
    if pivots.dtype.kind not in "iu":
        raise RuntimeError(f"pivots must have an integer dtype, but got {pivots.dtype}")
    if LD.is_cpu:
        return _LDL_SOLVE.record(_cpu_routines.solve_ldl(LD, pivots, B, bool(hermitian)), LD, B)
    factors, size = LD.detach(), LD.shape[-1]
    is_in_block = pivots < 0
    is_first = is_in_block & (is_in_block.cumsum(-1) % 2 == 1)
    unswapped = arange(1, size + 1, device=LD.device)
    swaps = unswapped.where(is_first, pivots.abs()).int()
    # Apply to each column the swaps that follow its block, which makes L one triangular matrix.
    later_swaps = swaps.unsqueeze(-2).where(unswapped > (unswapped + is_first).unsqueeze(-1), unswapped).int()
    L = factors.tril(-1)
    L.diagonal(-1, -2, -1).masked_fill_(is_first[..., :-1], 0)
    L = L.gather(-2, compute_row_order(later_swaps, size).mT)
    order = compute_row_order(swaps, size)
    X = solve_triangular(L, select_rows(B.detach(), order), upper=False, unitriangular=True)
    X = _solve_block_diagonal(factors, is_first, is_in_block & ~is_first, X, hermitian)
    X = solve_triangular(_conjugate_if(hermitian, L.mT), X, upper=True, unitriangular=True)
    return _LDL_SOLVE.record(select_rows(X, order.argsort(-1)), LD, B)
