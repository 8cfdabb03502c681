from ctensor._shape cimport Index

# Costs are in units of one float32 addition on data in the cache, about 0.1 ns.
cdef enum:
    PARALLEL_COST = 48 << 10  # cheaper work runs on the calling thread only
    NOGIL_COST = 256 << 10  # work of at least this cost releases the GIL

ctypedef void (*TaskFunction)(void* context, Index begin, Index end) noexcept nogil

cdef void parallel_for(TaskFunction function, void* context, Index count, Index item_cost) noexcept
