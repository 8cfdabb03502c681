"""Inputs and a float64 reference for the tests of attention."""

import math

import numpy as np
import torch

import ctensor


def make_input(rng, shape, dtype, device="cpu"):
    """Return a random tensor that is contiguous, has permuted dimensions, or is a slice."""
    layout, values = rng.integers(4), ctensor.from_numpy(rng.normal(size=shape)).to(device, dtype)
    if layout == 0:
        return values
    if layout == 1:
        return ctensor.cat([values, values], -1)[..., : shape[-1]]
    dim = -1 if layout == 2 or len(shape) == 2 else -3
    return values.transpose(dim, -2).contiguous().transpose(dim, -2)


def make_mask(rng, shape, dtype, device="cpu"):
    """Return a mask that broadcasts to `shape`, and is random, banded or excludes padding."""
    shape = [size if rng.random() < 0.7 else 1 for size in shape[rng.integers(len(shape) - 1) :]]
    distance = np.arange(shape[-2])[:, None] - np.arange(shape[-1])
    is_visible = [
        rng.random(shape) < 0.7,
        np.broadcast_to(abs(distance) <= rng.integers(40), shape).copy(),
        np.arange(shape[-1]) < rng.integers(shape[-1] + 1, size=(*shape[:-1], 1)),
    ][rng.integers(3)]
    mask = ctensor.from_numpy(is_visible)
    if rng.random() < 0.5:
        mask = make_input(rng, shape, dtype if rng.random() < 0.7 else ctensor.float32).where(mask, -math.inf)
    mask = mask.to(device)
    return mask.mT.contiguous().mT if rng.random() < 0.2 else mask


def to_torch(tensor):
    tensor = tensor.detach().cpu()
    return torch.from_numpy((tensor.double() if tensor.is_floating_point() else tensor).numpy().copy())


def compute_reference(query, key, value, attn_mask=None, is_causal=False, keep=1, scale=None, enable_gqa=False):
    if enable_gqa:
        key, value = (tensor.repeat_interleave(query.size(-3) // tensor.size(-3), -3) for tensor in (key, value))
    scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = scores + attn_mask if attn_mask.is_floating_point() else scores.where(attn_mask, -math.inf)
    if is_causal:
        scores = scores.where(torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    return (torch._safe_softmax(scores, -1) * keep) @ value
