# Written by tools/make_stubs.py. Do not edit.
from typing import Any

from ctensor._core import Tensor

REDUCTION_IDS: Any
Selection: Any

def find_distinct_offsets(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return a vector that has each of `offsets` once, and the index in it of each.

    Counting them would read a GPU's memory, so there the vector keeps its size, and ends with invalid offsets."""
