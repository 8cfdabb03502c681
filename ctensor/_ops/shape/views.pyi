# Written by tools/make_stubs.py. Do not edit.
from typing import Any

T: Any
as_subclass: Any
mT: Any
unfold_backward: Any
