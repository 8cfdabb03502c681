from libc.stdint cimport uint64_t

from ctensor._shape cimport Index
from ctensor.cpu.convolution_geometry cimport Convolution
from ctensor.cpu.convolution_table cimport PrefetchQueue

cdef struct WeightBlock:
    # The part of the weight's gradient that one task sums over a range of boxes.
    Index group, source_start, source_count, target_start, target_count, box_start, box_end
    Index first_source, first_target  # the starts among the channels of all groups
    # For each panel of target channels, `panel_stride` bytes apart: a row for the bias, then one for each source
    # channel and tap, in that order.
    char* sums
    Index panel_stride
    bint sums_bias

cdef bint should_use_winograd(const Convolution* convolution, bint is_weight_grad) noexcept
cdef void queue_next_operands(PrefetchQueue* queue, const Convolution* convolution, const WeightBlock* block,
                              Index box_index, Index channel) noexcept nogil
cdef int run_winograd(Convolution* convolution) except -1
# Write `block.sums`, and for each panel a bit for each source channel whose sums are inaccurate. Return False if memory
# is exhausted.
cdef bint sum_winograd_block(const Convolution* convolution, const WeightBlock* block,
                             uint64_t* inaccurate_channels) noexcept nogil
