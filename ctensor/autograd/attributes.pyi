# Written by tools/make_stubs.py. Do not edit.
from typing import Any

backward: Any
detach_: Any
grad_fn: Any
is_leaf: Any
requires_grad_: Any
retains_grad: Any
