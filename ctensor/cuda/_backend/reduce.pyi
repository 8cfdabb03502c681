# Written by tools/make_stubs.py. Do not edit.
from typing import Any

MERGE_PARTIALS: Any
REDUCTIONS: Any
