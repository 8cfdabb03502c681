"""The recurrent operators of the top-level namespace, such as `ctensor.lstm` and `ctensor.gru_cell`."""

import functools
from collections.abc import Sequence
from typing import Any

import ctensor
from ctensor._core import Tensor
from ctensor._ops.nn.composite_recurrent import compute_composite_layer
from ctensor._ops.nn.recurrent import RecurrentLayer
from ctensor._ops.pointwise.composite import is_reduced_float
from ctensor._runtime.autograd_graph import Derivative, is_grad_enabled
from ctensor._runtime.registry import op
from ctensor._spec.recurrent_cells import CELL_IDS, CELLS
from ctensor.amp.autocast_mode import get_autocast_dtype, is_autocast_enabled

_WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
_SAVED_NAMES = ("gates", "previous_hidden", "auxiliary")
_RNN_TANH, _RNN_RELU, _LSTM, _GRU = (CELL_IDS[name] for name in ("rnn_tanh", "rnn_relu", "lstm", "gru"))
# On the CPU, the dtype of a gated cell's result depends on that of its state, so `_apply_dtype_rules` handles autocast.
_GATED_AUTOCAST = {"cpu": "composite", "cuda": "lower_precision"}


def _compute_differentiable_grads(
    grads: Sequence[Tensor | None], layer: Any, operands: Sequence[Any], needs_input_grad: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    # Each operand gets its own node, so that its gradient excludes the paths through the history of the others.
    operands = [tensor if tensor is None else tensor.view_as(tensor) for tensor in operands]
    results = compute_composite_layer(layer.spec, layer.batch_sizes, *operands)
    pairs = [
        (result, grad) for result, grad in zip(results, grads, strict=True) if grad is not None and result.requires_grad
    ]
    if not pairs:
        return (None,) * len(operands)
    outputs, output_grads = zip(*pairs, strict=True)
    inputs = [tensor for tensor, is_needed in zip(operands, needs_input_grad, strict=True) if is_needed]
    input_grads = iter(ctensor.autograd.grad(outputs, inputs, output_grads, create_graph=True, allow_unused=True))
    return tuple(next(input_grads) if is_needed else None for is_needed in needs_input_grad)


def _layer_backward(grads: tuple[Any, ...], needs_input_grad: tuple[bool, ...], layer: Any, *values: Any) -> Any:
    """Return the gradients. `values` are the operands, the saved tensors, and whether the gates may be overwritten."""
    operand_count = len(needs_input_grad)
    if is_grad_enabled():
        return _compute_differentiable_grads(grads, layer, values[:operand_count], needs_input_grad)
    weights, saved = values[3:operand_count], values[operand_count:]
    grad_cell = grads[2] if len(grads) > 2 else None
    grad_hidden, grad_cell, results = layer.run_backward(
        grads[0], grads[1], grad_cell, weights, saved, values[-(len(weights) // 5) :], needs_input_grad[1]
    )
    dtype = layer.product_dtype
    input = values[0].to(dtype)
    grad_input: Any = None
    weight_grads = []
    for i, (grad_input_terms, grad_hidden_terms, unprojected, grad_projected) in enumerate(results):
        needs_ih, needs_hh, needs_bias_ih, needs_bias_hh, needs_hr = needs_input_grad[5 * i + 3 : 5 * i + 8]
        input_operand = grad_input_terms.to(dtype)
        hidden_operand = input_operand if grad_hidden_terms is grad_input_terms else grad_hidden_terms.to(dtype)
        if needs_input_grad[0]:
            weight_ih = weights[5 * i].to(dtype)
            grad_input = grad_input.addmm(input_operand, weight_ih) if i else input_operand @ weight_ih
        grad_bias_ih, grad_bias_hh = grad_input_terms.sum(0) if needs_bias_ih else None, None
        if needs_bias_hh:
            is_shared = grad_bias_ih is not None and grad_hidden_terms is grad_input_terms
            grad_bias_hh = grad_bias_ih.clone() if is_shared else grad_hidden_terms.sum(0)  # type: ignore[union-attr]
        weight_grads += [
            input_operand.mT @ input.flatten(0, -2) if needs_ih else None,
            hidden_operand.mT @ saved[3 * i + 1].to(dtype) if needs_hh else None,
            grad_bias_ih,
            grad_bias_hh,
            grad_projected.to(dtype).mT @ unprojected.to(dtype) if needs_hr else None,
        ]
    return (
        None if grad_input is None else grad_input.view(input.shape),
        grad_hidden if needs_input_grad[1] else None,
        grad_cell if needs_input_grad[2] else None,
        *weight_grads,
    )


@functools.cache
def _get_derivative(cell_id: int, direction_count: int) -> Derivative:
    directions = range(direction_count)
    inputs = ["input", "hidden", "cell", *(f"{name}{i}" for i in directions for name in _WEIGHT_NAMES)]
    arguments = ["layer", *inputs, *(f"{name}{i}" for i in directions for name in _SAVED_NAMES)]
    backward: Any = functools.partial(_layer_backward)
    backward.parameter_names = "grads", "needs_input_grad", *arguments, *(f"can_overwrite_gates{i}" for i in directions)
    return Derivative(
        CELLS[cell_id].name,
        " ".join(arguments),
        backward=backward,
        inputs=" ".join(inputs),
        outputs="*",
        frozen=" ".join(inputs[3:]),
    )


def _run_layer(
    cell_id: int, input: Tensor, states: Sequence[Tensor], weights: list[Any], batch_sizes: Any, allows_mixed: bool
) -> tuple[Tensor, ...]:
    """Return the output and the final states of one layer. `RecurrentLayer` describes the operands."""
    hidden, cell = states if cell_id == _LSTM else (states[0], None)
    layer = RecurrentLayer(cell_id, input, hidden, cell, weights, batch_sizes, allows_mixed)
    if not layer.can_use_kernel:
        return compute_composite_layer(layer.spec, layer.batch_sizes, input, hidden, cell, *weights)
    output, final_hidden, final_cell, saved = layer.run_forward(input, hidden, cell, weights)
    results = (output, final_hidden) if cell is None else (output, final_hidden, final_cell)
    if layer.requires_grad:
        _get_derivative(cell_id, len(weights) // 5).record(results, layer, input, hidden, cell, *weights, *saved)
    return results


def _run_layers(
    cell_id: int, input: Tensor, states: Sequence[Tensor], weights: list[Any], batch_sizes: Any, layer_count: int,
    dropout: float, is_autocast: bool,
) -> Sequence[Tensor]:  # fmt: skip
    """Return the output and the final states in the compute dtype, in which each layer also passes its output on."""
    if layer_count == 1:
        return _run_layer(cell_id, input, states, weights, batch_sizes, is_autocast)
    direction_count, final_states = len(weights) // (5 * layer_count), []
    is_reduced = is_reduced_float(input.dtype)
    for start in range(0, layer_count * direction_count, direction_count):
        end = start + direction_count
        input = ctensor.dropout(input, dropout, True) if dropout and start else input
        layer_states = [state[start:end] for state in states]
        layer_weights, allows_mixed = weights[5 * start : 5 * end], is_autocast or (is_reduced and start > 0)
        input, *layer_states = _run_layer(cell_id, input, layer_states, layer_weights, batch_sizes, allows_mixed)
        final_states.append(layer_states)
    return input, *map(ctensor.cat, zip(*final_states, strict=True))


def _get_autocast_dtypes(cell_id: int, states: Sequence[Tensor], weights: list[Any], batch_sizes: Any) -> list[Any]:
    """Return the dtypes of the output and the states under CPU autocast, which PyTorch's choice of kernel decides."""
    lower_dtype = get_autocast_dtype("cpu")
    state_dtype = ctensor.promote_types(lower_dtype, states[-1].dtype)
    if weights[4] is not None:
        return [lower_dtype, lower_dtype, state_dtype]
    is_dense = batch_sizes is None or (len(batch_sizes) > 0 and batch_sizes[0] == batch_sizes[-1])
    return [lower_dtype if cell_id == _LSTM and is_dense else state_dtype] * 3


def _apply_dtype_rules(
    cell_id: int, input: Tensor, states: Sequence[Tensor], weights: list[Any], batch_sizes: Any, layer_count: int,
    dropout: float,
) -> Sequence[Tensor]:  # fmt: skip
    """Run the layers, and round the results once if the operands have reduced precision or autocast is enabled."""
    if len(states) != 1 + (cell_id == _LSTM):
        raise RuntimeError(f"hx must hold a hidden state and a cell state, but got {len(states)} tensors")
    dtype = input.dtype
    is_autocast = is_autocast_enabled("cpu") and input.is_cpu and dtype.is_floating_point and dtype.itemsize < 8
    results = _run_layers(cell_id, input, states, weights, batch_sizes, layer_count, dropout, is_autocast)
    if is_autocast:
        return list(map(Tensor.to, results, _get_autocast_dtypes(cell_id, states, weights, batch_sizes)))
    return [result.to(dtype) for result in results] if is_reduced_float(dtype) else results


def _expand_weights(params: Sequence[Tensor], has_biases: bool, count: int, can_project: bool) -> list[Any]:
    """Return `params`, which belong to `count` layers and directions, with None for each absent weight."""
    size = 4 if has_biases else 2
    has_projection = can_project and len(params) == (size + 1) * count
    if count < 1 or len(params) != (size + has_projection) * count:
        raise RuntimeError(
            f"params must have {size} tensors for each of {count} layers and directions, but got {len(params)}"
        )
    weights: list[Any] = [None] * (5 * count)
    for i in range(size + has_projection):
        weights[i if i < size else 4 :: 5] = params[i :: size + has_projection]
    return weights


def _check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, but got {type(value).__name__}")


def _run_network(
    cell_id: int, input: Tensor, hx: Any, params: Sequence[Tensor], has_biases: bool, num_layers: int, dropout: float,
    train: bool, bidirectional: bool, batch_first: bool = False, *, batch_sizes: list[int] | None = None,
) -> Any:  # fmt: skip
    _check_tensor("input", input)
    states, state_count = hx if cell_id == _LSTM else [hx], num_layers * (2 if bidirectional else 1)
    for state in states:
        _check_tensor("each state in hx", state)
        if state.ndim != 3 or len(state) != state_count:
            raise RuntimeError(f"hx must have shape [{state_count}, batch, size], but got {list(state.shape)}")
    weights = _expand_weights(params, has_biases, state_count, cell_id == _LSTM)
    input = (input.transpose(0, 1) if batch_first else input).contiguous()
    output, *states = _apply_dtype_rules(cell_id, input, states, weights, batch_sizes, num_layers, train and dropout)
    return output.transpose(0, 1) if batch_first else output, *states


def _run_packed_network(
    cell_id: int, data: Tensor, batch_sizes: Tensor, hx: Any, params: Sequence[Tensor], has_biases: bool,
    num_layers: int, dropout: float, train: bool, bidirectional: bool,
) -> Any:  # fmt: skip
    _check_tensor("batch_sizes", batch_sizes)
    if batch_sizes.ndim != 1 or batch_sizes.dtype is not ctensor.int64 or not batch_sizes.is_cpu:
        description = f"a {batch_sizes.ndim}-D {batch_sizes.dtype} tensor on {batch_sizes.device}"
        raise RuntimeError(f"batch_sizes must be a 1-D int64 tensor on the CPU, but got {description}")
    options = has_biases, num_layers, dropout, train, bidirectional
    return _run_network(cell_id, data, hx, params, *options, batch_sizes=batch_sizes.tolist())


def _define_network(cell_id: int, description: str, autocast: Any) -> Any:
    def run_network(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        """Run {description} over sequences, and return the output and the final states.

        The arguments are `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`, or
        for a packed batch `(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional)`.
        `params` lists the weights in the order of the module's parameters.
        """
        is_packed = "batch_sizes" in kwargs or (len(args) > 1 and getattr(args[1], "ndim", 0) == 1)
        return (_run_packed_network if is_packed else _run_network)(cell_id, *args, **kwargs)

    run_network.__doc__ = (run_network.__doc__ or "").format(description=description)
    return op(CELLS[cell_id].name, method=False, autocast=autocast)(run_network)


def _define_cell(cell_id: int, description: str, autocast: Any) -> Any:
    def run_cell(
        input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
    ) -> Any:
        """Run one time step of {description} on `input`, of shape [batch, features], and return the new `hx`."""
        states = hx if cell_id == _LSTM else (hx,)
        results = _apply_dtype_rules(cell_id, input, states, [w_ih, w_hh, b_ih, b_hh, None], (), 1, 0)
        return (results[0], results[2]) if cell_id == _LSTM else results[0]

    run_cell.__doc__ = (run_cell.__doc__ or "").format(description=description)
    return op(f"{CELLS[cell_id].name}_cell", method=False, autocast=autocast)(run_cell)


rnn_tanh = _define_network(_RNN_TANH, "an Elman network with tanh", "lower_precision")
rnn_relu = _define_network(_RNN_RELU, "an Elman network with ReLU", "lower_precision")
lstm = _define_network(_LSTM, "an LSTM", _GATED_AUTOCAST)
gru = _define_network(_GRU, "a GRU", _GATED_AUTOCAST)
rnn_tanh_cell = _define_cell(_RNN_TANH, "an Elman cell with tanh", "lower_precision")
rnn_relu_cell = _define_cell(_RNN_RELU, "an Elman cell with ReLU", "lower_precision")
lstm_cell = _define_cell(_LSTM, "an LSTM", _GATED_AUTOCAST)
gru_cell = _define_cell(_GRU, "a GRU", _GATED_AUTOCAST)
