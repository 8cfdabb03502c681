from libc.stdint cimport uint64_t

ctypedef Py_ssize_t Index  # a size, stride, offset or dimension
ctypedef uint64_t DimMask  # one bit for each dimension

cdef enum:
    MAX_DIMS = 64

cdef struct Geometry:
    # The location of a tensor's elements in its storage, in units of elements.
    int ndim
    Index offset
    Index sizes[MAX_DIMS]
    Index strides[MAX_DIMS]

cdef extern from * nogil:
    bint multiply_with_overflow "__builtin_mul_overflow"(Index a, Index b, Index* product)
    bint add_with_overflow "__builtin_add_overflow"(Index a, Index b, Index* total)

cdef inline Index abs_index(Index value) noexcept nogil:
    return -value if value < 0 else value

cdef inline Index ceil_div(Index a, Index b) noexcept nogil:
    return (a + b - 1) // b

cdef inline Index round_up(Index value, Index multiple) noexcept nogil:
    return ceil_div(value, multiple) * multiple

cdef inline bint dim_mask_contains(DimMask dims, Index dim) noexcept nogil:
    return dims >> dim & 1

cdef inline DimMask make_dim_mask(Index dim) noexcept nogil:
    return <DimMask>1 << dim

cdef inline DimMask make_full_dim_mask(int ndim) noexcept nogil:
    return ~<DimMask>0 >> (MAX_DIMS - ndim) if ndim else 0

cdef inline bint have_same_sizes(int ndim, const Index* a, const Index* b) noexcept nogil:
    cdef int d
    for d in range(ndim):
        if a[d] != b[d]:
            return False
    return True

cdef inline int append_dim(Geometry* geometry, Index size, Index stride) except -1:
    if geometry.ndim >= MAX_DIMS:
        check_ndim(geometry.ndim + 1)
    geometry.sizes[geometry.ndim], geometry.strides[geometry.ndim] = size, stride
    geometry.ndim += 1
    return 0

cdef inline void set_contiguous_strides(Geometry* geometry) noexcept:
    cdef Index stride = 1
    cdef int d
    for d in reversed(range(geometry.ndim)):
        geometry.strides[d] = stride
        stride *= max(geometry.sizes[d], 1)

cdef int check_ndim(Index ndim) except -1
cdef int read_int_list(object values, Index* out) except -1
cdef tuple as_tuple(int ndim, const Index* values)
cdef object as_size(int ndim, const Index* sizes)
cdef list as_list(int ndim, const Index* values)
cdef int wrap_dim(Index dim, int ndim) except -1
cdef DimMask read_dims(object dims, int ndim) except? 0
cdef Index count_elements(int ndim, const Index* sizes) except -1
cdef int infer_size(Geometry* geometry, Index numel) except -1
cdef int set_memory_format_strides(Geometry* geometry, object memory_format) except -1
cdef void sort_dims_by_stride(int ndim, const Index** strides, int count, int* order) noexcept
cdef void set_strides_like(Geometry* geometry, const Index** strides, int count) noexcept
cdef bint have_same_strides(int ndim, const Index* sizes, const Index* a, const Index* b) noexcept
cdef bint is_dense(const Geometry* geometry) noexcept
cdef int find_extent(const Geometry* geometry, Index* low, Index* high) except -1
cdef int broadcast_with(Geometry* geometry, int ndim, const Index* sizes) except -1
cdef bint compute_view_strides(Geometry* target, int ndim, const Index* sizes, const Index* strides) noexcept
cdef int read_size_and_stride(Geometry* geometry, object size, object stride) except -1
cdef object get_varargs_or_keyword(tuple positional, object keyword, str name)
