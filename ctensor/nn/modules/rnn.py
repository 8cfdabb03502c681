"""Recurrent layers and cells."""

import numbers
import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Self

import ctensor
from ctensor._core import Tensor
from ctensor._spec.recurrent_cells import CELLS
from ctensor._typing import DeviceLike
from ctensor.autograd.parameter import Parameter
from ctensor.nn import init
from ctensor.nn.modules._base import create_parameter
from ctensor.nn.modules.module import Module
from ctensor.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATE_COUNTS = {spec.name.upper(): spec.gate_count for spec in CELLS}


def _reset_uniformly(module: Module, hidden_size: int) -> None:
    bound = 1 / hidden_size**0.5 if hidden_size > 0 else 0
    for parameter in module.parameters():
        init.uniform_(parameter, -bound, bound)


def _format_options(module: Any, **defaults: Any) -> str:
    values = {name: getattr(module, name, default) for name, default in defaults.items()}
    options = [f"{name}={value}" for name, value in values.items() if value != defaults[name]]
    return ", ".join([f"{module.input_size}, {module.hidden_size}", *options])


class RNNBase(Module):
    """A stack of `num_layers` recurrent layers. `mode` is "LSTM", "GRU", "RNN_TANH" or "RNN_RELU".

    A call takes an input of shape [steps, batch, input_size] or [steps, input_size], or a PackedSequence, and the
    initial state `hx`, which is zeros by default. It returns the last layer's output at each step, and the final state.
    A state is [num_layers * directions, batch, hidden_size], even if `batch_first` swaps the first two dimensions of
    the input and the output. In training, `dropout` applies between layers. With `bidirectional`, each layer also runs
    in reverse, and concatenates the two outputs. A positive `proj_size` projects an LSTM's hidden state to that size.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        if isinstance(dropout, bool) or not isinstance(dropout, numbers.Number) or not 0 <= self.dropout <= 1:
            raise ValueError(f"dropout must be a number in range [0, 1], but got {dropout!r}")
        if dropout > 0 and num_layers == 1:
            message = f"dropout={dropout} applies between layers, so it expects num_layers greater than 1, but got 1"
            warnings.warn(message, stacklevel=3)
        self._check_options()
        gate_width, output_size = _GATE_COUNTS[mode] * hidden_size, proj_size or hidden_size
        suffixes = ("", "_reverse") if bidirectional else ("",)
        shapes = {"weight_ih": [gate_width, input_size], "weight_hh": [gate_width, output_size]}
        shapes |= {"bias_ih": [gate_width], "bias_hh": [gate_width]} if bias else {}
        shapes |= {"weight_hr": [proj_size, hidden_size]} if proj_size else {}
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            for suffix in suffixes:
                self._all_weights.append([f"{name}_l{layer}{suffix}" for name in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values(), strict=True):
                    setattr(self, name, create_parameter(shape, device, dtype))
            shapes["weight_ih"] = [gate_width, len(suffixes) * output_size]
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self._init_flat_weights()
        self.reset_parameters()

    def _check_options(self) -> None:
        for name, expected_type in (("bias", bool), ("batch_first", bool), ("input_size", int), ("hidden_size", int)):
            if not isinstance(value := getattr(self, name), expected_type):
                raise TypeError(f"{name} must be of type {expected_type.__name__}, but got {type(value).__name__}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be greater than zero, but got {getattr(self, name)}")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(f"proj_size must be in [0, hidden_size={self.hidden_size}), but got {self.proj_size}")
        if self.mode not in _GATE_COUNTS:
            raise ValueError(f"mode must be one of {list(_GATE_COUNTS)}, but got {self.mode!r}")

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """Return the weights of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def _get_weight(self, name: str) -> Any:
        # This reads the attribute twice, as PyTorch does: a parametrization may draw random numbers at each access.
        return getattr(self, name) if hasattr(self, name) else None

    def _init_flat_weights(self) -> None:
        """Collect the weights that a call uses in `_flat_weights`, and remember which objects they were."""
        self._flat_weights = [self._get_weight(name) for name in self._flat_weights_names]
        self._reference_flat_weights()
        self.flatten_parameters()

    def _reference_flat_weights(self) -> None:
        self._flat_weight_refs = [weight if weight is None else weakref.ref(weight) for weight in self._flat_weights]

    def _update_flat_weights(self) -> None:
        """Collect the weights again if one was replaced without an assignment, as by a parametrization."""
        for name, reference in zip(self._flat_weights_names, self._flat_weight_refs, strict=False):
            weight = self._get_weight(name)
            if weight is not None and (reference is None or reference() is not weight):
                self._init_flat_weights()
                return

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in getattr(self, "_flat_weights_names", ()):
            self._flat_weights[self._flat_weights_names.index(name)] = value

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)
        self._init_flat_weights()
        return self

    def flatten_parameters(self) -> None:
        """Do nothing. The kernels read each weight where it is, so the weights need no common buffer."""

    def reset_parameters(self) -> None:
        """Initialize every parameter uniformly in [-1 / sqrt(hidden_size), 1 / sqrt(hidden_size))."""
        _reset_uniformly(self, self.hidden_size)

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raise unless `input`, which is batched or packed, has the weights' dtype and `input_size` features."""
        dtype, ndim = self._flat_weights[0].dtype, 3 if batch_sizes is None else 2
        if input.dtype != dtype and not (ctensor.is_autocast_enabled("cpu") or ctensor.is_autocast_enabled("cuda")):
            raise ValueError(f"input must have the dtype of the weights, {dtype}, but got {input.dtype}")
        if input.ndim != ndim:
            raise RuntimeError(f"input must have {ndim} dimensions, but got {input.ndim}")
        if input.size(-1) != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size={self.input_size}, but got {input.size(-1)}"
            )

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """Return the shape of the hidden state for `input`."""
        batch_size = input.size(0 if self.batch_first else 1) if batch_sizes is None else int(batch_sizes[0])
        return self.num_layers * (2 if self.bidirectional else 1), batch_size, self.proj_size or self.hidden_size

    def check_hidden_size(
        self, hx: Tensor, expected_hidden_size: tuple[int, int, int], msg: str = "Expected hidden size {}, got {}"
    ) -> None:
        """Raise unless `hx` has the shape `expected_hidden_size`. `msg` formats the expected and the actual shape."""
        if hx.shape != expected_hidden_size:
            raise RuntimeError(msg.format(expected_hidden_size, list(hx.shape)))

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Raise unless `input` and the state `hidden` have the expected shapes and dtype."""
        self.check_input(input, batch_sizes)
        self.check_hidden_size(hidden, self.get_expected_hidden_size(input, batch_sizes))

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """Reorder the batch of the state `hx`, unless `permutation` is None."""
        return hx if permutation is None else self._map_states(hx, Tensor.index_select, 1, permutation)

    def _map_states(self, hx: Any, function: Any, *args: Any) -> Any:
        return tuple([function(state, *args) for state in hx]) if self.mode == "LSTM" else function(hx, *args)

    def _create_zero_state(self, input: Tensor, batch_sizes: Tensor | None) -> Any:
        shape = self.get_expected_hidden_size(input, batch_sizes)
        hidden = input.new_zeros(shape)
        return (hidden, input.new_zeros((*shape[:2], self.hidden_size))) if self.mode == "LSTM" else hidden

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        self._update_flat_weights()
        data, batch_sizes, sorted_indices, unsorted_indices = (
            input if isinstance(input, PackedSequence) else (input, None, None, None)
        )
        is_unbatched, batch_dim = batch_sizes is None and data.ndim != 3, 0 if self.batch_first else 1
        if is_unbatched:
            if data.ndim != 2:
                raise ValueError(f"input must have 2 or 3 dimensions, but got shape {list(data.shape)}")
            data = data.unsqueeze(batch_dim)
            hx = hx if hx is None else self._map_states(hx, _add_batch_dim)
        if hx is None:
            hx, sorted_indices = self._create_zero_state(data, batch_sizes), None
        self.check_forward_args(data, hx, batch_sizes)
        run_network, hx = getattr(ctensor, self.mode.lower()), self.permute_hidden(hx, sorted_indices)
        options = self._flat_weights, self.bias, self.num_layers, self.dropout, self.training, self.bidirectional
        if isinstance(input, PackedSequence):
            results = run_network(data, batch_sizes, hx, *options)
            output = PackedSequence(results[0], *input[1:])
        else:
            results = run_network(data, hx, *options, self.batch_first)
            output = results[0]
        hx = results[1:] if self.mode == "LSTM" else results[1]
        if is_unbatched:
            return results[0].squeeze(batch_dim), self._map_states(hx, Tensor.squeeze, 1)
        return output, self.permute_hidden(hx, unsorted_indices)

    def extra_repr(self) -> str:
        return _format_options(
            self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )

    def __getstate__(self) -> dict[str, Any]:
        self._update_flat_weights()
        return {name: value for name, value in super().__getstate__().items() if name != "_flat_weight_refs"}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        super().__setstate__({"proj_size": 0, **state})
        self._reference_flat_weights()


def _add_batch_dim(state: Tensor) -> Tensor:
    if state.ndim != 2:
        raise RuntimeError(f"hx must have 2 dimensions for an unbatched input, but got shape {list(state.shape)}")
    return state.unsqueeze(1)


def _check_no_projection(kwargs: Mapping[str, Any]) -> None:
    if "proj_size" in kwargs:
        raise ValueError(f"proj_size is only supported for LSTM, but got proj_size={kwargs['proj_size']}")


class RNN(RNNBase):
    """Apply Elman layers: `h = nonlinearity(W_ih @ x + b_ih + W_hh @ h + b_hh)`, with "tanh" or "relu".

    The other arguments and the call are those of `RNNBase`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        _check_no_projection(kwargs)
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', but got {nonlinearity!r}")
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Apply long short-term memory layers, whose state is a pair of the hidden state and the cell state.

    The arguments and the call are those of `RNNBase`. Each weight stacks the input, forget, candidate and output gates.

    Example:
        >>> output, (hidden, cell) = ctensor.nn.LSTM(3, 8, num_layers=2)(ctensor.ones(5, 4, 3))
        >>> tuple(output.shape), tuple(hidden.shape)
        ((5, 4, 8), (2, 4, 8))
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        """Return the shape of the cell state for `input`."""
        return *self.get_expected_hidden_size(input, batch_sizes)[:2], self.hidden_size

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        self.check_input(input, batch_sizes)
        shape = self.get_expected_hidden_size(input, batch_sizes)
        self.check_hidden_size(hidden[0], shape, "Expected hidden[0] size {}, got {}")
        self.check_hidden_size(hidden[1], (*shape[:2], self.hidden_size), "Expected hidden[1] size {}, got {}")


class GRU(RNNBase):
    """Apply gated recurrent unit layers.

    The arguments and the call are those of `RNNBase`. Each weight stacks the reset, update and candidate gates.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _check_no_projection(kwargs)
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(Module):
    """One time step of a recurrent layer with `num_chunks` gates.

    A call takes an input of shape [batch, input_size] or [input_size], and the state `hx`, which is zeros by default.
    It returns the new state.
    """

    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self.weight_ih = create_parameter((num_chunks * hidden_size, input_size), device, dtype)
        self.weight_hh = create_parameter((num_chunks * hidden_size, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, create_parameter([num_chunks * hidden_size], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize every parameter uniformly in [-1 / sqrt(hidden_size), 1 / sqrt(hidden_size))."""
        _reset_uniformly(self, self.hidden_size)

    def _run_cell(self, function: Any, input: Tensor, hx: Any, is_pair: bool = False) -> Any:
        if hx is None:
            zeros = input.new_zeros((*input.shape[:-1], self.hidden_size))
            hx = (zeros, zeros) if is_pair else zeros
        for tensor in (input, *hx) if is_pair else (input, hx):
            if not 1 <= tensor.ndim <= 2:
                raise ValueError(f"input and hx must have 1 or 2 dimensions, but got shape {list(tensor.shape)}")
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        if input.ndim == 2:
            return function(input, hx, *weights)
        if is_pair:
            return tuple([state[0] for state in function(input[None], [state[None] for state in hx], *weights)])
        return function(input[None], hx[None], *weights)[0]

    def extra_repr(self) -> str:
        return _format_options(self, bias=True, nonlinearity="tanh")


class RNNCell(RNNCellBase):
    """Apply one time step of an `RNN`, whose `nonlinearity` is "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"nonlinearity must be 'tanh' or 'relu', but got {self.nonlinearity!r}")
        return self._run_cell(
            ctensor.rnn_tanh_cell if self.nonlinearity == "tanh" else ctensor.rnn_relu_cell, input, hx
        )


class LSTMCell(RNNCellBase):
    """Apply one time step of an `LSTM`. The state is a pair of the hidden state and the cell state."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        return self._run_cell(ctensor.lstm_cell, input, hx, True)


class GRUCell(RNNCellBase):
    """Apply one time step of a `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: DeviceLike | None = None,
        dtype: ctensor.dtype | None = None,
    ) -> None:  # fmt: skip
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._run_cell(ctensor.gru_cell, input, hx)
