"""Names and settings that exist for compatibility with PyTorch."""

import math

import numpy as np
import pytest

import ctensor
from ctensor._lazy_modules import IN_PLACE_FUNCTIONS
from tests.support.reference import assert_matches_torch


@pytest.mark.parametrize("name", IN_PLACE_FUNCTIONS.split())
def test_in_place_function_modifies_and_returns_its_input(name):
    def compute_results(library, x):
        x = x.mul(9).long() if name in ("gcd_", "lcm_") else x
        arguments = {"addmv_": (x.outer(x), x * 2), "as_strided_": ((2,), (2,))}
        arguments |= dict.fromkeys(["clamp_", "clamp_min_", "clamp_max_", "clip_"], (0.5,))
        arguments |= dict.fromkeys(["gcd_", "lcm_", "xlogy_", "resize_as_"], (x + 1,))
        assert getattr(library, name)(x, *arguments.get(name, ())) is x
        return x

    assert_matches_torch(compute_results, np.array([0.25, 0.75, 1.5]))


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
def test_legacy_storage_classes_match_pytorch():
    assert_matches_torch(lambda library: library.FloatTensor(library.FloatStorage([1, 2])))
    assert_matches_torch(lambda library: library.ByteStorage.from_buffer(b"ab").tolist())
    assert_matches_torch(
        lambda library: [library.ShortStorage.from_buffer(b"abcd", order).tolist() for order in ("big", "little")]
    )
    assert_matches_torch(
        lambda library: [
            isinstance(library.ones(1).storage(), storage_class)
            for storage_class in (library.FloatStorage, library.LongStorage)
        ]
    )
    assert not hasattr(ctensor, "QInt8Storage")


def test_fork_rng_restores_state_after_an_exception():
    state = ctensor.random.get_rng_state()
    with pytest.raises(KeyError), ctensor.random.fork_rng():
        raise KeyError(ctensor.rand(3))
    assert ctensor.get_rng_state().equal(state)


def test_backend_flags_matmul_precision_and_typename_match_pytorch():
    assert not ctensor.backends.mps.is_available() and not ctensor.backends.cudnn.is_available()
    ctensor.set_float32_matmul_precision("high")
    assert ctensor.get_float32_matmul_precision() == "high"
    ctensor.set_float32_matmul_precision("highest")
    with pytest.raises(ValueError, match="lowest"):
        ctensor.set_float32_matmul_precision("lowest")
    assert ctensor.typename(ctensor.ones(1)) == "ctensor.FloatTensor"
    assert_matches_torch(lambda library: [library.typename(value) for value in (1, int, math.sin, np.ones(1))])
