"""Gathers, scatters and the index_* family."""

import numpy as np

from tests.opinfo.calls import Sample, call, make_sample_with_zeros

DUPLICATE_INDICES = np.array([[0, 3, 3], [2, 2, 2]])
UNIQUE_INDICES = np.array([[0, 3, 1], [2, 1, 0]])
MASK = np.array([True, False, True, True])


CALLS = [
    call("gather", Sample(3, 4), 1, DUPLICATE_INDICES),
    call("gather", Sample(4, 3), -2, DUPLICATE_INDICES),
    call("gather", Sample(), 0, np.array([0, 0])),
    call("scatter", Sample(3, 4), 1, UNIQUE_INDICES, Sample(2, 3)),
    call("scatter", Sample(3, 4), 1, UNIQUE_INDICES, Sample(3, 5)).replace(pytorch_differentiates=False),
    call("scatter", Sample(3, 4), 1, DUPLICATE_INDICES, 1),
    call("scatter", Sample(3, 4), 1, DUPLICATE_INDICES, 2, reduce="add").replace(pytorch_differentiates=False),
    call("scatter", Sample(3, 4), 1, DUPLICATE_INDICES, 2, reduce="multiply").replace(derivatives=0),
    call("scatter_add", Sample(3, 4), 1, DUPLICATE_INDICES, Sample(2, 3)),
    *(
        call("scatter_reduce", Sample(3, 4), 1, DUPLICATE_INDICES, source, reduce, include_self=include_self)
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (True, False)
        for source in [Sample(2, 3), *[make_sample_with_zeros(2, 3)] * (reduce == "prod")]
    ),
    call("index_add", Sample(3, 4), 1, np.array([3, 0, 3]), Sample(3, 3), alpha=2),
    call("index_add", Sample(3, 4), 0, np.array([1, 1], np.int32), Sample(2, 4)),
    call("index_copy", Sample(3, 4), -1, np.array([3, 0]), Sample(3, 2)),
    call("index_reduce", Sample(3, 4), 0, np.array([1, 1]), Sample(2, 4), "amax"),
    call("index_fill", Sample(3, 4), 1, np.array([-1, 0, 0]), 1),
    call("index_fill", Sample(3, 4), 0, np.array([2, 2]), Sample()),
    call("masked_scatter", Sample(2, 4), MASK, Sample(3, 3)),
    call("take", Sample(3, 4), DUPLICATE_INDICES - 1),
    call("take", Sample(5, 6, 7), np.array([-1, 100])),
    call("take_along_dim", Sample(1, 4), DUPLICATE_INDICES, 1),
    call("take_along_dim", Sample(2, 2), DUPLICATE_INDICES),
    call("argwhere", make_sample_with_zeros(3, 4)),
    call("unravel_index", DUPLICATE_INDICES * 7, (2, 3, 4)),
]
