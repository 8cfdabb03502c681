cimport cython

from ctensor._shape cimport Index
from ctensor.cuda._driver.driver cimport Context, Handle

cdef extern from "arguments.h" namespace "ct":
    const int BLOCK_THREADS, WARP_SIZE

cdef struct LaunchConfig:
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared_bytes  # of dynamic shared memory

cdef enum:
    BUCKET_BITS = 8

cdef struct CompiledKernel:
    CompiledKernel* next  # in the same bucket
    Handle function
    unsigned int max_shared_bytes
    int device_index
    int values[0]

cdef inline LaunchConfig make_launch_config(Index block_count, int block_threads=256, Index shared_bytes=0) noexcept:
    """Return a one-dimensional configuration. The grid is capped, so the kernel must have a grid-stride loop."""
    cdef LaunchConfig config
    config.grid[0], config.block[0], config.shared_bytes = min(block_count, 1 << 30), block_threads, shared_bytes
    config.grid[1] = config.grid[2] = config.block[1] = config.block[2] = 1
    return config

cdef inline LaunchConfig make_loop_config(Index item_count) noexcept:
    """Return the configuration that gives each item of a CT_KERNEL_LOOP its own thread."""
    return make_launch_config((item_count + BLOCK_THREADS - 1) // BLOCK_THREADS, BLOCK_THREADS, 0)


@cython.final
cdef class DeviceKernel:
    cdef readonly object template
    cdef readonly str name
    cdef int value_count
    cdef CompiledKernel* buckets[1 << BUCKET_BITS]  # a hash table by device and values, whose entries are never freed

    cdef CompiledKernel* find_or_add_variant(self, int device_index, const int* values) except NULL
    cdef Handle load_function(self, Context context, const int* values) except NULL
    cdef int launch(self, Context context, const int* values, LaunchConfig config, void* args) except -1
