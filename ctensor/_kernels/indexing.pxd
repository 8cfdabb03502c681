from ctensor._backend cimport TensorIterator
from ctensor._shape cimport Index

# indexing.gather: copy operand 1, displaced by the element offsets in operand 2, to operand 0. Its parameter is the
# TensorIterator itself.

cdef enum:
    MAX_INDEX_OPERANDS = 3

cdef struct IndexFormat:
    # What each operand from 2 on of a gather or a scatter holds. Their displacements add up. The CPU's kernels take
    # only one operand of offsets, and ignore this.
    bint holds_indices  # int32 or int64 indices, which the kernel checks as indexing.compute_offsets does
    Index stride  # that of the indices. For offsets, its lowest set bit divides them all; 0 is unknown.
    Index size  # this and the rest describe the indices
    bint wrap
    int dim
    const char* operator_name

cdef struct GatherParams:
    # indexing.gather_indices: do what indexing.gather does, with any format. The CPU takes one operand of int64
    # indices, and raises IndexError if one is out of bounds.
    TensorIterator* iterator
    IndexFormat formats[MAX_INDEX_OPERANDS]

cdef struct ScatterParams:
    # indexing.scatter: write operand 1 to operand 0, displaced by the element offsets in operand 2. The CPU applies
    # duplicate offsets in order, and a GPU in any order unless deterministic algorithms are required. A GPU reduces in
    # the compute dtype, and either operand may have a 16-bit dtype of which that is the compute dtype.
    TensorIterator* iterator
    int reduction_id  # combines with the existing value, unless it is -1
    IndexFormat formats[MAX_INDEX_OPERANDS]
    bint may_overlap_itself  # on a GPU: the slices of operand 0 at different offsets may share elements

cdef struct IndexOffsetsParams:
    # indexing.compute_offsets(offsets, indices): write index * stride for each contiguous int64 index.
    Index count, size, stride
    bint wrap  # negative indices count from the end
    bint is_out_of_bounds  # set by the CPU's kernel. A GPU's writes the invalid offset, and reports a deferred error.
    int dim  # this and the next are for that error's message
    const char* operator_name

cdef inline Index get_invalid_offset() noexcept nogil:
    """Return the offset that a GPU's gather reads as 0, and that its scatter skips.

    They treat any offset below half of it likewise, so a sum of up to MAX_DIMS offsets is invalid if one of them is.
    """
    return -(<Index>1 << 56)

cdef struct NonzeroParams:
    # indexing.count_nonzero(count, mask): write the number of nonzero bytes as one int64.
    # indexing.nonzero(indices, mask), only on the CPU: write the indices of the first `nonzero_count` nonzero bytes.
    Index count, nonzero_count

cdef struct UnravelParams:
    # indexing.unravel(coordinates, flat_indices), only on the CPU: convert `count` contiguous int64 indices into a
    # tensor of `sizes`, which are positive. Ascending indices are the fastest.
    Index count
    Index index_stride, dim_stride  # of the coordinates
    int ndim
    const Index* sizes

cdef struct BincountParams:
    # indexing.bincount(counts, input): increment the bin of each contiguous integer. Skip values out of range.
    Index count, bin_count
    Index lowest  # the value of bin 0

cdef struct HistcParams:
    # indexing.histc(counts, input), only on a GPU: increment, for each contiguous element, the bin of `scale` times it
    # among equal bins over [low, high].
    Index count, bin_count
    double scale, low, high
    bint uses_float64  # rather than float32

cdef struct ConditionParams:
    # indexing.check_condition(condition), only on a GPU: report a deferred RuntimeError if a contiguous byte is 0.
    Index count
    const char* operator_name  # both strings must outlive the kernel
    const char* message
