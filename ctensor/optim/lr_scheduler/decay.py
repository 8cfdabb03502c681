"""Schedulers that warm the learning rate up or decay it, as a function of the step count."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ctensor.optim.lr_scheduler.base import LRScheduler, broadcast_to_groups, get_function_state, interpolate_value
from ctensor.optim.optimizer import Optimizer


class StepLR(LRScheduler):
    """Multiply the learning rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scale_rates(self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1)

    def _get_closed_form_lr(self) -> list[float]:
        return [base_lr * self.gamma ** (self.last_epoch // self.step_size) for base_lr in self.base_lrs]


class MultiStepLR(LRScheduler):
    """Multiply the learning rate by `gamma` at each step in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        # `milestones` is a list in the state that older versions of PyTorch saved.
        return self._scale_rates(self.gamma ** Counter(self.milestones)[self.last_epoch])

    def _get_closed_form_lr(self) -> list[float]:
        decay_count = sum(milestone <= self.last_epoch for milestone in Counter(self.milestones).elements())
        return [base_lr * self.gamma**decay_count for base_lr in self.base_lrs]


class ExponentialLR(LRScheduler):
    """Multiply the learning rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scale_rates(1 if self._is_initial else self.gamma)

    def _get_closed_form_lr(self) -> list[float]:
        return [base_lr * self.gamma**self.last_epoch for base_lr in self.base_lrs]


class CosineAnnealingLR(LRScheduler):
    """Lower the learning rate to `eta_min` along a half cosine of `T_max` steps, after which it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        rates = self._scale_rates(1)
        if self._is_initial:
            if self.last_epoch <= 0:
                return rates
            # A restored optimizer already has its rate. A new one, still at its initial rate, must be advanced.
            candidates = zip(rates, self.base_lrs, self._get_closed_form_lr(), strict=True)
            return [scheduled_rate if rate == base_lr else rate for rate, base_lr, scheduled_rate in candidates]
        if self._step_count == 1 and self.last_epoch > 0:  # a subclass or a loaded state has restarted the count
            return self._get_closed_form_lr()
        previous_factor, factor = self._compute_factor(self.last_epoch - 1), self._compute_factor(self.last_epoch)
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # the previous factor is 0
            return [
                rate + (base_lr - self.eta_min) * factor for rate, base_lr in zip(rates, self.base_lrs, strict=True)
            ]
        return [self.eta_min + (rate - self.eta_min) * factor / previous_factor for rate in rates]

    def _compute_factor(self, epoch: float) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def _get_closed_form_lr(self) -> list[float]:
        factor = self._compute_factor(self.last_epoch)
        return [self.eta_min + (base_lr - self.eta_min) * factor for base_lr in self.base_lrs]


class _FunctionScheduler(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas: list[Callable[[int], float]] = broadcast_to_groups("lr_lambda", optimizer, lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"lr_lambda must be a function or a sequence of them, but got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the scheduler's state. It includes the attributes of callable objects, but no functions."""
        return super().state_dict() | {"lr_lambdas": list(map(get_function_state, self.lr_lambdas))}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for function, attributes in list(zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True)):
            if attributes is not None:
                vars(function).update(attributes)
        super().load_state_dict({**state_dict, "lr_lambdas": self.lr_lambdas})


class LambdaLR(_FunctionScheduler):
    """Set the learning rate to its initial value times `lr_lambda(epoch)`. Each group may have its own function."""

    def get_lr(self) -> list[float]:
        return [rate * factor(self.last_epoch) for rate, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(_FunctionScheduler):
    """Multiply the learning rate by `lr_lambda(epoch)` at every step. Each group may have its own function."""

    def get_lr(self) -> list[float]:
        pairs = zip(self._scale_rates(1), self.lr_lambdas, strict=True)
        return [rate if self._is_initial else rate * factor(self.last_epoch) for rate, factor in pairs]


class _RampScheduler(LRScheduler):
    """Scale the learning rate by a factor that changes during the first `total_iters` steps."""

    total_iters: int
    _keeps_rate_on_resume = True

    def _compute_factor(self, epoch: float) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._scale_rates(self._compute_factor(0))
        if (self._is_initial and self._keeps_rate_on_resume) or self.last_epoch > self.total_iters:
            return self._scale_rates(1)
        previous_factor, factor = map(self._compute_factor, (self.last_epoch - 1, self.last_epoch))
        return self._scale_rates(factor / previous_factor) if previous_factor else self._get_closed_form_lr()

    def _get_closed_form_lr(self) -> list[float]:
        return [base_lr * self._compute_factor(min(self.last_epoch, self.total_iters)) for base_lr in self.base_lrs]


class ConstantLR(_RampScheduler):
    """Scale the learning rate by `factor` for the first `total_iters` steps."""

    _keeps_rate_on_resume = False

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"factor must be in [0, 1], but got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _compute_factor(self, epoch: float) -> float:
        return self.factor if epoch == 0 or epoch < self.total_iters else 1


class LinearLR(_RampScheduler):
    """Scale the learning rate by a factor that moves linearly from `start_factor` to `end_factor`, in `total_iters`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                f"start_factor must be in (0, 1] and end_factor in [0, 1], but got {start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _compute_factor(self, epoch: float) -> float:
        return interpolate_value("linear", self.start_factor, self.end_factor, epoch and epoch / self.total_iters)


class PolynomialLR(_RampScheduler):
    """Lower the learning rate to 0 in `total_iters` steps, as the remaining fraction of them raised to `power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _compute_factor(self, epoch: float) -> float:
        return (1 - epoch / self.total_iters) ** self.power if epoch else 1
