"""The pooling kernels on a GPU."""

import pytest

from tests.cuda.support import HAS_GPU
from tests.support.pooling import FAMILIES, check_random_call
from tests.support.reference import FLOAT_DTYPES

DTYPES = FLOAT_DTYPES if HAS_GPU else ["float32"]  # the mock driver compiles each variant with g++


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_pooling_matches_torch_on_random_calls(family, dtype):
    for seed in range(100 if HAS_GPU else 12):
        if family != "fractional_max" or "16" not in dtype:  # only the CPU computes window offsets in 16-bit arithmetic
            check_random_call(family, dtype, seed, "cuda", 100000 if HAS_GPU else 1500)
