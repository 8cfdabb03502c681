"""Adafactor."""

import math
from collections.abc import Iterable
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor.optim.optimizer import (
    Optimizer,
    ParamGroup,
    check_dense_real_grad,
    check_options,
    get_state_dtype,
    set_scalar_state,
)


def _compute_root_mean_square(tensor: Tensor, dtype: ctensor.dtype) -> Tensor:
    return tensor.norm(dtype=dtype) / math.sqrt(tensor.numel() or 1)


class Adafactor(Optimizer):
    """Divide the gradient by its root mean square, which for a matrix is stored as one row and one column.

    Step t enters the mean square with the weight `t ** beta2_decay`. An update's root mean square is clipped to `d`,
    and scaled by `min(lr, t ** -0.5)` and by the parameter's own. `eps` holds the lower bounds of the gradient's and
    the parameter's root mean squares; the first defaults to the dtype's epsilon.
    """

    _parameter_shaped_keys = ("variance",)
    _reduced_keys = ("row_var", "col_var")
    _scalar_keys = ("step",)

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if not beta2_decay <= 0:
            raise ValueError(f"beta2_decay must not be positive, but got {beta2_decay}")
        if not ((eps[0] or 0) >= 0 and eps[1] >= 0):
            raise ValueError(f"eps must be two non-negative numbers, but got {eps}")
        if not d >= 1:
            raise ValueError(f"d must be at least 1, but got {d}")
        options = check_options({"lr": lr, "weight_decay": weight_decay, "foreach": foreach, "maximize": maximize})
        super().__init__(params, options | {"beta2_decay": beta2_decay, "eps": eps, "d": d})

    def _update_parameter(self, param: Tensor, grad: Tensor, group: ParamGroup) -> None:
        check_dense_real_grad(self, grad)
        state, dtype, rate = self.state[param], get_state_dtype(param), float(group["lr"])
        step, grad = set_scalar_state(state, "step", float(state.get("step", 0)) + 1), grad.to(dtype)
        min_grad_rms, min_param_rms = group["eps"]
        min_grad_rms = ctensor.finfo(param.dtype).eps if min_grad_rms is None else min_grad_rms

        def update_average(key: str, value: Tensor) -> Tensor:
            if key not in state:
                state[key] = ctensor.zeros_like(value)
            return state[key].lerp_(value, step ** group["beta2_decay"])

        variance = grad.square()
        if grad.ndim > 1:
            row_variance = update_average("row_var", variance.mean(-1, keepdim=True))
            column_variance = update_average("col_var", variance.mean(-2, keepdim=True))
            row_ratios = row_variance / row_variance.mean(-2, keepdim=True).clamp_(min=min_grad_rms)
            ctensor.mul(row_ratios, column_variance, out=variance)
        else:
            variance.copy_(update_average("variance", variance))
        update = variance.clamp_(min=min_grad_rms**2).rsqrt_().mul_(grad)
        scale = _compute_root_mean_square(param, dtype).clamp_(min=min_param_rms)
        scale /= (_compute_root_mean_square(update, dtype) / group["d"]).clamp_(min=1)
        if group["weight_decay"]:
            param.mul_(1 - rate * group["weight_decay"])
        param.addcmul_(update, scale, value=-min(rate, step**-0.5))
