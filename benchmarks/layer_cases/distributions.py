"""Special functions, samplers and distributions."""

import random

from layer_cases.sampling import Sample, Sampler, draw_size


def create_sampler(expression: str, leaves: str = "x") -> Sampler:
    """Return a sampler of `expression` over a real `x` and the positive float32 `a` and `b`."""

    def sample(rng: random.Random, numel: int) -> Sample:
        length = draw_size(rng, 2, 64)
        shape, scale = (max(numel // 16 // length, 1), length), draw_size(rng, 1, 100)
        setup = (
            f"D, x = T.distributions, make_leaf(*{shape})\n"
            f"a, b = [((make_constant(*{shape}).float() / 2).exp() * {scale}).requires_grad_() for _ in range(2)]\n"
            f"leaves = [{leaves}]"
        )
        return f"{shape[0]} x {length}, scale {scale}", setup, expression

    return sample


DIFFERENTIABLE_SAMPLERS = {
    **{name: create_sampler(f"T.special.{name}(x)") for name in ("i0", "i0e", "i1")},
    "log_ndtr": create_sampler("T.special.log_ndtr(a - b)", "a"),
    "mvlgamma": create_sampler("T.mvlgamma(a + 1, 3)", "a"),
    "Categorical": create_sampler("(lambda d: d.log_prob(d.sample()))(D.Categorical(logits=x))"),
    "Normal": create_sampler("(lambda d: d.log_prob(d.rsample()))(D.Normal(a, b))", "a, b"),
    "Gamma": create_sampler("D.Gamma(a, b).rsample()", "a, b"),
    "Beta": create_sampler("D.Beta(a, b).rsample()", "a, b"),
}
FORWARD_SAMPLERS = {
    "igamma": create_sampler("T.igamma(a.detach(), b.detach())"),
    "poisson": create_sampler("T.poisson(a.detach())"),
}
