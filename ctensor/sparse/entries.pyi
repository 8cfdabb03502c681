# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._typing import (
    Shape,
)

Entries: Any
UNSUPPORTED_LAYOUT_MESSAGE: str

def alias_sparse(input: Tensor, cls: builtins.type) -> Tensor:
    """Return a sparse tensor that shares the entries of `input`, without history."""

def create_sparse_tensor(cls: builtins.type, pattern: Any, values: Tensor, shape: Shape) -> Tensor: ...
def get_entries(input: Tensor) -> tuple[Any, Tensor]:
    """Return the pattern, and the values without history."""

def make_guarded_alias(values: Tensor) -> Tensor:
    """Return an alias that rejects writes recorded by autograd, which the sparse tensor's history would miss."""

def mark_readonly(tensor: Tensor) -> Tensor:
    """Make the storage of `tensor` read-only. No other tensor may share that storage."""

def multiply_sparse_dense(
    out: Tensor,
    values: Tensor,
    dense: Tensor,
    rows: Tensor,
    columns: Tensor,
    row_offsets: Tensor | None,
    permutation: Tensor | None,
) -> None:
    """Write the product to `out`, a new non-empty tensor.

    The last four arguments are the fields of a `MatrixIndices`, and are not validated. If `row_offsets` is None,
    `dense` has one column, and each row of `out` receives the partial product for one chunk of the entries."""

def replace_entries(target: Tensor, source: Tensor) -> Tensor:
    """Give `target` and its detached aliases the entries of `source`, and give `target` its history."""
