from ctensor._kernels.epilogue cimport Epilogue
from ctensor._shape cimport Index

cdef enum:
    MAX_BLOCK_DIMS = 5

cdef struct BoundEpilogue:
    # An epilogue and the dense result that it applies to. If `epilogue` is NULL, the functions below do nothing.
    const Epilogue* epilogue
    const char* result
    Index itemsize

# Pass on the finished block of the result that starts at `data`. Its dimensions have byte strides, in any order.
cdef void apply_epilogue_to_block(const BoundEpilogue* bound, const char* data, int ndim, const Index* sizes,
                                  const Index* strides) noexcept nogil
# Pass on all `numel` elements, in one job of the pool.
cdef void apply_epilogue_to_result(const Epilogue* epilogue, Index numel) noexcept
