"""Device objects, and the default device."""

cimport cython

from ctensor._thread_state cimport (
    DEVICE_CPU, DEVICE_CUDA, DEVICE_META, DEVICE_TYPE_COUNT, MAX_DEVICES, MODE_DEFAULT_DEVICE, exchange_mode, get_modes,
    get_thread_state, thread_objects,
)
from ctensor._typing cimport DeviceLike, Integer

from numbers import Integral

from ctensor import _namespace

cdef dict DEVICE_TYPES = {"cpu": DEVICE_CPU, "cuda": DEVICE_CUDA, "meta": DEVICE_META}
# PyTorch's other accelerators. Programs compare devices with them, so they can be named, but they hold no tensors.
cdef tuple UNSUPPORTED_TYPES = ("hpu", "mps", "mtia", "xla", "xpu")
cdef DeviceType UNSUPPORTED = DEVICE_TYPE_COUNT


cdef bint is_device_index(object value) except -1:
    return isinstance(value, Integral) and not isinstance(value, bool)


@cython.final
cdef class Device:
    """Identify a device: `device("cpu")`, `device("cuda:1")`, `device("cuda", 1)`, `device(1)` or `device("meta")`.

    Inside `with device:`, it is the default device of this thread's factory functions.
    """

    def __cinit__(self, type: DeviceLike, index: Integer | None = None):
        if isinstance(type, Device) and index is None:
            type, index = type.type, type.index
        elif is_device_index(type) and index is None:
            type, index = "cuda", type
        elif not isinstance(type, str):
            raise TypeError(f"device(): type must be a string, a device or a device index, but got {type!r}")
        if index is not None and not is_device_index(index):
            raise TypeError(f"device(): index must be an integer, but got {index!r}")
        name, colon, digits = type.partition(":")
        is_known = name in DEVICE_TYPES or name in UNSUPPORTED_TYPES
        if not is_known or (colon and not (digits.isdecimal() and digits == str(int(digits)))):
            raise RuntimeError(f"device(): type must be 'cpu', 'cuda', 'cuda:N' or 'meta', but got {type!r}")
        if colon and index is not None:
            raise RuntimeError(f"device(): index must be None if type={type!r} has an index already, but got {index}")
        if colon:
            index = int(digits)
        if index is not None and not 0 <= index < MAX_DEVICES:
            raise RuntimeError(f"device(): index must be from 0 to {MAX_DEVICES - 1}, but got {index}")
        self.type, self.device_index = name, -1 if index is None else index
        self.device_type = DEVICE_TYPES.get(name, UNSUPPORTED)

    @property
    def index(self) -> int | None:
        """Return the device index, or None if it is unspecified."""
        return None if self.device_index < 0 else self.device_index

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            return NotImplemented
        return self.type == (<Device>other).type and self.device_index == (<Device>other).device_index

    def __hash__(self) -> int:
        return hash((self.type, self.device_index))

    def __str__(self) -> str:
        return self.type if self.device_index < 0 else f"{self.type}:{self.device_index}"

    def __repr__(self) -> str:
        return f"device(type='{self.type}'{'' if self.device_index < 0 else f', index={self.device_index}'})"

    def __reduce__(self):
        return Device, (str(self),)

    def __enter__(self) -> Device:
        vars(thread_objects).setdefault("default_devices", []).append(as_device(self))
        exchange_mode(MODE_DEFAULT_DEVICE, True)
        return self

    def __exit__(self, *exception: object) -> None:
        thread_objects.default_devices.pop()
        exchange_mode(MODE_DEFAULT_DEVICE, len(thread_objects.default_devices) > 0)


cdef Device CPU = Device("cpu")
cdef Device default_device = CPU
cdef dict device_cache = {"cpu": CPU}


cdef inline Device check_supported(Device device):
    if device.device_type == UNSUPPORTED:
        raise RuntimeError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'meta', but got {str(device)!r}")
    return device


cdef Device as_device(object device):
    if type(device) is not str:
        return check_supported(device if type(device) is Device else Device(device))
    if device not in device_cache:
        device_cache[device] = check_supported(Device(device))
    return device_cache[device]


cdef Device resolve_default_device():
    return thread_objects.default_devices[-1] if get_modes(MODE_DEFAULT_DEVICE) else default_device


def create_device_mismatch_error(first: Device, second: Device, second_name: str = "") -> RuntimeError:
    """Create the error for two operands on different devices. `second_name` names the second operand."""
    return RuntimeError(
        f"expected all tensors to be on the same device, but got {first} and "
        f"{second_name and f'{second_name} on '}{second}; move one with .to()"
    )


def check_devices_match(first: Device, second: Device, second_name: str = "") -> None:
    if first != second:
        raise create_device_mismatch_error(first, second, second_name)


def get_default_device() -> Device:
    """Return the device that factory functions use when `device` is omitted."""
    return resolve_default_device()


def set_default_device(device: DeviceLike | None) -> None:
    """Set the device that factory functions use when `device` is omitted. None restores the CPU.

    It applies to every thread, or as `torch` only to the current one.
    """
    global default_device
    cdef Device new_device = CPU if device is None else as_device(device)
    if not _namespace.is_torch_alias():
        default_device = new_device
        return
    devices = vars(thread_objects).setdefault("default_devices", [])  # the first precedes those of `with` blocks
    devices[:getattr(thread_objects, "has_own_default_device", False)] = [new_device]
    thread_objects.has_own_default_device = True
    exchange_mode(MODE_DEFAULT_DEVICE, True)


cpdef int get_current_device_index() noexcept:
    """Return the index of this thread's current CUDA device."""
    return get_thread_state().device_index


def set_current_device_index(device_index: int) -> None:
    get_thread_state().device_index = device_index
