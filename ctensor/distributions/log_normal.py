"""The log-normal distribution."""

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.normal import Normal
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import ExpTransform

__all__ = ["LogNormal"]


class LogNormal(TransformedDistribution):
    """Create the distributions of `exp(x)`, where x is normal with mean `loc` and standard deviation `scale`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support, has_rsample = constraints.positive, True
    loc, scale = forward_attribute("base_dist.loc"), forward_attribute("base_dist.scale")
    mean = property(lambda self: (self.loc + self.base_dist.variance / 2).exp())
    mode = property(lambda self: (self.loc - self.base_dist.variance).exp())
    variance = property(lambda self: self.mean.square() * self.base_dist.variance.expm1())

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    def entropy(self) -> Tensor:
        return self.loc + self.base_dist.entropy()
