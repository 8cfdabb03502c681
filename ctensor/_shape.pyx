"""Arithmetic on sizes, strides and dimensions. Every product of user-supplied values is checked for overflow."""

import math
from typing import Any

cimport cython
from cpython.long cimport PyLong_FromSsize_t
from cpython.object cimport PyObject, PyTypeObject

from ctensor._cpython cimport TypeSlots

from ctensor import _namespace
from ctensor._layout import channels_last, channels_last_3d, contiguous_format

cdef extern from "Python.h":
    """
    // From Python 3.14 a tuple caches its hash, and the zero that PyType_GenericAlloc leaves there is a valid one.
    #if PY_VERSION_HEX >= 0x030E0000
    #define reset_tuple_hash(items) (((PyTupleObject*)(items))->ob_hash = -1)
    #else
    #define reset_tuple_hash(items) ((void)0)
    #endif
    """
    void reset_tuple_hash(object items)
    object PyType_GenericAlloc(PyTypeObject* cls, Py_ssize_t count)
    void PyTuple_SET_ITEM(object items, Py_ssize_t index, PyObject* item)
    void Py_INCREF(object item)
    TypeSlots tuple_type "PyTuple_Type"


class Size(tuple):
    """Hold the sizes of a tensor's dimensions, as a tuple."""

    __slots__ = ()
    __module__ = "ctensor"

    def __new__(cls, sizes=()):
        return tuple.__new__(cls, [<Index>size for size in sizes])

    def numel(self) -> int:
        """Return the product of the sizes."""
        return math.prod(self)

    def __getitem__(self, key):
        item = tuple_type.tp_as_mapping.mp_subscript(self, key)
        return Size(item) if type(key) is slice else item

    def __add__(self, other):
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other):
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, repeat_count):
        return Size(tuple.__mul__(self, repeat_count))

    __rmul__ = __mul__

    def __repr__(self):
        return f"{_namespace.name}.Size({list(self)})"


cdef object size_class = Size


cdef int check_ndim(Index ndim) except -1:
    if ndim > MAX_DIMS:
        raise RuntimeError(f"a tensor must have at most {<int>MAX_DIMS} dimensions, but got {ndim}")
    return 0


@cython.boundscheck(False)
@cython.wraparound(False)
cdef int read_int_list(object values, Index* out) except -1:
    """Read an integer, a sequence of them, or *args that hold one sequence. Return the count."""
    cdef Index i
    if type(values) is tuple and len(<tuple>values) == 1 and type((<tuple>values)[0]) is not int:
        values = (<tuple>values)[0]
    if not isinstance(values, tuple):
        if not isinstance(values, (list, range)) and getattr(values, "ndim", 0) != 1:
            out[0] = values
            return 1
        check_ndim(len(values))
        values = tuple(values)
    check_ndim(len(<tuple>values))
    for i in range(len(<tuple>values)):
        out[i] = (<tuple>values)[i]
    return len(<tuple>values)


cdef object make_int_tuple(object cls, int ndim, const Index* values):
    items = PyType_GenericAlloc(<PyTypeObject*>cls, ndim)
    cdef int d
    reset_tuple_hash(items)
    for d in range(ndim):
        item = PyLong_FromSsize_t(values[d])
        Py_INCREF(item)
        PyTuple_SET_ITEM(items, d, <PyObject*>item)
    return items


cdef tuple as_tuple(int ndim, const Index* values):
    return make_int_tuple(tuple, ndim, values) if ndim else ()


cdef object as_size(int ndim, const Index* sizes):
    return make_int_tuple(size_class, ndim, sizes)


cdef list as_list(int ndim, const Index* values):
    return list(as_tuple(ndim, values))


cdef int wrap_dim(Index dim, int ndim) except -1:
    """Return `dim` as a non-negative index. For `ndim` 0, both 0 and -1 are valid."""
    ndim = max(ndim, 1)
    if not -ndim <= dim < ndim:
        raise IndexError(f"dimension out of range (expected to be in [{-ndim}, {ndim - 1}], but got {dim})")
    return dim + ndim if dim < 0 else dim


cdef DimMask read_dims(object dims, int ndim) except? 0:
    cdef Index parsed_dims[MAX_DIMS]
    cdef DimMask dim_mask = 0
    cdef int i, dim
    if type(dims) is int:
        return make_dim_mask(wrap_dim(dims, ndim)) & make_full_dim_mask(ndim)
    for i in range(read_int_list(dims, parsed_dims)):
        dim = wrap_dim(parsed_dims[i], ndim)
        if dim_mask_contains(dim_mask, dim):
            raise RuntimeError(f"dim must not repeat a dimension, but got {dims}, where {dim} appears more than once")
        dim_mask |= make_dim_mask(dim)
    return dim_mask & make_full_dim_mask(ndim)


cdef Index count_elements(int ndim, const Index* sizes) except -1:
    """Return the product of `sizes`. If this succeeds, dense strides for them cannot overflow."""
    cdef Index numel = 1
    cdef bint is_empty = False
    cdef int d
    for d in range(ndim):
        if sizes[d] < 0:
            raise RuntimeError(f"size must not have a negative dimension, but got {as_list(ndim, sizes)}")
        if sizes[d] == 0:
            is_empty = True
        elif multiply_with_overflow(numel, sizes[d], &numel):
            raise RuntimeError(
                f"size must have an element count that does not overflow int64, but got {as_list(ndim, sizes)}"
            )
    return 0 if is_empty else numel


cdef int infer_size(Geometry* geometry, Index numel) except -1:
    """Fill in a size of -1, and check that the sizes hold `numel` elements."""
    cdef int d, inferred_dim = -1
    cdef Index known_numel = 1
    cdef bint is_valid = True
    for d in range(geometry.ndim):
        if geometry.sizes[d] == -1 and inferred_dim < 0:
            inferred_dim = d
        elif geometry.sizes[d] < 0 or multiply_with_overflow(known_numel, geometry.sizes[d], &known_numel):
            is_valid = False
    if not is_valid or (known_numel != numel if inferred_dim < 0 else known_numel == 0 or numel % known_numel):
        raise RuntimeError(f"shape {as_list(geometry.ndim, geometry.sizes)} is invalid for input of size {numel}")
    if inferred_dim >= 0:
        geometry.sizes[inferred_dim] = numel // known_numel
    return 0


cdef void set_dense_strides(Geometry* geometry, const int* order) noexcept:
    """Choose strides without gaps. `order` lists the dimensions, innermost first."""
    cdef Index stride = 1
    cdef int d
    for d in range(geometry.ndim):
        geometry.strides[order[d]] = stride
        stride *= max(geometry.sizes[order[d]], 1)


cdef int set_memory_format_strides(Geometry* geometry, object memory_format) except -1:
    cdef int order[5]
    cdef int d, expected_ndim = 4 if memory_format is channels_last else 5
    if memory_format is None or memory_format is contiguous_format:
        set_contiguous_strides(geometry)
        return 0
    if memory_format is not channels_last and memory_format is not channels_last_3d:
        raise TypeError(
            f"memory_format must be contiguous_format, channels_last or channels_last_3d, but got {memory_format!r}"
        )
    if geometry.ndim != expected_ndim:
        raise RuntimeError(
            f"input must have {expected_ndim} dimensions for {memory_format}, but got {geometry.ndim}"
        )
    order[0], order[expected_ndim - 1] = 1, 0
    for d in range(1, expected_ndim - 1):
        order[d] = expected_ndim - d
    set_dense_strides(geometry, order)
    return 0


cdef void sort_dims_by_stride(int ndim, const Index** strides, int count, int* order) noexcept:
    """Sort the dimensions in `order` by increasing stride.

    The first of the `count` stride arrays that distinguishes two dimensions determines their order. A stride of 0
    is ignored, so broadcast dimensions keep their order.
    """
    cdef int i, j, k, inserted_index
    cdef Index earlier_stride, later_stride, comparison
    for i in range(1, ndim):
        inserted_index = i
        for j in reversed(range(i)):
            comparison = 0
            for k in range(count):
                earlier_stride = abs_index(strides[k][order[j]])
                later_stride = abs_index(strides[k][order[inserted_index]])
                if earlier_stride and later_stride and earlier_stride != later_stride:
                    comparison = earlier_stride - later_stride
                    break
            if comparison < 0:
                break
            if comparison > 0:
                order[j], order[inserted_index] = order[inserted_index], order[j]
                inserted_index = j


cdef void set_strides_like(Geometry* geometry, const Index** strides, int count) noexcept:
    """Choose dense strides that order the dimensions as the given sets of strides do."""
    cdef int order[MAX_DIMS]
    cdef int d
    for d in range(geometry.ndim):
        order[d] = geometry.ndim - 1 - d
    sort_dims_by_stride(geometry.ndim, strides, count, order)
    set_dense_strides(geometry, order)


cdef bint have_same_strides(int ndim, const Index* sizes, const Index* a, const Index* b) noexcept:
    """Compare strides, ignoring dimensions whose size is at most 1."""
    cdef int d
    for d in range(ndim):
        if sizes[d] > 1 and a[d] != b[d]:
            return False
    return True


cdef bint is_dense(const Geometry* geometry) noexcept:
    """Return whether the elements have no gaps or overlap: each stride is the product of the inner sizes."""
    cdef const Index* strides = &geometry.strides[0]
    cdef Index inner_numel
    cdef int d, other_dim
    for d in range(geometry.ndim):
        inner_numel = 1
        for other_dim in range(geometry.ndim):
            if strides[other_dim] < strides[d] or (strides[other_dim] == strides[d] and other_dim > d):
                inner_numel *= max(geometry.sizes[other_dim], 1)
        if geometry.sizes[d] > 1 and strides[d] != inner_numel:
            return False
    return True


cdef int find_extent(const Geometry* geometry, Index* low, Index* high) except -1:
    """Compute the lowest storage offset of any element, and one past the highest."""
    cdef Index extent
    cdef Index* bound
    cdef int d
    low[0] = high[0] = geometry.offset
    if count_elements(geometry.ndim, geometry.sizes) == 0:
        return 0
    cdef bint has_overflow = add_with_overflow(high[0], 1, high)
    for d in range(geometry.ndim):
        bound = low if geometry.strides[d] < 0 else high
        has_overflow |= multiply_with_overflow(geometry.sizes[d] - 1, geometry.strides[d], &extent)
        has_overflow |= add_with_overflow(bound[0], extent, bound)
    if has_overflow:
        raise RuntimeError(
            "size, stride and storage_offset must give offsets that do not overflow int64, but got "
            f"{as_list(geometry.ndim, geometry.sizes)}, {as_list(geometry.ndim, geometry.strides)} "
            f"and {geometry.offset}"
        )
    return 0


cdef int broadcast_with(Geometry* geometry, int ndim, const Index* sizes) except -1:
    """Broadcast the sizes of `geometry` with `sizes`, and store the result in `geometry`."""
    cdef int d, aligned_dim, added_dim_count = max(ndim - geometry.ndim, 0)
    for d in range(added_dim_count, ndim):
        aligned_dim = geometry.ndim - ndim + d
        if geometry.sizes[aligned_dim] != sizes[d] and geometry.sizes[aligned_dim] != 1 and sizes[d] != 1:
            raise RuntimeError(
                f"shapes must be broadcastable, but got {as_list(geometry.ndim, geometry.sizes)} and "
                f"{as_list(ndim, sizes)}: the size of tensor a ({geometry.sizes[aligned_dim]}) must match the size of "
                f"tensor b ({sizes[d]}) at non-singleton dimension {aligned_dim + added_dim_count}"
            )
    if added_dim_count:
        geometry.ndim = ndim
        for d in reversed(range(ndim)):
            geometry.sizes[d] = geometry.sizes[d - added_dim_count] if d >= added_dim_count else 1
    for d in range(ndim):
        if sizes[d] != 1:
            geometry.sizes[geometry.ndim - ndim + d] = sizes[d]
    return 0


cdef bint compute_view_strides(Geometry* target, int ndim, const Index* sizes, const Index* strides) noexcept:
    """Find strides with which `target`'s sizes list the same elements in the same order, if any do.

    Both shapes hold the same number of elements, and it is not zero.
    """
    # `remaining_numel` is the number of unassigned elements in the current group of mergeable source dimensions.
    cdef Index remaining_numel = 1, stride = 1
    cdef int d, source_dim = ndim - 1
    for d in reversed(range(target.ndim)):
        while remaining_numel % target.sizes[d]:
            if source_dim < 0:
                return False
            if sizes[source_dim] != 1:
                if remaining_numel == 1:
                    stride = strides[source_dim]
                elif strides[source_dim] != stride * remaining_numel:
                    return False
                remaining_numel *= sizes[source_dim]
            source_dim -= 1
        target.strides[d] = stride
        stride *= target.sizes[d]
        remaining_numel //= target.sizes[d]
    return True


cdef int read_size_and_stride(Geometry* geometry, object size, object stride) except -1:
    geometry.ndim = read_int_list(size, geometry.sizes)
    if read_int_list(stride, geometry.strides) != geometry.ndim:
        raise RuntimeError(f"size and stride must have the same length, but got {size} and {stride}")
    return 0


cdef object get_varargs_or_keyword(tuple positional, object keyword, str name):
    """Return an argument that is passed either as *args or as the keyword `name`."""
    if (len(positional) > 0) == (keyword is not None):
        raise TypeError(f"'{name}' must be passed exactly once, by position or by keyword")
    return positional or keyword


# For operators that are composed in Python

def parse_int_list(values: Any) -> tuple[int, ...]:
    """Convert an integer, a sequence of integers, or *args that hold either, to a tuple."""
    cdef Index parsed_values[MAX_DIMS]
    return as_tuple(read_int_list(values, parsed_values), parsed_values)


def normalize_dim(dim: Index, ndim: Index) -> int:
    """Return `dim` as a non-negative index. For `ndim` 0, both 0 and -1 are valid."""
    return wrap_dim(dim, ndim)


def normalize_dims(dims: Any, ndim: Index) -> tuple[int, ...]:
    """Return `dims`, which must be distinct, as sorted non-negative indices."""
    cdef DimMask dim_mask = read_dims(dims, ndim)
    return tuple([d for d in range(ndim) if dim_mask_contains(dim_mask, d)])


def broadcast_sizes(shapes: Any) -> Size:
    cdef Geometry result, operand
    result.ndim = 0
    for shape in shapes:
        operand.ndim = read_int_list(shape, operand.sizes)
        count_elements(operand.ndim, operand.sizes)
        broadcast_with(&result, operand.ndim, operand.sizes)
    return as_size(result.ndim, result.sizes)
