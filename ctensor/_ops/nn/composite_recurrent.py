"""A recurrent layer as a composition. It serves complex and empty tensors, and higher derivatives."""

import functools
from collections.abc import Sequence
from types import CodeType
from typing import Any

from ctensor._core import Tensor
from ctensor._ops.pointwise.composite import upcast_reduced_float
from ctensor._ops.shape.concatenate import cat
from ctensor._spec.recurrent_cells import CellSpec, parse_assignments

_FUNCTIONS = {"relu": Tensor.relu, "sigmoid": Tensor.sigmoid, "tanh": Tensor.tanh}


@functools.cache
def _compile_forward(spec: CellSpec) -> CodeType:
    return compile("\n".join(map(" = ".join, parse_assignments(spec.forward))), f"<{spec.name}>", "exec")


def _apply_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return input @ weight.mT if bias is None else bias.addmm(input, weight.mT)


def _run_direction(
    spec: CellSpec, rows: Tensor, states: list[Tensor], weights: Sequence[Any], batch_sizes: list[int], step: int
) -> list[Tensor]:
    """Return the output and the final states. `step` is -1 for the reverse direction, and otherwise 1."""
    weight_ih, weight_hh, bias_ih, bias_hh, weight_hr = weights
    outputs = []
    for input_terms in _apply_linear(rows, weight_ih, bias_ih).split(batch_sizes)[::step]:
        count = len(input_terms)
        variables: dict[str, Any] = {"previous_hidden": states[0][:count], "previous_cell": states[-1][:count]}
        hidden_terms = _apply_linear(variables["previous_hidden"], weight_hh, bias_hh)
        for prefix, terms in (("x", input_terms), ("h", hidden_terms)):
            variables |= {f"{prefix}{i}": term for i, term in enumerate(terms.tensor_split(spec.gate_count, 1))}
        exec(_compile_forward(spec), dict(_FUNCTIONS), variables)
        outputs.append(variables["output"] if weight_hr is None else variables["output"] @ weight_hr.mT)
        updates: Any = zip((outputs[-1], variables.get("cell")), states, strict=False)
        states = [new if count == len(old) else cat([new, old[count:]]) for new, old in updates]
    return [cat(outputs[::step]), *states]


def compute_composite_layer(spec: CellSpec, batch_sizes: list[int], *operands: Any) -> tuple[Tensor, ...]:
    """Return the output and the final states, for the input, states and weights that `RecurrentLayer` accepted."""
    tensors: list[Any] = [tensor if tensor is None else upcast_reduced_float(tensor) for tensor in operands]
    input, hidden, cell, *weights = tensors
    states, results = [hidden] if cell is None else [hidden, cell], []
    for direction, start in enumerate(range(0, len(weights), 5)):
        initial = [state[direction] if state.ndim == 3 else state for state in states]
        rows, step = input.flatten(0, -2), -1 if direction else 1
        results.append(_run_direction(spec, rows, initial, weights[start : start + 5], batch_sizes, step))
    outputs, *final_states = zip(*results, strict=True)
    output = cat(outputs, 1).unflatten(0, input.shape[:-1])
    return output, *(cat(parts).view(state.shape) for parts, state in zip(final_states, states, strict=True))
