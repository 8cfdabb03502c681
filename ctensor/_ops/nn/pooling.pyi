# Written by tools/make_stubs.py. Do not edit.
from typing import Any

Windows: Any
describe_adaptive_windows: Any
describe_fractional_windows: Any
describe_sliding_windows: Any
pool_averages: Any
pool_maxima: Any
