# Written by tools/make_stubs.py. Do not edit.
from typing import Any

PlanEntry: Any
clear_plans: Any
get_last_launch: Any
set_compile_threshold: Any
wait_for_compiles: Any
