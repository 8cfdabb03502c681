"""Muon."""

import math
from collections.abc import Iterable
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.optim.optimizer import Optimizer, ParamGroup, check_dense_real_grad, check_options, get_state_dtype


def _orthogonalize_matrix(
    matrix: Tensor, coefficients: tuple[float, float, float], step_count: int, eps: float
) -> Tensor:
    """Move the singular values of `matrix` toward 1, by Newton-Schulz iterations in bfloat16."""
    if matrix.size(0) > matrix.size(1):
        return _orthogonalize_matrix(matrix.T, coefficients, step_count, eps).T
    linear, cubic, quintic = coefficients
    matrix = matrix.bfloat16()
    matrix = matrix / matrix.norm().clamp(min=eps)
    for _ in range(step_count):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(Optimizer):
    """Update matrices by their orthogonalized momentum, with decoupled weight decay.

    Orthogonalizing takes `ns_steps` iterations of the odd polynomial with `ns_coefficients`. For a matrix of shape [A,
    B], the learning rate is multiplied by `sqrt(max(1, A / B))`, or with `adjust_lr_fn="match_rms_adamw"` by `0.2 *
    sqrt(max(A, B))`.
    """

    _parameter_shaped_keys = ("momentum_buffer",)

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (choices := (None, "original", "match_rms_adamw")):
            raise ValueError(f"adjust_lr_fn must be one of {choices}, but got {adjust_lr_fn!r}")
        if len(ns_coefficients) != 3:
            raise ValueError(f"ns_coefficients must be three numbers, but got {ns_coefficients}")
        options = {
            "lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov,
            "ns_coefficients": ns_coefficients, "eps": eps, "ns_steps": ns_steps, "adjust_lr_fn": adjust_lr_fn,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def add_param_group(self, param_group: ParamGroup) -> None:
        super().add_param_group(param_group)
        if shapes := [list(param.shape) for param in param_group["params"] if param.ndim != 2]:
            self.param_groups.pop()
            raise ValueError(f"params must contain only matrices, but got shape {shapes[0]}")

    def _check_capturable(self, group: ParamGroup) -> None:
        """Accept every group, since a step depends on no count."""

    def _initialize_state(self, param: Tensor, group: ParamGroup) -> None:
        if "momentum_buffer" not in self.state[param]:
            self.state[param]["momentum_buffer"] = ctensor.zeros_like(param, dtype=get_state_dtype(param))

    def _update_parameter(self, param: Tensor, grad: Tensor, group: ParamGroup) -> None:
        check_dense_real_grad(self, grad)
        state, grad = self.state[param], grad.to(get_state_dtype(param))
        self._initialize_state(param, group)
        update = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
        if group["nesterov"]:
            update = grad.lerp(update, group["momentum"])
        update = _orthogonalize_matrix(update, group["ns_coefficients"], group["ns_steps"], group["eps"])
        rate, (row_count, column_count) = float(group["lr"]), param.shape
        if group["adjust_lr_fn"] == "match_rms_adamw":
            rate_factor = 0.2 * math.sqrt(max(row_count, column_count))
        else:
            rate_factor = math.sqrt(max(1, row_count / (column_count or 1)))
        param.mul_(1 - rate * group["weight_decay"]).sub_(update, alpha=rate * rate_factor)
