"""Draw random pooling calls, and compare them with PyTorch's in float64."""

import random

import numpy as np
import torch

import ctensor
from tests.support.reference import TOLERANCES, make_tensor, to_numpy

FAMILIES = ["max", "avg", "adaptive_max", "adaptive_avg", "fractional_max"]


def draw_sliding_window(rng, size, max_dilation):
    """Return a kernel size, stride, padding and dilation for which no window is empty."""
    dilation = rng.randint(1, min(max_dilation, size))
    kernel_size = min(rng.choice([1, 2, 2, 3, 3, 5, 9, 30, 70, size]), (size - 1) // dilation + 1)
    stride = rng.choice([1, 1, 2, 2, 3, 5, kernel_size, kernel_size])
    return kernel_size, stride, rng.choice([0, rng.randint(0, kernel_size // 2)]), dilation


def draw_call(rng, family, max_numel):
    """Return the function's name, the input's shape and the keyword arguments."""
    ndim = rng.choice([2, 3] if family == "fractional_max" else [1, 2, 2, 3])
    shape = [max_numel + 1]
    while np.prod(shape) > max_numel:
        sizes = [rng.choice([1, 2, 3, 4, 7, 12, 25, 64, 131, 9000]) for _ in range(ndim)]
        shape = [rng.choice([1, 2, 3]), rng.choice([1, 2, 3, 9, 37, 70]), *sizes]
    if family == "fractional_max":
        kernel_size = [rng.randint(1, min(max(size - 1, 1), 4)) for size in sizes]
        output_size = [rng.randint(1, max(size - k, 1)) for size, k in zip(sizes, kernel_size, strict=True)]
        if ndim == 3 and 1 in sizes:  # PyTorch requires one extra element in 3 dimensions
            return draw_call(rng, family, max_numel)
        options = {"kernel_size": kernel_size, "output_size": output_size}
    elif family.startswith("adaptive"):
        options = {"output_size": [rng.choice([1, 2, 3, size, rng.randint(1, size + 2)]) for size in sizes]}
    else:
        max_dilation = rng.choice([1, 1, 3]) if family == "max" else 1
        windows = zip(*(draw_sliding_window(rng, size, max_dilation) for size in sizes), strict=True)
        options = dict(zip(("kernel_size", "stride", "padding", "dilation"), windows, strict=True))
        options["ceil_mode"] = rng.random() < 0.3
        if family == "avg":
            del options["dilation"]
            options["count_include_pad"] = rng.random() < 0.5
            if ndim > 1 and rng.random() < 0.2:
                options["divisor_override"] = -7
    return f"{family}_pool{ndim}d", shape, options


def run_call(library, name, input, options, is_channels_last):
    """Return the result without gradients, then the result with its gradient, then any indices."""
    function = getattr(library.nn.functional, name)
    if is_channels_last:
        input = input.movedim(1, -1).contiguous().movedim(-1, 1)
    leaf = input.detach().requires_grad_()
    output = function(leaf, **options)
    grad = (library.arange(output.numel(), device=input.device) % 7 - 2).view(output.shape).to(input.dtype)
    results = [function(input, **options), output, *library.autograd.grad(output, leaf, grad)]
    return [*results, function(input, **options, return_indices=True)[1]] if "max" in name else results


def check_random_call(family, dtype, seed, device="cpu", max_numel=30000):
    rng, array_rng = random.Random(f"{family} {dtype} {seed}"), np.random.default_rng(seed)
    name, shape, options = draw_call(rng, family, max_numel)
    array = array_rng.integers(-9, 10, shape).astype(float)  # exact in every dtype, and with many ties
    if "max" in name and rng.random() < 0.5:
        array[array_rng.random(shape) < rng.choice([0.3, 0.95])] = -np.inf
        array[array_rng.random(shape) < rng.choice([0.003, 0.1])] = np.nan
    is_channels_last, reference_options = rng.random() < 0.4, options
    reference = torch.tensor(array)
    if family == "fractional_max":  # the dtype sets the rounding of the windows' positions
        samples = array_rng.random((*shape[:2], len(shape) - 2)).round(1) * 0.875
        reference = reference.to(getattr(torch, dtype))
        reference_options = options | {"_random_samples": torch.tensor(samples).to(reference.dtype)}
        options = options | {"_random_samples": ctensor.tensor(samples).to(device, getattr(ctensor, dtype))}
    expected = run_call(torch, name, reference, reference_options, False)
    input = make_tensor(ctensor, array).to(device, getattr(ctensor, dtype))
    actual = run_call(ctensor, name, input, options, is_channels_last)
    tolerance = TOLERANCES.get(dtype, 1e-12)
    for index, (result, reference) in enumerate(zip(actual, expected, strict=True)):
        message = f"result {index} of {name} on {shape}, {is_channels_last=}, {options}"
        assert result.dtype is (input.dtype if index < 3 else ctensor.int64), message
        rtol = tolerance if index < 3 else 0
        np.testing.assert_allclose(to_numpy(result), to_numpy(reference), rtol, 10 * rtol, err_msg=message)
