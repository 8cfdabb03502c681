"""Stochastic gradient descent, plain and averaged."""

from collections.abc import Iterable, Mapping
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor.optim._fused import FusedOptimizer, PerStepScalarsOptimizer, read_scalar, select_value
from ctensor.optim.optimizer import ParamGroup, check_options, set_scalar_state


class SGD(FusedOptimizer):
    """Update parameters by stochastic gradient descent, with optional momentum.

    `momentum` is the decay rate of the sum of past gradients, to which each gradient adds with the weight `1 -
    dampening`. `nesterov` selects Nesterov momentum, `weight_decay` is an L2 penalty, and `maximize` ascends the
    gradient. `differentiable` lets autograd record the step. `foreach` and `fused` have no effect.
    """

    _parameter_shaped_keys = ("momentum_buffer",)
    _scalar_keys = ()

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError(
                f"nesterov=True requires momentum > 0 and dampening == 0, but got {momentum} and {dampening}"
            )
        options = {
            "lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay, "nesterov": nesterov,
            "maximize": maximize, "foreach": foreach, "differentiable": differentiable, "fused": fused,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Restore `state`. An option that a group lacks did not exist when it was saved, and so was off."""
        for group in state["param_groups"]:
            for name in ("nesterov", "maximize"):
                group.setdefault(name, False)
        super().__setstate__(state)

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        return "sgd_momentum" if group["momentum"] else "sgd", {"nesterov": bool(group["nesterov"])}

    def _check_capturable(self, group: ParamGroup) -> None:
        """Accept every group, since a step depends on no count."""

    def _get_first_step_scalars(self, group: ParamGroup) -> dict[str, Any]:
        return {"dampening": 0} if group["momentum"] and group["dampening"] else {}

    def _update_sparse(self, param: Tensor, grad: Tensor, group: ParamGroup) -> None:
        if group["weight_decay"]:
            grad = param * group["weight_decay"] + grad
        if momentum := group["momentum"]:
            state, grad = self.state[param], upcast_reduced_float(grad)
            if (buffer := state.get("momentum_buffer")) is None:
                buffer = state["momentum_buffer"] = grad.detach().clone()
            else:
                buffer.mul_(momentum).add_(grad, alpha=1 - group["dampening"])
            grad = buffer * momentum + grad if group["nesterov"] else buffer
        param.sub_(grad, alpha=float(group["lr"]))


class ASGD(PerStepScalarsOptimizer):
    """Run stochastic gradient descent, and average the parameters after step `t0` in the state "ax".

    `lambd` decays both the parameters and the learning rate, the latter with the exponent `alpha`.
    """

    _parameter_shaped_keys = ("ax",)
    _scalar_keys = ("step", "eta", "mu")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        options = {
            "lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0, "weight_decay": weight_decay, "foreach": foreach,
            "maximize": maximize, "differentiable": differentiable, "capturable": capturable,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        return "asgd", {}

    def _get_initial_scalar(self, key: str, group: ParamGroup) -> Any:
        return group["lr"] if key == "eta" else super()._get_initial_scalar(key, group)

    def _advance_scalars(self, state: dict[str, Any], step: Any, group: ParamGroup) -> dict[str, Any]:
        rate = read_scalar(group["lr"], step)
        scalars = {
            "eta": read_scalar(state["eta"], step) if "eta" in state else set_scalar_state(state, "eta", rate),
            "mu": read_scalar(state.get("mu", 1), step),
        }
        set_scalar_state(state, "eta", rate / (1 + group["lambd"] * rate * step) ** group["alpha"])
        set_scalar_state(state, "mu", 1 / select_value(step > group["t0"] + 1, step - group["t0"], 1))
        return scalars
