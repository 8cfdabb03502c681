from ctensor._shape cimport Index

cdef struct CompactionParams:
    # These kernels exist only on a GPU. Their operands are (target, part_counts, mask, source), which are contiguous.
    # The rank of a nonzero byte of `mask` is the number of those before it. Ranks from `capacity` on are skipped.
    # compaction.count: write the int64 number of nonzero bytes in each part of `mask`, which the other kernels read.
    # compaction.select: target[rank] = source[position].
    # compaction.scatter: target[position] = source[rank]. A rank that is skipped is a deferred error.
    # compaction.coordinates: target[rank * rank_stride + d * dim_stride] = coordinate d of the position in `sizes`.
    Index count, capacity
    Index part_length  # a multiple of PART_GRANULARITY
    Index rank_stride, dim_stride
    int ndim
    const Index* sizes

cdef enum:
    PART_GRANULARITY = 4096
    MAX_PART_COUNT = 2048
