"""The same sparse tensors in ctensor and in PyTorch."""

import numpy as np
import pytest

from tests.support.reference import assert_results_close, make_random_array, make_tensor

SPARSE_KINDS = {"matrix": ((4, 5), 2, 12), "hybrid": ((3, 4, 2), 2, 9), "rows": ((4, 3), 1, 6),
                "cube": ((2, 3, 4), 3, 15), "empty": ((4, 5), 2, 0), "scalar": ((), 0, 3)}  # fmt: skip
parametrize_sparse_kinds = pytest.mark.parametrize("kind", SPARSE_KINDS)


def make_sparse(library, kind="matrix", dtype="float64", seed=0, **options):
    """Return a sparse tensor with unsorted, duplicate indices."""
    (shape, sparse_dim, entry_count), rng = SPARSE_KINDS.get(kind, kind), np.random.default_rng(seed)
    indices = np.array([rng.integers(0, size, entry_count) for size in shape[:sparse_dim]], int).reshape(
        sparse_dim, entry_count
    )
    entries = make_random_array(rng, (entry_count, *shape[sparse_dim:]), dtype)
    return library.sparse_coo_tensor(make_tensor(library, indices), make_tensor(library, entries), shape, **options)


def make_dense(library, *shape, dtype="float64"):
    return make_tensor(library, make_random_array(np.random.default_rng(len(shape)), shape, dtype))


def assert_same_sparse(actual, expected, tolerance=None):
    assert (actual.is_sparse, actual.sparse_dim(), actual.shape) == (
        expected.is_sparse,
        expected.sparse_dim(),
        expected.shape,
    )
    assert_results_close(actual.detach().to_dense(), expected.detach().to_dense(), tolerance)
