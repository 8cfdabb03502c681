"""Activations, channel dropouts, losses, distances, bilinear maps and embedding bags."""

import math
import random

from layer_cases.sampling import Sample, Sampler, draw_size

ACTIVATIONS = """
    CELU(0.5) SELU() GLU() Mish() PReLU(device=device,dtype=dtype) RReLU() ReLU6() Hardshrink() Hardsigmoid()
    Hardswish() Softmin(1) Softshrink() Softsign() Tanhshrink() Threshold(0.1,2) AlphaDropout(0.2)
"""
# Each takes the matrices x, y and z, or the probabilities, signs and classes of their elements or rows.
LOSSES = {
    "HuberLoss()": "x, y.detach()",
    "SmoothL1Loss()": "x, y.detach()",
    "KLDivLoss(reduction='batchmean')": "x, probabilities",
    "PoissonNLLLoss()": "x, probabilities",
    "GaussianNLLLoss()": "x, y.detach(), probabilities",
    "SoftMarginLoss()": "x, signs",
    "MultiLabelSoftMarginLoss()": "x, probabilities",
    "HingeEmbeddingLoss()": "x, signs",
    "MarginRankingLoss()": "x, y, signs",
    "CosineEmbeddingLoss()": "x, y, signs[:, 0]",
    "TripletMarginLoss()": "x, y, z",
    "PairwiseDistance()": "x, y",
    "CosineSimilarity()": "x, y",
}


def create_matrix_sampler(module: str, arguments: str, upcast: str = "") -> Sampler:
    """`upcast` is ".float()" for an operator that PyTorch lacks in reduced precision."""

    def sample(rng: random.Random, numel: int) -> Sample:
        length = 2 * draw_size(rng, 4, min(1024, numel // 2))
        shape = max(numel // length, 1), length
        leaves = ", ".join(name for name in arguments.split(", ") if name in "xyz")
        setup = (
            f"x, y, z = (make_leaf(*{shape}){upcast} for _ in range(3))\n"
            f"probabilities, signs = make_constant(*{shape}).sigmoid(), make_constant(*{shape}).sign()\n"
            f"label_lists = make_indices({length}, *{shape})\n"
            "classes, label_lists[:, 3:] = label_lists[:, 0].clone(), -1\n"
            f"layer = nn.{module}\nleaves = [{leaves}, *layer.parameters()]"
        )
        return f"{shape[0]} x {length}", setup, f"layer({arguments})"

    return sample


def create_image_sampler(module: str) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        channel_count = draw_size(rng, 8, 256)
        side = draw_size(rng, 2, math.isqrt(numel // channel_count))
        shape = max(numel // (channel_count * side * side), 1), channel_count, side, side
        layer = module.format(channel_count=channel_count)
        setup = f"x, layer = make_leaf(*{shape}), nn.{layer}\nleaves = [x, *layer.parameters()]"
        return " x ".join(map(str, shape)), setup, "layer(x)"

    return sample


def create_bag_sampler(mode: str, is_weighted: bool = False) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        width, bag_size = draw_size(rng, 8, 512), draw_size(rng, 2, 100)
        bag_count, row_count = max(numel // (width * bag_size), 1), draw_size(rng, 64, numel // width)
        setup = (
            f"layer = nn.EmbeddingBag({row_count}, {width}, mode={mode!r}, device=device, dtype=dtype)\n"
            f"indices = make_indices({row_count}, {bag_count * bag_size})\n"
            f"offsets = T.arange({bag_count}, device=device) * {bag_size}\n"
            f"scales = {'make_leaf(len(indices))' if is_weighted else None}\n"
            f"leaves = [layer.weight{', scales' * is_weighted}]"
        )
        return f"{bag_count} x {bag_size} of {row_count} x {width}", setup, "layer(indices, offsets, scales)"

    return sample


def sample_ctc_loss(rng: random.Random, numel: int) -> Sample:
    class_count = draw_size(rng, 8, min(2000, numel // 16))
    time_count = draw_size(rng, 10, min(500, numel // class_count))
    batch_size, label_count = min(max(numel // (class_count * time_count), 1), 64), draw_size(rng, 2, time_count // 3)
    setup = (
        f"x = make_leaf({time_count}, {batch_size}, {class_count}).float().log_softmax(2)\n"
        f"targets = 1 + make_indices({class_count - 1}, {batch_size}, {label_count})\n"
        f"lengths = [T.full(({batch_size},), length) for length in ({time_count}, {label_count})]\n"
        "layer, leaves = nn.CTCLoss(), [x]"
    )
    return f"{time_count} x {batch_size} x {class_count}, {label_count} labels", setup, "layer(x, targets, *lengths)"


def sample_bilinear(rng: random.Random, numel: int) -> Sample:
    sizes = tuple(draw_size(rng, 4, round(2 * numel ** (1 / 3))) for _ in range(3))
    batch_size = max(8 * numel // math.prod(sizes), 1)
    setup = (
        f"x, y = make_leaf({batch_size}, {sizes[0]}), make_leaf({batch_size}, {sizes[1]})\n"
        f"layer = nn.Bilinear(*{sizes}, device=device, dtype=dtype)\nleaves = [x, y, *layer.parameters()]"
    )
    return " x ".join(map(str, (batch_size, *sizes))), setup, "layer(x, y)"


def sample_pdist(rng: random.Random, numel: int) -> Sample:
    feature_count, p = draw_size(rng, 2, 512), rng.choice([2, 2, 1, 3, "float('inf')"])
    point_count = math.isqrt(2 * numel // (feature_count + 8)) + 2
    setup = f"x, p = make_leaf({point_count}, {feature_count}).float(), {p}\nleaves = [x]"
    return f"{point_count} x {feature_count}, p={p}", setup, "F.pdist(x, p)"


DIFFERENTIABLE_SAMPLERS: dict[str, Sampler] = {
    **{
        module.partition("(")[0]: create_matrix_sampler(module, arguments)
        for module, arguments in (dict.fromkeys(ACTIVATIONS.split(), "x") | LOSSES).items()
    },
    "MultiMarginLoss": create_matrix_sampler("MultiMarginLoss()", "x, classes", ".float()"),
    "MultiLabelMarginLoss": create_matrix_sampler("MultiLabelMarginLoss()", "x, label_lists", ".float()"),
    "PReLU per channel": create_image_sampler("PReLU({channel_count}, device=device, dtype=dtype)"),
    "Dropout2d": create_image_sampler("Dropout2d(0.2)"),
    **{f"EmbeddingBag {mode}": create_bag_sampler(mode) for mode in ("sum", "mean", "max")},
    "EmbeddingBag weighted": create_bag_sampler("sum", is_weighted=True),
    "CTCLoss": sample_ctc_loss,
    "Bilinear": sample_bilinear,
    "pdist": sample_pdist,
}
