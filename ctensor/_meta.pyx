"""The backend of the meta device, whose tensors have a shape and a dtype but no memory, and run no kernels."""

from ctensor._backend cimport Backend, Block, RandomEngine
from ctensor._device cimport Device
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_META

from ctensor._backend import set_backend_factory


cdef class MetaBlock(Block):
    cdef int prepare_access(self) except -1:
        raise NotImplementedError(
            "cannot read a meta tensor, which has no data; to move a module off the meta device, use to_empty() or "
            "load_state_dict(assign=True)"
        )

    def export_to_stream(self, stream: object) -> int:
        return self.prepare_access()


cdef class MetaBackend(Backend):
    def __cinit__(self, device_index: int):
        self.device, self.device_type = Device("meta"), DEVICE_META

    cdef Block allocate_block(self, Index nbytes):
        return MetaBlock()

    cdef RandomEngine create_random_engine(self):
        raise RuntimeError("Generator(): device must be a CPU or CUDA device, but got meta")


set_backend_factory("meta", MetaBackend)
