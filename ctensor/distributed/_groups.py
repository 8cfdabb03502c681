"""The default process group, subgroups, and the ranks in them."""

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from ctensor._device import Device
from ctensor._runtime.job import read_launcher_variables
from ctensor._typing import DeviceLike
from ctensor.distributed import _mpi
from ctensor.distributed._process_group import ProcessGroup

default_pg_timeout = timedelta(minutes=30)


class Backend(str):
    """The name of a backend. MPI implements all of them."""

    GLOO, MPI, NCCL, UNDEFINED = "gloo", "mpi", "nccl", "undefined"

    def __new__(cls, name: str) -> "Backend":
        if any(part.rpartition(":")[2] not in ("gloo", "mpi", "nccl", "undefined") for part in name.lower().split(",")):
            raise ValueError(f"backend must be 'gloo', 'nccl' or 'mpi', but got {name!r}")
        return super().__new__(cls, name.lower())


class GroupMember:
    """Hold the default group `WORLD`, and the value that `new_group` returns to the ranks outside a group."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


def is_available() -> bool:
    """Return True. `init_process_group` raises if the `mpi` extra is not installed."""
    return True


def is_initialized() -> bool:
    """Return whether the default process group exists."""
    return GroupMember.WORLD is not None


def is_torchelastic_launched() -> bool:
    """Return whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def _get_default_group() -> ProcessGroup:
    if GroupMember.WORLD is None:
        raise ValueError("Default process group has not been initialized; call init_process_group first")
    return GroupMember.WORLD


def resolve_group(group: Any) -> ProcessGroup | None:
    """Return `group`, the default group for None, or None if this rank is not a member."""
    if group is None:
        return _get_default_group()
    if not isinstance(group, ProcessGroup) and group != GroupMember.NON_GROUP_MEMBER:
        raise TypeError(f"group must be a ProcessGroup or None, but got {group!r}")
    return group if isinstance(group, ProcessGroup) else None


def require_group(group: Any) -> ProcessGroup:
    if (resolved := resolve_group(group)) is None:
        raise ValueError(f"group must contain this process, but rank {get_rank()} is not a member")
    return resolved


def resolve_group_rank(
    group: ProcessGroup, name: str, global_rank: int | None, group_rank: int | None, default: int | None = None
) -> int:
    """Return the index in `group` that the parameter `name` or `group_<name>` gives. `default` is a global rank."""
    if global_rank is None and group_rank is None:
        global_rank = default
    if global_rank is not None and group_rank is None:
        return get_group_rank(group, global_rank)
    if global_rank is not None or group_rank is None:
        raise ValueError(
            f"exactly one of {name} and group_{name} must be given, but got {global_rank} and {group_rank}"
        )
    get_global_rank(group, group_rank)
    return group_rank


def _convert_timeout(timeout: timedelta | None) -> float:
    if not isinstance(timeout, timedelta | None):
        raise TypeError(f"timeout must be a datetime.timedelta, but got {timeout!r}")
    return (timeout or default_pg_timeout).total_seconds()


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Initialize MPI, and create the default group of all ranks. Without a launcher, that is this process alone.

    An operation raises after waiting for `timeout`, by default 30 minutes. `world_size` and `rank` default to the
    launcher's, and must agree with MPI. MPI connects the ranks, so the other parameters have no effect.
    """
    if is_initialized():
        raise ValueError("trying to initialize the default process group twice!")
    backend, seconds = Backend(backend or Backend.GLOO), _convert_timeout(timeout)
    variables = read_launcher_variables()
    if world_size == -1:
        world_size = variables.get("WORLD_SIZE", -1)
    if rank == -1 and "WORLD_SIZE" in variables:
        rank = variables.get("RANK", -1)
    _mpi.initialize(rank, world_size, seconds)
    _mpi.wait_for_request(_mpi.world.Ibarrier(), "init_process_group", seconds, range(_mpi.world.size))
    GroupMember.WORLD = ProcessGroup(_mpi.world.Dup(), range(_mpi.world.size), backend, seconds)


def destroy_process_group(group: Any = None) -> None:
    """Wait for the operations of `group`. After destroying the default group, `init_process_group` may be called."""
    if (resolved := resolve_group(group)) is not None:
        resolved.wait_until_idle()
        if resolved is GroupMember.WORLD:
            GroupMember.WORLD = None


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
) -> Any:
    """Return a group of the global `ranks`, or `GroupMember.NON_GROUP_MEMBER` in the other ranks.

    All ranks must call it, or only the members with `use_local_synchronization`.
    """
    world = _get_default_group()
    members = world.global_ranks if ranks is None else sorted(ranks)
    if len(set(members).intersection(world.global_ranks)) != len(members):
        raise ValueError(f"ranks must be distinct and in [0, {world.size()}), but got {members}")
    backend, seconds = Backend(backend or world.backend), _convert_timeout(timeout)
    world.check_process()
    if not use_local_synchronization:
        world.run(f"new_group({[int(rank) for rank in members]})", None)
    if world.rank() not in members:
        return GroupMember.NON_GROUP_MEMBER
    mpi_group = _mpi.world.group.Incl(members)
    communicator = _mpi.world.Create_group(mpi_group)
    mpi_group.Free()
    return ProcessGroup(communicator, members, backend, seconds)


def get_rank(group: Any = None) -> int:
    """Return the index of this process in `group`, or -1 if it is not a member."""
    return -1 if (resolved := resolve_group(group)) is None else resolved.rank()


def get_world_size(group: Any = None) -> int:
    """Return the number of ranks in `group`, or -1 if this process is not a member."""
    return -1 if (resolved := resolve_group(group)) is None else resolved.size()


def get_backend(group: Any = None) -> str:
    """Return the backend name that `group` was created with."""
    return require_group(group).backend


def get_default_backend_for_device(device: DeviceLike) -> str:
    """Return "nccl" for a GPU, and "gloo" otherwise."""
    return Backend.NCCL if Device(device).type == "cuda" else Backend.GLOO


def get_process_group_ranks(group: Any) -> list[int]:
    """Return the global ranks of the members of `group`."""
    return list(require_group(group).global_ranks)


def get_group_rank(group: Any, global_rank: int) -> int:
    """Return the index of `global_rank` in `group`."""
    if global_rank not in (ranks := require_group(group).global_ranks):
        raise ValueError(f"the global rank must be one of the group's ranks {ranks}, but got {global_rank}")
    return ranks.index(global_rank)


def get_global_rank(group: Any, group_rank: int) -> int:
    """Return the global rank of the member of `group` with the index `group_rank`."""
    if not 0 <= group_rank < len(ranks := require_group(group).global_ranks):
        raise ValueError(f"group_rank must be in [0, {len(ranks)}), but got {group_rank}")
    return ranks[group_rank]
