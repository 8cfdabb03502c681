"""The operators that load on first use, and `special`."""

import numpy as np

import ctensor
from tests.opinfo.calls import Sample, call, make_distinct_sample, make_positive_sample
from tests.opinfo.pointwise import FRACTIONS

FLAT_INDICES = np.array([[7, -1], [0, 4]])
POSITIVE_DEFINITE = Sample(2, 3, 3, transform=lambda a: a @ a.conj().mT + 3 * np.eye(3))
LOWER_TRIANGULAR = Sample(2, 3, 3, transform=lambda a: np.tril(a, -1) + 2 * np.eye(3))
MASKED_VALUES = Sample(2, 7, transform=lambda a: np.where(np.arange(7) // 2 == 1, -np.inf, a))


def call_linalg(name, *args, **kwargs):
    return call(name, *args, **kwargs).replace(kinds="fc")


SLICING_CALLS = [
    call("split_with_sizes", Sample(2, 7), [1, 0, 6], 1),
    call("narrow_copy", Sample(3, 5), 1, -4, 2),
    call("msort", make_distinct_sample(4, 3)),
    call("select_scatter", Sample(3, 4), Sample(3), 1, -1),
    call("slice_scatter", Sample(3, 6), Sample(3, 2), 1, 1, -1, 2),
    call("diagonal_scatter", Sample(3, 4), Sample(3), 1),
    call("put", Sample(3, 4), FLAT_INDICES, Sample(4)),
    call("put", Sample(3, 4), FLAT_INDICES // 5, Sample(4), accumulate=True),
    *(call("combinations", Sample(4), r, with_replacement) for r in (1, 3, 5) for with_replacement in (False, True)),
    call("vander", Sample(3)).replace(pytorch_differentiates=False),
    call("vander", Sample(3), 5, increasing=True).replace(pytorch_differentiates=False),
]

NUMERICAL_CALLS = [
    call("conj_physical", Sample(3, 4)),
    call("erfinv", Sample(3, 4, transform=np.tanh)),
    call("ldexp", Sample(3, 4), Sample(4)).replace(kinds="fc"),
    call("ldexp", Sample(3, 4), np.array([-3, 0, 1, 5])).replace(kinds="f", derivatives=0),
    call("frexp", Sample(3, 4)).replace(derivatives=0),
    *(call("logcumsumexp", values, -1).replace(kinds="f") for values in (Sample(2, 7), Sample(2, 0), Sample())),
    call("logcumsumexp", MASKED_VALUES, 1).replace(kinds="f", derivatives=1),
    *(call("polygamma", n, make_positive_sample(3, 4)) for n in (0, 2)),
    *(call("renorm", Sample(3, 2, 2), p, 1, 2.5) for p in (1, 2)),
    call("gradient", Sample(3, 4)),
    call("gradient", Sample(3, 4), spacing=[0.5, 2], dim=[1, 0], edge_order=2),
    call("gradient", Sample(3, 4), spacing=[np.array([0, 1, 3, 3.5])], dim=1, edge_order=2).replace(kinds="f"),
    call("histogram", Sample(5, 8), 3).replace(derivatives=0),
    call("histogram", Sample(40), 4, range=(-1, 3), weight=make_positive_sample(40), density=True).replace(
        derivatives=0
    ),
    call("histogram", Sample(40), np.array([-1, 0, 0.25, 1])).replace(derivatives=0),
]

TOP_LEVEL_ALIAS_CALLS = [
    call_linalg("svd", Sample(2, 4, 3)).replace(transform=lambda result: (result.U * result.S[:, None]) @ result.V.mH),
    call_linalg("svd", Sample(4, 3), compute_uv=False).replace(derivatives=0),
    call_linalg("cholesky", POSITIVE_DEFINITE, True).replace(derivatives=0),
    # PyTorch also computes a gradient for the unused triangle of the factor.
    call_linalg("cholesky_solve", Sample(3, 2), LOWER_TRIANGULAR).replace(derivatives=0),
    call_linalg("cholesky_inverse", LOWER_TRIANGULAR).replace(derivatives=0),
    *(call(name, Sample(3, 4), Sample(3, 4)).replace(kinds="f") for name in ("cosine_similarity", "pairwise_distance")),
    *(call(name, Sample(3, 4), (4,), Sample(4)).replace(kinds="f") for name in ("layer_norm", "rms_norm")),
    call("dropout", Sample(3, 4), 0.5, True).replace(kinds="f", is_random=True, derivatives=0),
]

SIGNAL_CALLS = [
    *(
        call(f"{name}_window", *args, dtype=ctensor.float64)
        for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")
        for args in ([6], [7, False], [1], [0])
    ),
    call("stft", Sample(2, 20), 8, window=Sample(8), return_complex=True).replace(kinds="fc"),
    call("stft", Sample(20), 8, 3, 5, center=False, normalized=True, onesided=False, return_complex=False).replace(
        kinds="fc"
    ),
]

METADATA_CALLS = [
    *(
        call(name, Sample(2)).replace(derivatives=0)
        for name in ("is_meta", "is_mps", "is_nested", "is_quantized", "is_xla", "is_xpu", "is_conj", "is_neg")
    ),
    call("is_same_size", Sample(2), Sample(2, 1)),
    call("scalar_tensor", 3),
    call("apply_", Sample(2, 3), abs).replace(supports_cuda=False, derivatives=0),
]

SPECIAL_FUNCTION_CALLS = [
    *(call(f"special.{name}", FRACTIONS).replace(kinds="f") for name in ("entr", "ndtri")),
    call("special.ndtr", Sample(3, 4)),
    *(
        call("special.xlog1py", *args)
        for args in ([Sample(3, 4), make_positive_sample(4)], [2, make_positive_sample(4)], [Sample(4), 0.5])
    ),
]

CALLS = [
    *SLICING_CALLS,
    *NUMERICAL_CALLS,
    *TOP_LEVEL_ALIAS_CALLS,
    *SIGNAL_CALLS,
    *METADATA_CALLS,
    *SPECIAL_FUNCTION_CALLS,
]
