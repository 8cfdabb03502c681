"""Attention without cuDNN: the row kernels, the decoding kernel and the blocks of cuBLAS products."""

import math

import numpy as np
import pytest

import ctensor
import ctensor.nn.functional as F
from ctensor.cuda._backend import attention
from tests.cuda import mock_driver
from tests.cuda.attention_checks import (
    assert_close,
    check_attention,
    check_dropout,
    check_dropout_replays,
    check_hidden_non_finite_inputs,
    check_large_finite_mask,
    upload_inputs,
    upload_random_leaf,
)
from tests.cuda.support import HAS_GPU, IS_EXHAUSTIVE, requires_mock_driver
from tests.support.attention import make_mask, to_torch
from tests.support.reference import FLOAT_DTYPES

# The mock driver compiles each variant with g++.
DTYPES = [getattr(ctensor, name) for name in (FLOAT_DTYPES if HAS_GPU or IS_EXHAUSTIVE else ["float32", "bfloat16"])]
LENGTHS = {"rows": (5, 11), "decoding": (2, 45), "blocks": (35, 37)}
LAYOUTS = ["contiguous", "interleaved", "cache", "unaligned"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(400 if HAS_GPU or IS_EXHAUSTIVE else 36))
def test_attention_matches_reference_on_random_problems(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    dtype = DTYPES[seed // 3 % len(DTYPES)]
    choices = [([1, 3, 17], [1, 2, 19]), ([1, 2, 4], [33, 70, 150]), ([33, 41, 70], [1, 9, 40, 75])][seed % 3]
    lengths = [int(rng.choice(options)) for options in choices]
    sizes = rng.choice([3, 13, 16, 24, 40], 2).tolist() if seed % 2 else [16, 16]
    batch, group_size = rng.integers(1, 3, rng.integers(1, 4)).tolist(), int(rng.choice([1, 1, 2, 3]))
    options = {"is_causal": seed % 3 != 1 and rng.random() < 0.5, "enable_gqa": group_size > 1}
    if rng.random() < 0.3:
        options["scale"] = rng.uniform(-0.3, 0.3)
    if rng.random() < 0.5:
        monkeypatch.setattr(attention, "MAX_BLOCK_SCORES", 1500)
        monkeypatch.setattr(attention, "MIN_BLOCK_ROWS", 16)
    inputs = upload_inputs(rng, dtype, batch, lengths, sizes, group_size, rng.choice(LAYOUTS))
    for index in rng.integers(6, size=2):
        if index < 3:
            inputs[index].requires_grad_(False)
    shape = *inputs[0].shape[:-1], lengths[1]
    check_attention(rng, inputs, make_mask(rng, shape, dtype, "cuda") if rng.random() < 0.6 else None, **options)


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_attention_broadcasts_many_batch_dimensions(rng, lengths):
    batches = (2, 1, 2, 2, 1), (1, 1, 2, 1, 2), (2, 1, 1, 2, 2)
    inputs = [upload_random_leaf(rng, (*batch, lengths[k > 0], 12), ctensor.float32) for k, batch in enumerate(batches)]
    check_attention(rng, inputs, ctensor.from_numpy(rng.random((2, 1, 1, 1, 1, *lengths)) < 0.7).cuda())


@pytest.mark.parametrize("lengths", [(2, 3), (1, 33), (33, 2)], ids=LENGTHS)
def test_attention_supports_heads_wider_than_a_warp(rng, lengths):
    check_attention(rng, upload_inputs(rng, ctensor.float32, (1,), lengths, (140, 150)))


@pytest.mark.parametrize(("query_count", "group_size"), [(1, 1), (1, 2), (2, 3), (1, 17)])
def test_decoding_splits_a_long_strided_cache(rng, query_count, group_size):
    inputs = upload_inputs(rng, ctensor.bfloat16, (1, 2), (query_count, 800), (16, 16), group_size, "cache")
    mask = ctensor.arange(800) < 300  # the last split sees nothing
    check_attention(rng, [tensor.detach() for tensor in inputs], mask.cuda(), enable_gqa=True)


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_attention_ignores_hidden_non_finite_inputs(rng, lengths):
    check_hidden_non_finite_inputs(rng, ctensor.bfloat16, lengths, 16)


@pytest.mark.parametrize("fill_value", [math.nan, math.inf])
@pytest.mark.parametrize("operand_index", [0, 1, 2], ids=["query", "key", "value"])
@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_attention_propagates_visible_non_finite_inputs_as_the_cpu_does(rng, lengths, operand_index, fill_value):
    inputs = [ctensor.from_numpy(rng.normal(size=(n, 12))).float() for n in (*lengths, lengths[1])]
    inputs[operand_index][1, 2] = fill_value
    for is_causal in (False, True):
        expected = F.scaled_dot_product_attention(*inputs, is_causal=is_causal)
        result = F.scaled_dot_product_attention(*[tensor.cuda() for tensor in inputs], is_causal=is_causal)
        np.testing.assert_allclose(result.cpu().numpy(), expected.numpy(), atol=1e-5)


@pytest.mark.parametrize("length", [9, 35])
def test_attention_gradient_is_exact_under_a_large_finite_mask(rng, length):
    check_large_finite_mask(rng, ctensor.float32, length, 12)


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_attention_dropout_uses_one_mask_for_the_result_and_the_gradients(rng, lengths):
    inputs = upload_inputs(rng, ctensor.float32, (1,), lengths, (12, lengths[1]), 2)
    check_dropout(rng, inputs, enable_gqa=True)
    assert not F.scaled_dot_product_attention(*inputs, dropout_p=1, enable_gqa=True).cpu().any()


def test_attention_composition_follows_the_dropout_mask_of_the_kernels(rng):
    inputs, grads = upload_inputs(rng, ctensor.float32, (2,), LENGTHS["rows"], (4, 4)), []
    result = F.scaled_dot_product_attention(*inputs, dropout_p=0.4)
    for create_graph in (False, True):
        grads.append(ctensor.autograd.grad(result, inputs, result.detach(), True, create_graph))
    for actual, expected in zip(*grads, strict=True):
        assert_close(actual, to_torch(expected))


def test_attention_gradient_survives_a_write_to_the_result(rng):
    inputs, grads = upload_inputs(rng, ctensor.float32, (2,), LENGTHS["rows"], (4, 4)), []
    for add in (ctensor.Tensor.add, ctensor.Tensor.add_):
        ctensor.manual_seed(0)
        result = add(F.scaled_dot_product_attention(*inputs, dropout_p=0.4), 1)
        grads.append([grad.tolist() for grad in ctensor.autograd.grad(result, inputs, result.detach())])
    assert grads[0] == grads[1]


def count_launches(inputs, **options):
    """Return the launches of the forward and of the backward pass, without running them."""
    grad, counts = ctensor.empty_like(inputs[0]), [mock_driver.get_launch_count()]
    sync_count = mock_driver.get_host_sync_count()
    result = F.scaled_dot_product_attention(*inputs, **options)
    counts.append(mock_driver.get_launch_count())
    ctensor.autograd.grad(result, inputs, grad)
    assert mock_driver.get_host_sync_count() == sync_count
    return counts[1] - counts[0], mock_driver.get_launch_count() - counts[1]


@requires_mock_driver
@pytest.mark.parametrize(("name", "expected"), [("rows", (1, 2)), ("decoding", (1, 6)), ("blocks", (5, 6))])
def test_attention_takes_few_launches_and_no_read_to_the_host(rng, name, expected):
    inputs = upload_inputs(rng, ctensor.bfloat16, (2, 2), LENGTHS[name], (16, 16), layout="interleaved")
    assert count_launches(inputs, is_causal=name != "decoding") == expected


@requires_mock_driver
@pytest.mark.parametrize(
    ("group_size", "lengths", "size", "expected"),
    [
        (1, (20, 200), 8, (5, 6)),
        (1, (200, 20), 8, (1, 6)),
        (1, (100, 100), 8, (1, 2)),
        (150, (3, 5), 16, (1, 6)),
        (150, (1, 40), 16, (5, 6)),
    ],
)
def test_attention_uses_matrix_products_instead_of_long_serial_loops(rng, group_size, lengths, size, expected):
    inputs = upload_inputs(rng, ctensor.bfloat16, (1,), lengths, (size, size), group_size)
    assert count_launches(inputs) == expected
    check_attention(rng, inputs)


def test_attention_memory_is_linear_in_the_length(rng, monkeypatch):
    monkeypatch.setattr(attention, "MAX_BLOCK_SCORES", 1 << 12)
    monkeypatch.setattr(attention, "MIN_BLOCK_ROWS", 16)
    peak_bytes = []
    for length in (128, 256):
        inputs = upload_inputs(rng, ctensor.bfloat16, (1,), (length, length), (16, 16))
        ctensor.cuda.reset_peak_memory_stats()
        initial_bytes = ctensor.cuda.memory_allocated()
        result = F.scaled_dot_product_attention(*inputs, dropout_p=0.1, is_causal=True)
        ctensor.autograd.grad(result, inputs, result.detach())
        peak_bytes.append(ctensor.cuda.max_memory_allocated() - initial_bytes)
        del result
    assert peak_bytes[1] <= 2 * peak_bytes[0]


def test_attention_dropout_draws_a_new_mask_in_each_graph_replay(rng):
    check_dropout_replays(upload_inputs(rng, ctensor.bfloat16, (2,), LENGTHS["blocks"], (16, 16)))
