cimport cython
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint64_t

ctypedef void* Handle
ctypedef int (*SyncFunction)(Handle handle) noexcept nogil

cdef enum:
    OUT_OF_MEMORY = 2
    DEINITIALIZED = 4
    NOT_READY = 600
    MAX_STREAMS = 64
    UTILITY_SLOT = 63  # of a stream that only allocates and frees, and is never current or captured

cdef struct DriverApi:
    # The members must be in the order of DRIVER_FUNCTION_NAMES in driver.pyx.
    int (*get_context)(Handle* context) noexcept nogil
    int (*set_context)(Handle context) noexcept nogil
    int (*synchronize_context)() noexcept nogil
    int (*launch)(Handle function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                  unsigned block_z, unsigned shared_bytes, Handle stream, void** arguments, void** extra) noexcept nogil
    int (*allocate)(char** data, size_t nbytes, Handle pool, Handle stream) noexcept nogil
    int (*free)(char* data, Handle stream) noexcept nogil
    int (*allocate_pinned)(char** data, size_t nbytes, unsigned flags) noexcept nogil
    int (*free_pinned)(char* data) noexcept nogil
    int (*upload)(char* target, const char* source, size_t nbytes, Handle stream) noexcept nogil
    int (*download)(char* target, const char* source, size_t nbytes, Handle stream) noexcept nogil
    int (*copy_peer)(char* target, Handle target_context, const char* source, Handle source_context, size_t nbytes,
                     Handle stream) noexcept nogil
    int (*memset_async)(char* target, unsigned char value, size_t nbytes, Handle stream) noexcept nogil
    int (*synchronize_stream)(Handle stream) noexcept nogil
    int (*query_stream)(Handle stream) noexcept nogil
    int (*stream_wait_event)(Handle stream, Handle event, unsigned flags) noexcept nogil
    int (*create_event)(Handle* event, unsigned flags) noexcept nogil
    int (*destroy_event)(Handle event) noexcept nogil
    int (*record_event)(Handle event, Handle stream) noexcept nogil
    int (*query_event)(Handle event) noexcept nogil
    int (*synchronize_event)(Handle event) noexcept nogil
    int (*get_elapsed_time)(float* milliseconds, Handle start, Handle end) noexcept nogil
    int (*exchange_capture_mode)(int* mode) noexcept nogil
    int (*get_capture_status)(Handle stream, int* status) noexcept nogil
    int (*launch_graph)(Handle graph, Handle stream) noexcept nogil

cdef struct DriverCall:
    # What `Context.end_call` restores.
    Handle previous_context
    PyThreadState* thread_state
    int previous_capture_mode  # -1 if it was not changed

cdef DriverApi api
cdef bint is_forked
cdef uint64_t event_sequence


@cython.final
cdef class Context:
    cdef readonly int device_index, multiprocessor_count, capability
    cdef readonly Py_ssize_t allocated_bytes, total_bytes
    cdef public Py_ssize_t peak_allocated_bytes
    cdef public Py_ssize_t max_cached_bytes  # the limit on each stream's cache of freed blocks
    cdef Handle handle, pool
    cdef list streams
    cdef readonly list captures  # those in progress
    cdef list deferred_blocks  # freed blocks that another library's stream may still be using
    cdef Py_ssize_t deferred_bytes
    cdef list postponed_blocks  # freed blocks whose streams were being captured
    cdef list free_events  # handles of events without timing, for reuse
    cdef list pending_peers  # the indices of the devices that could access the pool, and have no access yet
    cdef object slot_cycles
    cdef int blocked_thread_counts[MAX_STREAMS]  # by slot: threads between begin_blocking and end_blocking

    cdef Handle push_current(self) except? NULL
    cdef int pop_current(self, Handle previous_context, int status) except -1
    cdef void begin_blocking(self) noexcept
    cdef void end_blocking(self) noexcept
    cdef PyThreadState* begin_launch(self) noexcept
    cdef void end_launch(self, PyThreadState* thread_state) noexcept
    cdef int begin_call(self, DriverCall* call, bint is_relaxed) except -1
    cdef int end_call(self, DriverCall* call, int status) except -1
    cdef int synchronize_nogil(self, SyncFunction function, Handle handle) except -1
    cpdef bint is_capturing(self) noexcept
    cpdef int keep_alive(self, object resource) except -1
    cdef int release_deferred_blocks(self) except -1
    cdef int zero_memory(self, char* data, size_t nbytes) except -1
    cpdef RawStream get_current_stream(self)
    cdef int get_current_slot(self) noexcept
    cdef Handle get_current_stream_handle(self) noexcept


@cython.final
cdef class RawStream:
    cdef readonly Context context
    cdef readonly int priority
    cdef Handle handle
    cdef readonly int slot  # index in `context.streams`
    cdef readonly object capture  # the Capture that the stream is part of, or None
    cdef RawEvent capture_entry_event  # covers the work that preceded that capture
    cdef object block_cache  # belongs to the allocator
    # By slot: the sequence number of the latest event of that stream which this stream waits for.
    cdef uint64_t waited_sequences[MAX_STREAMS]

    cpdef int wait_event(self, RawEvent event) except -1
    cpdef int wait_stream(self, RawStream other) except -1
    cpdef int synchronize(self) except -1


@cython.final
cdef class RawEvent:
    cdef readonly Context context
    cdef Handle handle
    cdef int slot  # of the stream that it was recorded on
    cdef uint64_t sequence_number
    cdef bint is_reusable  # it has the flags of those in `context.free_events`
    cdef object capture  # the Capture that it was last recorded in, or None

    cdef int record_on(self, Handle stream_handle) except -1
    cpdef bint query(self) except -1
    cpdef int synchronize(self) except -1


cdef RawEvent record_event(RawStream stream)
cdef RawEvent record_uncaptured_work(RawStream stream)
