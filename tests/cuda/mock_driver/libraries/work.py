"""Run Python functions in stream order, on arrays over the mock driver's device memory."""

import ctypes
import gc
import itertools
import os
import traceback

import numpy as np

_driver = None
_pending_work = {}  # by id: the function and its arrays
_work_ids = itertools.count(1)


class DeviceArray:
    """A strided range of device memory that a library call accesses. `strides` are in elements, C order by default."""

    def __init__(self, address, dtype, shape, strides=None, *, is_written=False):
        self.address, self.dtype, self.shape, self.is_written = address, np.dtype(dtype), tuple(shape), is_written
        if strides is None:
            strides = [int(np.prod(self.shape[dim + 1 :])) for dim in range(len(self.shape))]
        self.byte_strides = tuple(stride * self.dtype.itemsize for stride in strides)
        extents = [(size - 1) * stride for size, stride in zip(self.shape, self.byte_strides, strict=True)]
        self.begin = address + sum(min(extent, 0) for extent in extents)
        self.nbytes = 0 if 0 in self.shape else sum(map(abs, extents)) + self.dtype.itemsize

    def is_valid(self, alignment=None):
        """Return whether the range is empty, or is device memory aligned to `alignment` (default: an element)."""
        is_aligned = self.address % (alignment or self.dtype.itemsize) == 0
        return not self.nbytes or (is_aligned and _driver.mock_is_device_address(self.address))

    def is_allocation_start(self):
        """Return whether a real driver would have aligned the address. The mock aligns the end of an allocation."""
        return _driver.mock_is_allocation_start(ctypes.c_size_t(self.address))

    def overlaps(self, other):
        return self.begin < other.begin + other.nbytes and other.begin < self.begin + self.nbytes

    def check_access(self):
        """Abort unless the running work may access the range. Unlike `access`, this initializes no memory."""
        if self.nbytes:
            _driver.mock_access_range(self.begin, self.nbytes, False)

    def access(self):
        """Return an ndarray over the range. Only enqueued work may call this, and must not keep the array."""
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        _driver.mock_access_range(self.begin, self.nbytes, True)
        buffer = (ctypes.c_char * self.nbytes).from_address(self.begin)
        array = np.ndarray(self.shape, self.dtype, buffer, self.address - self.begin, self.byte_strides)
        array.flags.writeable = self.is_written
        return array


@ctypes.CFUNCTYPE(None, ctypes.c_size_t)
def _run_work(work_id):
    was_enabled = gc.isenabled()
    gc.disable()  # a tensor's destructor would call the driver, whose lock this thread holds
    try:
        function, arrays = _pending_work[work_id]
        with np.errstate(all="ignore"):
            function(*[None if array is None else array.access() for array in arrays])
    except BaseException:
        os.write(2, f"mock driver: {traceback.format_exc()}".encode())
        os.abort()
    if was_enabled:
        gc.enable()


def connect(driver):
    global _driver
    _driver = driver
    driver.mock_is_device_address.restype = driver.mock_is_allocation_start.restype = ctypes.c_bool
    driver.mock_is_device_address.argtypes = driver.cuStreamSynchronize.argtypes = [ctypes.c_size_t]
    driver.mock_access_range.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_bool]
    driver.mock_enqueue_python_work.argtypes = [ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t]
    driver.mock_pop_released_work_id.restype = ctypes.c_size_t
    ctypes.c_void_p.in_dll(driver, "mock_run_python_work").value = ctypes.cast(_run_work, ctypes.c_void_p).value


def enqueue(stream, name, function, *arrays):
    """Enqueue `function` as one launch, and return whether the driver accepted it.

    It receives an ndarray for each DeviceArray, or None for None, and runs again on each replay of a graph. It must not
    call the driver, and neither it nor its closure may refer to a tensor.
    """
    while released_id := _driver.mock_pop_released_work_id():
        del _pending_work[released_id]
    work_id = next(_work_ids)
    _pending_work[work_id] = function, arrays
    return _driver.mock_enqueue_python_work(stream, name.encode(), work_id) == 0


def get_current_device():
    """Return the index of the device whose context is current, or -1."""
    return _driver.mock_get_current_device()


def has_free_memory(nbytes):
    """Return whether the current device could serve an allocation of `nbytes` outside any pool.

    Like that allocation, this invalidates a stream capture unless the thread is in the relaxed capture mode.
    """
    free_bytes, total_bytes = ctypes.c_size_t(), ctypes.c_size_t()
    status = _driver.mock_check_unsafe_call() or _driver.cuMemGetInfo_v2(
        ctypes.byref(free_bytes), ctypes.byref(total_bytes)
    )
    return status == 0 and free_bytes.value >= nbytes


def synchronize_stream(stream):
    """Wait for `stream`, as a blocking library function does. Return whether the driver allowed that."""
    return _driver.cuStreamSynchronize(stream) == 0


def synchronize_device():
    """Wait for the current context, which invalidates its stream captures. Return whether the driver allowed that."""
    return _driver.cuCtxSynchronize() == 0
