"""Schedulers that raise and lower the learning rate in cycles."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

from ctensor.optim.lr_scheduler.base import (
    LRScheduler,
    broadcast_to_groups,
    check_choice,
    check_optimizer,
    check_positive_int,
    get_function_state,
    interpolate_value,
    set_rate,
)
from ctensor.optim.optimizer import Optimizer, ParamGroup


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lower the learning rate to `eta_min` along a half cosine, and restart.

    The first period has `T_0` steps, and each is `T_mult` times as long as the last. `step` accepts a fractional epoch.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        check_positive_int("T_0", T_0)
        check_positive_int("T_mult", T_mult)
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [interpolate_value("cos", base_lr, self.eta_min, self.T_cur / self.T_i) for base_lr in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        if epoch is None:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        elif not 0 <= epoch < math.inf:
            raise ValueError(f"epoch must be finite and non-negative, but got {epoch}")
        else:
            self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._update_lr(math.floor(epoch))


class _MomentumScheduler(LRScheduler):
    """A scheduler that, if `cycle_momentum`, also moves the momentum, or Adam's first beta, opposite to the rate."""

    def _initialize_momentum(self, optimizer: Optimizer, low: Any, high: Any, last_epoch: int) -> tuple[list, list]:
        """Return the base and maximum momentum of each group, and store them in it unless resuming."""
        self.use_beta1 = "betas" in optimizer.defaults
        if not self.use_beta1 and "momentum" not in optimizer.defaults:
            raise ValueError(f"cycle_momentum must be False for {type(optimizer).__name__}, which has no momentum")
        lows, highs = (
            broadcast_to_groups("base_momentum", optimizer, low),
            broadcast_to_groups("max_momentum", optimizer, high),
        )
        for group, base_momentum, max_momentum in zip(optimizer.param_groups, lows, highs, strict=True):
            if last_epoch == -1:
                group.update(max_momentum=max_momentum, base_momentum=base_momentum)
        return lows, highs

    def _set_momentum(self, group: ParamGroup, momentum: float) -> None:
        group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})


class CyclicLR(_MomentumScheduler):
    """Raise the learning rate from `base_lr` to `max_lr` in `step_size_up` steps, lower it again, and repeat.

    The amplitude is constant if `mode` is "triangular", halves in each cycle if "triangular2", and decays by `gamma` in
    each step if "exp_range". Or `scale_fn` gives its factor, from the cycle's number if `scale_mode` is "cycle", and
    otherwise from the step count. The momentum moves between `max_momentum` and `base_momentum`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | list[float],
        max_lr: float | list[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.8,
        max_momentum: float | list[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        check_optimizer(self, optimizer)
        if scale_fn is None:
            check_choice("mode", mode, "triangular", "triangular2", "exp_range")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        base_lrs = broadcast_to_groups("base_lr", optimizer, base_lr)
        self.max_lrs = broadcast_to_groups("max_lr", optimizer, max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        self.cycle_momentum = cycle_momentum
        self._init_scale_fn()
        if cycle_momentum:
            momentums = self._initialize_momentum(optimizer, base_momentum, max_momentum, last_epoch)
            self.base_momentums, self.max_momentums = momentums
        for group, rate in zip(optimizer.param_groups, base_lrs, strict=True):
            if last_epoch == -1:
                set_rate(group, rate)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    # PyTorch's pickles refer to these three functions by name.

    @staticmethod
    def _triangular_scale_fn(x: float) -> float:
        return 1.0

    @staticmethod
    def _triangular2_scale_fn(x: float) -> float:
        return 0.5 ** (x - 1)

    @staticmethod
    def _exp_range_scale_fn(gamma: float, x: float) -> float:
        return gamma**x

    def _init_scale_fn(self) -> None:
        if self._scale_fn_custom is None:
            function = getattr(self, f"_{self.mode}_scale_fn")
            self._scale_fn_ref = functools.partial(function, self.gamma) if self.mode == "exp_range" else function

    def scale_fn(self, x: float) -> float:
        """Return the amplitude's factor for the cycle or step `x`."""
        return (self._scale_fn_ref if self._scale_fn_custom is None else self._scale_fn_custom)(x)

    def get_lr(self) -> list[float]:
        phase, cycle_count = math.modf(self.last_epoch / self.total_size)
        height = phase / self.step_ratio if phase < self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycle_count) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, *ends in zip(self.optimizer.param_groups, self.max_momentums, self.base_momentums, strict=True):
                self._set_momentum(group, interpolate_value("linear", ends[0], ends[1], height))
        return [interpolate_value("linear", *ends, height) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"_scale_fn_custom": get_function_state(self._scale_fn_custom)}
        state.pop("_scale_fn_ref", None)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if (attributes := state_dict.get("_scale_fn_custom")) is not None:
            vars(self._scale_fn_custom).update(attributes)
        super().load_state_dict({**state_dict, "_scale_fn_custom": self._scale_fn_custom})
        self._init_scale_fn()


class OneCycleLR(_MomentumScheduler):
    """Raise the learning rate from `max_lr / div_factor` to `max_lr`, and lower it to that start / `final_div_factor`.

    The schedule has `total_steps`, or `epochs * steps_per_epoch`, of which the fraction `pct_start` rises.
    `anneal_strategy` is "cos" or "linear". `three_phase` returns to the start as fast as it rose, before the final
    decay.
    """

    # The state dicts of older versions of PyTorch refer to one of these by name.
    _annealing_cos = staticmethod(functools.partial(interpolate_value, "cos"))
    _annealing_linear = staticmethod(functools.partial(interpolate_value, "linear"))

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        check_optimizer(self, optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError(
                    f"epochs and steps_per_epoch must be given without total_steps, but got {epochs} and "
                    f"{steps_per_epoch}"
                )
            check_positive_int("epochs", epochs)
            total_steps = epochs * steps_per_epoch
        check_positive_int("total_steps", total_steps)
        check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be in [0, 1], but got {pct_start}")
        # Each point is a step, and the keys of the parameter group that hold the rate and momentum there.
        points = [
            (0, "initial_lr", "max_momentum"),
            (pct_start * total_steps - 1, "max_lr", "base_momentum"),
            *[(2 * pct_start * total_steps - 2, "initial_lr", "max_momentum")] * three_phase,
            (total_steps - 1, "min_lr", "max_momentum"),
        ]
        keys = "start_lr", "start_momentum", "end_step", "end_lr", "end_momentum"
        self._schedule_phases: list[dict[str, Any]] = [
            dict(zip(keys, (*start[1:], *end), strict=True)) for start, end in itertools.pairwise(points)
        ]
        self.total_steps, self._anneal_func_type, self.cycle_momentum = total_steps, anneal_strategy, cycle_momentum
        max_lrs = broadcast_to_groups("max_lr", optimizer, max_lr)
        if cycle_momentum:
            self._initialize_momentum(optimizer, base_momentum, max_momentum, last_epoch)
        for group, rate in zip(optimizer.param_groups, max_lrs, strict=True):
            if last_epoch == -1:
                group.update(initial_lr=rate / div_factor, max_lr=rate, min_lr=rate / div_factor / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"step must be called at most total_steps={self.total_steps} times, but got one more call")
        start_step = 0
        for phase in self._schedule_phases:
            if self.last_epoch <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start_step = phase["end_step"]
        length = phase["end_step"] - start_step
        fraction = (self.last_epoch - start_step) / length if length else 1

        def compute_value(group: ParamGroup, name: str) -> float:
            start, end = group[phase[f"start_{name}"]], group[phase[f"end_{name}"]]
            return interpolate_value(self._anneal_func_type, start, end, fraction)

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, compute_value(group, "momentum"))
        return [compute_value(group, "lr") for group in self.optimizer.param_groups]
