"""Checks of the fused softmax, cross entropy and norm kernels against PyTorch in float64, for either device."""

import numpy as np
import torch

import ctensor
from tests.support.reference import to_numpy

# The reference is itself float64, and PyTorch's sequential sums of 30,000 terms have errors of about 2e-14.
EPSILONS = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-24, "float64": 2**-49}


def make_values(rng, shape, dtype, scale=1.0, mean=0.0):
    """Return float64 values that `dtype` represents exactly."""
    return torch.tensor(rng.standard_normal(shape) * scale + mean).to(getattr(torch, dtype)).double().numpy()


def assert_rounded_once(actual, expected, dtype, tolerance_factor=1.0):
    """Allow one rounding to `dtype`, and a few errors of the compute dtype relative to the largest value."""
    assert (actual.dtype, actual.shape) == (getattr(ctensor, dtype), tuple(expected.shape))
    expected = expected.detach().numpy()
    tolerance = tolerance_factor * 40 * min(EPSILONS[dtype], 2**-24) * max(abs(expected).max(initial=0), 1e-3)
    tolerance += 2**-24 * (dtype == "float16")  # the spacing of subnormal numbers
    np.testing.assert_allclose(to_numpy(actual).astype(np.float64), expected, 1.01 * EPSILONS[dtype], tolerance)


def check_call(function, arrays, dtypes, device, differentiable=None, tolerance_factor=1.0, grad_tolerance_factor=1.0):
    """Compare the results of `function(F, *tensors)`, and the gradients of the first, with PyTorch's in float64.

    An array may be None. `differentiable` has a bool for each array, and by default only the first is.
    """
    differentiable = differentiable or [True] + [False] * (len(arrays) - 1)
    outcomes, grad_output = [], None
    for library in (torch, ctensor):
        tensors = []
        for array, dtype, requires_grad in zip(arrays, dtypes, differentiable, strict=True):
            if array is not None and library is torch:
                array = torch.tensor(array, requires_grad=requires_grad)
            elif array is not None:
                array = ctensor.tensor(array).to(device, getattr(ctensor, dtype)).requires_grad_(requires_grad)
            tensors.append(array)
        results = function(library.nn.functional, *tensors)
        results = results if isinstance(results, tuple) else (results,)
        if grad_output is None:
            grad_output = make_values(np.random.default_rng(0), results[0].shape, dtypes[0])
        leaves = [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]
        outcomes.append(
            (results, library.autograd.grad(results[0], leaves, results[0].new_tensor(grad_output)), leaves)
        )
    (expected_results, expected_grads, _), (results, grads, leaves) = outcomes
    assert results[0].dtype is getattr(ctensor, dtypes[0])
    for actual, expected in zip(results, expected_results, strict=True):
        assert_rounded_once(actual, expected, actual.dtype.name, tolerance_factor)
    for actual, expected, leaf in zip(grads, expected_grads, leaves, strict=True):
        assert_rounded_once(actual, expected, leaf.dtype.name, tolerance_factor * grad_tolerance_factor)


def check_softmax(shape, dim, dtype, device="cpu"):
    values = make_values(np.random.default_rng(sum(shape)), shape, dtype, 2)
    check_call(lambda F, x: F.log_softmax(x, dim), [values], [dtype], device)
    # In reduced precision, the gradient reads the rounded result.
    grad_tolerance_factor = max(EPSILONS[dtype] / 2**-24 / 4, 4)
    check_call(lambda F, x: F.softmax(x, dim), [values], [dtype], device, grad_tolerance_factor=grad_tolerance_factor)


def check_cross_entropy(shape, dtype, seed, device="cpu"):
    """Check one random choice of the options. The classes are along dimension 1, which may be innermost in memory."""
    rng = np.random.default_rng([seed, *shape])
    class_count, is_transposed = shape[1], len(shape) > 2 and seed % 3 == 0
    logits = make_values(rng, (shape[0], *shape[2:], class_count) if is_transposed else shape, dtype, 2, 5)
    ignore_index = int(rng.choice([-100, class_count - 1])) if class_count > 1 else -100
    target = rng.integers(0, class_count, (shape[0], *shape[2:]))
    target[rng.random(target.shape) < 0.2] = ignore_index
    target.flat[0] = 0
    weight = abs(make_values(rng, class_count, dtype)) if rng.random() < 0.5 else None
    options = {
        "reduction": ("none", "mean", "sum")[seed // 2 % 3] if target.size < 1000 or dtype != "float16" else "mean",
        "label_smoothing": 0.25 * (seed % 2),
        "ignore_index": ignore_index,
    }

    def compute_loss(F, logits, target, weight):
        return F.cross_entropy(logits.movedim(-1, 1) if is_transposed else logits, target, weight, **options)

    check_call(compute_loss, [logits, target, weight], [dtype, "int64", dtype], device, grad_tolerance_factor=4)


def check_norm(kind, shape, dtype, seed, device="cpu", mean=0.5, tolerance_factor=1.0):
    """Check one random choice of the parameters, of their dtype, and of the gradients that are needed.

    `kind` is "layer", "rms", "training", "eval" or a number of groups. An odd `seed` selects channels-last.
    """
    rng = np.random.default_rng([seed, *shape])
    is_channels_last = len(shape) == 4 and seed % 2 == 1 and kind not in ("layer", "rms")
    channel_count = shape[-1] if kind in ("layer", "rms") else shape[1]
    parameter_dtype = "float32" if EPSILONS[dtype] > 2**-24 and rng.random() < 0.5 else dtype
    values = make_values(rng, (shape[0], *shape[2:], shape[1]) if is_channels_last else shape, dtype, 1, mean)
    weight, bias, running_mean, running_var = (make_values(rng, channel_count, dtype) for _ in range(4))
    weight = weight if rng.random() < 0.75 else None
    if rng.random() < 0.25 or kind == "rms" or (isinstance(kind, int) and weight is None):  # which PyTorch rejects
        bias = None
    differentiable = [weight is None or rng.random() < 0.8, True, bool(rng.random() < 0.8), False, False]

    def normalize_input(F, x, weight, bias, running_mean, running_var):
        x = x.movedim(-1, 1) if is_channels_last else x
        if F is torch.nn.functional:  # its channels-last group norm crashes if only the parameters require grad
            x = x.contiguous()
        if kind == "layer":
            return F.layer_norm(x, (channel_count,), weight, bias)
        if kind == "rms":
            return F.rms_norm(x, (channel_count,), weight, 1e-5)
        if isinstance(kind, int):
            return F.group_norm(x, kind, weight, bias)
        result = F.batch_norm(x, running_mean, running_var, weight, bias, kind == "training", 0.25)
        return result, running_mean, running_var

    arrays = [values, weight, bias, running_mean, abs(running_var)]
    check_call(
        normalize_input,
        arrays,
        [dtype, *[parameter_dtype] * 4],
        device,
        differentiable,
        tolerance_factor,
        grad_tolerance_factor=4,
    )
