# Written by tools/make_stubs.py. Do not edit.
import builtins
from typing import Any

from ctensor._core import Tensor
from ctensor._device import Device
from ctensor._dtype import DType
from ctensor._options import TensorOptions
from ctensor._runtime.generator import Generator
from ctensor._typing import (
    DeviceLike,
    Index,
    Integer,
    Shape,
)

BY_NAME: Any
CHUNK_SIZE: Any
RandomFill: Any
default_generator: Generator
draw_guards: dict

def get_rng_state() -> Tensor:
    """Return the state of the default CPU generator as a uint8 tensor."""

def initial_seed() -> builtins.int:
    """Return the most recent seed of the default CPU generator."""

def manual_seed(seed: Any) -> Generator:
    """Seed the default generator of every device, and return the CPU generator."""

def randint(
    *arguments: Any | DType | DeviceLike | TensorOptions,
    low: Integer | None = ...,
    high: Integer | None = ...,
    size: Shape | None = ...,
    generator: Generator | None = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a tensor of uniform random integers in [`low`, `high`).

    The signature is `randint(low=0, high, size)`.

    Example:
        >>> rolls = ctensor.randint(1, 7, (100,))
        >>> bool(((rolls >= 1) & (rolls <= 6)).all())
        True"""

def randperm(
    n: Index,
    *trailing: DType | Device | str | TensorOptions,
    generator: Generator | None = ...,
    out: Any = ...,
    **options: Any,
) -> Tensor:
    """Create a random permutation of the integers in [0, `n`)."""

def seed() -> builtins.int:
    """Seed the default generators from the system's entropy, and return the seed."""

def set_rng_state(new_state: Tensor) -> None:
    """Restore the default CPU generator to `new_state`, a result of `get_rng_state`."""
