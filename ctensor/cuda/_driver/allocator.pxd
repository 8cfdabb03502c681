cimport cython
from libc.stdint cimport uint64_t

from ctensor._backend cimport Block
from ctensor._shape cimport Index
from ctensor.cuda._driver.driver cimport Context, RawStream


@cython.final
cdef class DeviceBlock(Block):
    cdef Context context
    cdef Index nbytes  # as counted in `context.allocated_bytes`
    cdef int size_class  # in the streams' caches, or 0 if the block is not cached when it is freed
    cdef readonly object pool_range  # the PoolRange of a block in a graph's private pool; otherwise None
    cdef object external_owner  # the owner of another library's memory; otherwise None
    cdef uint64_t stream_mask  # one bit per slot of a stream that has used the block
    cdef uint64_t stale_stream_mask  # those of them that must wait for a replay before their next use
    cdef uint64_t last_use_sequence  # the value of `event_sequence` at the last use
    cdef int last_slot  # the slot of the stream of the last use
    cdef bint is_exported  # to another library
    cdef bint used_by_external_stream
    cdef object __weakref__

    cdef int wait_for_prior_uses(self, RawStream stream) except -1
    cdef int prepare_access_in_capture(self, RawStream stream) except -1
    cdef int prepare_replay(self, RawStream stream) except -1
    cdef list get_streams(self)
    cdef int free_memory(self) except -1


cdef DeviceBlock allocate_device_block(Context context, Index nbytes)
cdef DeviceBlock allocate_persistent_block(Context context, Index nbytes)
cdef DeviceBlock wrap_external_device_block(Context context, object external_owner, object stream_handle)
