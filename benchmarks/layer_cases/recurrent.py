"""Recurrent layers, cells in a loop, and the conversions of nn.utils.rnn."""

import random

from layer_cases.sampling import Sample, Sampler, draw_size


def draw_layer_sizes(rng: random.Random, numel: int) -> tuple[int, int, int]:
    """Draw the length, batch size and hidden size of a layer that multiplies about 100 times for each element."""
    hidden_size = draw_size(rng, 8, min(1024, int((25 * numel) ** 0.5)))
    row_count = max(25 * numel // (hidden_size * (hidden_size + 32)), 1)
    batch_size = draw_size(rng, 1, min(256, row_count))
    return min(max(row_count // batch_size, 1), 1000), batch_size, hidden_size


def create_layer_sampler(name: str, is_packed: bool = False) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        length, batch_size, size = draw_layer_sizes(rng, numel)
        options = rng.choice(["", "batch_first=True", "bidirectional=True", "num_layers=2"][:: 1 + is_packed])
        shape = (batch_size, length, size) if "batch_first" in options else (length, batch_size, size)
        setup = f"m = T.nn.{name}({size}, {size}, {options}).to(device, dtype)\n"
        setup += f"x = make_leaf{shape}\nleaves = [x, *m.parameters()]\n"
        setup += f"lengths = {[rng.randint(1, length) for _ in range(batch_size * is_packed)]}"
        expression = "m(T.nn.utils.rnn.pack_padded_sequence(x, lengths, False, False))[0].data"
        return f"{length} x {batch_size} x {size} {options}", setup, expression if is_packed else "m(x)[0]"

    return sample


def create_cell_sampler(name: str) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        length, batch_size, size = draw_layer_sizes(rng, numel)
        setup = (
            f"m = T.nn.{name}({size}, {size}).to(device, dtype)\n"
            f"steps = list(make_constant({min(length, 16)}, {batch_size}, {size}))\n"
            "import functools\nleaves = list(m.parameters())"
        )
        expression = "functools.reduce(lambda state, x: m(x, state), steps, None)" + "[0]" * (name == "LSTMCell")
        return f"{min(length, 16)} x {batch_size} x {size}", setup, expression

    return sample


def create_batch_sampler(expression: str) -> Sampler:
    def sample(rng: random.Random, numel: int) -> Sample:
        width, batch_size = rng.choice([1, draw_size(rng, 8, 256)]), draw_size(rng, 2, 256)
        length = min(max(numel // (width * batch_size), 1), 2000)
        setup = (
            f"rnn, lengths = T.nn.utils.rnn, {[rng.randint(1, length) for _ in range(batch_size)]}\n"
            f"sequences = [make_constant(n, {width}).squeeze(1) for n in lengths]\n"
            "padded, packed = rnn.pad_sequence(sequences, True), rnn.pack_sequence(sequences, False)"
        )
        return f"{batch_size} x {length} x {width}", setup, expression

    return sample


DIFFERENTIABLE_SAMPLERS = {
    **{name: create_layer_sampler(name) for name in ("RNN", "LSTM", "GRU")},
    "packed LSTM": create_layer_sampler("LSTM", is_packed=True),
    **{name: create_cell_sampler(name) for name in ("RNNCell", "LSTMCell", "GRUCell")},
}
FORWARD_SAMPLERS = {
    "pad_sequence": create_batch_sampler("rnn.pad_sequence(sequences, len(lengths) % 2 == 0)"),
    "pack_padded_sequence": create_batch_sampler("rnn.pack_padded_sequence(padded, lengths, True, False).data"),
    "pad_packed_sequence": create_batch_sampler("rnn.pad_packed_sequence(packed, len(lengths) % 2 == 0)[0]"),
}
