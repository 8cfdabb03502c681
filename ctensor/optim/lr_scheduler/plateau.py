"""The scheduler that follows a metric."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from ctensor.optim.lr_scheduler.base import (
    EPOCH_WARNING,
    LRScheduler,
    broadcast_to_groups,
    check_choice,
    check_optimizer,
    set_rate,
)
from ctensor.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiply the learning rate by `factor` when a metric has not improved for more than `patience` steps.

    `mode` is "min" or "max". An improvement must exceed `threshold`, which is relative unless `threshold_mode`
    is "abs". `cooldown` steps are ignored after a reduction. The rate stays above `min_lr`, and a change within `eps`
    is skipped.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        check_optimizer(self, optimizer)
        check_choice("mode", mode, "min", "max")
        check_choice("threshold_mode", threshold_mode, "rel", "abs")
        if factor >= 1:
            raise ValueError(f"factor must be less than 1, but got {factor}")
        self.optimizer, self.factor, self.patience, self.cooldown, self.eps = optimizer, factor, patience, cooldown, eps
        self.min_lrs = broadcast_to_groups("min_lr", optimizer, min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.mode_worse, self.last_epoch = math.inf if mode == "min" else -math.inf, 0
        self._record_rates()
        self._reset()

    def _reset(self) -> None:
        self.best, self.cooldown_counter, self.num_bad_epochs = self.mode_worse, 0, 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _is_better(self, a: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bound = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return a < bound if self.mode == "min" else a > bound

    def _reduce_lr(self, epoch: float) -> None:
        if len(self.min_lrs) != (group_count := len(self.optimizer.param_groups)):
            if self.default_min_lr is None:
                raise RuntimeError(f"min_lrs must have {group_count} values, but got {len(self.min_lrs)}")
            self.min_lrs = [self.default_min_lr] * group_count
        for group, min_rate in zip(self.optimizer.param_groups, self.min_lrs, strict=True):
            rate = float(group["lr"])
            if rate - (reduced_rate := max(rate * self.factor, min_rate)) > self.eps:
                set_rate(group, reduced_rate)

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record the latest value of the metric, and reduce the learning rates if it has stopped improving."""
        value = float(metrics)
        if epoch is not None:
            warnings.warn(EPOCH_WARNING, stacklevel=2)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if has_improved := self._is_better(value, self.best):
            self.best = value
        self.num_bad_epochs = 0 if has_improved or self.in_cooldown else self.num_bad_epochs + 1
        self.cooldown_counter -= self.in_cooldown
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._record_rates()
