"""The standard `multiprocessing`, under the name that PyTorch gives it, with `spawn` and `start_processes`.

Both modules send a tensor without a copy if it `is_shared()`, and copy it otherwise. When ctensor runs as `torch`,
they first move every tensor that they send to shared memory, as PyTorch does.
"""

from multiprocessing import *  # noqa: F403

from ctensor._io.ipc import transport as _transport  # noqa: F401 (it registers the reducers)
from ctensor.multiprocessing.spawn import ProcessContext as ProcessContext
from ctensor.multiprocessing.spawn import ProcessExitedException as ProcessExitedException
from ctensor.multiprocessing.spawn import ProcessRaisedException as ProcessRaisedException
from ctensor.multiprocessing.spawn import SpawnContext as SpawnContext
from ctensor.multiprocessing.spawn import spawn as spawn
from ctensor.multiprocessing.spawn import start_processes as start_processes

_STRATEGY = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """Return {"file_descriptor"}. Unlike a named file, a descriptor cannot outlive the processes that use it."""
    return {_STRATEGY}


def get_sharing_strategy() -> str:
    """Return "file_descriptor", the only sharing strategy."""
    return _STRATEGY


def set_sharing_strategy(new_strategy: str) -> None:
    """Accept "file_descriptor" or "file_system". Either way, tensors are shared through descriptors.

    Programs choose "file_system" because PyTorch's DataLoader needs a descriptor for each batch. ctensor's needs none.
    """
    if new_strategy not in (choices := (_STRATEGY, "file_system")):
        raise AssertionError(f"new_strategy must be one of {choices}, but got {new_strategy!r}")
