"""Compare attention on a GPU with a float64 reference."""

import math

import numpy as np
import torch

import ctensor
import ctensor.nn.functional as F
from tests.support.attention import compute_reference, to_torch

# Relative to the largest element. Tensor cores take weights that are rounded to 16 bits.
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def upload_random_leaf(rng, shape, dtype, layout="contiguous"):
    """Return a random leaf. Every layout is a view, which needs no kernel."""
    stored_shape = list(shape)
    if layout == "interleaved":
        stored_shape[-3:-1] = shape[-2], shape[-3]
    elif layout == "cache":
        stored_shape[-2] += 5
    elif layout == "unaligned":
        stored_shape[-1] += 1
    tensor = ctensor.from_numpy(rng.normal(size=stored_shape)).to(dtype).cuda()
    tensor = tensor.transpose(-3, -2) if layout == "interleaved" else tensor[..., : shape[-2], -shape[-1] :]
    return tensor.requires_grad_()


def upload_inputs(rng, dtype, batch, lengths, sizes, group_size=1, layout="contiguous"):
    query_batch = (*batch[:-1], batch[-1] * group_size)
    shapes = (*query_batch, lengths[0], sizes[0]), (*batch, lengths[1], sizes[0]), (*batch, lengths[1], sizes[1])
    return [upload_random_leaf(rng, shape, dtype, layout) for shape in shapes]


def assert_close(actual, expected):
    tolerance = TOLERANCES[actual.dtype.name] * max(expected.abs().max().item(), 1)
    torch.testing.assert_close(to_torch(actual), expected.detach(), rtol=0, atol=tolerance)


def check_attention(rng, inputs, attn_mask=None, keep=1, dropout_p=0.0, **options):
    """Check the result and the gradients of the inputs that require one."""
    references = [to_torch(tensor).requires_grad_(tensor.requires_grad) for tensor in inputs]
    expected = compute_reference(*references, None if attn_mask is None else to_torch(attn_mask), keep=keep, **options)
    ctensor.manual_seed(0)
    result = F.scaled_dot_product_attention(*inputs, attn_mask, dropout_p, **options)
    assert result.dtype is inputs[0].dtype
    assert_close(result, expected)
    if result.requires_grad:
        grad = upload_random_leaf(rng, result.shape, result.dtype).detach()
        grads = ctensor.autograd.grad(result, [x for x in inputs if x.requires_grad], grad)
        expected_grads = torch.autograd.grad(expected, [x for x in references if x.requires_grad], to_torch(grad))
        for actual, reference in zip(grads, expected_grads, strict=True):
            assert_close(actual, reference)


def check_dropout(rng, inputs, **options):
    """Read the mask by attending uniformly to an identity matrix, then check the result and gradients under it."""
    query, key, value = inputs
    assert value.size(-1) == value.size(-2)
    identity = ctensor.eye(value.size(-1), dtype=value.dtype).expand_as(value).contiguous().cuda()
    ctensor.manual_seed(0)
    with ctensor.no_grad():
        weights = F.scaled_dot_product_attention(ctensor.zeros_like(query), key, identity, None, 0.25, **options)
    is_kept = to_torch(weights) != 0
    is_visible = torch.ones_like(is_kept).tril() if options.get("is_causal") else torch.ones_like(is_kept)
    assert abs(is_kept[is_visible].double().mean() - 0.75) < 2 / math.sqrt(is_visible.sum())
    assert not torch.equal(is_kept[..., 0, :, :], is_kept[..., 1, :, :])
    check_attention(rng, inputs, keep=is_kept.double() / 0.75, dropout_p=0.25, **options)


def check_hidden_non_finite_inputs(rng, dtype, lengths, size):
    """Check that keys and values that no query sees, and a query that sees no key, have no effect."""
    is_visible = (rng.random(lengths) < 0.8) & (np.arange(lengths[1]) % 7 != 3)
    is_visible[-1] = False
    tensors = [ctensor.from_numpy(rng.normal(size=(2, n, size))).to(dtype) for n in (*lengths, lengths[1])]
    references = [to_torch(tensor).requires_grad_() for tensor in tensors]
    expected = compute_reference(*references, torch.from_numpy(is_visible))
    tensors[0][0, -1], tensors[1][0, 3::7, 0], tensors[2][0, 3::7, -1] = math.nan, math.nan, math.inf
    inputs = [tensor.cuda().requires_grad_() for tensor in tensors]
    result = F.scaled_dot_product_attention(*inputs, ctensor.from_numpy(is_visible).cuda())
    grad = upload_random_leaf(rng, result.shape, dtype).detach()
    expected_outputs = [expected, *torch.autograd.grad(expected, references, to_torch(grad))]
    for pair in zip([result, *ctensor.autograd.grad(result, inputs, grad)], expected_outputs, strict=True):
        assert_close(*pair)


def check_large_finite_mask(rng, dtype, length, size):
    """The first query's mask absorbs its scores, so it attends to all keys equally."""
    mask = ctensor.full((length, length), ctensor.finfo(dtype).min, dtype=dtype).triu()
    check_attention(rng, upload_inputs(rng, dtype, (1,), (length, length), (size, size)), mask.cuda())


def check_dropout_replays(inputs):
    """Check that each replay of a captured forward and backward pass equals the next eager call."""

    def run_passes():
        result = F.scaled_dot_product_attention(*inputs, dropout_p=0.5, is_causal=True)
        return result, *ctensor.autograd.grad(result, inputs, inputs[0].detach())

    graph = ctensor.cuda.CUDAGraph()
    with ctensor.cuda.graph(graph):
        outputs = run_passes()
    ctensor.manual_seed(0)
    expected_outputs = [[to_torch(tensor) for tensor in run_passes()] for _ in range(2)]
    assert not torch.equal(expected_outputs[0][0], expected_outputs[1][0])
    ctensor.manual_seed(0)
    for expected in expected_outputs:
        graph.replay()
        for pair in zip(outputs, expected, strict=True):
            assert_close(*pair)
