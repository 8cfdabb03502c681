"""The equations of the recurrent cells, as assignments that are valid in Python, Cython and C++.

They give the CPU loops, the CUDA kernels and the composition. Each variable is one hidden unit of one sequence.

`forward` reads `x<i>` and `h<i>`, the two linear terms of gate i, and `previous_hidden` and `previous_cell`. It assigns
`output` and, if the cell has that state, `cell`. Its `gate<i>` and `auxiliary` are saved for `backward`.

`backward` reads those, `previous_hidden`, and the gradients `grad_output` and `grad_cell`. It assigns `grad_x<i>`, and
`grad_previous_cell` if there is a cell state. With `is_interpolating`, it also assigns `grad_h<i>`, which otherwise
equals `grad_x<i>`, and `grad_previous_hidden`, the part of that gradient that bypasses the hidden weight.
"""

from typing import NamedTuple


class CellSpec(NamedTuple):
    name: str
    gate_count: int
    forward: str
    backward: str
    has_cell_state: bool = False  # only such a cell may have a projection, so its `backward` recomputes `output`
    is_interpolating: bool = False  # `output` depends directly on `previous_hidden`

    @property
    def has_auxiliary(self) -> bool:
        return self.has_cell_state or self.is_interpolating


def parse_assignments(source: str) -> list[list[str]]:
    """Return the variable and the expression of each line of `source`."""
    return [line.strip().split(" = ") for line in source.strip().splitlines()]


CELLS = (
    CellSpec("rnn_tanh", 1, "gate0 = tanh(x0 + h0)\noutput = gate0", "grad_x0 = grad_output * (1 - gate0 * gate0)"),
    CellSpec("rnn_relu", 1, "gate0 = relu(x0 + h0)\noutput = gate0", "grad_x0 = zero_where_zero(grad_output, gate0)"),
    CellSpec(
        "lstm",
        4,  # input, forget, candidate and output
        """
        gate0 = sigmoid(x0 + h0)
        gate1 = sigmoid(x1 + h1)
        gate2 = tanh(x2 + h2)
        gate3 = sigmoid(x3 + h3)
        auxiliary = previous_cell
        cell = gate1 * previous_cell + gate0 * gate2
        output = gate3 * tanh(cell)
        """,
        """
        activation = tanh(gate1 * auxiliary + gate0 * gate2)
        output = gate3 * activation
        grad_total = grad_cell + grad_output * gate3 * (1 - activation * activation)
        grad_x0 = grad_total * (gate2 * gate0 * (1 - gate0))
        grad_x1 = grad_total * (auxiliary * gate1 * (1 - gate1))
        grad_x2 = grad_total * (gate0 * (1 - gate2 * gate2))
        grad_x3 = grad_output * output * (1 - gate3)
        grad_previous_cell = grad_total * gate1
        """,
        has_cell_state=True,
    ),
    CellSpec(
        "gru",
        3,  # reset, update and candidate
        """
        gate0 = sigmoid(x0 + h0)
        gate1 = sigmoid(x1 + h1)
        gate2 = tanh(x2 + gate0 * h2)
        auxiliary = h2
        output = gate2 + gate1 * (previous_hidden - gate2)
        """,
        """
        grad_x2 = grad_output * (1 - gate1) * (1 - gate2 * gate2)
        grad_x1 = grad_output * (previous_hidden - gate2) * gate1 * (1 - gate1)
        grad_x0 = grad_x2 * auxiliary * gate0 * (1 - gate0)
        grad_h0 = grad_x0
        grad_h1 = grad_x1
        grad_h2 = grad_x2 * gate0
        grad_previous_hidden = grad_output * gate1
        """,
        is_interpolating=True,
    ),
)
CELL_IDS = {spec.name: cell_id for cell_id, spec in enumerate(CELLS)}
