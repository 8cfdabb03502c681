"""The Pareto distribution."""

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.exponential import Exponential
from ctensor.distributions.transformed_distribution import TransformedDistribution
from ctensor.distributions.transforms import AffineTransform, ExpTransform
from ctensor.distributions.utils import broadcast_all

__all__ = ["Pareto"]


class Pareto(TransformedDistribution):
    """Create Pareto distributions with minimum `scale` and tail exponent `alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    _batched_attributes = ("base_dist", "scale", "alpha")
    mean = property(lambda self: self.scale / (1 - 1 / self.alpha.clamp(min=1)))
    mode = forward_attribute("scale")

    def __init__(self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        transforms = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args), transforms, validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def variance(self) -> Tensor:
        alpha = self.alpha.clamp(min=2)
        return (self.scale / (alpha - 1)).square() * alpha / (alpha - 2)

    def entropy(self) -> Tensor:
        return 1 + 1 / self.alpha + self.scale.log() - self.alpha.log()
