"""The LU factorization of large, singular and empty matrices, and the randomized decompositions."""

import numpy as np
import pytest

import ctensor
from tests.support.reference import assert_both_raise, assert_matches_torch, make_random_array


@pytest.mark.parametrize("shape", [(70, 70), (2, 40, 75), (75, 40), (0, 3, 3), (0, 2), (2, 0)])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_lu_matches_pytorch_across_panels(shape, dtype):
    A = make_random_array(np.random.default_rng(0), shape, dtype)
    assert_matches_torch(lambda library, A: (library.linalg.lu(A), library.linalg.lu_factor_ex(A)), A, tolerance=1e-9)


def test_lu_factor_reports_a_zero_pivot():
    A = np.array([[1.0, 2, 3], [2, 4, 1], [4, 8, 5]])
    assert_matches_torch(lambda library, A: library.linalg.lu_factor_ex(A), A)
    assert_both_raise(lambda library: library.linalg.lu_factor(library.tensor(A)))


@pytest.mark.parametrize("pivots", [np.int32([0, 2]), np.int32([3, 2]), np.int64([1, 2]), np.int32([1])])
def test_lu_solve_rejects_invalid_pivots(pivots):
    with pytest.raises(RuntimeError, match="pivots must"):
        ctensor.linalg.lu_solve(ctensor.eye(2), ctensor.tensor(pivots), ctensor.ones(2, 1))


@pytest.mark.parametrize("shape, is_sparse", [((2, 9, 6), False), ((6, 9), False), ((9, 6), True)])
def test_low_rank_decompositions_match_pytorch_for_one_seed(shape, is_sparse):
    def compute_approximations(library, A):
        library.manual_seed(0)
        input = A.to_sparse() if is_sparse else A
        results = [library.svd_lowrank(input, 3, 1), library.svd_lowrank(input, 2, M=A[..., :1, :])]
        return [(S, (U * S.unsqueeze(-2)) @ V.mT) for U, S, V in [*results, library.pca_lowrank(input, 4)]]

    A = make_random_array(np.random.default_rng(0), shape, "float64")
    assert_matches_torch(compute_approximations, A, tolerance=1e-9)
