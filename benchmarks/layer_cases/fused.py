"""Norms, softmax, cross entropy, linear layers, embedding, dropout and attention."""

import math
import random

from layer_cases.sampling import Sample, Sampler, draw_size


def create_row_sampler(expression: str, leaves: str, max_length: int) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        length = draw_size(rng, 4, min(max_length, numel))
        row_count = max(numel // length, 1)
        setup = (
            f"x, w, b = make_leaf({row_count}, {length}), make_leaf({length}), make_leaf({length})\n"
            f"shape, target, leaves = ({length},), make_indices({length}, {row_count}), [{leaves}]"
        )
        return f"{row_count} x {length}", setup, expression

    return sample


def create_channel_sampler(expression: str, leaves: str, layouts: tuple[str, ...]) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        layout, channel_count = rng.choice(layouts), 4 * draw_size(rng, 2, 128)
        side = 1 if layout == "matrix" else draw_size(rng, 2, math.isqrt(numel // channel_count // 2))
        shape = (max(numel // (channel_count * side * side), 2), channel_count, *[side] * 2 * (layout != "matrix"))
        memory_format = "channels_last" if layout == "channels-last" else "contiguous_format"
        setup = (
            f"x = make_constant(*{shape}).contiguous(memory_format=T.{memory_format}).requires_grad_()\n"
            f"w, b, mean = make_leaf({channel_count}), make_leaf({channel_count}), make_constant({channel_count})\n"
            f"variance, leaves = mean.abs(), [{leaves}]"
        )
        return " x ".join(map(str, shape)) + " channels-last" * (layout == "channels-last"), setup, expression

    return sample


def create_matmul_sampler(expression: str) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        k, n = (draw_size(rng, 16, 2 * math.isqrt(numel)) for _ in range(2))
        m = max(numel // (4 * max(k, n)), 1)
        setup = f"leaves = x, w, b = make_leaf({m}, {k}), make_leaf({n}, {k}), make_leaf({n})"
        return f"{m} x {k} x {n}", setup, expression

    return sample


def sample_embedding(rng: random.Random, numel: int) -> Sample:
    width = draw_size(rng, 8, 1024)
    index_count, row_count = max(numel // width, 1), draw_size(rng, 64, 4 * numel // width)
    setup = f"leaves, indices = [make_leaf({row_count}, {width})], make_indices({row_count}, {index_count})"
    return f"{index_count} of {row_count} x {width}", setup, "F.embedding(indices, leaves[0])"


def create_attention_sampler(options: str, group_size: int = 1, is_one_token: bool = False) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        head_size, head_count = rng.choice((32, 64, 128)), rng.choice((4, 8, 12, 16))
        length = draw_size(rng, 16, min(numel // (head_size * head_count), 2048 if is_one_token else 512))
        batch_size = max(numel // (4 * head_size * head_count * length), 1)
        query_shape = (batch_size, head_count, 1 if is_one_token else length, head_size)
        key_shape = (batch_size, head_count // group_size, length, head_size)
        setup = (
            f"leaves = q, k, v = make_leaf(*{query_shape}), make_leaf(*{key_shape}), make_leaf(*{key_shape})\n"
            f"mask = make_constant({batch_size}, 1, {query_shape[2]}, {length}) > -1"
        )
        return " x ".join(map(str, key_shape)), setup, f"F.scaled_dot_product_attention(q, k, v{options})"

    return sample


IMAGE_LAYOUTS = ("contiguous", "channels-last")
DIFFERENTIABLE_SAMPLERS = {
    "layer_norm": create_row_sampler("F.layer_norm(x, shape, w, b)", "x, w, b", 16384),
    "rms_norm": create_row_sampler("F.rms_norm(x, shape, w)", "x, w", 16384),
    "group_norm": create_channel_sampler("F.group_norm(x, 4, w, b)", "x, w, b", IMAGE_LAYOUTS),
    "batch_norm": create_channel_sampler(
        "F.batch_norm(x, mean, variance, w, b, True)", "x, w, b", (*IMAGE_LAYOUTS, "matrix")
    ),
    "batch_norm_eval": create_channel_sampler(
        "F.batch_norm(x, mean, variance, w, b)", "x, w, b", (*IMAGE_LAYOUTS, "matrix")
    ),
    "softmax": create_row_sampler("x.softmax(1)", "x", 1 << 17),
    "softmax_channels": create_channel_sampler("x.softmax(1)", "x", ("contiguous",)),
    "log_softmax": create_row_sampler("x.log_softmax(1)", "x", 1 << 17),
    "cross_entropy": create_row_sampler("F.cross_entropy(x, target)", "x", 1 << 17),
    "cross_entropy_smoothed": create_row_sampler("F.cross_entropy(x, target, label_smoothing=0.1)", "x", 1 << 17),
    "linear": create_matmul_sampler("F.linear(x, w, b)"),
    "addmm": create_matmul_sampler("T.addmm(b, x, w.T)"),
    "embedding": sample_embedding,
    "dropout": create_row_sampler("F.dropout(x, 0.1)", "x", 4096),
    "attention_masked": create_attention_sampler(", mask"),
    "attention_causal": create_attention_sampler(", is_causal=True"),
    "attention_grouped": create_attention_sampler(", is_causal=True, enable_gqa=True", group_size=4),
    "attention_one_token": create_attention_sampler("", is_one_token=True),
}
