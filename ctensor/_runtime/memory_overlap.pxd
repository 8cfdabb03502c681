"""Checks for read-only memory, and for memory shared between tensors or between the elements of one tensor."""

from ctensor._core cimport Tensor, get_data_address, get_geometry
from ctensor._shape cimport Geometry, Index, abs_index, find_extent, have_same_sizes, have_same_strides

cdef inline int get_byte_range(Tensor tensor, char** first, char** end) except -1:
    cdef Geometry geometry
    cdef Index low, high
    get_geometry(tensor, &geometry)
    find_extent(&geometry, &low, &high)
    first[0] = tensor.storage.data + low * tensor.dtype.itemsize
    end[0] = tensor.storage.data + high * tensor.dtype.itemsize
    return 0

cdef inline bint may_overlap(Tensor a, Tensor b) except -1:
    """Return whether `a` and `b` may share a byte. Distinct storages can, if both wrap the same external memory."""
    cdef char* first[2]
    cdef char* end[2]
    if (a.storage.data >= b.storage.data + b.storage.byte_count
            or b.storage.data >= a.storage.data + a.storage.byte_count
            or a.storage.data == NULL and a.storage is not b.storage):
        return False
    get_byte_range(a, first, end)
    get_byte_range(b, first + 1, end + 1)
    return first[0] < end[1] and first[1] < end[0]

cdef inline bint may_have_internal_overlap(Tensor tensor) noexcept:
    """Return whether two elements may share an address: a stride does not exceed the extent of the smaller ones."""
    cdef Index extent
    cdef int d, other
    for d in range(tensor.ndim):
        extent = 0
        for other in range(tensor.ndim):
            if other != d and abs_index(tensor.strides[other]) <= abs_index(tensor.strides[d]):
                extent += abs_index(tensor.strides[other]) * (tensor.sizes[other] - 1)
        if tensor.sizes[d] > 1 and abs_index(tensor.strides[d]) <= extent:
            return True
    return False

cdef inline bint have_same_address(Tensor a, Tensor b) noexcept:
    return get_data_address(a) == get_data_address(b) and (a.storage.data != NULL or a.storage is b.storage)

cdef inline bint is_full_overlap(Tensor a, Tensor b) noexcept:
    return a is b or (
        have_same_address(a, b) and a.dtype.itemsize == b.dtype.itemsize and a.ndim == b.ndim
        and have_same_sizes(a.ndim, a.sizes, b.sizes) and have_same_strides(a.ndim, a.sizes, a.strides, b.strides)
    )

cdef inline int check_writable(Tensor target) except -1:
    if target.storage.readonly:
        raise RuntimeError("the tensor is read-only, because it shares read-only memory; clone() it to write")
    return 0

cdef inline int check_no_internal_overlap(Tensor target) except -1:
    cdef int d
    if not target.contiguous:
        for d in range(target.ndim):
            if target.strides[d] == 0 and target.sizes[d] > 1:
                raise RuntimeError(
                    "more than one element of the written-to tensor refers to a single memory location; "
                    "clone() it first"
                )
    return 0
