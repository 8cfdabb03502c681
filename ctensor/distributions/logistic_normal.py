"""The logistic-normal distribution."""

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.normal import Normal
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import StickBreakingTransform

__all__ = ["LogisticNormal"]


class LogisticNormal(TransformedDistribution):
    """Create the distributions of probability vectors that `StickBreakingTransform` makes from normal vectors."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support, has_rsample = constraints.simplex, True
    loc, scale = forward_attribute("base_dist.base_dist.loc"), forward_attribute("base_dist.base_dist.scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        normal = Normal(loc, scale, validate_args)
        super().__init__(normal if normal.batch_shape else normal.expand([1]), StickBreakingTransform(), validate_args)
