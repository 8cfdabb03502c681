"""The GPU accumulates 16-bit floats in float32, ignores masked non-finite values, and avoids overflow in norms."""

import math

import pytest

import ctensor
import ctensor.nn.functional as F
from tests.cuda import mock_driver
from tests.cuda.support import requires_mock_driver
from tests.opinfo.long_sums import ACCUMULATION_CALLS
from tests.opinfo.precision import check_rounded_once


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("call", ACCUMULATION_CALLS, ids=lambda call: call.name)
def test_accumulation_is_rounded_once(call, dtype):
    check_rounded_once(call, dtype, 1, 1, device="cuda")


@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize("magnitude", [0, 1e-30, 1e30])
def test_norm_neither_overflows_nor_underflows(magnitude, p):
    norm = ctensor.full((2, 64), magnitude, dtype=ctensor.float32, device="cuda").norm(p, 1)
    assert norm.tolist() == pytest.approx([magnitude * 64 ** (1 / p)] * 2, rel=1e-5, abs=0)


def test_causal_attention_ignores_a_non_finite_future_key_and_value():
    query = ctensor.ones(4, 2, device="cuda", requires_grad=True)
    key = ctensor.tensor([[1, 1]] * 3 + [[math.nan, math.inf]], device="cuda")
    result = F.scaled_dot_product_attention(query, key, key, is_causal=True)[:3]
    result.sum().backward()
    assert result.flatten().tolist() == pytest.approx([1] * 6)
    assert query.grad.flatten().tolist() == pytest.approx([0] * 8, abs=1e-6)


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16])
def test_baddbmm_is_float32_until_the_bias_is_added(dtype):
    rows = ctensor.tensor([[[2048, 1]] * 3, [[2048, 3]] * 3], dtype=dtype, device="cuda")
    bias, columns = rows.new_full((1,), -2048), rows.new_ones(2, 2, 4)
    assert bias.baddbmm(rows, columns).tolist() == [[[1] * 4] * 3, [[3] * 4] * 3]
    assert bias.addmv(rows[1], columns[0, 0, :2]).tolist() == [3] * 3


@requires_mock_driver
@pytest.mark.parametrize("requires_grad", [False, True])
def test_causal_attention_does_not_wait_for_its_own_kernels(requires_grad):
    query = ctensor.ones(2, 4, 2, device="cuda", requires_grad=requires_grad)
    F.scaled_dot_product_attention(query, query, query, is_causal=True)  # compiles and allocates
    ctensor.cuda.synchronize()
    F.scaled_dot_product_attention(query, query, query, is_causal=True)
    assert mock_driver.get_pending_count() >= 1


@requires_mock_driver
def test_masked_attention_and_its_gradient_read_nothing_on_the_host():
    query, mask = ctensor.ones(2, 4, 2, device="cuda", requires_grad=True), ctensor.ones(4, 4, device="cuda").tril() > 0
    for _ in range(2):  # the first iteration compiles and allocates
        ctensor.cuda.synchronize()
        initial_launch_count = mock_driver.get_launch_count()
        F.scaled_dot_product_attention(query, query, query, mask).sum().backward()
    assert mock_driver.get_pending_count() >= mock_driver.get_launch_count() - initial_launch_count > 0


def test_causal_attention_without_grad_ignores_a_non_finite_future_key_and_value():
    query = ctensor.ones(4, 2, device="cuda")
    key = ctensor.tensor([[1, 1]] * 3 + [[math.nan, math.inf]], device="cuda")
    for value in (query, key):
        result = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        assert result.flatten().tolist() == pytest.approx([1] * 6 + [math.nan] * 2, nan_ok=True)
