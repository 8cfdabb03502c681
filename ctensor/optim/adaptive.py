"""Optimizers that adapt each element's step size to the history of its gradient. `Adam` has their shared options."""

from collections.abc import Iterable
from typing import Any

from ctensor._core import Tensor
from ctensor.optim._fused import FusedOptimizer, apply_rule_to_sparse_row
from ctensor.optim.optimizer import ParamGroup, check_options


class RMSprop(FusedOptimizer):
    """Divide the gradient by the root of its running mean square, which decays by `alpha`.

    `centered` uses the running variance instead, and `momentum` accumulates the quotients.
    """

    _parameter_shaped_keys = ("square_avg", "momentum_buffer", "grad_avg")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum,
            "centered": centered, "capturable": capturable, "foreach": foreach, "maximize": maximize,
            "differentiable": differentiable,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        name = "rmsprop" + "_centered" * bool(group["centered"]) + "_momentum" * bool(group["momentum"])
        return name, {"beta2": group["alpha"]}


class Adagrad(FusedOptimizer):
    """Divide the gradient by the root of the sum of its squares, which starts at `initial_accumulator_value`.

    The learning rate of step t is `lr / (1 + (t - 1) * lr_decay)`. Gradients may be sparse.
    """

    _parameter_shaped_keys = ("sum",)

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if not initial_accumulator_value >= 0:
            raise ValueError(f"initial_accumulator_value must be non-negative, but got {initial_accumulator_value}")
        options = {
            "lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value, "eps": eps, "foreach": foreach,
            "maximize": maximize, "differentiable": differentiable, "fused": fused,
        }  # fmt: skip
        super().__init__(params, check_options(options))
        for group in self.param_groups:  # now, so that `share_memory` has a state to share
            for param in group["params"]:
                self._prepare_row("adagrad", param, group, False)

    def share_memory(self) -> None:
        """Move the sums to shared memory, so that several processes update one state."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        return "adagrad", {}

    def _check_capturable(self, group: ParamGroup) -> None:
        """Accept every group, since a capture moves the step counts to the GPU."""

    def _get_initial_value(self, key: str, group: ParamGroup) -> float:
        return self.defaults["initial_accumulator_value"]

    def _update_sparse(self, param: Tensor, grad: Tensor, group: ParamGroup) -> None:
        if group["weight_decay"]:
            raise RuntimeError(f"weight_decay must be 0 for a sparse gradient, but got {group['weight_decay']}")
        param, _, *state = self._prepare_row("adagrad", param, group, False)
        apply_rule_to_sparse_row("adagrad", [param, grad, *state], group)


class Adadelta(FusedOptimizer):
    """Scale the gradient by the root of a ratio of running mean squares: of the updates, and of the gradient.

    Both decay by `rho`.
    """

    _parameter_shaped_keys = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"rho must be in [0, 1], but got {rho}")
        options = {
            "lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "foreach": foreach,
            "capturable": capturable, "maximize": maximize, "differentiable": differentiable,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        return "adadelta", {"beta2": group["rho"]}


class Rprop(FusedOptimizer):
    """Step against the gradient's sign, by a size that starts at `lr` and stays within `step_sizes`.

    The size is multiplied by `etas[0]` when the sign changes, and by `etas[1]` when it does not.
    """

    _parameter_shaped_keys = ("prev", "step_size")

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"etas must satisfy 0 < etas[0] < 1 < etas[1], but got {etas}")
        options = {
            "lr": lr, "etas": etas, "step_sizes": step_sizes, "capturable": capturable, "foreach": foreach,
            "maximize": maximize, "differentiable": differentiable,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        names = "eta_minus", "eta_plus", "min_step", "max_step"
        return "rprop", dict(zip(names, (*group["etas"], *group["step_sizes"]), strict=True), weight_decay=0)

    def _get_initial_value(self, key: str, group: ParamGroup) -> float:
        return group["lr"] if key == "step_size" else 0
