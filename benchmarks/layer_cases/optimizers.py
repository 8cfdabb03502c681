"""Optimizer steps and gradient clipping."""

import random

from layer_cases.sampling import Sample, Sampler, draw_size


def create_parameter_sampler(optimizer: str, expression: str = "optimizer.step()") -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        count = draw_size(rng, 1, min(numel // 64, 200))
        sizes = [draw_size(rng, 8, 4 * numel // count) if index else numel // count for index in range(count)]
        setup = (
            f"parameters = [make_leaf(size) for size in {sizes}]\n"
            "for parameter in parameters: parameter.grad = make_constant(len(parameter))\n"
            f"optimizer = {optimizer}"
        )
        return f"{sum(sizes)} in {count} tensors", setup, expression

    return sample


FORWARD_SAMPLERS = {
    "SGD": create_parameter_sampler("T.optim.SGD(parameters, 1e-3, momentum=0.9)"),
    "Adam": create_parameter_sampler("T.optim.Adam(parameters)"),
    "AdamW": create_parameter_sampler("T.optim.AdamW(parameters)"),
    **{
        name: create_parameter_sampler(f"T.optim.{name}(parameters)")
        for name in ("Adamax", "NAdam", "RAdam", "RMSprop", "Adagrad", "Adadelta", "Rprop", "ASGD", "Adafactor")
    },
    "clip_grad_norm_": create_parameter_sampler("None", "T.nn.utils.clip_grad_norm_(parameters, 1.0)"),
}
