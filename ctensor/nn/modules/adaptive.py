"""The adaptive softmax, for many classes with very unequal frequencies."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.nn.modules.container import ModuleList, Sequential
from ctensor.nn.modules.linear import Linear
from ctensor.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor  # the log-probability of each sample's target
    loss: Tensor


def _select_log_probabilities(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, classes.unsqueeze(1)).squeeze(1)


class AdaptiveLogSoftmaxWithLoss(Module):
    """Compute a two-level softmax over `n_classes` classes, which are numbered by decreasing frequency.

    The head scores the classes below `cutoffs[0]`, and one cluster for each later range of `cutoffs`. Cluster `i`,
    counted from 1, scores its classes through a projection to `in_features // div_value**i` features, and is evaluated
    only for the samples whose target it contains.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or any(a >= b or a != int(a) for a, b in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(
                f"cutoffs must be one or more increasing integers in [1, {n_classes - 1}], but got {self.cutoffs[:-1]}"
            )
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (start, end) in enumerate(itertools.pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**depth)
            shapes = (in_features, width), (width, end - start)
            self.tail.append(Sequential(*(Linear(*shape, False, device, dtype) for shape in shapes)))

    def reset_parameters(self) -> None:
        """Reset the head and the layers of each cluster."""
        for layer in (self.head, *itertools.chain.from_iterable(self.tail)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        if input_.ndim not in (1, 2) or target_.shape != input_.shape[:-1]:
            raise RuntimeError(
                "input and target must have shapes [N, in_features] and [N], or [in_features] and [], but got "
                f"{list(input_.shape)} and {list(target_.shape)}"
            )
        input, target = ctensor.atleast_2d(input_), target_.reshape(-1)
        if len(invalid_targets := target[(target < 0) | (target >= self.n_classes)]):
            raise RuntimeError(f"target must be in [0, {self.n_classes - 1}], but got {invalid_targets[0].item()}")
        output, head_classes = input.new_zeros(len(input)), target.clone()
        for cluster, (start, end) in enumerate(itertools.pairwise(self.cutoffs)):
            if len(rows := ((target >= start) & (target < end)).nonzero().squeeze(1)):
                logits = self.tail[cluster](input.index_select(0, rows))
                output[rows] = _select_log_probabilities(logits, target[rows] - start).to(output.dtype)
                head_classes[rows] = self.shortlist_size + cluster
        output += _select_log_probabilities(self.head(input), head_classes)
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def _get_full_log_prob(self, input: Tensor, head_output: Tensor) -> Tensor:
        shortlist, *clusters = head_output.log_softmax(1).split([self.shortlist_size, *[1] * self.n_clusters], 1)
        tails = (tail(input).log_softmax(1) + cluster for tail, cluster in zip(self.tail, clusters, strict=True))
        return ctensor.cat([shortlist, *tails], 1).to(input.dtype)

    def log_prob(self, input: Tensor) -> Tensor:
        """Return the log-probabilities of all classes, with shape [N, n_classes]."""
        return self._get_full_log_prob(input, self.head(input))

    def predict(self, input: Tensor) -> Tensor:
        """Return each sample's most probable class. The clusters run only where the head prefers one of them."""
        head_output = self.head(input)
        classes = head_output.argmax(1)
        if len(rows := (classes >= self.shortlist_size).nonzero().squeeze(1)):
            classes[rows] = self._get_full_log_prob(input[rows], head_output[rows]).argmax(1)
        return classes
