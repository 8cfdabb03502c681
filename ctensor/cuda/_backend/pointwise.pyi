# Written by tools/make_stubs.py. Do not edit.
from typing import Any

KERNEL_NAMES: Any
POINTWISE: Any
