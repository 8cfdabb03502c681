"""The base of the optimizers that apply a rule of `_spec.update_rules` to all parameters of a group at once."""

from collections import defaultdict
from typing import Any, ClassVar

import ctensor
from ctensor._core import Tensor
from ctensor._ops.multi_tensor import apply_rule, collect_rows
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._runtime.autograd_graph import swap_grad_mode
from ctensor._spec.update_rules import UPDATE_RULES, UpdateRule
from ctensor.cuda.graphs import is_current_stream_capturing
from ctensor.optim.optimizer import Optimizer, ParamGroup, get_state_dtype, make_step_capture_error, set_scalar_state

_RULES = {rule.name: rule for rule in UPDATE_RULES}


def select_value(condition: Any, a: Any, b: Any) -> Any:
    """Apply `where` to tensors or numbers."""
    return ctensor.where(condition, a, b) if isinstance(condition, Tensor) else a if condition else b


# The functions of a rule's expressions, for tensors and numbers.
_RULE_FUNCTIONS = {
    "T": float,
    "where": select_value,
    "multiply_add": lambda a, b, c: a * b + c,
    "sqrt": lambda x: x**0.5,
    "flush_denormal": lambda x: x,
    "max_propagate_nan": ctensor.maximum,
    "min_propagate_nan": ctensor.minimum,
    "MIN_NORMAL": 0.0,
}


class FusedOptimizer(Optimizer):
    """Run the update rule that a subclass selects in `_select_rule`."""

    _scalar_keys: ClassVar[tuple[str, ...]] = ("step",)

    def _select_rule(self, group: ParamGroup) -> tuple[str, dict[str, Any]]:
        """Return the name of the rule for `group`, and the scalars that add to or replace the group's options."""
        raise NotImplementedError

    def _get_first_step_scalars(self, group: ParamGroup) -> dict[str, Any]:
        """Return the scalars that differ for a parameter that has no state yet."""
        return {}

    def _get_initial_value(self, key: str, group: ParamGroup) -> float:
        """Return the value that fills the new state tensor `key`."""
        return 0

    def _update_sparse(self, param: Tensor, grad: Tensor, group: ParamGroup) -> None:
        raise RuntimeError(f"{type(self).__name__} does not support sparse gradients")

    def _update_group(self, group: ParamGroup, found_inf: Tensor | None = None) -> None:
        """Update the parameters of `group`, unless the GPU tensor `found_inf` is nonzero."""
        name, scalars = self._select_rule(group)
        rule, is_differentiable = _RULES[name], group.get("differentiable")
        scalars = {**group, **scalars, "maximize": bool(group.get("maximize"))}
        scalars["found_inf"] = 0 if found_inf is None else found_inf
        # A step count on the CPU can be read without synchronizing, but cannot depend on `found_inf`.
        steps_on_device = found_inf is not None or bool(group.get("capturable")) or is_current_stream_capturing()
        rows, pending_params = collect_rows(name, group["params"], self.state, steps_on_device)
        updates = [(rows, scalars)]
        if pending_params:
            first_step_scalars = self._get_first_step_scalars(group)
            is_irregular = first_step_scalars or any(param.grad.is_sparse for param in pending_params)
            if is_irregular and found_inf is not None and found_inf.item():
                return
            new_rows: list[Tensor] = []
            updates.append((new_rows, scalars | first_step_scalars))
            for param in pending_params:
                if param.grad.is_sparse:
                    self._update_sparse(param, -param.grad if scalars["maximize"] else param.grad, group)
                else:
                    is_new = first_step_scalars and self.state[param].get(rule.state[0]) is None
                    (new_rows if is_new else rows).extend(self._prepare_row(name, param, group, steps_on_device))
        for rows, scalars in updates:
            if is_differentiable:
                apply_rule_differentiably(rule, rows, scalars)
            else:
                apply_rule(name, rows, scalars)

    def _initialize_state(self, param: Tensor, group: ParamGroup) -> None:
        name = self._select_rule(group)[0]
        if self._get_first_step_scalars(group) and self.state[param].get(_RULES[name].state[0]) is None:
            raise make_step_capture_error(self, "its first step differs from the others; run one before the capture")
        self._prepare_row(name, param, group, True)

    def _prepare_row(self, rule_name: str, param: Any, group: ParamGroup, steps_on_device: bool) -> list[Tensor]:
        """Create or convert the state of `param`, and return the operands of the rule."""
        rule, state, dtype = _RULES[rule_name], self.state[param], get_state_dtype(param)
        if rule.counts_steps:
            device = param.device if steps_on_device else "cpu"
            state["step"] = ctensor.as_tensor(state.get("step", 0), dtype=ctensor.float32, device=device)
        for key in rule.state:
            if (value := state.get(key)) is None:
                number = float(self._get_initial_value(key, group))
                value = ctensor.full_like(param, complex(number, number) if dtype.is_complex else number, dtype=dtype)
            state[key] = value.to_dense().to(dtype)
        return [param, param.grad, *(state[key] for key in rule.state + ("step",) * rule.counts_steps)]


class PerStepScalarsOptimizer(FusedOptimizer):
    """A `FusedOptimizer` whose scalars depend on each parameter's history, and so are computed outside its kernel.

    They are numbers on the host. With `capturable`, they are vectors on the GPU, with one element per parameter.
    """

    def _advance_scalars(self, state: dict[str, Any], step: Any, group: ParamGroup) -> dict[str, Any]:
        """Return the scalars of the update number `step`, and advance the scalar entries of `state`."""
        raise NotImplementedError

    def _get_initial_scalar(self, key: str, group: ParamGroup) -> Any:
        return 0 if key == "step" else 1

    def _initialize_state(self, param: Tensor, group: ParamGroup) -> None:
        super()._initialize_state(param, group)
        state = self.state[param]
        for key in self._scalar_keys:
            if key not in state:
                state[key] = param.new_empty((), dtype=ctensor.float32).fill_(self._get_initial_scalar(key, group))
            state[key] = ctensor.as_tensor(state[key], device=param.device)

    def _update_on_device(self, params: list[Tensor], group: ParamGroup, found_inf: Tensor | None) -> None:
        """Update `params`, which are on one GPU, without reading any value to the host."""
        for param in params:
            self._initialize_state(param, group)
        states = [self.state[param] for param in params]
        previous = {key: ctensor.stack([state[key] for state in states]).double() for key in self._scalar_keys}
        advanced = dict(previous)
        scalars = self._advance_scalars(advanced, previous["step"] + 1, group)
        vectors = {name: value.double() for name, value in scalars.items() if isinstance(value, Tensor)}
        for index, param in enumerate(params):
            elements = {name: vector[index] for name, vector in vectors.items()}
            super()._update_group({**group, **scalars, **elements, "params": [param]}, found_inf)
        for key in self._scalar_keys[1:]:  # the kernel counts the step
            values = advanced[key] if found_inf is None else previous[key].where(found_inf != 0, advanced[key])
            for state, value in zip(states, values, strict=True):
                state[key].copy_(value)

    def _update_group(self, group: ParamGroup, found_inf: Tensor | None = None) -> None:
        params = [param for param in group["params"] if param.grad is not None]
        for param in params:
            if param.grad.is_sparse:
                self._update_sparse(param, param.grad, group)
        if group.get("capturable") and not group.get("differentiable") and all(param.is_cuda for param in params):
            for device in dict.fromkeys(param.device for param in params):
                flag = None if found_inf is None else found_inf.to(device)
                self._update_on_device([param for param in params if param.device == device], group, flag)
            return
        if found_inf is not None and found_inf.item():
            return
        params_by_scalars = defaultdict(list)
        previous_scalars = {}  # by parameter, until its update succeeds
        try:
            for param in params:
                state = self.state[param]
                previous_scalars[param] = {key: float(state[key]) for key in self._scalar_keys if key in state}
                scalars = self._advance_scalars(state, previous_scalars[param].get("step", 0.0) + 1, group)
                params_by_scalars[tuple(scalars.items())].append(param)
            for items, params in params_by_scalars.items():
                super()._update_group({**group, **dict(items), "params": params})
                for param in params:
                    previous_scalars.pop(param, None)
        except Exception:
            for param, values in previous_scalars.items():
                self._restore_scalars(self.state[param], values)
            raise

    def _restore_scalars(self, state: dict[str, Any], values: dict[str, float]) -> None:
        """Set the scalar entries of `state` to `values`, and remove those that `values` lacks."""
        for key in self._scalar_keys:
            if key in values:
                set_scalar_state(state, key, values[key])
            else:
                state.pop(key, None)


def read_scalar(value: Any, step: Any) -> Any:
    """Return an option or a state entry for `_advance_scalars`: as a number, unless both it and `step` are on a GPU."""
    if isinstance(step, Tensor) and isinstance(value, Tensor) and value.is_cuda:
        return value.to(step)
    return float(value)


def can_skip_on_device(optimizer: Any) -> bool:
    """Return whether `step_unless_nonfinite` is equivalent to a conditional call of `optimizer.step`."""
    return (
        isinstance(optimizer, FusedOptimizer)
        and getattr(optimizer.step, "__func__", None) is Optimizer.step  # an override or a wrapper has other effects
        and not optimizer._has_step_hooks()
        and not any(group.get("differentiable") for group in optimizer.param_groups)
    )


def step_unless_nonfinite(optimizer: Any, found_inf: Tensor) -> None:
    """Run a step whose kernels do nothing if the GPU tensor `found_inf` is nonzero."""
    with ctensor.no_grad():
        optimizer._prepare_capture()
        for group in optimizer.param_groups:
            optimizer._update_group(group, found_inf)


def apply_rule_to_sparse_row(rule_name: str, row: list[Tensor], scalars: dict[str, Any]) -> None:
    """Update only the elements that a sparse gradient specifies. `row` ends with a step count."""
    param, grad, *state, step = row
    grad = grad.coalesce()
    index = tuple(grad.indices())
    selected = [tensor[index] for tensor in (param, *state)]
    operands = [selected[0], grad.values(), *selected[1:], step]
    apply_rule(rule_name, operands, scalars | {"found_inf": 0, "maximize": False})
    for tensor, values in zip((param, *state), selected, strict=True):
        tensor[index] = values


def apply_rule_differentiably(rule: UpdateRule, rows: list[Tensor], scalars: dict[str, Any]) -> None:
    """Do what `apply_rule` does, with operators that autograd records."""
    names = rule.tensors + rule.state
    row_length, previous_mode = len(names) + rule.counts_steps, swap_grad_mode(True)
    try:
        for start in range(0, len(rows), row_length):
            row = rows[start : start + row_length]
            operands = {name: view_as_real_pairs(tensor) for name, tensor in zip(names, row, strict=False)}
            # Autograd saves the copies, which the writes below leave intact.
            variables = scalars | {name: upcast_reduced_float(tensor).clone() for name, tensor in operands.items()}
            if rule.counts_steps:
                variables["step"] = float(row[-1].detach().add_(1))
            exec("\n".join(rule.coefficients + rule.conditions + rule.statements), _RULE_FUNCTIONS, variables)
            for name in (names[0], *rule.state):
                operands[name].copy_(variables[name])
    finally:
        swap_grad_mode(previous_mode)


def view_as_real_pairs(tensor: Tensor) -> Tensor:
    """Return a complex tensor as pairs of real numbers, which are optimized independently."""
    return tensor._as_real() if tensor.dtype.is_complex else tensor
