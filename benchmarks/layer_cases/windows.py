"""`unfold` and `fold`."""

import math
import random

from layer_cases.sampling import Sample, Sampler, draw_size


def create_sampler(is_fold: bool) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        kernel_size, stride, padding = rng.choice([(3, 1, 1), (3, 2, 1), (2, 2, 0), (5, 1, 2), (7, 4, 2), (16, 16, 0)])
        pixel_count = max(numel * stride**2 // kernel_size**2, 256)
        side = kernel_size + draw_size(rng, 4, min(math.isqrt(pixel_count), 256))
        channel_count = draw_size(rng, 1, max(min(pixel_count // side**2, 256), 1))
        shape = (max(pixel_count // (channel_count * side**2), 1), channel_count, side, side)
        options = f"{kernel_size}, 1, {padding}, {stride}"
        input = f"F.unfold(make_constant(*{shape}), {options}).requires_grad_()" if is_fold else f"make_leaf(*{shape})"
        layer = f"nn.Fold({side}, {options})" if is_fold else f"nn.Unfold({options})"
        label = f"{' x '.join(map(str, shape))}, kernel {kernel_size}, stride {stride}"
        return label, f"layer, leaves = {layer}, [{input}]", "layer(leaves[0])"

    return sample


DIFFERENTIABLE_SAMPLERS = {"unfold": create_sampler(False), "fold": create_sampler(True)}
