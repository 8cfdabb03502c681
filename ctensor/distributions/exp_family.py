"""The base class of exponential families."""

from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor import Tensor
from ctensor.distributions.distribution import Distribution, make_abstract_property
from ctensor.distributions.utils import _sum_rightmost

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """Represent densities `exp(dot(t(x), theta) - F(theta) + k(x))`, whose entropy and KL divergence follow from F.

    A subclass defines theta as `_natural_params`, F as `_log_normalizer`, and the mean of k as `_mean_carrier_measure`.
    """

    _natural_params: Any = make_abstract_property("_natural_params")
    _mean_carrier_measure: Any = make_abstract_property("_mean_carrier_measure")
    _log_normalizer: Any = make_abstract_property("_log_normalizer")

    def _extrapolate_log_normalizer(self, displacements: Sequence[Tensor]) -> Tensor:
        """Return the first-order Taylor approximation of F at theta + `displacements`."""
        with ctensor.enable_grad():
            parameters = [parameter.detach().requires_grad_() for parameter in self._natural_params]
            result = self._log_normalizer(*parameters)
            grads = ctensor.autograd.grad(result.sum(), parameters, create_graph=True)
        for displacement, grad in zip(displacements, grads, strict=True):
            result = result + _sum_rightmost(displacement * grad, grad.ndim - len(self.batch_shape))
        return result

    def entropy(self) -> Tensor:
        carrier_mean = self._mean_carrier_measure
        return self._extrapolate_log_normalizer([-theta.detach() for theta in self._natural_params]) - carrier_mean
