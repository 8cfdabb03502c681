"""Scaled dot-product attention: the fused CPU kernel and the composition, against PyTorch in float64."""

import math

import numpy as np
import pytest
import torch

import ctensor
import ctensor.nn.functional as F
from ctensor._ops.nn import composite_attention
from ctensor.nn.functional import _attention
from ctensor.utils.checkpoint import checkpoint
from tests.support.attention import compute_reference, make_input, make_mask, to_torch

LENGTHS = [1, 2, 3, 5, 8, 15, 17, 33, 64, 70, 129, 150, 300]
HEAD_SIZES = [1, 3, 8, 13, 16, 24, 40, 64, 72]
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-5, "bfloat16": 1e-5}  # before the final rounding


@pytest.fixture(params=["fused", "composite"])
def implementation(request, monkeypatch):
    if request.param == "composite":
        monkeypatch.setattr(_attention, "_can_use_fused_kernel", lambda *inputs: False)
        monkeypatch.setattr(composite_attention, "MAX_BLOCK_QUERIES", 48)


def check_against_reference(rng, inputs, attn_mask=None, keep=1, dropout_p=0.0, **options):
    """Check the result, with and without grad mode, and the gradients. Reduced precision must be rounded once."""
    dtype, arguments = inputs[0].dtype, [*inputs, attn_mask]
    references = [None if x is None else to_torch(x).requires_grad_(x.requires_grad) for x in arguments]
    expected = compute_reference(*references, keep=keep, **options)
    ctensor.manual_seed(0)
    result = F.scaled_dot_product_attention(*arguments, dropout_p, **options)
    ctensor.manual_seed(0)
    with ctensor.no_grad():
        assert F.scaled_dot_product_attention(*arguments, dropout_p, **options).equal(result)
    grad = make_input(rng, result.shape, dtype)
    grads = ctensor.autograd.grad(result, [x for x in arguments if x is not None and x.requires_grad], grad)
    expected_grads = torch.autograd.grad(
        expected, [x for x in references if x is not None and x.requires_grad], to_torch(grad)
    )
    assert result.dtype is dtype
    for actual, reference in zip([result, *grads], [expected.detach(), *expected_grads], strict=True):
        tolerance = TOLERANCES[dtype.name] * max(reference.abs().max(), 4)
        torch.testing.assert_close(
            to_torch(actual), reference, rtol=0.51 * ctensor.finfo(actual.dtype).eps, atol=tolerance
        )


@pytest.mark.parametrize("seed", range(64))
def test_attention_matches_reference_on_random_problems(seed, implementation):
    rng = np.random.default_rng(seed)
    dtype = getattr(ctensor, list(TOLERANCES)[seed % 4])
    (query_count, key_count), (key_size, value_size) = rng.choice(LENGTHS, 2), rng.choice(HEAD_SIZES, 2)
    batch = rng.integers(1, 4, rng.integers(4)).tolist()
    key_batch, value_batch, options = list(batch), list(batch), {"is_causal": rng.random() < 0.4}
    if batch and rng.random() < 0.3:
        batch[-1], options["enable_gqa"] = batch[-1] * rng.integers(1, 4), True
        value_batch[-1] = rng.choice([1, batch[-1], key_batch[-1], key_batch[-1]])
    elif batch and rng.random() < 0.4:
        key_batch[rng.integers(len(batch))] = value_batch[rng.integers(len(batch))] = 1
    if rng.random() < 0.3:
        options["scale"] = rng.uniform(-0.3, 0.3)
    shapes = (*batch, query_count, key_size), (*key_batch, key_count, key_size), (*value_batch, key_count, value_size)
    inputs = [make_input(rng, shape, dtype) for shape in shapes]
    for index in rng.integers(3, size=5):
        inputs[index].requires_grad_()
    mask = make_mask(rng, (*batch, query_count, key_count), dtype) if rng.random() < 0.6 else None
    if mask is not None and mask.dtype is dtype and rng.random() < 0.3:
        mask.requires_grad_()
    check_against_reference(rng, inputs, mask, **options)


# With one head, these split the keys in the forward pass, and either or both sequences in the backward pass.
LONG_SHAPES = [(1, 2100), (3, 1500), (40, 1300), (1300, 40), (600, 530), (1030, 1100)]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("query_count", "key_count"), LONG_SHAPES)
def test_attention_matches_reference_on_one_long_head(query_count, key_count, is_causal):
    rng = np.random.default_rng(query_count)
    inputs = [make_input(rng, (n, 12), ctensor.float32).requires_grad_() for n in (query_count, key_count, key_count)]
    check_against_reference(rng, inputs, None if is_causal else ctensor.arange(key_count) < 700, is_causal=is_causal)


@pytest.mark.parametrize(("query_count", "key_count"), LONG_SHAPES)
def test_attention_gives_the_same_bits_for_any_thread_count(query_count, key_count):
    inputs = [ctensor.randn(1, n, 16, requires_grad=True) for n in (query_count, key_count, key_count)]
    outputs = []
    for thread_count in (1, 3):
        ctensor.set_num_threads(thread_count)
        result = F.scaled_dot_product_attention(*inputs)
        outputs.append([result, *ctensor.autograd.grad(result.square().sum(), inputs)])
    assert all(map(ctensor.equal, *outputs))


def test_attention_second_derivative_supports_grouped_queries_and_a_learned_mask():
    generator = ctensor.Generator().manual_seed(0)
    shapes = (4, 3, 2), (2, 3, 2), (2, 3, 1), (3, 3)
    inputs = [ctensor.randn(shape, dtype=ctensor.float64, generator=generator).requires_grad_() for shape in shapes]
    assert ctensor.autograd.gradgradcheck(
        lambda *tensors: F.scaled_dot_product_attention(*tensors, is_causal=True, enable_gqa=True), inputs
    )


@pytest.mark.parametrize("dtype", [ctensor.float16, ctensor.bfloat16])
@pytest.mark.parametrize("is_mask_learned", [False, True])
def test_attention_second_derivative_supports_a_reduced_precision_mask(dtype, is_mask_learned):
    rng = np.random.default_rng(0)
    tensors = [make_input(rng, shape, dtype) for shape in [(7, 4), (5, 4), (5, 3), (7, 5)]]

    def compute_second_derivatives(dtype):
        inputs = [tensor.detach().to(dtype) for tensor in tensors]
        leaves = [tensor.requires_grad_() for tensor in inputs[: 3 + is_mask_learned]]
        (grad,) = ctensor.autograd.grad(F.scaled_dot_product_attention(*inputs).sum(), leaves[0], create_graph=True)
        return ctensor.autograd.grad(grad.sum(), leaves)

    for actual, expected in zip(*map(compute_second_derivatives, (dtype, ctensor.float64)), strict=True):
        assert actual.dtype is dtype
        np.testing.assert_allclose(actual.double().numpy(), expected.numpy(), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("dtype", [ctensor.float64, ctensor.bfloat16])
@pytest.mark.parametrize("query_count", [1, 37])
def test_attention_dropout_scales_the_kept_weights(query_count, dtype, implementation):
    rng = np.random.default_rng(0)
    inputs = [make_input(rng, shape, dtype).requires_grad_() for shape in [(4, query_count, 8), *[(2, 150, 8)] * 2]]
    torch.manual_seed(0)
    keep = torch.dropout(torch.ones(4, query_count, 150, dtype=torch.float64), 0.3, True)
    check_against_reference(rng, inputs, keep=keep, dropout_p=0.3, is_causal=query_count > 1, enable_gqa=True)
    assert not F.scaled_dot_product_attention(*inputs, dropout_p=1, enable_gqa=True).any()


def test_attention_gradient_is_exact_under_a_large_finite_mask(implementation):
    rng = np.random.default_rng(0)
    inputs = [make_input(rng, (20, 8), ctensor.float64).requires_grad_() for _ in range(3)]
    mask = ctensor.full((20, 20), ctensor.finfo(ctensor.float64).min, dtype=ctensor.float64).triu()
    check_against_reference(rng, inputs, mask)


@pytest.mark.parametrize("dtype", [ctensor.float32, ctensor.bfloat16])
@pytest.mark.parametrize("query_count", [1, 40])
def test_attention_ignores_non_finite_keys_between_visible_ones(query_count, dtype, implementation):
    mask = (ctensor.rand(query_count, 200) < 0.8) & (ctensor.arange(200) % 7 != 3)
    inputs = [ctensor.randn(2, n, 20, dtype=dtype) for n in (query_count, 200, 200)]
    outputs = []
    for _ in range(2):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        result = F.scaled_dot_product_attention(*leaves, mask)
        outputs.append([result, *ctensor.autograd.grad(result.sum(), leaves)])
        inputs[1][:, 3::7, 0], inputs[2][:, 3::7, 1], inputs[2][:, 3::7, 19] = math.nan, math.inf, math.nan
    ctensor.testing.assert_close(*outputs)


@pytest.mark.parametrize("fill_value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("operand_index", [0, 1, 2], ids=["query", "key", "value"])
@pytest.mark.parametrize("query_count", [2, 20])
def test_attention_propagates_visible_non_finite_inputs(query_count, operand_index, fill_value):
    inputs = [ctensor.randn(n, 5) for n in (query_count, 150, 150)]
    inputs[operand_index][1, 2] = fill_value
    for mask in (None, ctensor.arange(150) != 7):
        expected = compute_reference(*map(to_torch, inputs), None if mask is None else to_torch(mask))
        result = F.scaled_dot_product_attention(*inputs, mask)
        np.testing.assert_allclose(result.numpy(), expected.numpy(), atol=1e-5)


@pytest.mark.parametrize("sizes", [(0, 3, 4, 5, 6), (2, 0, 4, 5, 6), (2, 3, 0, 5, 6), (2, 3, 4, 0, 6), (2, 3, 4, 5, 0)])
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_accepts_empty_dimensions(sizes, is_causal):
    batch, query_count, key_count, key_size, value_size = sizes
    shapes = (batch, query_count, key_size), (batch, key_count, key_size), (batch, key_count, value_size)
    inputs = [ctensor.randn(shape, dtype=ctensor.float64, requires_grad=True) for shape in shapes]
    references = [to_torch(tensor).requires_grad_() for tensor in inputs]
    result = F.scaled_dot_product_attention(*inputs, is_causal=is_causal, scale=1)
    expected = compute_reference(*references, is_causal=is_causal, scale=1)
    outputs = [result, *ctensor.autograd.grad(result.sum(), inputs)]
    torch.testing.assert_close(
        list(map(to_torch, outputs)), [expected, *torch.autograd.grad(expected.sum(), references)]
    )


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_attention_gradients_merge_their_heads_without_a_copy(device):
    projection = ctensor.ones(2, 9, 3 * 24, device=device, requires_grad=True)
    inputs = [part.unflatten(-1, (3, 8)).transpose(1, 2) for part in projection.chunk(3, -1)]
    result = F.scaled_dot_product_attention(*inputs, is_causal=True)
    for tensor in (result, *ctensor.autograd.grad(result.sum(), inputs)):
        assert tensor.device.type == device and tensor.transpose(1, 2).is_contiguous()


def test_attention_saves_no_weights():
    query, saved_sizes = ctensor.ones(300, 4, requires_grad=True), []
    with ctensor.autograd.graph.saved_tensors_hooks(lambda tensor: saved_sizes.append(tensor.numel()), lambda _: None):
        F.scaled_dot_product_attention(query, query, query, is_causal=True)
    assert sorted(saved_sizes) == [600, 1200, 1200, 1200, 1200]


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("modifies_result", [False, True])
def test_attention_gradient_is_the_same_under_checkpoint(modifies_result, use_reentrant):
    def compute_loss(x):
        result = F.scaled_dot_product_attention(x, x, x, dropout_p=0.2, is_causal=True)
        return (result.add_(1) if modifies_result else result).square().sum()

    query, grads = ctensor.randn(2, 20, 8, requires_grad=True), []
    for function in (compute_loss, lambda x: checkpoint(compute_loss, x, use_reentrant=use_reentrant)):
        ctensor.manual_seed(0)
        function(query).backward()
        grads.append(query.grad)
        query.grad = None
    assert grads[0].equal(grads[1])


def test_attention_gradient_is_correct_after_a_write_to_the_result(implementation):
    query = ctensor.randn(2, 20, 8, requires_grad=True)
    expected = ctensor.autograd.grad((F.scaled_dot_product_attention(query, query, query) + 1).square().sum(), query)
    result = F.scaled_dot_product_attention(query, query, query).add_(1)
    ctensor.testing.assert_close(ctensor.autograd.grad(result.square().sum(), query), expected)


@pytest.mark.parametrize(
    ("key_shape", "options", "message"),
    [
        ((2, 4, 6, 7), {}, "must have shapes"),
        ((2, 3, 6, 8), {}, "must be broadcastable"),
        ((2, 3, 6, 8), {"enable_gqa": True}, "must divide the 4 query heads"),
        (
            (2, 4, 6, 8),
            {"attn_mask": ctensor.ones(5, 7)},
            r"must broadcast to the shape \[2, 4, 5, 6\], but got \[5, 7\]",
        ),
        ((2, 4, 6, 8), {"attn_mask": ctensor.ones(3, 2, 4, 5, 6)}, "attn_mask must broadcast"),
        ((2, 2, 6, 8), {"attn_mask": ctensor.ones(2, 5, 6), "enable_gqa": True}, "attn_mask must have 1 or 4 heads"),
        ((2, 4, 6, 8), {"attn_mask": ctensor.ones(5, 6).long()}, "attn_mask must have dtype"),
        ((2, 4, 6, 8), {"dropout_p": 1.5}, "dropout_p must be in"),
    ],
)
def test_attention_rejects_invalid_arguments(key_shape, options, message):
    key = ctensor.ones(key_shape)
    with pytest.raises(RuntimeError, match=message):
        F.scaled_dot_product_attention(ctensor.ones(2, 4, 5, 8), key, key, **options)
