"""Pooling, and the norm layers of convolutional networks."""

import math
import random
from collections.abc import Callable

from layer_cases.sampling import Sample, Sampler, draw_size

WINDOWS = ("2", "2", "3, 2, 1", "3, 2, ceil_mode=True", "3, 1, 1", "4", "5, 1, 2")


def create_layer_sampler(ndim: int, min_side: int, draw_layer: Callable[[random.Random, int, int], str]) -> Sampler:
    """Return a sampler of the layer that `draw_layer` gives for a channel count and a spatial size."""

    def sample(rng: random.Random, numel: int) -> Sample:
        channel_count = 4 * draw_size(rng, 1, min(128, numel // (4 * min_side**ndim)))
        side = draw_size(rng, min_side, round((numel / channel_count) ** (1 / ndim)))
        batch_size = max(numel // (channel_count * side**ndim), 1 + (side == 1))
        shape, is_channels_last = (batch_size, channel_count, *[side] * ndim), ndim == 2 and rng.random() < 0.4
        layer = draw_layer(rng, channel_count, side)
        setup = (
            f"x = make_constant(*{shape}){'.contiguous(memory_format=T.channels_last)' * is_channels_last}\n"
            f"layer = nn.{layer}.to(device, dtype)\n"
            "leaves = [x.requires_grad_(), *layer.parameters()]"
        )
        arguments = layer[layer.index("(") : layer.index(")") + 1]
        return f"{arguments} {'x'.join(map(str, shape))}{' channels-last' * is_channels_last}", setup, "layer(x)"

    return sample


def create_window_sampler(name: str, ndim: int) -> Sampler:
    return create_layer_sampler(ndim, 4, lambda rng, channel_count, side: f"{name}{ndim}d({rng.choice(WINDOWS)})")


def create_adaptive_sampler(name: str) -> Sampler:
    def draw_layer(rng: random.Random, channel_count: int, side: int) -> str:
        return f"{name}({rng.choice([1, 1, min(7, side), draw_size(rng, 1, side)])})"

    return create_layer_sampler(2, 2, draw_layer)


def create_inference_sampler(sampler: Sampler) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        description, setup, expression = sampler(rng, numel)
        return description, f"{setup}\nx = x.detach()", expression

    return sample


DIFFERENTIABLE_SAMPLERS = {
    **{f"{name}{ndim}d": create_window_sampler(name, ndim) for name in ("MaxPool", "AvgPool") for ndim in (1, 2)},
    "MaxPool3d": create_window_sampler("MaxPool", 3),
    **{name: create_adaptive_sampler(name) for name in ("AdaptiveAvgPool2d", "AdaptiveMaxPool2d")},
    "LPPool2d": create_layer_sampler(2, 4, lambda *_: "LPPool2d(2, 2)"),
    "FractionalMaxPool2d": create_layer_sampler(2, 4, lambda *_: "FractionalMaxPool2d(2, output_ratio=0.7)"),
    "BatchNorm2d": create_layer_sampler(2, 1, lambda _, count, side: f"BatchNorm2d({count})"),
    "BatchNorm2d eval": create_layer_sampler(2, 1, lambda _, count, side: f"BatchNorm2d({count}).eval()"),
    "GroupNorm": create_layer_sampler(2, 1, lambda _, count, side: f"GroupNorm({math.gcd(count // 2, 32)}, {count})"),
    "InstanceNorm2d": create_layer_sampler(2, 2, lambda _, count, side: f"InstanceNorm2d({count}, affine=True)"),
    "LocalResponseNorm": create_layer_sampler(1, 4, lambda *_: "LocalResponseNorm(5)"),
}
FORWARD_SAMPLERS = {
    f"{name} inference": create_inference_sampler(DIFFERENTIABLE_SAMPLERS[name]) for name in ("MaxPool1d", "MaxPool2d")
}
