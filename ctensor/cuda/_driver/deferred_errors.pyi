# Written by tools/make_stubs.py. Do not edit.
from typing import Any

ThreadErrors: Any
check_deferred_errors: Any
