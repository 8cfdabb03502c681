# Written by tools/make_stubs.py. Do not edit.
from typing import Any

program_ids: Any
