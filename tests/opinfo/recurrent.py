"""Sample calls for the recurrent operators."""

from tests.opinfo.calls import Sample, call

GATE_COUNTS = {"rnn_tanh": 1, "rnn_relu": 1, "lstm": 4, "gru": 3}


def make_weights(gate_count, has_biases):
    shapes = [(2 * gate_count, 3), (2 * gate_count, 2), *[(2 * gate_count,)] * 2 * has_biases]
    return [Sample(*shape, transform=lambda a: a / 2) for shape in shapes]


def make_state(name, *shape):
    return (Sample(*shape), Sample(*shape)) if name == "lstm" else Sample(*shape)


def call_network(name, gate_count):
    """Project the LSTM, since PyTorch's other LSTM kernel, and so its autocast dtype, depends on the processor."""
    weights, state = make_weights(gate_count, False), make_state(name, 2, 2, 2)
    if name == "lstm":
        weights, state = [weights[0], Sample(8, 1), Sample(1, 2)], (Sample(2, 2, 1), state[1])
    return call(name, Sample(2, 3, 3), state, 2 * weights, False, 1, 0.0, True, True, True)


CALLS = [
    sample_call.replace(kinds="f")
    for name, gate_count in GATE_COUNTS.items()
    for sample_call in (
        call(f"{name}_cell", Sample(2, 3), make_state(name, 2, 2), *make_weights(gate_count, True)),
        call_network(name, gate_count),
    )
]
