"""The float8 storage dtypes on the GPU, compared with the CPU."""

import numpy as np
import pytest

import ctensor

parametrize_float8 = pytest.mark.parametrize("dtype", [ctensor.float8_e4m3fn, ctensor.float8_e5m2], ids=str)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape, actual.is_cuda) == (expected.dtype, expected.shape, True)
    np.testing.assert_array_equal(actual.cpu().view(ctensor.uint8).numpy(), expected.view(ctensor.uint8).numpy())


@parametrize_float8
def test_float8_casts_match_cpu_bits(dtype):
    all_values = ctensor.arange(256, dtype=ctensor.uint8).view(dtype)
    for target_dtype in (ctensor.float32, ctensor.float16, ctensor.bfloat16, ctensor.bool, ctensor.float8_e5m2):
        assert_same_bits(all_values.cuda().to(target_dtype), all_values.to(target_dtype))
    high_bits = ctensor.arange(-(1 << 12), 1 << 12, dtype=ctensor.int32) << 19
    floats = ctensor.cat([high_bits - 1, high_bits, high_bits + 1]).view(ctensor.float32)
    for source in (floats, ctensor.arange(-500, 500), ctensor.tensor([True, False])):
        assert_same_bits(source.cuda().to(dtype), source.to(dtype))


@parametrize_float8
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ctensor.cat([x, x])[[0, 5]].t().contiguous(),
        lambda x: x.clone().fill_(0.3),
        lambda x: x.abs(),
        lambda x: x == ctensor.tensor(1.01),
        lambda x: x.where(x != 1.01, 0.3),
        lambda x: x.sum(0, dtype=ctensor.float32),
    ],
)
def test_float8_data_movement_matches_cpu_bits(dtype, function):
    tensor = ctensor.linspace(-3, 20, 24).view(4, 6).to(dtype)
    assert_same_bits(function(tensor.cuda()), function(tensor))


@parametrize_float8
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x,
        lambda x: x.sum(),
        lambda x: x.cumsum(0),
        lambda x: x.sort(),
        lambda x: x.softmax(1),
        lambda x: x.normal_(),
        lambda x: x.index_put_((ctensor.tensor([0]),), x[0], accumulate=True),
        lambda x: ctensor.arange(3, dtype=x.dtype, device=x.device),
    ],
)
def test_float8_arithmetic_raises_and_suggests_cast(dtype, function):
    with pytest.raises(NotImplementedError, match=r"cast with \.float\(\)"):
        function(ctensor.ones(2, 3, dtype=dtype, device="cuda"))
