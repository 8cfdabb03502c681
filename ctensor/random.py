"""The default generators' seeds and states, as `torch.random`."""

import contextlib
from collections.abc import Iterable, Iterator

from ctensor import cuda
from ctensor._ops.random.primitives import (
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from ctensor._typing import DeviceLike

__all__ = ["default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[DeviceLike] | None = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """Restore the states of the default generators when the `with` block exits.

    This covers the CPU and the GPUs in `devices`, by default all, unless `device_type` is other than "cuda". If
    `enabled` is False, nothing is restored.
    """
    with contextlib.ExitStack() as exit_stack:
        if enabled:
            exit_stack.callback(set_rng_state, get_rng_state())
        if enabled and device_type in (None, "cuda"):
            for device in range(cuda.device_count()) if devices is None else devices:
                exit_stack.callback(cuda.set_rng_state, cuda.get_rng_state(device), device)
        yield
