"""The LU factorization, and the less common or deprecated variants of other operators."""

import numpy as np

from tests.opinfo.calls import Sample, call, make_positive_sample, make_sample_with_zeros
from tests.opinfo.linalg import call_linalg, make_well_conditioned, normalize_qr

PIVOTS = np.int32([[2, 3, 3], [3, 2, 3]])
LU_SHAPES = ((3, 3), (2, 4, 2), (2, 2, 4))


def flatten_histogram(result):
    return result.hist, *result.bin_edges


LINALG_CALLS = [
    *(call_linalg(name, Sample(*shape)) for name in ("linalg.lu", "linalg.lu_factor") for shape in LU_SHAPES),
    *(call_linalg(name, Sample(2, 3, 3)) for name in ("linalg.lu_factor_ex", "lu")),
    *(call_linalg("linalg.lu_solve", make_well_conditioned(2, 3, 3), PIVOTS, Sample(3, 3), left=left, adjoint=adjoint)
      for left in (False, True) for adjoint in (False, True)),
    call_linalg("lu_solve", Sample(2, 3, 1), make_well_conditioned(3, 3), PIVOTS[0]),
    call_linalg("lu_unpack", Sample(2, 4, 3), PIVOTS).replace(kinds="fc"),
    *(call_linalg("qr", Sample(3, 3), some, transform=normalize_qr) for some in (False, True)),
    *(call_linalg("triangular_solve", Sample(2, 3, 2), make_well_conditioned(3, 3), *flags)
      for flags in ((), (True, True), (False, False, True))),
    call("chain_matmul", Sample(2, 3), Sample(3, 4), Sample(4, 2)),
    call_linalg("linalg.tensorinv", Sample(4, 2, 2), 1),
    call_linalg("linalg.tensorsolve", Sample(2, 4, 2), Sample(4), (0, 2)),
    call("linalg.vander", Sample(2, 3), N=4),
]  # fmt: skip

VIEW_COPY_CALLS = [
    *(call(f"{name}_copy", Sample(3, 1)) for name in ("alias", "squeeze", "t", "unbind", "view_as_real")),
    call("detach_copy", Sample(3)).replace(derivatives=0),
    call("as_strided_copy", Sample(12), (3, 3), (2, 1), 1).replace(is_stride_independent=False),
    call("view_as_complex_copy", Sample(3, 2)).replace(kinds="f", is_stride_independent=False, derivatives=0),
    *(
        call(f"{name}_copy", Sample(3, 4), *args)
        for name, *args in [
            ("diagonal", 1), ("expand", (2, 3, 4)), ("permute", (1, 0)), ("select", 1, 2), ("slice", 1, 1, None, 2),
            ("split", 2), ("split_with_sizes", [1, 2]), ("transpose", 0, 1), ("unfold", 1, 2, 1), ("unsqueeze", 1),
            ("view", (2, 6)),
        ]
    ),
]  # fmt: skip

CALLS = [
    *LINALG_CALLS,
    *VIEW_COPY_CALLS,
    *(call("range", *bounds) for bounds in ([1, 4], [9, -3, -4], [0, 1, 0.1], [0.5, 2.1, 0.25], [2, 2])),
    *(call("nonzero_static", make_sample_with_zeros(3, 4), size=size, fill_value=-2) for size in (2, 14)),
    *(call(name, Sample(5, 2), 2) for name in ("unsafe_chunk", "unsafe_split")),
    *(call(name, Sample(2)) for name in ("is_inference", "is_mkldnn", "is_sparse_csr")),
    call("map_", Sample(3, 4), Sample(4), max).replace(kinds="if", derivatives=0, supports_cuda=False),
    *(
        call("histogramdd", Sample(2, 9, 2), bins, **options).replace(
            kinds="f", transform=flatten_histogram, derivatives=0
        )
        for bins, options in [
            (3, {}),
            # The density depends on the rounded edges. These are exact in every dtype.
            ([2, 3], {"range": [-1, 1, -0.5, 2.5], "weight": make_positive_sample(2, 9), "density": True}),
        ]
    ),
    call("fake_quantize_per_tensor_affine", Sample(3, 4), 0.25, 1, -3, 4).replace(kinds="f", derivatives=1),
    call(
        "fake_quantize_per_channel_affine", Sample(3, 4), np.float32([0.25, 0.5, 0.125]), np.int32([0, 1, 2]), 0, -3, 4
    ).replace(kinds="f", derivatives=1),
]
