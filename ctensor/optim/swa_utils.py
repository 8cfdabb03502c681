"""Stochastic weight averaging, and exponential moving averages of a model."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._typing import DeviceLike
from ctensor.nn.modules.batchnorm import _BatchNorm
from ctensor.nn.modules.module import Module
from ctensor.optim.lr_scheduler.base import LRScheduler, broadcast_to_groups, check_choice, interpolate_value
from ctensor.optim.optimizer import Optimizer

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn", "get_swa_multi_avg_fn",
    "update_bn",
]  # fmt: skip

AverageFunction = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverageFunction = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _update_averages(averages: Sequence[Tensor], values: Sequence[Tensor], weight: float) -> None:
    with ctensor.no_grad():
        for average, value in zip(averages, values, strict=True):
            if average.dtype.kind in "fc":
                average.lerp_(value, weight)
            else:
                average.copy_(average * (1 - weight) + value * weight)


def _check_decay(decay: float) -> None:
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be in [0, 1], but got {decay}")


def get_ema_avg_fn(decay: float = 0.999) -> AverageFunction:
    """Return the `avg_fn` of an exponential moving average."""
    _check_decay(decay)
    return ctensor.no_grad()(lambda average, value, count: decay * average + (1 - decay) * value)


def get_swa_avg_fn() -> AverageFunction:
    """Return the `avg_fn` of an equally weighted average."""
    return ctensor.no_grad()(lambda average, value, count: average + (value - average) / (count + 1))


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverageFunction:
    """Return the `multi_avg_fn` of an exponential moving average."""
    _check_decay(decay)
    return lambda averages, values, count: _update_averages(averages, values, 1 - decay)


def get_swa_multi_avg_fn() -> MultiAverageFunction:
    """Return the `multi_avg_fn` of an equally weighted average."""
    return lambda averages, values, count: _update_averages(averages, values, 1 / (int(count) + 1))


class AveragedModel(Module):
    """Hold a copy of `model`, on `device`, whose parameters `update_parameters` averages.

    The average is equally weighted, unless `avg_fn(average, value, count)` returns a new one, or
    `multi_avg_fn(averages, values, count)` updates a list in place. Buffers are copied, or with `use_buffers` averaged
    too.
    """

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: AverageFunction | None = None,
        multi_avg_fn: MultiAverageFunction | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("at most one of avg_fn and multi_avg_fn must be given, but got both")
        super().__init__()
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", ctensor.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @ctensor.no_grad()
    def update_parameters(self, model: Module) -> None:
        """Add the current parameters of `model` to the averages."""
        averaged_pairs: list[Any] = list(zip(self.module.parameters(), model.parameters(), strict=False))
        copied_pairs: list[Any] = []
        (averaged_pairs if self.use_buffers else copied_pairs).extend(
            zip(self.module.buffers(), model.buffers(), strict=True)
        )
        if self.n_averaged == 0:
            averaged_pairs, copied_pairs = [], averaged_pairs + copied_pairs
        batches = defaultdict(list)
        for average, value in averaged_pairs:
            batches[average.device, average.dtype].append((average.detach(), value.detach().to(average.device)))
        for (device, _), pairs in batches.items():
            count = self.n_averaged.to(device)
            if self.multi_avg_fn is not None:
                self.multi_avg_fn([pair[0] for pair in pairs], [pair[1] for pair in pairs], count)
                continue
            compute_average = self.avg_fn or get_swa_avg_fn()
            for average, value in pairs:
                average.copy_(compute_average(average, value, count))
        for target, value in copied_pairs:
            target.copy_(value)
        self.n_averaged.add_(1)


@ctensor.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Recompute the running statistics of each batch norm in `model`, from one pass over the batches of `loader`."""
    momentums = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    if not momentums:
        return
    was_training = model.training
    try:
        for module in momentums:
            module.reset_running_stats()
            module.momentum = None
        model.train()
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for module, momentum in momentums.items():
            module.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Move the learning rate to `swa_lr` in `anneal_epochs` steps, by the `anneal_strategy` "cos" or "linear"."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"anneal_epochs must be a non-negative integer, but got {anneal_epochs!r}")
        for group, rate in zip(optimizer.param_groups, broadcast_to_groups("swa_lr", optimizer, swa_lr), strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs = anneal_epochs
        self._set_anneal_func(anneal_strategy)
        super().__init__(optimizer, last_epoch)

    # PyTorch's pickles refer to these two functions by name.

    @staticmethod
    def _cosine_anneal(t: float) -> float:
        return interpolate_value("cos", 0, 1, t)

    @staticmethod
    def _linear_anneal(t: float) -> float:
        return t

    def _set_anneal_func(self, anneal_strategy: str) -> None:
        self._anneal_strategy = anneal_strategy
        self.anneal_func = self._cosine_anneal if anneal_strategy == "cos" else self._linear_anneal

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name != "anneal_func"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        # An older version of PyTorch saved `anneal_func` instead of the strategy.
        self._set_anneal_func(state_dict.get("_anneal_strategy", self._anneal_strategy))
        super().load_state_dict(state_dict)

    def _compute_remaining_fraction(self, step: int) -> float:
        """Return the fraction of the distance to `swa_lr` that remains after `step` steps."""
        if step >= self.anneal_epochs:
            return 0
        return 1 - self.anneal_func(max(step, 0) / max(self.anneal_epochs, 1))

    def get_lr(self) -> list[float]:
        previous_fraction, fraction = (self._compute_remaining_fraction(self._step_count - lag) for lag in (2, 1))
        factor = fraction and fraction / previous_fraction
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * factor for group in self.optimizer.param_groups]
