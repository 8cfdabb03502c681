"""Random programs give the same results eagerly and compiled."""

import concurrent.futures

import pytest

import ctensor
from tests.support.fusion import fuse_small_tensors
from tests.support.random_programs import check_random_program

MIXED_DTYPES = (ctensor.float32, ctensor.float64, ctensor.bfloat16, ctensor.float16, ctensor.int64, ctensor.int16)


@pytest.mark.parametrize("dtypes", [(ctensor.float32,), MIXED_DTYPES], ids=["float32", "mixed"])
@pytest.mark.parametrize("first_seed", range(0, 100, 25))
def test_program_matches_eager_when_every_tensor_is_deferred(dtypes, first_seed):
    with fuse_small_tensors():
        for seed in range(first_seed, first_seed + 25):
            check_random_program(seed, dtypes=dtypes)


def test_program_matches_eager_with_default_thresholds():
    for seed in range(100, 115):
        check_random_program(seed, sizes=(3, 48, 130))


def test_concurrent_programs_match_eager():
    with fuse_small_tensors(), concurrent.futures.ThreadPoolExecutor(4) as executor:
        list(executor.map(check_random_program, range(200, 240)))
