"""Schedulers that combine others."""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from ctensor.optim.lr_scheduler.base import LRScheduler, set_rate
from ctensor.optim.lr_scheduler.plateau import ReduceLROnPlateau
from ctensor.optim.optimizer import Optimizer


class _CompositeScheduler(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        if not schedulers:
            raise ValueError(f"schedulers must have at least one scheduler, but got {schedulers!r}")
        for index, scheduler in enumerate(schedulers):
            if not hasattr(scheduler, "optimizer"):
                raise TypeError(f"schedulers[{index}] must be a scheduler, but got {type(scheduler).__name__}")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(f"schedulers[{index}] must step without a metric, but got ReduceLROnPlateau")
            if scheduler.optimizer is not (optimizer or schedulers[0].optimizer):
                raise ValueError(f"schedulers must share one optimizer, but schedulers[{index}] has another")
        self.optimizer, self._schedulers = schedulers[0].optimizer, schedulers
        self._record_rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for scheduler, state in list(zip(self._schedulers, state_dict["_schedulers"], strict=True)):
            scheduler.load_state_dict(state)
        super().load_state_dict({**state_dict, "_schedulers": self._schedulers})


class ChainedScheduler(_CompositeScheduler):
    """Step each of `schedulers` in turn, so that their factors multiply."""

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._record_rates()


def _undo_initial_step(scheduler: Any) -> None:
    if hasattr(scheduler, "_schedulers"):
        for child in scheduler._schedulers:
            _undo_initial_step(child)
    elif hasattr(scheduler, "last_epoch"):
        scheduler.last_epoch -= 1


class SequentialLR(_CompositeScheduler):
    """Use `schedulers` one after another, switching at each step in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: list[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"milestones must have {len(schedulers) - 1} values, but got {len(milestones)}")
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        for group in optimizer.param_groups:
            set_rate(group, group["initial_lr"])
        _undo_initial_step(self)
        schedulers[bisect.bisect_right(milestones, 0)]._initial_step()
        self._record_rates()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._record_rates()
