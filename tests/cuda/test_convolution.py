"""Convolution on a GPU."""

import pytest

from ctensor.cuda._backend import convolution
from tests.cuda.support import HAS_GPU
from tests.support.convolution import check_random_convolution
from tests.support.reference import FLOAT_DTYPES

DTYPES = FLOAT_DTYPES if HAS_GPU else ["bfloat16"]  # the mock driver compiles each variant with g++
MAX_SIZES = (3000, 60, 12) if HAS_GPU else (40, 12, 5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [(1, 3, 4), (2, 2, 1), (1, 1, 9), (5, 1, 1), (2, 1, 3)])
def test_convolution_is_exact(channels, dtype):
    for seed in range(8):
        check_random_convolution(seed + sum(channels), dtype, *channels, MAX_SIZES, "cuda")


@pytest.mark.parametrize("dtype", DTYPES)
def test_convolution_in_parts_is_exact(dtype, monkeypatch):
    monkeypatch.setattr(convolution, "MAX_BUFFER_ELEMENTS", 400)
    for seed in range(15):
        check_random_convolution(seed, dtype, 1 + seed % 2, 2, 3, (40, 12, 5), "cuda")
