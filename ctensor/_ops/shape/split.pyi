# Written by tools/make_stubs.py. Do not edit.
from typing import Any

RowIterator: Any
iterate_tensor: Any
split_backward: Any
unbind_backward: Any
