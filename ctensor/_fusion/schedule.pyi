# Written by tools/make_stubs.py. Do not edit.
from typing import Any

set_band_points: Any
