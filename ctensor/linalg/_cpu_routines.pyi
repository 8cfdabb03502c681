# Written by tools/make_stubs.py. Do not edit.
from typing import Any

apply_reflections: Any
compute_det: Any
compute_eig: Any
compute_eigh: Any
compute_qr: Any
compute_row_order: Any
compute_slogdet: Any
compute_svd: Any
factor_cholesky: Any
factor_ldl: Any
factor_lu: Any
factor_qr: Any
invert: Any
solve: Any
solve_adjoint: Any
solve_full_rank: Any
solve_ldl: Any
solve_lu: Any
solve_triangular: Any
