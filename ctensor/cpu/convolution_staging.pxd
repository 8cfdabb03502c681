from ctensor._shape cimport Index
from ctensor.cpu.convolution_geometry cimport Box, Convolution, Patch, View
from ctensor.cpu.convolution_table cimport PrefetchQueue


cdef void load_patch(const Convolution* convolution, const Patch* patch, const Box* box, Index channel,
                     Index channel_count, bint should_clear) noexcept nogil
cdef void copy_view(View out, View source, const Index* sizes) noexcept nogil
cdef void add_view(View out, View source, const Index* sizes) noexcept nogil  # both in the compute dtype
cdef void pack_weights(const Convolution* convolution, char* panel, View weight, Index target_count,
                       Index source_count) noexcept nogil
cdef void load_bias(const Convolution* convolution, char* panel, Index channel, Index count) noexcept nogil
cdef void finish_panel(const Convolution* convolution, const Box* box, Index group, Index begin, Index end,
                       Index channel) noexcept nogil
cdef void queue_source(PrefetchQueue* queue, const Convolution* convolution, const Box* box, Index channel,
                       Index channel_count) noexcept nogil
cdef void queue_target(PrefetchQueue* queue, const Convolution* convolution, const Box* box, Index channel,
                       Index channel_count) noexcept nogil
cdef void queue_weights(PrefetchQueue* queue, const Convolution* convolution, View weight, Index target_count,
                        Index source_count) noexcept nogil
cdef bint reserve_scratch(char** buffers, const Index* sizes, int count) noexcept nogil
cdef int check_scratch(bint is_out_of_memory) except -1


cdef inline void clear_queue(PrefetchQueue* queue) noexcept nogil:
    queue.next = queue.count = queue.line_count = 0


cdef inline void spread_queue(PrefetchQueue* queue, Index row_count) noexcept nogil:
    """Spread the prefetches over the register tiles of `row_count` rows."""
    queue.lines_per_tile = queue.line_count * 8 // (row_count + 7) + 1
