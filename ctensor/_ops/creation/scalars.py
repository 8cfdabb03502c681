"""Create a tensor with no dimensions from a Python scalar."""

from typing import Any

from ctensor._core import Tensor
from ctensor._ops.creation.factories import empty
from ctensor._runtime.registry import op
from ctensor._typing import Number


@op(method=False, factory=True)
def scalar_tensor(s: Number, **options: Any) -> Tensor:
    """Return a 0-d tensor with the value `s`. Without `dtype`, it has the default dtype whatever the type of `s`."""
    result = empty((), **options)
    result.detach().fill_(s)
    return result
