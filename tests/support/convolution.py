"""Compare convolutions of random geometry with PyTorch. The values are small integers, so that every sum is exact."""

import random

import numpy as np
import torch

import ctensor
from tests.support.reference import to_numpy


def draw_geometry(rng, max_sizes):
    """Return the spatial sizes of an input and a kernel, and the parameters of a convolution that fits them."""
    ndim = rng.choice([1, 2, 2, 3])
    kernel_size = [rng.choice([1, 2, 3, 3, 5, 7, 9][: 4 if ndim == 3 else None]) for _ in range(ndim)]
    stride, dilation = ([rng.choice([1, 1, 1, 2, 2, 3]) for _ in range(ndim)] for _ in range(2))
    padding = [rng.choice([0, size // 2, size + 1]) for size in kernel_size]
    sizes = [
        max(rng.randint(1, rng.choice([1, 9, max_sizes[ndim - 1]])), (size - 1) * spacing + 1 - 2 * margin)
        for size, spacing, margin in zip(kernel_size, dilation, padding, strict=True)
    ]
    return sizes, kernel_size, {"stride": stride, "padding": padding, "dilation": dilation}


def check_random_convolution(
    seed, dtype, groups, in_channels, out_channels, max_sizes, device="cpu", tolerance=0, channels_last_probability=0.4
):
    """Check a convolution, its gradients and its transpose. The channel counts are for one group."""
    rng, value_rng = random.Random(seed), np.random.default_rng(seed)
    sizes, kernel_size, options = draw_geometry(rng, max_sizes)
    memory_format = {2: ctensor.channels_last, 3: ctensor.channels_last_3d}.get(len(sizes))
    shapes = [
        (rng.randint(1, 3), groups * in_channels, *sizes), (groups * out_channels, in_channels, *kernel_size),
        (groups * out_channels,), (groups * in_channels,),
    ]  # fmt: skip
    arrays = [value_rng.integers(-2, 3, shape).astype(float) for shape in shapes]

    def run_convolutions(library, input, weight, bias, transposed_bias):
        leaves = [tensor.requires_grad_() for tensor in (input, weight, bias)]
        output = getattr(library, f"conv{len(sizes)}d")(*leaves, groups=groups, **options)
        grad = library.from_numpy(np.random.default_rng(0).integers(-2, 3, tuple(output.shape))).to(output)
        output_padding = [
            (size + 2 * margin - (length - 1) * spacing - 1) % step
            for size, length, step, margin, spacing in zip(sizes, kernel_size, *options.values(), strict=True)
        ]
        transposed = getattr(library, f"conv_transpose{len(sizes)}d")(
            grad, weight, transposed_bias, output_padding=output_padding, groups=groups, **options
        )
        return output, transposed, *library.autograd.grad(output, leaves, grad)

    tensors = [ctensor.from_numpy(array).to(device, getattr(ctensor, dtype)) for array in arrays]
    for i in range(2):
        if rng.random() < channels_last_probability:
            tensors[i] = tensors[i].clone(memory_format=memory_format)
    for actual, expected in zip(
        run_convolutions(ctensor, *tensors), run_convolutions(torch, *map(torch.tensor, arrays)), strict=True
    ):
        rounded = expected.detach().to(getattr(torch, dtype)).double().numpy()
        np.testing.assert_allclose(
            to_numpy(actual.detach().double()), rounded, 0, tolerance, err_msg=f"{shapes}, {options}"
        )
