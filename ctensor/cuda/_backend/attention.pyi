# Written by tools/make_stubs.py. Do not edit.
from typing import Any

MAX_BLOCK_SCORES: Any
MIN_BLOCK_ROWS: Any
