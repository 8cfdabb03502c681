"""A mock CUDA driver and mock libraries (libraries/), which the real bindings load on a machine with no GPU.

It chooses the least forgiving behavior that the driver's contract allows, so that bugs reproduce on every run:

- Device memory is initialized to NaN, ends at a guard page, and is inaccessible to the host. A kernel can access only
  the allocations that its arguments point into, on its own device, between their allocation and free in stream order.
- Work runs only on synchronization, or after 20 consecutive queries.
- A capture is invalidated by every call that cuda.h prohibits, or might. A replay runs the nodes in an extreme order.
- Kernels are built by g++ from their real source, found beside the cubin in CTENSOR_CACHE_DIR. Blocks and threads run
  in a shuffled order, a warp runs as far ahead of the others as it can, and shared memory is initialized to NaN.
- NVRTC compiles those kernels with the shortcuts in fast_compilation.py, unless CTENSOR_TEST_DTYPES=all.

A fault prints its reason to stderr and kills the process; pytest shows the reason under `--capture=sys`.

It does not detect a kernel that uses pageable host memory or reads just before an allocation. It cannot run inline
PTX, and it uses the host's math functions, and the substitutes in include/ for NVIDIA's headers.
"""

import ctypes
import functools
import os

from . import build, cubins, fast_compilation, libraries

DEVICE_COUNT = 2


@functools.cache
def _load_driver():
    try:
        ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        pass
    else:
        raise RuntimeError("a CUDA driver is already loaded: call mock_driver.install() before the bindings' first use")
    # Kernels link against no library, which is faster, and resolve the barrier and math functions globally.
    ctypes.CDLL("libm.so.6", os.RTLD_GLOBAL)
    driver = ctypes.CDLL(build.build_driver(), os.RTLD_GLOBAL)
    libraries.install(driver)
    if os.environ.get("CTENSOR_TEST_DTYPES") != "all":
        fast_compilation.install()
    ctypes.c_void_p.in_dll(driver, "mock_load_image").value = ctypes.cast(cubins.load_image, ctypes.c_void_p).value
    counters = ("get_pending_count", "get_launch_count", "get_host_sync_count", "count_live_allocations")
    for name in (*counters, "set_capacity"):
        getattr(driver, f"mock_{name}").restype = ctypes.c_size_t
    driver.mock_set_newest_first.restype = driver.mock_set_idle.restype = ctypes.c_bool
    return driver


def _check_device_index(device):
    if device not in range(DEVICE_COUNT):
        raise ValueError(f"device must be in [0, {DEVICE_COUNT - 1}], but got {device}")
    return device


def install():
    """Build the libraries if they are stale, and load them, so that later lookups by name find these."""
    _load_driver()


def get_pending_count():
    """Return the number of kernels, GEMMs, copies and memsets that are enqueued and have not run."""
    return _load_driver().mock_get_pending_count()


def get_launch_count():
    """Return the total number of kernels and GEMMs enqueued so far."""
    return _load_driver().mock_get_launch_count()


def get_host_sync_count():
    """Return the total number of copies to the host, and of waits by the host for a stream, an event or a context."""
    return _load_driver().mock_get_host_sync_count()


def count_live_allocations(device=None):
    """Return the number of allocations on `device` (default: all) for which no free has been requested."""
    devices = range(DEVICE_COUNT) if device is None else [_check_device_index(device)]
    return sum(_load_driver().mock_count_live_allocations(device_index) for device_index in devices)


def count_pinned_allocations():
    """Return the number of live pinned host allocations."""
    return _load_driver().mock_count_live_allocations(-1)


def set_capacity(device, size):
    """Set a device's memory in bytes, initially 8 GiB. Return the previous size."""
    return _load_driver().mock_set_capacity(_check_device_index(device), ctypes.c_size_t(size))


def set_newest_first(enabled):
    """Select which stream runs first when a wait covers several (initially the oldest). Return the previous value."""
    return _load_driver().mock_set_newest_first(bool(enabled))


def set_idle(enabled):
    """Make launches, copies, waits and pool allocations no-ops, to time the caller. Return the previous mode.

    Memory allocated in idle mode has no backing store, and can afterwards only be freed.
    """
    return _load_driver().mock_set_idle(bool(enabled))
