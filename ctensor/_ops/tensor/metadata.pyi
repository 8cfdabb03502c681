# Written by tools/make_stubs.py. Do not edit.
from typing import Any

to_complex: Any
to_float: Any
to_index: Any
to_int: Any
