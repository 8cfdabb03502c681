"""`GradScaler`, which scales the loss so that float16 gradients do not underflow."""

import enum
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._ops.multi_tensor import apply_rule, collect_grads
from ctensor.cuda.graphs import suspend_capture
from ctensor.optim._fused import can_skip_on_device, step_unless_nonfinite
from ctensor.optim.optimizer import Optimizer


class OptState(enum.Enum):
    """How far an optimizer is in the current iteration."""

    READY = 0
    UNSCALED = 1
    STEPPED = 2


def _refresh_per_optimizer_state() -> dict[str, Any]:  # PyTorch's pickles refer to this name
    return {"stage": OptState.READY, "found_inf_per_device": {}}


class GradScaler:
    """Multiply the loss by a scale that adapts, and skip the optimizer steps whose gradients are not finite.

    The scale starts at `init_scale`. A skipped step multiplies it by `backoff_factor`, and `growth_interval`
    consecutive finite steps by `growth_factor`. With `enabled=False`, `step` only calls the optimizer. On a GPU, an
    iteration with `SGD`, `Adam` or `AdamW` does not synchronize.

    Example:
        >>> weight = ctensor.ones(1, requires_grad=True)
        >>> optimizer, scaler = ctensor.optim.SGD([weight], lr=0.25), ctensor.amp.GradScaler("cpu")
        >>> scaler.scale(weight.square().sum()).backward()
        >>> scaler.step(optimizer)
        >>> scaler.update()
        >>> weight.item()
        0.5
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not ctensor.cuda.is_available():
            warnings.warn("GradScaler is enabled, but CUDA is not available, so it is disabled", stacklevel=2)
            enabled = False
        if enabled and not growth_factor > 1:
            raise AssertionError(f"growth_factor must be greater than 1, but got {growth_factor}")
        if enabled and not backoff_factor < 1:
            raise AssertionError(f"backoff_factor must be less than 1, but got {backoff_factor}")
        self._device, self._enabled = device, enabled
        self._init_scale, self._init_growth_tracker = init_scale, 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        # The first call of `scale` creates these two on its argument's device.
        self._scale: Tensor | None = None
        self._growth_tracker: Tensor | None = None  # the number of consecutive finite steps
        self._per_optimizer_states: dict[int, dict[str, Any]] = defaultdict(_refresh_per_optimizer_state)

    def _lazy_init_scale_growth_tracker(self, dev: Device) -> None:
        with suspend_capture(dev):  # a replay must not reset them
            self._scale = ctensor.full((), self._init_scale, dtype=ctensor.float32, device=dev)
            self._growth_tracker = ctensor.full((), self._init_growth_tracker, dtype=ctensor.int32, device=dev)

    def _check_scale_growth_tracker(self, funcname: str) -> tuple[Tensor, Tensor]:
        if self._scale is None or self._growth_tracker is None:
            raise AssertionError(f"{funcname}() must follow a call of scale(), but _scale is None")
        return self._scale, self._growth_tracker

    def scale(self, outputs: Any) -> Any:
        """Multiply `outputs`, a tensor or a nested iterable of tensors, by the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            if self._scale is None:
                self._lazy_init_scale_growth_tracker(outputs.device)
            return outputs * self._check_scale_growth_tracker("scale")[0].to(outputs.device)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"outputs must be a tensor or an iterable of tensors, but got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def _unscale_grads_(
        self, optimizer: Optimizer, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool
    ) -> dict[Device, Tensor]:
        """Multiply the gradients by `inv_scale`. Return each device's copy of `found_inf`, 1 if any is not finite."""
        grads_by_device = defaultdict(list)
        for group in optimizer.param_groups:
            for grad in collect_grads(group["params"]):
                if grad.dtype is ctensor.float16 and not allow_fp16:
                    raise ValueError("Attempting to unscale FP16 gradients: the parameters must not be float16")
                if grad.is_sparse and grad.dtype is ctensor.float16:  # the sum of duplicate entries may overflow
                    grad.detach().copy_(grad.detach().coalesce())
                grads_by_device[grad.device].append(grad._values() if grad.is_sparse else grad)
        flags = {device: found_inf.to(device, ctensor.float32, copy=True) for device in grads_by_device}
        for device, grads in grads_by_device.items():
            apply_rule("unscale", grads, {"inv_scale": inv_scale}, flags[device])
        return flags

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients of `optimizer` by the scale, for example to clip them. Otherwise `step` does so."""
        if not self._enabled:
            return
        scale, _ = self._check_scale_growth_tracker("unscale_")
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is OptState.UNSCALED:
            raise RuntimeError("unscale_() has already been called on this optimizer since the last update()")
        if state["stage"] is OptState.STEPPED:
            raise RuntimeError("unscale_() is being called after step(); call update() first")
        state["found_inf_per_device"] = self._unscale_grads_(optimizer, scale.reciprocal(), scale.new_zeros(()), False)
        state["stage"] = OptState.UNSCALED

    def _maybe_opt_step(self, optimizer: Optimizer, optimizer_state: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        flags = list(optimizer_state["found_inf_per_device"].values())
        if not (args or kwargs) and all(flag.is_cuda for flag in flags) and can_skip_on_device(optimizer):
            return step_unless_nonfinite(optimizer, _sum_flags(flags, flags[0].device))
        return None if any(flag.item() for flag in flags) else optimizer.step(*args, **kwargs)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and return `optimizer.step(*args, **kwargs)` unless one of them is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("closure is not supported while GradScaler is enabled")
        self._check_scale_growth_tracker("step")
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is OptState.STEPPED:
            raise RuntimeError("step() has already been called since the last update()")
        is_fused = getattr(optimizer, "defaults", {}).get("fused")
        if state["stage"] is OptState.READY and is_fused:  # PyTorch's fused optimizers accept float16 gradients
            scale, _ = self._check_scale_growth_tracker("step")
            flags = self._unscale_grads_(optimizer, scale.reciprocal(), scale.new_zeros(()), True)
            state["found_inf_per_device"] = flags
        elif state["stage"] is OptState.READY:
            self.unscale_(optimizer)
        if not state["found_inf_per_device"]:
            raise AssertionError("No inf checks were recorded for this optimizer: no parameter has a gradient")
        result = self._maybe_opt_step(optimizer, state, *args, **kwargs)
        state["stage"] = OptState.STEPPED
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adapt the scale to this iteration's gradients, or set it to `new_scale`, and start the next iteration."""
        if not self._enabled:
            return
        scale, growth_tracker = self._check_scale_growth_tracker("update")
        if isinstance(new_scale, Tensor):
            if new_scale.device.type != self._device or new_scale.numel() != 1 or new_scale.requires_grad:
                raise AssertionError(
                    f"new_scale must be a number, or one element on {self._device} that does not require grad, "
                    f"but got shape {list(new_scale.shape)} on {new_scale.device} with "
                    f"requires_grad={new_scale.requires_grad}"
                )
            scale.copy_(new_scale.reshape(()))
        elif new_scale is not None:
            scale.fill_(new_scale)
        else:
            states = self._per_optimizer_states.values()
            if not (flags := [flag for state in states for flag in state["found_inf_per_device"].values()]):
                raise AssertionError("No inf checks were recorded prior to update(): call step() or unscale_() first")
            is_skipped = _sum_flags(flags, scale.device) != 0
            should_grow = growth_tracker.add_(1) == self._growth_interval
            grown_scale = scale * self._growth_factor
            grown_scale = grown_scale.where(should_grow & grown_scale.isfinite(), scale)
            scale.copy_((scale * self._backoff_factor).where(is_skipped, grown_scale))
            growth_tracker.masked_fill_(is_skipped | should_grow, 0)
        self._per_optimizer_states = defaultdict(_refresh_per_optimizer_state)

    def _get_scale_async(self) -> Tensor | None:
        return self._scale

    def _get_growth_tracker(self) -> int:
        if not self._enabled:
            return 0
        return self._init_growth_tracker if self._growth_tracker is None else int(self._growth_tracker)

    def _check_inf_per_device(self, optimizer: Optimizer) -> dict[Device, Tensor]:
        scale, _ = self._check_scale_growth_tracker("_check_inf_per_device")
        flags = self._unscale_grads_(optimizer, scale.new_ones(()), scale.new_zeros(()), True)
        self._per_optimizer_states[id(optimizer)]["found_inf_per_device"] = flags
        return flags

    def _found_inf_per_device(self, optimizer: Optimizer) -> dict[Device, Tensor]:
        return self._per_optimizer_states[id(optimizer)]["found_inf_per_device"]

    def get_scale(self) -> float:
        """Return the scale, or 1.0 if scaling is disabled. On a GPU this synchronizes."""
        if not self._enabled:
            return 1.0
        return self._init_scale if self._scale is None else float(self._scale)

    def get_growth_factor(self) -> float:
        """Return the factor by which the scale grows."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Set the factor by which the scale grows."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """Return the factor by which a skipped step multiplies the scale."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Set the factor by which a skipped step multiplies the scale."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """Return the number of consecutive finite steps after which the scale grows."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Set the number of consecutive finite steps after which the scale grows."""
        self._growth_interval = new_interval

    def is_enabled(self) -> bool:
        """Return whether this instance scales."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """Return the scale and the options as Python numbers, or an empty dict if scaling is disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._get_growth_tracker(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load a result of `state_dict`, unless scaling is disabled. An error changes nothing."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("state_dict must come from an enabled GradScaler, but got an empty one")
        keys = "scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker"
        values = [state_dict[key] for key in keys]
        self._init_scale, self._growth_factor, self._backoff_factor, self._growth_interval = values[:4]
        self._init_growth_tracker = values[4]
        if self._scale is not None and self._growth_tracker is not None:
            self._scale.fill_(self._init_scale)
            self._growth_tracker.fill_(self._init_growth_tracker)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes, with numbers in place of tensors, so that a pickle loads without a GPU."""
        if not self._enabled:
            return dict(vars(self))
        if self._per_optimizer_states:
            raise AssertionError("a GradScaler can be pickled only between iterations; call update() first")
        numbers = {"_init_scale": self.get_scale(), "_init_growth_tracker": self._get_growth_tracker()}
        return vars(self) | numbers | {"_scale": None, "_growth_tracker": None}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


def _sum_flags(flags: list[Tensor], device: Device) -> Tensor:
    return sum((flag.to(device) for flag in flags[1:]), flags[0].to(device))
