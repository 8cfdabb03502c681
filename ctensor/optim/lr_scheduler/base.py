"""`LRScheduler`, and the helpers that its subclasses share."""

import math
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ctensor._core import Tensor
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor.optim.optimizer import Optimizer, ParamGroup

EPOCH_WARNING = "the epoch parameter of scheduler.step() is deprecated; call step() once per epoch"


def _copy_rate(rate: Any) -> Any:
    """Clone `rate` if it is a tensor, which `step` updates in place."""
    return rate.clone() if isinstance(rate, Tensor) else rate


def set_rate(group: ParamGroup, rate: Any) -> None:
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(float(rate))
    else:
        group["lr"] = rate


def check_optimizer(scheduler: "LRScheduler", optimizer: Any) -> None:
    if not isinstance(optimizer, Optimizer):
        check_no_pytorch_objects(type(scheduler).__name__, (optimizer,))
        raise TypeError(f"optimizer must be an Optimizer, but got {type(optimizer).__name__}")


def check_choice(name: str, value: Any, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but got {value!r}")


def check_positive_int(name: str, value: Any) -> None:
    if not isinstance(value, int) or value <= 0:
        raise ValueError(f"{name} must be a positive integer, but got {value!r}")


def broadcast_to_groups(name: str, optimizer: Optimizer, param: Any) -> list[Any]:
    """Return one value for each parameter group, from one value or a sequence of them."""
    group_count = len(optimizer.param_groups)
    values = param if isinstance(param, Sequence) else [param] * group_count
    if len(values) != group_count:
        raise ValueError(f"{name} must have {group_count} values, one per parameter group, but got {len(values)}")
    return list(map(_copy_rate, values))


def get_function_state(function: Any) -> dict[str, Any] | None:
    """Return the attributes of a callable object. A function has no state to save."""
    return None if function is None or isinstance(function, types.FunctionType) else dict(vars(function))


def interpolate_value(strategy: str, start: float, end: float, fraction: float) -> float:
    """Move from `start` to `end` along a half cosine if `strategy` is "cos", and otherwise linearly."""
    if strategy == "cos":
        return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2
    return start + (end - start) * fraction


class LRScheduler:
    """Adjust the learning rates of `optimizer` at each `step`. `last_epoch` is the epoch to resume from, or -1.

    A subclass defines `get_lr`. If it also defines `_get_closed_form_lr`, which computes the rates from `base_lrs`,
    `step(epoch)` calls that.
    """

    _step_count = 0
    _is_initial = False  # True during the step that the constructor takes
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        check_optimizer(self, optimizer)
        if last_epoch != -1 and not all("initial_lr" in group for group in optimizer.param_groups):
            raise KeyError(
                f"each group must have initial_lr to resume at last_epoch={last_epoch}; load the optimizer's state"
            )
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[Any] = [
            _copy_rate(group.setdefault("initial_lr", _copy_rate(group["lr"]))) for group in optimizer.param_groups
        ]
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        """Compute each group's learning rate at `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        """Return the learning rates that the last `step` set."""
        return self._last_lr

    def step(self, epoch: float | None = None) -> None:
        """Advance by one step, or jump to `epoch`, and set each group's rate."""
        self._step_count += 1
        if epoch is not None:
            warnings.warn(EPOCH_WARNING, stacklevel=2)
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        compute_rates = self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        self._get_lr_called_within_step = True
        try:
            rates = list(compute_rates())
        finally:
            self._get_lr_called_within_step = False
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            set_rate(group, rate)
        self._record_rates()

    def _record_rates(self) -> None:
        self._last_lr: list[float] = [_copy_rate(group["lr"]) for group in self.optimizer.param_groups]

    def _scale_rates(self, factor: float) -> list[float]:
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """Return the scheduler's attributes, except the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the attributes that `state_dict` returned."""
        vars(self).update(state_dict)
