"""Convolutions and transposed convolutions, in the kinds that models use."""

import math
import random

from layer_cases.sampling import Sample, Sampler, draw_size

MULTIPLICATIONS_PER_ELEMENT = 128  # bounds the work of a case, so that large cases take milliseconds


def create_sampler(
    ndim: int,
    kernel_sizes: tuple[int, ...],
    strides: tuple[int, ...] = (1, 1, 2),
    dilations: tuple[int, ...] = (1,),
    in_channel_range: tuple[int, int] = (8, 512),
    out_channel_range: tuple[int, int] = (8, 512),
    group_range: tuple[int, int] = (1, 1),
    is_transposed: bool = False,
) -> Sampler:
    """Return a sampler. The channel ranges are those of one group, and no `strides` make the stride the kernel size."""

    def sample(rng: random.Random, numel: int) -> Sample:
        kernel_size, dilation = rng.choice(kernel_sizes), rng.choice(dilations)
        stride, padding = (rng.choice(strides), dilation * (kernel_size - 1) // 2) if strides else (kernel_size, 0)
        in_channels, out_channels, groups = (
            draw_size(rng, *bounds) for bounds in (in_channel_range, out_channel_range, group_range)
        )
        # These count the pixels on the smaller side: those of the output, or of a transposed convolution's input.
        pixel_count = min(
            numel // (groups * max(in_channels, out_channels)),
            MULTIPLICATIONS_PER_ELEMENT * numel // (groups * in_channels * out_channels * kernel_size**ndim),
        )
        side = draw_size(rng, 2, math.floor(pixel_count ** (1 / ndim)))
        batch_size = min(max(pixel_count // side**ndim, 1), 256)
        shape = (batch_size, groups * in_channels, *[side if is_transposed else side * stride] * ndim)
        is_channels_last = ndim > 1 and rng.random() < 0.3
        layout = f"channels_last{'_3d' * (ndim == 3)}" if is_channels_last else "contiguous_format"
        setup = (
            f"layer = nn.Conv{'Transpose' * is_transposed}{ndim}d({shape[1]}, {groups * out_channels}, {kernel_size}, "
            f"{stride}, {padding}, dilation={dilation}, groups={groups}).to(device, dtype, memory_format=T.{layout})\n"
            f"x = make_constant(*{shape}).contiguous(memory_format=T.{layout}).requires_grad_()\n"
            "leaves = [x, *layer.parameters()]"
        )
        description = f"{'x'.join(map(str, shape))} to {groups * out_channels} k{kernel_size} s{stride}"
        description += f" d{dilation}" * (dilation > 1) + f" g{groups}" * (groups > 1) + " last" * is_channels_last
        return description, setup, "layer(x)"

    return sample


DIFFERENTIABLE_SAMPLERS = {
    "conv1d": create_sampler(1, (2, 3, 3, 5, 7, 10)),
    "conv1d audio": create_sampler(1, (10, 16, 64), (4, 5, 8), in_channel_range=(1, 2)),
    "conv2d 1x1": create_sampler(2, (1,), (1, 1, 1, 2), in_channel_range=(8, 1024), out_channel_range=(8, 1024)),
    "conv2d 3x3": create_sampler(2, (3,)),
    "conv2d large kernel": create_sampler(2, (4, 5, 7), out_channel_range=(8, 256)),
    "conv2d stem": create_sampler(2, (3, 5, 7), in_channel_range=(1, 4), out_channel_range=(6, 128)),
    "conv2d head": create_sampler(2, (1, 3, 5), (1,), in_channel_range=(8, 256), out_channel_range=(1, 4)),
    "conv2d patches": create_sampler(2, (4, 8, 14, 16), (), in_channel_range=(3, 3), out_channel_range=(64, 1024)),
    "conv2d dilated": create_sampler(2, (3,), (1,), (2, 4, 6)),
    "conv2d grouped": create_sampler(2, (1, 3, 3), (1, 1, 2), (1,), (4, 32), (4, 32), (2, 32)),
    "conv1d depthwise": create_sampler(1, (3, 4, 15, 31), (1,), (1,), (1, 1), (1, 1), (16, 1024)),
    "conv2d depthwise": create_sampler(2, (3, 3, 5, 7), (1, 1, 2), (1,), (1, 1), (1, 1), (16, 1024)),
    "conv3d": create_sampler(3, (1, 3, 3), in_channel_range=(2, 128), out_channel_range=(8, 128)),
    "conv_transpose1d": create_sampler(1, (4, 8, 16), (2, 4), is_transposed=True),
    "conv_transpose2d": create_sampler(2, (2, 3, 4, 4), (2,), out_channel_range=(1, 256), is_transposed=True),
}
