# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any, final

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._typing import (
    Index,
)

CELLS: Any

@final
class RecurrentLayer:
    @property
    def product_dtype(self) -> DType: ...
    @property
    def spec(self) -> Any: ...
    @property
    def requires_grad(self) -> bool: ...
    def __init__(
        self,
        cell_id: Index,
        input: Tensor,
        hidden: Tensor,
        cell: Tensor | None,
        weights: list,
        batch_sizes: Any,
        allows_mixed: builtins.bool,
    ) -> None: ...
    @property
    def batch_sizes(self) -> list: ...
    @property
    def can_use_kernel(self) -> bool: ...
    def run_forward(self, input: Tensor, hidden: Tensor, cell: Tensor | None, weights: list) -> tuple: ...
    def run_backward(
        self,
        grad_output: Tensor | None,
        grad_hidden: Tensor | None,
        grad_cell: Tensor | None,
        weights: tuple,
        saved: tuple,
        can_overwrite_gates: tuple,
        needs_hidden_grad: builtins.bool,
    ) -> tuple: ...
