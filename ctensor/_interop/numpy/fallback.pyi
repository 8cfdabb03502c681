# Written by tools/make_stubs.py. Do not edit.
from typing import Any

BY_NAME: Any
FallbackCall: Any
run_in_numpy: Any
