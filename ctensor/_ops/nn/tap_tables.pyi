# Written by tools/make_stubs.py. Do not edit.
from typing import Any

TapTable: Any
create_tap_table: Any
