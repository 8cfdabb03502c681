"""The chi-squared distribution."""

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions.gamma import Gamma

__all__ = ["Chi2"]


class Chi2(Gamma):
    """Create chi-squared distributions with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive}
    df = property(lambda self: 2 * self.concentration)

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)
