"""The LDL factorization and the products of Householder reflections, compared with PyTorch's LAPACK."""

import numpy as np
import pytest

import ctensor
from ctensor import linalg
from tests.support.reference import assert_matches_torch


def make_array(shape, is_complex):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape))
    return real + 1j * imag if is_complex else real


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (40, 7, 7), (2, 1, 30, 30), (0, 3, 3), (2, 0, 0)], ids=str)
@pytest.mark.parametrize(("is_complex", "hermitian"), [(False, False), (True, False), (True, True)])
def test_ldl_factor_and_solve_match_torch(shape, is_complex, hermitian):
    def factor_and_solve(T, A, B):
        LD, pivots, info = T.linalg.ldl_factor_ex(A, hermitian=hermitian)
        return LD, pivots, info, T.linalg.ldl_solve(LD, pivots, B, hermitian=hermitian)

    assert_matches_torch(factor_and_solve, make_array(shape, is_complex), make_array((shape[-1], 2), is_complex))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_ldl_solve_accepts_extreme_scales(scale):
    A = ctensor.tensor([[0.0, 2], [2, 0]]) * scale
    ctensor.testing.assert_close(linalg.ldl_solve(*linalg.ldl_factor(A), A), ctensor.eye(2))


def test_ldl_factor_reports_singular_matrix():
    A = np.array([np.eye(3), np.ones((3, 3)), np.zeros((3, 3))])
    assert_matches_torch(lambda T, A: tuple(T.linalg.ldl_factor_ex(A)), A)
    with pytest.raises(linalg.LinAlgError, match="nonsingular"):
        linalg.ldl_factor(ctensor.tensor(A))


@pytest.mark.parametrize("pivots", [[1, 3], [0, 2], [-1, -3]])
def test_ldl_solve_rejects_pivots_out_of_range(pivots):
    with pytest.raises(RuntimeError, match="pivots must be in"):
        linalg.ldl_solve(ctensor.eye(2), ctensor.tensor(pivots), ctensor.eye(2))


@pytest.mark.parametrize("shape", [(5, 3), (2, 4, 4), (3, 5), (3, 0), (0, 3, 2)], ids=str)
@pytest.mark.parametrize("is_complex", [False, True])
def test_geqrf_and_its_products_match_torch(shape, is_complex):
    def multiply_reflections(T, A):
        packed, scales = A.geqrf()
        return packed, scales, packed[..., : shape[-2]].orgqr(scales), packed.ormqr(scales, A, transpose=True)

    assert_matches_torch(multiply_reflections, make_array(shape, is_complex))


@pytest.mark.parametrize("function", [ctensor.geqrf, linalg.ldl_factor])
def test_factorization_without_derivative_raises_in_backward(function):
    packed = function(ctensor.eye(2, requires_grad=True))[0]
    with pytest.raises(NotImplementedError, match="derivative"):
        packed.sum().backward()


@pytest.mark.parametrize(("shape", "tau_shape"), [((2, 3), (2,)), ((3, 2), (3,)), ((2, 3, 2), (1, 2)), ((3, 2), ())])
def test_householder_product_rejects_mismatched_shapes(shape, tau_shape):
    with pytest.raises(RuntimeError, match="but got shapes"):
        linalg.householder_product(ctensor.ones(shape), ctensor.ones(tau_shape))
