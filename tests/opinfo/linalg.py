"""Products, norms, linear algebra and Fourier transforms."""

from math import inf

import numpy as np

import ctensor
from tests.opinfo.calls import Sample, call, make_distinct_sample, make_positive_sample


def conjugate_transpose(a):
    return a.conj().swapaxes(-1, -2)


def make_well_conditioned(*shape):
    return Sample(*shape, transform=lambda a: a / np.sqrt(a.shape[-1]) + 3 * np.eye(a.shape[-1]))


def make_positive_definite(*shape):
    return Sample(*shape, transform=lambda a: a @ conjugate_transpose(a) + np.eye(a.shape[-1]))


def make_rank_two(*shape):
    return Sample(*shape, transform=lambda a: a[..., :2].round() @ a[..., :2, :].round())


def call_linalg(name, *args, transform=lambda result: result, **kwargs):
    return call(name, *args, **kwargs).replace(transform=transform)


def normalize_qr(result):
    """Make the diagonal of R positive, and replace the columns that complete Q by their projection."""
    Q, R = result
    signs = R.detach().diagonal(0, -2, -1).real.sign()
    rank = signs.shape[-1]
    R = R[..., :rank, :] * signs.unsqueeze(-1)
    return (Q[..., :rank] * signs.unsqueeze(-2), Q[..., rank:] @ Q[..., rank:].mH, R) if Q.numel() else (Q, R)


def compute_projections(vectors):
    """Return each column's outer product, which does not depend on its sign or phase."""
    return vectors.unsqueeze(-2) * vectors.conj().unsqueeze(-3)


def normalize_svd(result):
    U, S, Vh = result
    rank = S.shape[-1]
    return S, U[..., :rank, None] * Vh[..., None, :rank, :]


def normalize_eigh(result):
    return result[0], compute_projections(result[1])


def argsort_eigenvalues(values):
    return (values.real + values.imag / 7).argsort(-1)


def sort_eigenpairs(result):
    order = argsort_eigenvalues(result[0])
    return result[0][order], compute_projections(result[1][:, order])


EQUATIONS = [
    ("ij,jk", (3, 4), (4, 2)), ("bij, bkj -> kbi", (2, 3, 4), (2, 5, 4)), ("ii->i", (3, 3)), ("iji", (3, 2, 3)),
    ("i,j->ji", (3,), (2,)), ("ij,ij->j", (3, 4), (3, 4)), ("...ij,...j", (2, 1, 3, 4), (5, 4)), ("i...->", (2, 3)),
    ("ij,jk,kl,l->i", (2, 3), (3, 4), (4, 3), (3,)), ("ij,ij->i", (1, 4), (3, 4)), ("aB,->", (2, 3), ()),
    ("bi,bi,bj->j", (2, 3), (2, 3), (2, 4)),
]  # fmt: skip
ORDERS = (0, 1, 2, 3, 0.5, -1.5, inf, -inf)
TRANSFORMS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")

CALLS = [
    call_linalg("linalg.cholesky_ex", make_positive_definite(2, 3, 3)),
    call_linalg("linalg.inv_ex", make_well_conditioned(2, 3, 3)),
    call_linalg("linalg.solve_ex", make_well_conditioned(2, 3, 3), Sample(3, 2)),
    *(call(name, Sample(2, 3, 3)).replace(kinds="c") for name in ("matrix_exp", "linalg.matrix_exp")),  # NaN in float16
    call("istft", Sample(2, 4, 5), 6, 2, window=np.float32([1, 2, 3, 3, 2, 1])).replace(kinds="c"),
    *(call(name, Sample(3), Sample(4)) for name in ("outer", "ger")),
    *(call("inner", Sample(*a), Sample(*b)) for a, b in (((2, 3), (4, 2, 3)), ((2, 3), (3,)), ((), (2,)))),
    call("vdot", Sample(5), Sample(5)),
    call("kron", Sample(2, 3), Sample(2, 1, 2)),
    call("cross", Sample(3, 2, 3), Sample(3, 1, 3)),
    call("linalg.cross", Sample(3, 3), Sample(1, 3)),
    *(call("tensordot", Sample(2, 3, 4), Sample(3, 4, 2), dims) for dims in (0, 2, ([0, 2], [-1, 1]))),
    *(call("einsum", equation, *(Sample(*shape) for shape in shapes)) for equation, *shapes in EQUATIONS),
    call("einsum", "ij,jk->ik", Sample(2, 0), Sample(0, 3)).replace(kinds="uifc"),
    call("einsum", Sample(2, 3, 4), [..., 30, 1], Sample(4), [1], [30, ...]),
    call("addmv", Sample(3), Sample(3, 4), Sample(4), beta=2, alpha=3),
    call("addr", Sample(3, 4), Sample(3), Sample(4), beta=0, alpha=2),
    call("addr", Sample(3, 4), Sample(3), Sample(4)),
    call("baddbmm", Sample(2, 3, 2), Sample(2, 3, 4), Sample(2, 4, 2), beta=2),
    call("addbmm", Sample(3, 2), Sample(2, 3, 4), Sample(2, 4, 2), alpha=2),
    call("cov", Sample(3, 5)),
    call("cov", Sample(2, 4), correction=2, fweights=np.array([1, 3, 0, 2]), aweights=make_positive_sample(4)),
    call("corrcoef", Sample(3, 6)).replace(kinds="f"),
    call("corrcoef", Sample(3, 6)).replace(derivatives=0),
    call("norm", Sample(3, 4)),
    call("norm", Sample(2, 3, 4), 1, (0, 2), True),
    call_linalg("norm", Sample(3, 4), "nuc"),
    call("dist", Sample(3, 4), Sample(4), 3),
    *(call("cdist", Sample(2, 1, 3, 4), Sample(2, 5, 4), p).replace(derivatives=1) for p in (0, 1, 2, 0.5, 3, inf)),
    call("cdist", Sample(30, 3), Sample(2, 4, 3)).replace(kinds="f"),
    *(call("linalg.vector_norm", make_distinct_sample(3, 4) if p == 0 else Sample(3, 4), p, 1) for p in ORDERS),
    call("linalg.vector_norm", Sample(3, 4), keepdim=True, dtype=ctensor.float64),
    *(call("linalg.matrix_norm", Sample(2, 3, 4), p, (2, 0), True) for p in ("fro", 1, -1, inf, -inf)),
    *(call_linalg("linalg.matrix_norm", Sample(2, 3, 4), p) for p in ("nuc", 2, -2)),
    *(call("linalg.norm", Sample(3, 4), *args) for args in ((), (1,), (3, 0), (inf, (1, 0)))),
    call("linalg.vecdot", Sample(2, 3), Sample(3)),
    call("linalg.matmul", Sample(2, 3), Sample(3)),
    call("linalg.diagonal", Sample(2, 3, 4), offset=1),
    call("linalg.multi_dot", [Sample(3), Sample(3, 4), Sample(4, 2), Sample(2, 5)]),
    *(call(name, Sample(2, 3, 3), n)
      for name in ("matrix_power", "linalg.matrix_power") for n in (0, 1, 3)),
    call_linalg("linalg.matrix_power", make_well_conditioned(3, 3), -6),
    *(call_linalg(name, make_well_conditioned(*shape)) for shape in ((3, 3), (2, 4, 4))
      for name in ("inverse", "det", "logdet", "slogdet", "linalg.inv", "linalg.det", "linalg.slogdet")),
    *(call_linalg("linalg.solve", make_well_conditioned(2, 3, 3), Sample(*shape))
      for shape in ((3,), (2, 3), (3, 2), (4, 1, 3, 2))),
    call_linalg("linalg.solve", make_well_conditioned(3, 3), Sample(2, 3), left=False),
    *(call_linalg("linalg.solve_triangular", make_well_conditioned(n, n), Sample(2, n, n),
                    upper=upper, left=left, unitriangular=unitriangular)
      for n, upper, left, unitriangular in ((3, True, True, False), (3, False, False, True), (50, False, True, False),
                                            (50, True, True, True))),
    *(call_linalg("linalg.cholesky", make_positive_definite(2, 3, 3), upper=upper) for upper in (False, True)),
    *(call_linalg("linalg.svd", Sample(*shape), full_matrices, transform=normalize_svd)
      for shape in ((3, 3), (2, 4, 2), (2, 4)) for full_matrices in (False, True)),
    call_linalg("linalg.svdvals", Sample(2, 3, 4)),
    *(call_linalg("linalg.eigh", Sample(2, 3, 3), triangle, transform=normalize_eigh) for triangle in "LU"),
    call_linalg("linalg.eigvalsh", make_positive_definite(2, 3, 3)),
    call_linalg("linalg.eig", Sample(4, 4), transform=sort_eigenpairs),
    call_linalg("linalg.eigvals", Sample(4, 4), transform=lambda values: values[argsort_eigenvalues(values)]),
    *(call_linalg("linalg.qr", Sample(*shape), mode, transform=normalize_qr).replace(
        derivatives=0 if (shape, mode) == ((2, 4, 2), "complete") else 2, pytorch_differentiates=mode != "r")
      for shape in ((3, 3), (2, 4, 2), (2, 4)) for mode in ("reduced", "complete", "r")),
    *(call_linalg(name, Sample(*shape)) for name in ("pinverse", "linalg.pinv")
      for shape in ((2, 4, 3), (2, 4), (0, 2))),
    call_linalg("linalg.pinv", make_rank_two(4, 3), rtol=1e-4),
    call_linalg("linalg.pinv", make_positive_definite(3, 3), hermitian=True),
    call_linalg("linalg.matrix_rank", make_rank_two(2, 4, 3)),
    call_linalg("linalg.matrix_rank", make_positive_definite(2, 3, 3), atol=np.array([0.0, 3]), hermitian=True),
    *(call_linalg("linalg.lstsq", Sample(*a), Sample(*b), driver=driver, transform=lambda result: result[0])
      for a, b, driver in (((5, 3), (5,), None), ((2, 2, 4), (1, 2, 3), "gelsd"))),
    *(call_linalg("linalg.lstsq", Sample(2, 5, 3), Sample(2, 5, 2), driver=driver).replace(derivatives=0)
      for driver in ("gels", "gelsy", "gelsd", "gelss")),
    *(call(name, Sample(2, 4, 3), Sample(2, k)).replace(kinds="fc")
      for name, k in (("linalg.householder_product", 3), ("orgqr", 2))),
    *(call("ormqr", Sample(2, 4, 3), Sample(2, 3), Sample(2, 4, 4), left, transpose).replace(kinds="fc")
      for left in (False, True) for transpose in (False, True)),
    call_linalg("geqrf", Sample(2, 4, 3), transform=lambda result: (result[0].triu().abs(), result[1].shape))
    .replace(derivatives=0),
    *(call(name, Sample(*shape), hermitian=hermitian).replace(derivatives=0) for hermitian in (False, True)
      for name, shape in (("linalg.ldl_factor", (6, 6)), ("linalg.ldl_factor_ex", (5, 4, 4)))),
    call("linalg.ldl_solve", make_well_conditioned(4, 4), np.int32([3, -4, -4, 4]), Sample(2, 4, 3))
    .replace(derivatives=0),
    *(call_linalg("linalg.cond", make_well_conditioned(2, 3, 3), p)
      .replace(pytorch_differentiates=p in (None, -2, "nuc"))
      for p in (None, -2, 1, "fro", "nuc", -inf)),
    *(call(f"fft.{name}", Sample(5, 4), *args)
      for name in TRANSFORMS for args in ((), (3, 0, "ortho"), (10, 0, "forward"))),
    *(call(f"fft.{name}2", Sample(2, 3, 4)) for name in TRANSFORMS),
    *(call(f"fft.{name}n", Sample(3, 2, 4), *args)
      for name in TRANSFORMS for args in ((), ((3, 5), (2, 0), "ortho"))),
    *(call(f"fft.{name}", Sample(3, 4), *dim) for name in ("fftshift", "ifftshift") for dim in ((), (0,))),
    *(call(f"fft.{name}", n, 0.5).replace(kinds="f", derivatives=0)
      for name in ("fftfreq", "rfftfreq") for n in (4, 5)),
]  # fmt: skip
