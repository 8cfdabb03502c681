# Written by tools/make_stubs.py. Do not edit.
from typing import Any

REDUCTION_IDS: Any
