"""Random calls of the bag, CTC, margin and distance kernels, compared with PyTorch's CPU on a given device."""

import math

import numpy as np
import torch

import ctensor
from tests.support.reference import assert_results_close, make_tensor


def assert_function_matches_torch(name, device, *args, tolerance=1e-9, **kwargs):
    """Compare the result of `nn.functional.<name>` and the gradient of each floating-point ndarray argument."""

    def run_function(library, device):
        leaves = []

        def convert_argument(value):
            if not isinstance(value, np.ndarray):
                return value
            tensor = make_tensor(library, value).to(device)
            if tensor.is_floating_point():
                leaves.append(tensor.requires_grad_())
            return tensor

        keywords = {key: convert_argument(value) for key, value in kwargs.items()}
        result = getattr(library.nn.functional, name)(*map(convert_argument, args), **keywords)
        grad = library.arange(result.numel()).cos().double().view(result.shape).mul(8).round().to(result)
        return [tensor.cpu() for tensor in (result, *library.autograd.grad(result, leaves, grad))]

    assert_results_close(run_function(ctensor, device), run_function(torch, "cpu"), tolerance)


def check_embedding_bag(device, mode, width, dtype="float64", tolerance=1e-9):
    rng = np.random.default_rng(width)
    indices, weight = rng.integers(0, 9, 90), rng.standard_normal((9, width)).astype(dtype)
    offsets = np.array([0, 0, 1, 4, 4, 50, 90, 90])
    options = {"mode": mode, "padding_idx": [None, 3, -1][width % 3], "include_last_offset": width % 2 == 0}
    if mode == "weighted":
        options |= {"mode": "sum", "per_sample_weights": rng.standard_normal(90).astype(dtype)}
    assert_function_matches_torch("embedding_bag", device, indices, weight, offsets, **options, tolerance=tolerance)


def check_ctc_loss(device, seed, max_target_length, dtype="float64", tolerance=1e-9):
    rng = np.random.default_rng(seed)
    time_count, class_count = 2 * max_target_length + 1, int(rng.integers(2, 20))
    blank, logits = int(rng.integers(class_count)), 3 * rng.standard_normal((time_count, 5, class_count))
    log_probs = (logits - np.log(np.exp(logits).sum(-1, keepdims=True))).astype(dtype)
    target_lengths = [max_target_length, 0, max_target_length, *rng.integers(0, max_target_length + 1, 2).tolist()]
    input_lengths = [time_count, 1, max(max_target_length - 1, 1), *rng.integers(1, time_count + 1, 2).tolist()]
    targets = (blank + rng.integers(1, class_count, (5, max_target_length + 1))) % class_count
    is_label = np.arange(max_target_length + 1) < np.array(target_lengths)[:, None]
    targets = targets[is_label] if seed % 2 else np.where(is_label, targets, -100)
    arguments = log_probs, targets, input_lengths, target_lengths, blank, ["none", "mean", "sum"][seed % 3], True
    assert_function_matches_torch("ctc_loss", device, *arguments, tolerance=tolerance)


def check_margin_losses(device, class_count):
    rng = np.random.default_rng(class_count)
    scores, targets = rng.standard_normal((4, class_count)), rng.integers(0, class_count, (4, class_count))
    for p in (1, 2):
        assert_function_matches_torch("multi_margin_loss", device, scores, targets[:, 0], p, 0.5, reduction="none")
    targets[[0, 1, 2, 3], np.minimum([0, 1, 3, 20], class_count - 1)] = -1
    assert_function_matches_torch("multilabel_margin_loss", device, scores, targets, reduction="none")


def check_pdist(device, shape, dtype="float64", tolerance=1e-9):
    points = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    points[-1], points[:, 0] = points[0], points[:, 0].round()  # a zero distance, and zero differences
    for p in (0, 0.5, 1, 1.5, 2, 3, math.inf):
        assert_function_matches_torch("pdist", device, points, p, tolerance=tolerance)
