"""Device enumeration, device properties and the current device."""

import functools
import threading
from typing import Any, NamedTuple

from ctensor._backend import set_backend_factory
from ctensor._device import Device, get_current_device_index, set_current_device_index
from ctensor._typing import DeviceLike
from ctensor.cuda._driver import bindings

backends: dict[int, Any] = {}  # the initialized CudaBackend of each device index
_backend_lock = threading.RLock()


def _get_backend(device_index: int) -> Any:
    """Return the device's backend. The first call imports the compiled modules and creates the context."""
    bindings.check_device_index(device_index)
    from ctensor.cuda._backend.backend import CudaBackend

    with _backend_lock:
        if device_index not in backends:
            backends[device_index] = CudaBackend(device_index)
    return backends[device_index]


set_backend_factory("cuda", _get_backend)


def resolve_device_index(device: DeviceLike | None) -> int:
    """Return the validated index of `device`. None and "cuda" select the current device."""
    resolved_device = Device("cuda" if device is None else device)
    if resolved_device.type != "cuda":
        raise ValueError(f"device must be a CUDA device, but got '{resolved_device}'")
    device_index = get_current_device_index() if resolved_device.index is None else resolved_device.index
    bindings.check_device_index(device_index)
    return device_index


def get_context(device: DeviceLike | None) -> Any:
    if device is None and get_current_device_index() in backends:
        return backends[get_current_device_index()].context
    return _get_backend(resolve_device_index(device)).context


def check_deferred_errors() -> None:
    """Raise the error that a kernel has recorded, if any. Call this whenever the host learns that work is complete."""
    from ctensor.cuda._driver import deferred_errors

    deferred_errors.check_deferred_errors(True)


def device_count() -> int:
    """Return the number of visible GPUs, which is 0 without a driver or without the `cuda` extra."""
    return bindings.initialize_driver()[0]


def is_available() -> bool:
    """Return whether at least one GPU is usable."""
    return device_count() > 0


def init() -> None:
    """Initialize the current GPU, which otherwise happens on its first use."""
    get_context(None)


def is_initialized() -> bool:
    """Return whether ctensor has initialized a GPU in this process."""
    return bool(backends)


def current_device() -> int:
    """Return the index of the calling thread's current GPU, which the device "cuda" refers to."""
    return resolve_device_index(None)


def set_device(device: DeviceLike) -> None:
    """Set the calling thread's current GPU. A negative index is a no-op."""
    if not (isinstance(device, int) and device < 0):
        set_current_device_index(resolve_device_index(device))


class device:
    """Set the calling thread's current GPU within a `with` block. None or a negative index is a no-op."""

    def __init__(self, device: DeviceLike | None) -> None:
        self._device, self._previous_indices = -1 if device is None else device, list[int]()

    def __enter__(self) -> None:
        previous_index = get_current_device_index()
        set_device(self._device)
        self._previous_indices.append(previous_index)

    def __exit__(self, *exception: object) -> None:
        set_current_device_index(self._previous_indices.pop())


class device_of(device):
    """Make the GPU of the tensor or storage `obj` current within a `with` block. Any other device is a no-op."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.is_cuda else None)


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    warp_size: int
    L2_cache_size: int


@functools.cache
def _query_properties(device_index: int) -> DeviceProperties:
    handle = bindings.call_driver("cuDeviceGet", device_index)
    major, minor, *other_attributes = (
        bindings.get_device_attribute(device_index, name)
        for name in (
            "COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT",
            "MAX_THREADS_PER_MULTIPROCESSOR", "WARP_SIZE", "L2_CACHE_SIZE",
        )
    )  # fmt: skip
    name = bindings.get_device_name(device_index)
    return DeviceProperties(name, major, minor, bindings.call_driver("cuDeviceTotalMem", handle), *other_attributes)


def get_device_properties(device: DeviceLike | None = None) -> DeviceProperties:
    """Return the name, compute capability, memory size and hardware limits of `device` (default: current)."""
    return _query_properties(resolve_device_index(device))


def get_device_name(device: DeviceLike | None = None) -> str:
    """Return the product name of `device` (default: current)."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """Return the compute capability of `device` (default: current) as `(major, minor)`."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Return whether the current GPU has hardware support for bfloat16 matrix multiplication, which is not emulated."""
    return is_available() and get_device_properties().major >= 8


def is_tf32_supported() -> bool:
    """Return whether the current GPU has hardware support for TF32 matrix multiplication."""
    return is_bf16_supported()  # both came with compute capability 8


def can_device_access_peer(device: DeviceLike, peer_device: DeviceLike) -> bool:
    """Return whether kernels on `device` can access the memory of `peer_device`."""
    return bindings.can_access_peer(resolve_device_index(device), resolve_device_index(peer_device))


def synchronize(device: DeviceLike | None = None) -> None:
    """Block until the work on all streams of `device` (default: current) has completed."""
    context = get_context(device)
    context.enqueue_deferred_values()
    context.synchronize()
    check_deferred_errors()
