# Written by tools/make_stubs.py. Do not edit.
from typing import Any

MAX_BUFFER_ELEMENTS: Any
REDUCTION_IDS: Any
