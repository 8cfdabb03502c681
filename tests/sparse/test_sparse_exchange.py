"""Sparse tensors as text, in files, and in SciPy."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch

import ctensor as ct
from tests.support.sparse_samples import assert_same_sparse, make_sparse, parametrize_sparse_kinds

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@parametrize_sparse_kinds
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool", "complex64"])
def test_repr_matches_pytorch(kind, dtype):
    for options in [{}, {"requires_grad": True}][: 1 + ("float" in dtype)]:
        actual, expected = (repr(make_sparse(library, kind, dtype, **options)) for library in (ct, torch))
        assert actual.replace("ctensor.", "torch.").split() == expected.split()
        assert actual.splitlines()[:-2] == expected.splitlines()[: len(actual.splitlines()) - 2]


@parametrize_sparse_kinds
def test_pickle_and_copy_preserve_tensor(kind):
    sparse = make_sparse(ct, kind, requires_grad=True)
    sparse.note = "custom attribute"
    sparse.sum().backward()
    for duplicate in (pickle.loads(pickle.dumps(sparse)), copy.copy(sparse), copy.deepcopy(sparse)):
        assert (duplicate.note, duplicate.requires_grad, duplicate.is_leaf, duplicate._nnz()) == (
            "custom attribute",
            True,
            True,
            sparse._nnz(),
        )
        ct.testing.assert_close(duplicate, sparse)
    ct.testing.assert_close(duplicate.grad, sparse.grad)


@parametrize_sparse_kinds
@pytest.mark.parametrize(("writer", "reader"), [(ct, torch), (torch, ct), (ct, ct)])
def test_files_are_compatible_with_pytorch(writer, reader, kind, tmp_path):
    def make_tensors(library):
        return [make_sparse(library, kind), make_sparse(library, kind, "bfloat16").coalesce()]

    saved_tensors = make_tensors(writer)
    saved_tensors[0].note = "custom attribute"
    writer.save([*saved_tensors, writer.sparse_coo], tmp_path / "s.pt")
    for mmap in (False, True):
        *loaded_tensors, layout = reader.load(tmp_path / "s.pt", weights_only=True, mmap=mmap)
        assert (layout, loaded_tensors[0].note) == (reader.sparse_coo, "custom attribute")
        for actual, expected in zip(loaded_tensors, make_tensors(reader), strict=True):
            assert actual.is_coalesced() == expected.is_coalesced()
            reader.testing.assert_close(actual, expected)


@pytest.mark.parametrize(("indices", "is_coalesced", "message"), [
    (torch.tensor([[0, 9]]), False, "out of bounds"),
    (torch.tensor([[1, 0]]), True, "not sorted"),
    (torch.tensor([[0]]).expand(1, 2**30), False, "must copy at most"),
])  # fmt: skip
def test_load_rejects_invalid_entries(indices, is_coalesced, message, tmp_path):
    entries = torch.ones(1).expand(indices.shape[1])
    invalid_sparse = torch.sparse_coo_tensor(indices, entries, (3,), is_coalesced=is_coalesced, check_invariants=False)
    torch.save(invalid_sparse, tmp_path / "s.pt")
    with pytest.raises(RuntimeError, match=message):
        ct.load(tmp_path / "s.pt")


def test_unsupported_formats_raise_and_legacy_format_loads(tmp_path, capsys):
    from ctensor.__main__ import print_tensor_table

    for name, obj in [
        ("s.npy", make_sparse(ct)),
        ("s.npz", {"s": make_sparse(ct)}),
        ("s.safetensors", {"s": make_sparse(ct)}),
    ]:
        with pytest.raises(TypeError, match="sparse_coo"):
            ct.save(obj, tmp_path / name)
    assert not list(tmp_path.iterdir())
    torch.save(torch.eye(2).to_sparse_csr(), tmp_path / "s.pt")
    with pytest.raises(AttributeError, match="sparse_csr"):
        ct.load(tmp_path / "s.pt").to_dense()
    torch.save({"s": make_sparse(torch).coalesce()}, tmp_path / "s.pt", _use_new_zipfile_serialization=False)
    assert_same_sparse(ct.load(tmp_path / "s.pt")["s"], make_sparse(torch))
    print_tensor_table(tmp_path / "s.pt")
    assert "s.values" in capsys.readouterr().out


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "dia", "lil"])
def test_scipy_conversion_copies_entries(format):
    matrix = scipy.sparse.random_array((6, 7), density=0.3, format=format, dtype="f", rng=0)
    sparse = ct.sparse.from_scipy(matrix)
    exported_matrix = ct.sparse.to_scipy(sparse)
    np.testing.assert_array_equal(sparse.to_dense().numpy(), matrix.toarray(), strict=True)
    sparse._values().zero_()
    exported_matrix.sum_duplicates()
    np.testing.assert_array_equal(exported_matrix.toarray(), matrix.toarray(), strict=True)
    assert matrix.sum() > 0
    assert ct.sparse.from_scipy(scipy.sparse.csr_matrix((2, 3))).shape == (2, 3)
    with pytest.raises(RuntimeError, match="dense"):
        ct.sparse.to_scipy(make_sparse(ct, "hybrid"))
