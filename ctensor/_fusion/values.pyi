# Written by tools/make_stubs.py. Do not edit.
from typing import Any

POINTWISE_SPECS: Any
Value: Any
