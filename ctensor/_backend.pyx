"""The interface that a device implements, and the kernel registry.

A backend sees pointers, strides and ids from _spec, never tensors.
"""

cimport cython

from ctensor._device cimport as_device, get_current_device_index
from ctensor._dtype cimport UINT8
from ctensor._thread_state cimport DEVICE_CPU, DEVICE_CUDA


cdef class Block:
    """Device or pinned memory that queued work may be using. It is released when the block is destroyed."""

    cdef int prepare_access(self) except -1:
        """Synchronize for an access by the host, or on the current stream."""
        raise NotImplementedError

    def export_to_stream(self, stream: object) -> int:
        """Make a consumer's `stream` wait for the work queued on this block, and return its handle."""
        raise NotImplementedError


cdef class RandomEngine:
    """The state of a random number generator, which the random kernels of its device advance."""

    cdef int set_seed(self, uint64_t seed) except -1:
        raise NotImplementedError

    cdef bytes get_state(self):
        raise NotImplementedError

    cdef int set_state(self, bytes state) except -1:
        raise NotImplementedError


cdef class Backend:
    """The memory management of one device, and the loading of its kernels."""

    # CPU memory

    cdef char* allocate(self, Index nbytes) except NULL:
        """Return memory aligned to 64 bytes."""
        raise NotImplementedError

    cdef void release(self, char* data, Index nbytes) noexcept:
        pass

    def wait_for_kernels(self) -> None:
        """Wait for kernels that run without the GIL. Call it before changing a tensor's size or memory."""
        raise NotImplementedError

    # GPU memory

    def get_pointer_device_index(self, address: int) -> int:
        """Return the index of the GPU whose memory contains `address`."""
        raise NotImplementedError

    cdef Block allocate_block(self, Index nbytes):
        raise NotImplementedError

    cdef Block allocate_pinned_block(self, Index nbytes):
        raise NotImplementedError

    cdef Block wrap_external_block(self, object external_owner, object stream):
        """Wrap another library's memory. Unless `stream` is None, later work waits for the work queued on it."""
        raise NotImplementedError

    cdef int transfer(self, Block target_block, char* target, Block source_block, char* source, Index nbytes,
                      bint blocking) except -1:
        """Copy bytes to or from a GPU. Pageable host memory has no block, and can be reused on return."""
        raise NotImplementedError

    # Kernels

    cdef RandomEngine create_random_engine(self):
        raise NotImplementedError

    cdef int load_kernels(self, str family) except -1:
        """Import the module that registers the kernels of `family` for this device type."""
        raise NotImplementedError


@cython.final
cdef class Kernel:
    """One entry of the registry: a name of the form `<family>.<kernel>`, and a function for each device type."""


cdef dict kernels = {}
cdef Kernel COPY = get_kernel("copy.copy")


cdef Kernel get_kernel(str name):
    """Return the registry's entry for `name`. Its functions may be registered later."""
    cdef Kernel kernel = kernels.setdefault(name, Kernel.__new__(Kernel))
    kernel.name = name
    return kernel


cdef int register_kernel(str name, DeviceType device_type, KernelFunction function) except -1:
    get_kernel(name).functions[<int>device_type] = function
    return 0


cdef Backend cpu_backend = None  # set by cpu.backend
cdef dict backends = {}  # by CUDA device index, and by name for a device type without indices
cdef dict backend_factories = {}


def set_backend_factory(device_type: str, factory: object) -> None:
    """Register the function that creates a backend of `device_type` from a device index."""
    backend_factories[device_type] = factory


cdef Backend get_backend(Device device):
    if device.device_type == DEVICE_CPU:
        return cpu_backend
    cdef int device_index = get_current_device_index() if device.device_index < 0 else device.device_index
    key = device_index if device.device_type == DEVICE_CUDA else device.type
    if key not in backends:
        backends.setdefault(key, backend_factories[device.type](device_index))
    return backends[key]


cdef Backend get_current_cuda_backend():
    return get_backend(as_device("cuda"))


cdef int copy_bytes(Backend backend, char* target, char* source, Index nbytes) except -1:
    """Copy between buffers that no tensor describes: a storage that grows, or a staging buffer."""
    cdef TensorIterator iterator
    cdef OperandInfo* operand
    cdef int k
    iterator.ndim, iterator.operand_count, iterator.sizes[0] = 1, 2, nbytes
    for k in range(2):
        operand = &iterator.operands[k]
        operand.data, operand.dtype_id = source if k else target, UINT8
        operand.is_cpu, operand.strides[0] = backend is cpu_backend, 1
    return COPY.functions[<int>backend.device_type](backend, iterator.operands, &iterator) if nbytes else 0
