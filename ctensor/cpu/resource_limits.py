"""The processors and the memory that this process may use, under its affinity mask and its cgroups' limits."""

import math
import os
from collections.abc import Iterator

MEMBERSHIP_PATH = "/proc/self/cgroup"
CGROUP_ROOT = "/sys/fs/cgroup"


def _read_lines(path: str) -> list[str]:
    """Return the lines of a file, or none if it is absent: a cgroup has files only for its enabled controllers."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).splitlines()
    except OSError:
        return []


def _iterate_cgroup_directories(controller: str) -> Iterator[str]:
    """Yield this process's version 1 and version 2 cgroups and their ancestors, whose limits apply too.

    A container may have its own cgroup mounted as the root, so that the deeper directories do not exist.
    """
    for line in _read_lines(MEMBERSHIP_PATH):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            names = path.rstrip("/").split("/")[1:]
            for depth in range(len(names) + 1):
                yield os.path.join(CGROUP_ROOT, controller if controllers else "", *names[:depth])


def _read_limits(directory: str, *file_names: str) -> list[int]:
    """Return the numbers in the files, without "max" and -1, which mean no limit."""
    lines = [line for name in file_names for line in _read_lines(os.path.join(directory, name))]
    return [int(word) for line in lines for word in line.split() if word.isdecimal()]


def get_cpu_limit() -> int:
    """Return the number of processors in the affinity mask, or the CPU quota rounded up if that is lower."""
    counts = [len(os.sched_getaffinity(0))]
    for directory in _iterate_cgroup_directories("cpu"):
        match _read_limits(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    return min(counts)


def get_memory_limit() -> int:
    """Return the bytes of physical memory, or the lowest cgroup memory limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for directory in _iterate_cgroup_directories("memory"):
        limits += _read_limits(directory, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)
