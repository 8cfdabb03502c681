"""What the samplers of every area share."""

import math
import random
from collections.abc import Callable

# A sampler takes a generator and an approximate element count. It returns a description of the shape, the code that
# makes the operands, and an expression. That code can use the names that layers.PREAMBLE defines.
Sample = tuple[str, str, str]
Sampler = Callable[[random.Random, int], Sample]


def draw_size(rng: random.Random, low: int, high: int) -> int:
    """Draw log-uniformly, and round every other size to a multiple of 8, as most of a model's sizes are."""
    size = round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))
    return size if size < 8 or rng.random() < 0.5 else size // 8 * 8
