"""The `Backend` of one GPU. Every call enqueues its work on the current stream, and few synchronize."""

cimport cython

from ctensor._backend cimport Block, RandomEngine
from ctensor._device cimport Device
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._driver.allocator cimport DeviceBlock, allocate_device_block, wrap_external_device_block
from ctensor.cuda._driver.pinned_memory cimport SMALL_READ_BYTES, allocate_pinned_host_block, read_small
from ctensor.cuda._driver.transfer cimport run_transfer

import importlib

from ctensor.cuda._driver import bindings


cdef object import_family(str family):
    return importlib.import_module(f"ctensor.cuda._backend.{family}")


cdef object find_capture(Block block):
    """Return the capture that records a use of `block` on its device's current stream, or None."""
    if type(block) is not DeviceBlock or not (<DeviceBlock>block).context.captures:
        return None
    block.prepare_access()  # this may fork the stream
    return (<DeviceBlock>block).context.get_current_stream().capture


@cython.final
cdef class CudaBackend(Backend):
    def __cinit__(self, device_index: int):
        self.device, self.context = Device("cuda", device_index), Context(device_index)
        self.device_type = DEVICE_CUDA
        self.load_kernels("copy")  # `copy_bytes` calls it without a launch

    def get_pointer_device_index(self, address: int) -> int:
        """Return the index of the GPU whose memory contains `address`."""
        return self.context.call_in_context(bindings.get_pointer_device_index, address)

    cdef Block allocate_block(self, Index nbytes):
        return allocate_device_block(self.context, nbytes)

    cdef Block allocate_pinned_block(self, Index nbytes):
        return allocate_pinned_host_block(self.context, nbytes)

    cdef Block wrap_external_block(self, object external_owner, object stream):
        return wrap_external_device_block(self.context, external_owner, stream)

    cdef int transfer(self, Block target_block, char* target, Block source_block, char* source, Index nbytes,
                      bint blocking) except -1:
        capture = find_capture(target_block) or find_capture(source_block)
        if capture is not None:
            capture.record_transfer(target_block, <size_t>target, source_block, <size_t>source, nbytes, blocking)
            return 0
        if target_block is None and nbytes <= SMALL_READ_BYTES and type(source_block) is DeviceBlock:
            source_block.prepare_access()
            return read_small(self.context.get_current_stream(), target, source, nbytes)
        return run_transfer(target_block, target, source_block, source, nbytes, blocking)

    cdef RandomEngine create_random_engine(self):
        return import_family("random").Philox(self.context)

    cdef int load_kernels(self, str family) except -1:
        import_family(family)
        return 0
