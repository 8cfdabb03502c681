"""L-BFGS."""

from collections.abc import Callable, Iterable
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.optim._fused import view_as_real_pairs
from ctensor.optim._line_search import Trial, search_strong_wolfe
from ctensor.optim.optimizer import Optimizer, ParamGroup, check_options

_MIN_CURVATURE = 1e-10


def _compute_max_magnitude(vector: Tensor) -> float:
    return float(vector.abs().max())


def _compute_direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Add the last step to the history in `state`, and return -grad times the approximate inverse Hessian."""
    grad_changes, displacements, inverse_curvatures = state["old_dirs"], state["old_stps"], state["ro"]
    grad_change, displacement = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := grad_change.dot(displacement)) > _MIN_CURVATURE:
        for history, value in zip(
            (grad_changes, displacements, inverse_curvatures), (grad_change, displacement, 1 / curvature), strict=True
        ):
            history.append(value)
            del history[: max(len(history) - history_size, 0)]
        state["H_diag"] = curvature / grad_change.dot(grad_change)
    # The two-loop recursion. Its coefficients stay tensors, so that a GPU does not synchronize for each.
    direction, coefficients = -grad, state.setdefault("al", [None] * history_size)
    for index in reversed(range(len(displacements))):
        coefficients[index] = displacements[index].dot(direction) * inverse_curvatures[index]
        direction.addcmul_(grad_changes[index], coefficients[index], value=-1)
    direction *= state["H_diag"]
    for index, displacement in enumerate(displacements):
        correction = grad_changes[index].dot(direction) * inverse_curvatures[index]
        direction.addcmul_(displacement, coefficients[index] - correction)
    return direction


class LBFGS(Optimizer):
    """Minimize by a quasi-Newton method that keeps the last `history_size` changes of the parameters and gradient.

    A `step` takes up to `max_iter` iterations and `max_eval` evaluations. It stops early if the gradient is within
    `tolerance_grad`, or a change within `tolerance_change`. `line_search_fn` is None or "strong_wolfe". The parameters
    form one group, on one device.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        options = {
            "lr": lr, "max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change, "history_size": history_size,
            "line_search_fn": line_search_fn,
        }  # fmt: skip
        super().__init__(params, check_options(options))

    def add_param_group(self, param_group: ParamGroup) -> None:
        if self.param_groups:
            raise ValueError("LBFGS must have one parameter group, but got a second")
        super().add_param_group(param_group)

    @property
    def _params(self) -> list[Tensor]:
        return self.param_groups[0]["params"]

    def _gather_flat_grad(self) -> Tensor:
        grads = (ctensor.zeros_like(param) if param.grad is None else param.grad.to_dense() for param in self._params)
        return ctensor.cat([view_as_real_pairs(grad).flatten() for grad in grads])

    def _add_grad(self, step_size: float, direction: Tensor) -> None:
        params = list(map(view_as_real_pairs, self._params))
        for param, part in zip(params, direction.split([param.numel() for param in params]), strict=True):
            param.add_(part.view_as(param), alpha=step_size)

    def _run_line_search(
        self, closure: Callable[[], Any], origin: Trial, step_size: float, direction: Tensor, max_iterations: int
    ) -> tuple[Trial, int]:
        """Run the line search, and leave the parameters unchanged, even if `closure` raises."""
        initial_values = [param.clone() for param in self._params]

        def evaluate_trial(step_size: float) -> Trial:
            self._add_grad(step_size, direction)
            try:
                loss, grad = float(closure()), self._gather_flat_grad()
            finally:
                for param, value in zip(self._params, initial_values, strict=True):
                    param.copy_(value)
            return Trial(step_size, loss, grad, float(grad.dot(direction)))

        return search_strong_wolfe(evaluate_trial, origin, step_size, _compute_max_magnitude(direction), max_iterations)

    @ctensor.no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:
        """Iterate, and return the first loss. `closure` clears the gradients, computes them, and returns the loss."""
        group, state = self.param_groups[0], self.state[self._params[0]]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f'line_search_fn must be None or "strong_wolfe", but got {group["line_search_fn"]!r}')
        closure, rate, tolerance = ctensor.enable_grad()(closure), float(group["lr"]), group["tolerance_change"]
        first_loss = closure()
        loss, grad = float(first_loss), self._gather_flat_grad()
        max_evaluation_count = state.setdefault("func_evals", 0) + group["max_eval"]
        state["func_evals"] += 1
        state.setdefault("n_iter", 0)
        for iteration in range(1, group["max_iter"] + 1):
            if _compute_max_magnitude(grad) <= group["tolerance_grad"]:
                break
            if state["n_iter"]:
                direction, step_size = _compute_direction(state, grad, group["history_size"]), rate
            else:
                direction, step_size = -grad, rate / max(1, float(grad.abs().sum()))
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=step_size, prev_flat_grad=grad, prev_loss=loss)
            if (slope := float(grad.dot(direction))) > -tolerance:
                break
            if group["line_search_fn"]:
                origin, remaining_count = Trial(0, loss, grad, slope), max_evaluation_count - state["func_evals"]
                trial, evaluation_count = self._run_line_search(closure, origin, step_size, direction, remaining_count)
                state["t"], loss, grad, _ = trial
                state["func_evals"] += evaluation_count
            self._add_grad(state["t"], direction)
            if not group["line_search_fn"] and iteration < group["max_iter"]:
                loss, grad = float(closure()), self._gather_flat_grad()
                state["func_evals"] += 1
            if (
                state["func_evals"] >= max_evaluation_count
                or abs(state["t"]) * _compute_max_magnitude(direction) <= tolerance
                or abs(loss - state["prev_loss"]) < tolerance
            ):
                break
        return first_loss
