"""Adam and its variants."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.optim._fused import (
    FusedOptimizer,
    PerStepScalarsOptimizer,
    apply_rule_to_sparse_row,
    read_scalar,
    select_value,
)
from ctensor.optim.optimizer import Optimizer, ParamGroup, check_options, get_state_dtype, set_scalar_state


def _get_adam_scalars(group: ParamGroup) -> dict[str, Any]:
    beta1, beta2 = group["betas"]
    scalars = {"beta1": beta1, "beta2": beta2, "decoupled_decay": 0}
    if group.get("decoupled_weight_decay"):
        scalars.update(weight_decay=0, decoupled_decay=group["weight_decay"])
    return scalars


class Adam(FusedOptimizer):
    """Update parameters by the running mean of the gradient, divided by the root of its running mean square.

    `betas` are the decay rates of the two averages, and `eps` is added to the denominator. `weight_decay` is an L2
    penalty, or with `decoupled_weight_decay` shrinks the parameters directly. `amsgrad` uses the maximum of the mean
    squares so far, and `maximize` ascends the gradient. `capturable` keeps the step counts on the parameters' device,
    and `differentiable` lets autograd record the step. `foreach` and `fused` have no effect.

    Example:
        >>> weight = ctensor.ones(1, requires_grad=True)
        >>> weight.square().sum().backward()
        >>> ctensor.optim.Adam([weight], lr=0.1).step()
        >>> round(weight.item(), 4)
        0.9
    """

    _parameter_shaped_keys = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        options = {
            "lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad,
            "maximize": maximize, "foreach": foreach, "capturable": capturable, "differentiable": differentiable,
            "fused": fused, "decoupled_weight_decay": decoupled_weight_decay,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Restore `state`. An option that a group lacks did not exist when it was saved, and so was off."""
        for group in state["param_groups"]:
            for name in ("amsgrad", "maximize", "decoupled_weight_decay"):
                group.setdefault(name, False)
        super().__setstate__(state)

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        return "amsgrad" if group["amsgrad"] else "adam", _get_adam_scalars(group)


class AdamW(Adam):
    """Run `Adam` with decoupled weight decay, which shrinks the parameters without entering the averages."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True  # also when the state is an Adam's


class Adamax(FusedOptimizer):
    """Run `Adam` with a decaying maximum of the gradient's magnitude in place of its root mean square."""

    _parameter_shaped_keys = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        options = {
            "lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "foreach": foreach,
            "maximize": maximize, "differentiable": differentiable, "capturable": capturable,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        return "adamax", _get_adam_scalars(group)


class _WeightedAdam(PerStepScalarsOptimizer):
    _parameter_shaped_keys = ("exp_avg", "exp_avg_sq")

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        return "weighted_adam", _get_adam_scalars(group)


class NAdam(_WeightedAdam):
    """Run `Adam` with Nesterov momentum, which rises to `betas[0]` at a rate that `momentum_decay` sets."""

    _scalar_keys = ("step", "mu_product")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay, "foreach": foreach, "maximize": maximize,
            "capturable": capturable, "differentiable": differentiable,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def _advance_scalars(self, state: dict[str, Any], step: Any, group: ParamGroup) -> dict[str, Any]:
        beta1, beta2 = (read_scalar(beta, step) for beta in group["betas"])
        momentum, next_momentum = (beta1 * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1))
        previous_product = read_scalar(state.get("mu_product", 1), step)
        momentum_product = set_scalar_state(state, "mu_product", previous_product * momentum)
        return {
            "grad_weight": (1 - momentum) / (1 - momentum_product),
            "mean_weight": next_momentum / (1 - momentum_product * next_momentum),
            "root_weight": (1 - beta2**step) ** -0.5,
            "offset": float(group["eps"]),
        }


class RAdam(_WeightedAdam):
    """Run rectified `Adam`, which scales early updates down, and omits the mean square until it is reliable."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay, "foreach": foreach, "maximize": maximize,
            "capturable": capturable, "differentiable": differentiable,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def _advance_scalars(self, state: dict[str, Any], step: Any, group: ParamGroup) -> dict[str, Any]:
        beta1, beta2 = (read_scalar(beta, step) for beta in group["betas"])
        mean_weight, bias_correction2 = 1 / (1 - beta1**step), 1 - beta2**step
        # The lengths of the simple moving averages that approximate the mean square: in the limit, and now.
        max_length = 2 / (1 - beta2) - 1
        length = max_length - 2 * step * beta2**step / bias_correction2
        is_reliable = length > 5
        length, max_length = (select_value(is_reliable, value, 5) for value in (length, max_length))
        variance_ratio = (length - 4) * (length - 2) * max_length / ((max_length - 4) * (max_length - 2) * length)
        return {
            "grad_weight": 0,
            "mean_weight": mean_weight * select_value(is_reliable, (variance_ratio * bias_correction2) ** 0.5, 1),
            "root_weight": select_value(is_reliable, 1, 0),
            "offset": select_value(is_reliable, group["eps"], 1),
        }


class SparseAdam(Optimizer):
    """Run `Adam` on the elements that a sparse gradient specifies. The other elements and their averages are kept."""

    _parameter_shaped_keys = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        options = check_options({"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})
        if not (lr and eps):
            raise ValueError(f"lr and eps must be positive, but got {lr} and {eps}")
        super().__init__(params, options)
        if any(param.is_sparse or param.is_complex() for group in self.param_groups for param in group["params"]):
            raise ValueError("params must be dense and real, but got a sparse or complex tensor")

    def _update_group(self, group: ParamGroup) -> None:
        if any(param.grad is not None and not param.grad.is_sparse for param in group["params"]):
            raise RuntimeError("SparseAdam does not support dense gradients; use Adam for them")
        super()._update_group(group)

    def _update_parameter(self, param: Tensor, grad: Tensor, group: ParamGroup) -> None:
        state, (beta1, beta2) = self.state[param], map(float, group["betas"])
        step = state.setdefault("step", 0) + 1  # an int, as in PyTorch
        for key in self._parameter_shaped_keys:
            if key not in state:
                state[key] = ctensor.zeros_like(param, dtype=get_state_dtype(param))
        scalars = {
            "lr": group["lr"], "eps": group["eps"], "weight_decay": 0, "grad_weight": 0, "root_weight": 1,
            "mean_weight": math.sqrt(1 - beta2**step) / (1 - beta1**step), "offset": group["eps"],
        }  # fmt: skip
        row = [param, grad, state["exp_avg"], state["exp_avg_sq"], ctensor.zeros((), device="cpu")]
        apply_rule_to_sparse_row("weighted_adam", row, _get_adam_scalars(group) | scalars)
        state["step"] = step
