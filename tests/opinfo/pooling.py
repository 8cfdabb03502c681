"""Sample calls for pooling, and for the norms that are built on other operators."""

import numpy as np

from tests.opinfo.calls import Sample, call, make_distinct_sample
from tests.opinfo.functional import POSITIVE_CONSTANT, call_functional

SHAPES = {1: (2, 3, 5), 2: (2, 3, 4, 5), 3: (2, 3, 4, 3)}  # the last is unbatched
UNPOOL_INDICES = np.array([[[1, 2], [0, 3]]])


def call_with_distinct(name, ndim, *args, **kwargs):
    return call_functional(name.format(ndim), make_distinct_sample(*SHAPES[ndim]), *args, **kwargs)


def call_fractional(name, ndim):
    samples = Sample(1, 2, ndim, transform=lambda a: (a > 0) * 0.75, differentiable=False)
    return call_functional(name.format(ndim), make_distinct_sample(2, *[5, 4, 4][:ndim]), 2, 2, _random_samples=samples)


CALLS = [
    *(call_with_distinct("max_pool{}d", ndim, 3, 2, 1, ceil_mode=True).replace(kinds="uif") for ndim in SHAPES),
    *(call_with_distinct("max_pool{}d_with_indices", ndim, 2, 1, dilation=2) for ndim in SHAPES),
    *(call_with_distinct("avg_pool{}d", ndim, 3, 2, 1, True, ndim == 1).replace(kinds="if") for ndim in SHAPES),
    *(
        call_with_distinct(name, ndim, 3)
        for name in ("adaptive_avg_pool{}d", "adaptive_max_pool{}d", "adaptive_max_pool{}d_with_indices")
        for ndim in SHAPES
    ),
    call_with_distinct("adaptive_avg_pool{}d", 2, 1),
    call("adaptive_max_pool1d", make_distinct_sample(2, 5), 3).replace(kinds="f"),
    *(call_functional(f"lp_pool{ndim}d", Sample(*shape), 2, 2) for ndim, shape in SHAPES.items()),
    *(
        call_functional(f"max_unpool{ndim}d", Sample(*indices.shape), indices, 2)
        for ndim, indices in (
            (1, UNPOOL_INDICES),
            (2, UNPOOL_INDICES[:, :, None]),
            (3, UNPOOL_INDICES[:, :, None, None]),
        )
    ),
    *(
        call_fractional(name, ndim)
        for name in ("fractional_max_pool{}d", "fractional_max_pool{}d_with_indices")
        for ndim in (2, 3)
    ),
    call_functional("instance_norm", Sample(2, 3, 4), weight=Sample(3), bias=Sample(3)),
    call_functional("instance_norm", Sample(2, 3, 4), POSITIVE_CONSTANT, POSITIVE_CONSTANT, use_input_stats=False),
    call_functional("local_response_norm", Sample(2, 5, 3), 2, 0.5),
    call_functional("local_response_norm", Sample(1, 5, 2, 2), 3, 0.5, 0.6, 2.0),
    *(
        call(name, Sample(2, 3, 4), Sample(3), None, None, None, True, 0.1, 1e-5, False).replace(kinds="f")
        for name in ("batch_norm", "instance_norm")
    ),
    call("group_norm", Sample(2, 4, 3), 2).replace(kinds="f"),
]
