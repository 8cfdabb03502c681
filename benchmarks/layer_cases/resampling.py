"""Interpolation, grid sampling, padding and the shuffles."""

import functools
import random

from layer_cases.sampling import Sample, Sampler, draw_size


def draw_images(rng: random.Random, numel: int, ndim: int = 2, multiple: int = 1) -> tuple[list[int], str, str]:
    """Return a shape whose channel count and sizes are multiples of `multiple`, its description, and code for `x`."""
    channel_count = rng.choice([3, draw_size(rng, 8, min(256, numel // 64))]) * multiple**2
    batch_size = draw_size(rng, 1, min(32, numel // (64 * channel_count)))
    side = (numel / (batch_size * channel_count)) ** (1 / ndim) / multiple
    sizes = [max(round(side * rng.uniform(0.8, 1.25)), 4) * multiple for _ in range(ndim)]
    shape, is_channels_last = [batch_size, channel_count, *sizes], ndim > 1 and rng.random() < 0.5
    layout = ".movedim(1, -1).contiguous().movedim(-1, 1)" * is_channels_last
    setup = f"x = make_constant(*{shape}){layout}.requires_grad_()\nleaves = [x]"
    return shape, f"{shape}{' channels last' * is_channels_last}", setup


def sample_upsample(mode: str, ndim: int, rng: random.Random, numel: int) -> Sample:
    scale_factor = rng.choice([2, 2, 0.5, round(rng.uniform(0.3, 4), 2)])
    _, description, setup = draw_images(rng, int(numel / max(scale_factor, 1) ** ndim), ndim)
    module = f"nn.Upsample(scale_factor={scale_factor}, mode={mode!r})"
    return f"{description} by {scale_factor}", f"{setup}\nmodule = {module}", "module(x)"


def sample_resize(dtype: str, rng: random.Random, numel: int) -> Sample:
    """Resize one image, as preprocessing does. PyTorch cannot antialias bfloat16 on the CPU, nor uint8 on a GPU."""
    height, width = (round((numel / 3) ** 0.5 * rng.uniform(0.8, 1.25)) for _ in range(2))
    size, mode = round(height * rng.uniform(0.15, 1.3)), rng.choice(["bilinear", "bicubic"])
    layout = rng.choice(["channels_last", "contiguous_format"])
    setup = f"x = make_indices(256, 1, 3, {height}, {width}).to(T.{dtype} if device == 'cpu' else T.float32)"
    return (
        f"{height}x{width} to {size} {mode} {layout}",
        f"{setup}.contiguous(memory_format=T.{layout})",
        f"F.interpolate(x, {size}, mode={mode!r}, antialias=True)",
    )


def sample_grid_sample(mode: str, ndim: int, rng: random.Random, numel: int) -> Sample:
    shape, description, setup = draw_images(rng, numel, ndim)
    setup = f"dtype = T.float32 if device == 'cpu' else dtype\n{setup}"  # in bfloat16, PyTorch corrupts the CPU heap
    padding_mode = rng.choice(["zeros", "border", "reflection"])
    theta = f"T.eye({ndim}, {ndim + 1}, device=device) + make_constant({shape[0]}, {ndim}, {ndim + 1}) / 8"
    setup += f"\ngrid = F.affine_grid({theta}, {shape}, False).to(dtype).requires_grad_()\nleaves = [x, grid]"
    return f"{description} {padding_mode}", setup, f"F.grid_sample(x, grid, {mode!r}, {padding_mode!r}, False)"


def sample_affine_grid(rng: random.Random, numel: int) -> Sample:
    shape = draw_images(rng, numel)[0]
    return str(shape), f"leaves = [theta := make_leaf({shape[0]}, 2, 3)]", f"F.affine_grid(theta, {shape}, False)"


def sample_pad(kind: str, rng: random.Random, numel: int) -> Sample:
    _, description, setup = draw_images(rng, numel, ndim := rng.choice([1, 2, 2, 2, 3]))
    padding = rng.choice([1, 1, 2, 3])
    return f"{description} by {padding}", f"{setup}\nmodule = nn.{kind}Pad{ndim}d({padding})", "module(x)"


def sample_shuffle(name: str, rng: random.Random, numel: int) -> Sample:
    _, description, setup = draw_images(rng, numel, 2, factor := rng.choice([2, 2, 3, 4]))
    return f"{description} by {factor}", f"{setup}\nmodule = nn.{name}({factor})", "module(x)"


DIFFERENTIABLE_SAMPLERS: dict[str, Sampler] = {
    **{
        f"interpolate {mode}": functools.partial(sample_upsample, mode, ndim)
        for mode, ndim in {"nearest": 2, "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.items()
    },
    **{
        f"grid_sample {mode} {ndim}d": functools.partial(sample_grid_sample, mode, ndim)
        for mode, ndim in (("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3))
    },
    "affine_grid": sample_affine_grid,
    **{f"{kind}Pad": functools.partial(sample_pad, kind) for kind in ("Zero", "Reflection", "Replication", "Circular")},
    **{name: functools.partial(sample_shuffle, name) for name in ("PixelShuffle", "PixelUnshuffle", "ChannelShuffle")},
}
FORWARD_SAMPLERS: dict[str, Sampler] = {
    f"interpolate antialias {dtype}": functools.partial(sample_resize, dtype) for dtype in ("uint8", "float32")
}
