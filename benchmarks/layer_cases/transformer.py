"""MultiheadAttention and the Transformer layers, called as modules."""

import random

from layer_cases.sampling import Sample, Sampler, draw_size


def create_sampler(constructor: str, expression: str) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        head_count = rng.choice((2, 4, 8))
        width = head_count * rng.choice((16, 32, 64))
        token_count = max(numel // (8 * width), 4)
        length = draw_size(rng, 4, min(token_count, 512))
        shape = (token_count // length, length, width)
        setup = (
            f"width, head_count, x = {width}, {head_count}, make_leaf(*{shape})\n"
            f"layer = {constructor}.to(device, dtype)\n"
            f"padding = T.arange({length}, device=device) > make_indices({length}, {shape[0]}, 1)\n"
            "leaves, infer = [x, *layer.parameters()], T.no_grad()(layer)"
        )
        return " x ".join(map(str, shape)) + f", {head_count} heads", setup, expression

    return sample


ATTENTION = "nn.MultiheadAttention(width, head_count, batch_first=True)"
OPTIONS = "width, head_count, 4 * width, batch_first=True"
DIFFERENTIABLE_SAMPLERS = {
    "MultiheadAttention": create_sampler(ATTENTION, "layer(x, x, x, padding)[0]"),
    "TransformerEncoderLayer": create_sampler(f"nn.TransformerEncoderLayer({OPTIONS})", "layer(x)"),
    "TransformerDecoderLayer": create_sampler(
        f"nn.TransformerDecoderLayer({OPTIONS})", "layer(x, x, None, None, padding)"
    ),
}
FORWARD_SAMPLERS = {
    "MultiheadAttention inference": create_sampler(f"{ATTENTION}.eval()", "infer(x, x, x, need_weights=False)"),
    "TransformerEncoder inference": create_sampler(
        f"nn.TransformerEncoder(nn.TransformerEncoderLayer({OPTIONS}), 2).eval()", "infer(x, None, padding)"
    ),
}
