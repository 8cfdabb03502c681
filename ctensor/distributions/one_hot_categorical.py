"""The categorical distribution over one-hot vectors."""

from collections.abc import Sequence

from ctensor import Tensor
from ctensor.distributions import constraints
from ctensor.distributions._linalg import make_identity
from ctensor.distributions._parameters import forward_attribute
from ctensor.distributions.categorical import _CategoricalVector

__all__ = ["OneHotCategorical", "OneHotCategoricalStraightThrough"]


class OneHotCategorical(_CategoricalVector):
    """Create categorical distributions whose samples are one-hot vectors, given `probs` or `logits`."""

    support, has_enumerate_support = constraints.one_hot, True
    mean = forward_attribute("probs")
    mode = property(lambda self: self._encode_indices(self._categorical.mode))
    variance = property(lambda self: (1 - self.probs) * self.probs)

    def _encode_indices(self, indices: Tensor) -> Tensor:
        return self._param.new_zeros(*indices.shape, *self.event_shape).scatter_(-1, indices.unsqueeze(-1), 1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._encode_indices(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return self._categorical.log_prob(value.max(-1).indices)

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._broadcast_support(make_identity(self._param), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Create one-hot categorical distributions whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
