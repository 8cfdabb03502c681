"""Driver calls through cuda-python's Python API, which is imported lazily. Frequent calls go through driver.pyx."""

import ctypes
import functools
import os
from typing import Any

INSTALL_HINT = 'install ctensor with its cuda extra: pip install ".[cuda]"'
FORK_ERROR_MESSAGE = (
    "CUDA cannot be used in a process that was forked after CUDA was initialized; "
    "use multiprocessing's 'spawn' or 'forkserver' method"
)
_MIN_DRIVER_VERSION = 13000
_MIN_CAPABILITY = (7, 5)  # the oldest that NVRTC 13 compiles for
_is_forked = False


class AcceleratorError(RuntimeError):
    """Raised when the CUDA driver, NVRTC or one of NVIDIA's libraries reports a failure."""

    __module__ = "ctensor"


class OutOfMemoryError(RuntimeError):
    """Raised when a device or pinned allocation fails. No tensor is modified, so the program can continue."""

    __module__ = "ctensor.cuda"


def _mark_forked() -> None:
    global _is_forked
    _is_forked = True


@functools.cache
def initialize_driver() -> tuple[int, str]:
    """Call cuInit once. Return the device count, and the reason to report if the count is 0."""
    try:
        ctypes.CDLL("libcuda.so.1")  # first, because importing the bindings is slow
    except OSError:
        return 0, "NVIDIA's driver (libcuda.so.1) was not found; install it, or enable GPU access for this container"
    try:
        from cuda.bindings import driver
    except ImportError:
        return 0, f"cuda-python is not installed; {INSTALL_HINT}"
    (status,) = driver.cuInit(0)
    if status:
        return 0, f"the driver reports {status.name}; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    os.register_at_fork(after_in_child=_mark_forked)
    if (version := call_driver("cuDriverGetVersion")) < _MIN_DRIVER_VERSION:
        return 0, f"the driver is for CUDA {version // 1000}, and ctensor needs CUDA 13; install driver 580 or later"
    reasons = [_find_unsupported_reason(index) for index in range(call_driver("cuDeviceGetCount"))]
    if reasons and all(reasons):
        return 0, reasons[0]
    return len(reasons), "the driver reports no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"


@functools.cache
def _find_unsupported_reason(device_index: int) -> str:
    """Return why ctensor cannot use a device that the driver reports, or an empty string."""
    major, minor = (get_device_attribute(device_index, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    if (major, minor) < _MIN_CAPABILITY:
        return (
            f"the compute capability must be at least {_MIN_CAPABILITY[0]}.{_MIN_CAPABILITY[1]}, the oldest that "
            f"CUDA 13 supports, but {get_device_name(device_index)} has {major}.{minor}"
        )
    if not get_device_attribute(device_index, "MEMORY_POOLS_SUPPORTED"):
        return f"{get_device_name(device_index)} has no stream-ordered memory pools, which ctensor needs"
    return ""


def check_device_supported(device_index: int) -> None:
    """Raise for an unsupported device that is counted because another one is supported."""
    check_device_index(device_index)
    if reason := _find_unsupported_reason(device_index):
        raise RuntimeError(f"cuda:{device_index} is not available: {reason}")


def check_device_index(device_index: int) -> None:
    device_count, reason = initialize_driver()
    if device_count == 0:
        raise RuntimeError(f"cuda:{device_index} is not available: {reason}")
    if device_index >= device_count:
        raise RuntimeError(
            f"invalid device ordinal: device index must be in [0, {device_count - 1}], but got cuda:{device_index}"
        )


def make_error(status: int) -> RuntimeError:
    from cuda.bindings import driver

    try:
        code = driver.CUresult(status)  # cuda-bindings 13.0 does not accept a plain integer
    except ValueError:
        return AcceleratorError(f"CUDA error {status}, which is newer than the installed cuda-bindings")
    description = driver.cuGetErrorString(code)[1] or b"unknown"
    error_type = OutOfMemoryError if code == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else AcceleratorError
    return error_type(f"CUDA error {int(code)}, {code.name}: {description.decode()}")


def format_mebibytes(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.2f} MiB"


def make_capture_error(action: str) -> RuntimeError:
    return AcceleratorError(f"operation not permitted when stream is capturing a CUDA graph: {action}")


def call_driver(name: str, *args: Any) -> Any:
    """Call the driver function `name`, and return its output, or a list if it has several."""
    from cuda.bindings import driver

    if _is_forked:
        raise RuntimeError(FORK_ERROR_MESSAGE)
    status, *results = getattr(driver, name)(*args)
    if status:
        raise make_error(status)
    return results[0] if len(results) == 1 else results


def get_function_address(name: str) -> int:
    """Return a pointer to a driver function, with its CUDA 12 signature: in 13, cuCtxSynchronize takes an argument."""
    if not (address := int(call_driver("cuGetProcAddress", name.encode(), 12000, 0)[0])):
        raise AcceleratorError(f"the CUDA driver does not export {name}")
    return address


def begin_capture(stream: int, mode: str) -> None:
    from cuda.bindings.driver import CUstreamCaptureMode

    call_driver("cuStreamBeginCapture", stream, getattr(CUstreamCaptureMode, f"CU_STREAM_CAPTURE_MODE_{mode.upper()}"))


def get_device_attribute(device_index: int, name: str) -> int:
    from cuda.bindings.driver import CUdevice_attribute

    attribute = getattr(CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return call_driver("cuDeviceGetAttribute", attribute, call_driver("cuDeviceGet", device_index))


def get_device_name(device_index: int) -> str:
    return call_driver("cuDeviceGetName", 256, call_driver("cuDeviceGet", device_index)).partition(b"\0")[0].decode()


def can_access_peer(device_index: int, peer_index: int) -> bool:
    """Return whether kernels on `device_index` can access the memory of `peer_index`."""
    devices = (call_driver("cuDeviceGet", index) for index in (device_index, peer_index))
    return device_index != peer_index and bool(call_driver("cuDeviceCanAccessPeer", *devices))


def find_peers(device_index: int) -> list[int]:
    """Return the indices of the devices that can access the memory of `device_index`."""
    return [index for index in range(initialize_driver()[0]) if can_access_peer(index, device_index)]


def is_context_active(device_index: int) -> bool:
    return bool(call_driver("cuDevicePrimaryCtxGetState", call_driver("cuDeviceGet", device_index))[1])


def grant_pool_access(pool: int, peer_index: int) -> None:
    from cuda.bindings import driver

    access = driver.CUmemAccessDesc()
    access.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.location.id = peer_index
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    call_driver("cuMemPoolSetAccess", pool, [access], 1)


def get_pointer_device_index(address: int) -> int:
    """Call the driver directly, because cuda-bindings 13.2.0 to 13.4.2 return 0 for every pointer."""
    from cuda.bindings.driver import CUpointer_attribute

    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.c_int, ctypes.c_uint64)
    get_attribute, device_index = prototype(get_function_address("cuPointerGetAttribute")), ctypes.c_int()
    if status := get_attribute(device_index, CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL.value, address):
        raise make_error(status)
    return device_index.value


def create_pool(device_index: int) -> int:
    """Create a memory pool that retains freed memory. The default pool shrinks at every synchronization."""
    from cuda.bindings import driver

    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device_index
    pool = call_driver("cuMemPoolCreate", properties)
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call_driver("cuMemPoolSetAttribute", pool, threshold, driver.cuuint64_t(2**64 - 1))
    return int(pool)


def set_max_shared_bytes(function: int, shared_bytes: int) -> None:
    from cuda.bindings.driver import CUfunction_attribute

    attribute = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    call_driver("cuFuncSetAttribute", function, attribute, shared_bytes)


def get_peak_reserved_bytes(pool: int) -> int:
    from cuda.bindings.driver import CUmemPool_attribute

    peak_bytes = call_driver("cuMemPoolGetAttribute", pool, CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
    return max(int(peak_bytes), get_reserved_bytes(pool))  # a reset may leave the attribute at 0


def reset_peak_reserved_bytes(pool: int) -> None:
    from cuda.bindings.driver import CUmemPool_attribute, cuuint64_t

    call_driver("cuMemPoolSetAttribute", pool, CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, cuuint64_t(0))


def get_reserved_bytes(pool: int) -> int:
    from cuda.bindings.driver import CUmemPool_attribute

    return int(call_driver("cuMemPoolGetAttribute", pool, CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))
