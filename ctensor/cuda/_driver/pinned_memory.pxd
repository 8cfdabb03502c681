cimport cython

from ctensor._backend cimport Block
from ctensor._shape cimport Index
from ctensor.cuda._driver.driver cimport Context, RawEvent, RawStream

cdef enum:
    SMALL_READ_BYTES = 4096


@cython.final
cdef class PinnedBlock(Block):
    cdef Context context
    cdef Index capacity
    cdef RawEvent event  # recorded after the last copy from or to the block; None once that has completed

    cdef bint wait_for_copies(self) except -1


cdef PinnedBlock allocate_pinned_host_block(Context context, Index nbytes)
cdef int read_small(RawStream stream, char* target, const char* source, Index nbytes) except -1
