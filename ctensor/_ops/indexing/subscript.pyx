"""`tensor[key]` and `tensor[key] = value`, their function forms, and the operators that compute index tensors.

Basic indices (integers, slices, None and Ellipsis) produce a view, to which the advanced indices are applied.
"""

from cpython.object cimport PyObject

from ctensor._core cimport Storage, Tensor, get_geometry
from ctensor._cpython cimport TypeSlots, steal_result
from ctensor._dtype cimport BOOL, INT64, INTEGRAL, DType, Scalar, get_dtype, read_scalar
from ctensor._ops.creation.sequences cimport convert_nested_sequence
from ctensor._ops.indexing.advanced cimport as_index, find_nonzero_indices, index_put_tensor, index_tensor
from ctensor._ops.indexing.coordinates cimport unravel_flat_indices
from ctensor._ops.shape.views cimport make_view, select_tensor, wrap_index
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.differentiable_copy cimport clone_to_dtype, ensure_dtype, fill_tensor
from ctensor._runtime.ndarray cimport is_ndarray
from ctensor._runtime.operator cimport get_call_modes
from ctensor._shape cimport (
    Geometry, Index, abs_index, append_dim, as_list, broadcast_with, count_elements, have_same_sizes, read_int_list,
    set_contiguous_strides,
)
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor._typing cimport Indices, Operand, Shape

from typing import Any

import numpy as np

from ctensor._layout import contiguous_format
from ctensor._runtime.pytorch_objects import check_no_pytorch_objects
from ctensor._runtime.registry import op, register_tensor_attribute

cdef extern from "Python.h":
    int PySlice_Unpack(object key, Index* start, Index* stop, Index* step) except -1
    Index PySlice_AdjustIndices(Index size, Index* start, Index* stop, Index step)
    Index PyNumber_AsSsize_t(object value, object error) except? -1
    long PyLong_AsLongAndOverflow(PyObject* integer, int* overflow)

    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop
        PyObject* step

    ctypedef struct AssignmentSlots "PyMappingMethods":
        int (*mp_ass_subscript)(object container, object key, PyObject* value) except -1

# The type of `apply_basic_key`, with the check for a NULL result left to the caller.
ctypedef PyObject* (*UncheckedIndexer)(Tensor, object) noexcept

cdef object numpy_bool = np.bool_
cdef tuple ARGUMENT_ERRORS = (IndexError, RuntimeError, TypeError, ValueError)
cdef Derivative SLICE = Derivative(
    "slice", "input arguments",
    input=lambda grad_accumulator, grad, arguments: grad_accumulator.as_strided(*arguments).add_(grad),
)


cdef inline bint is_basic(object item) noexcept:
    return type(item) is int or type(item) is slice or item is None or item is Ellipsis


cdef inline bint is_basic_key(tuple items) noexcept:
    for item in items:
        if not is_basic(item):
            return False
    return True


cdef inline bint is_scalar_index(object item) noexcept:
    return isinstance(item, Tensor) and (<Tensor>item).ndim == 0 and (<Tensor>item).dtype.category == INTEGRAL


cdef object normalize_index(object item):
    """Convert a non-basic item of a key to an integer or a tensor. A 0-d tensor on a GPU is not read yet."""
    if type(item) is bool or type(item) is numpy_bool:
        return convert_nested_sequence(item, None)
    if isinstance(item, (Tensor, list, tuple, range)) or is_ndarray(item):
        index = as_index(item)
        return index.item() if is_scalar_index(index) and not index.is_cuda else index
    if not isinstance(item, np.generic):
        check_no_pytorch_objects("__getitem__", (item,))  # `__index__` would drop a PyTorch tensor's dimensions
    if hasattr(item, "__index__"):
        return int(item.__index__())
    if hasattr(item, "__array__") and not isinstance(item, np.generic):
        return normalize_index(np.asarray(item))
    raise IndexError(
        "an index must be an integer, a slice, Ellipsis, None, or a tensor or sequence of integers or bools, but got "
        f"{type(item).__name__}"
    )


cdef tuple read_scalar_indices(Tensor input, tuple items, bint is_assignment):
    """Replace the 0-d GPU tensors of `items` by integers, unless they have the same effect as advanced indices.

    They have if no view is returned, and no slice separates the tensors, which would move the indexed dimensions.
    """
    cdef Index scalar_count = 0, tensor_count = 0
    cdef bint has_gap = False, is_separated = False, is_on_device = True
    for item in items:
        if isinstance(item, Tensor):
            is_separated |= has_gap
            tensor_count += 1
            if is_scalar_index(item):
                scalar_count += 1
                is_on_device &= (<Tensor>item).storage.backend is input.storage.backend
        elif tensor_count and type(item) is not int:
            has_gap = True
    if not scalar_count or (is_on_device and (is_assignment if scalar_count == tensor_count else not is_separated)):
        return items
    return tuple([item.item() if is_scalar_index(item) else item for item in items])


cdef tuple parse_key(Tensor input, object key, bint is_assignment):
    if type(key) is list and len(<list>key) < 32:  # PyTorch reads a short list of indices as a tuple
        for item in <list>key:
            if item is None or item is Ellipsis or isinstance(item, (slice, list, tuple, Tensor)) or is_ndarray(item):
                key = tuple(key)
                break
    cdef tuple items = <tuple>key if type(key) is tuple else tuple(key) if isinstance(key, tuple) else (key,)
    if is_basic_key(items):
        return items
    items = tuple([item if is_basic(item) else normalize_index(item) for item in items])
    return read_scalar_indices(input, items, is_assignment)


cdef inline int count_consumed_dims(object item) noexcept:
    if is_basic(item):
        return item is not None and item is not Ellipsis
    return (<Tensor>item).ndim if isinstance(item, Tensor) and (<Tensor>item).dtype.id == BOOL else 1


cdef inline bint read_bound(PyObject* bound, Index size, Index* index) noexcept:
    """Clamp an int64 `bound` into `index`, or leave `index` unchanged for None. Return False for other values."""
    cdef int overflow
    if type(<object>bound) is not int:
        return <object>bound is None
    index[0] = PyLong_AsLongAndOverflow(bound, &overflow)
    index[0] = max(index[0] + size, 0) if index[0] < 0 else min(index[0], size)
    return not overflow


cdef inline Index read_slice(object item, Index size, Index* start, Index* step) except -1:
    """Set `start` and `step` for a dimension of `size`, and return the length of the slice."""
    cdef PySliceObject* slice_object = <PySliceObject*>item
    cdef Index stop = size
    start[0], step[0] = 0, 1
    if (<object>slice_object.step is None and read_bound(slice_object.start, size, start)
            and read_bound(slice_object.stop, size, &stop)):
        return max(stop - start[0], 0)
    PySlice_Unpack(item, start, &stop, step)
    return PySlice_AdjustIndices(size, start, &stop, step[0])


cdef list apply_basic_indices(const Geometry* source, tuple items, Geometry* view):
    """Compute the geometry of the view. Return the advanced indices that remain to be applied, or None."""
    cdef list indices = None
    cdef Index start, step, length, ellipsis_dims = source.ndim, covered_dims = 0
    cdef int dim = 0, copied_dims
    cdef bint has_seen_ellipsis = False
    for item in items:
        ellipsis_dims -= count_consumed_dims(item)
    if ellipsis_dims < 0:
        raise IndexError(f"too many indices for a tensor with {source.ndim} dimensions")
    view.ndim, view.offset = 0, source.offset
    for item in items:
        copied_dims = 0
        if type(item) is int:
            start = PyNumber_AsSsize_t(item, IndexError)
            wrap_index(&start, dim, source.sizes[dim])
            view.offset += start * source.strides[dim]
            dim += 1
        elif type(item) is slice:
            length = read_slice(item, source.sizes[dim], &start, &step)
            view.offset += max(start, 0) * source.strides[dim]
            if length < 2:  # the step is unused, and must not overflow the stride
                step = min(abs_index(step), max(source.sizes[dim], 1))
            append_dim(view, length, source.strides[dim] * step)
            dim += 1
        elif item is None:
            append_dim(view, 1, source.sizes[dim] * source.strides[dim] if dim < source.ndim else 1)
        elif item is Ellipsis:
            copied_dims, has_seen_ellipsis = 0 if has_seen_ellipsis else ellipsis_dims, True
        else:
            indices = (indices or []) + [None] * (view.ndim - covered_dims) + [item]
            copied_dims = count_consumed_dims(item)
            covered_dims = view.ndim + copied_dims
        for _ in range(copied_dims):
            append_dim(view, source.sizes[dim], source.strides[dim])
            dim += 1
    for dim in range(dim, source.ndim):
        append_dim(view, source.sizes[dim], source.strides[dim])
    view.offset = max(view.offset, 0)  # an empty slice may start beyond the end of a reversed tensor
    return indices


cdef inline bint is_identity_view(tuple items) except -1:
    for item in items:
        if not (isinstance(item, Tensor) or item is Ellipsis or (type(item) is slice and item == slice(None))):
            return False
    return True


cdef inline Tensor make_sliced_view(Tensor input, tuple items, const Geometry* geometry):
    view = make_view(input, geometry)
    return set_slice_history(view, input, items) if should_record_grad(input) else view


cdef Tensor set_slice_history(Tensor view, Tensor input, tuple items):
    cdef Geometry contiguous_geometry, grad_geometry
    get_geometry(input, &contiguous_geometry)  # the gradient accumulates in a contiguous tensor
    set_contiguous_strides(&contiguous_geometry)
    contiguous_geometry.offset = 0
    apply_basic_indices(&contiguous_geometry, items, &grad_geometry)
    arguments = (as_list(grad_geometry.ndim, grad_geometry.sizes), as_list(grad_geometry.ndim, grad_geometry.strides),
                 grad_geometry.offset)
    return set_history(create_grad_node(SLICE, (input, arguments)), view)


cdef Tensor apply_key(Tensor input, object key, list advanced_indices):
    """Return the view for the basic indices of `key`.

    The advanced indices are appended to `advanced_indices`, or applied to the view if that is None.
    """
    if is_basic(key):
        return apply_basic_key(input, key)
    if type(key) is Tensor and (<Tensor>key).ndim:
        if advanced_indices is None:
            return index_tensor(input, (as_index(key),))
        advanced_indices.append(as_index(key))
        return input
    return apply_items(input, parse_key(input, key, advanced_indices is not None), advanced_indices)


cdef inline Tensor apply_items(Tensor input, tuple items, list advanced_indices):
    """Implement `apply_key` for the result of `parse_key`."""
    cdef Geometry source, geometry
    cdef Storage storage = input.storage
    cdef DType dtype = input.dtype
    get_geometry(input, &source)
    indices = apply_basic_indices(&source, items, &geometry)
    if input.storage is not storage or input.dtype is not dtype:  # a slice's __index__ can run any code
        raise RuntimeError("the tensor's storage or dtype was replaced while it was being indexed")
    if indices is None:
        return make_sliced_view(input, items, &geometry)
    view = input if is_identity_view(items) else make_sliced_view(input, items, &geometry)
    if advanced_indices is None:
        return index_tensor(view, tuple(indices))
    advanced_indices.extend(indices)
    return view


@op("__getitem__", function=False)
def get_item(input: Tensor, key: Any) -> Tensor:
    return apply_key(input, key, None)


cdef inline bint can_bypass_operator(object key) noexcept:
    """Return whether `key` has only basic indices, and no mode intercepts calls."""
    return (is_basic_key(<tuple>key) if type(key) is tuple else is_basic(key)) and not get_call_modes()


cdef inline bint is_argument_error(object error) except -1:
    """Return whether a retry would raise `error` again, unlike a failure of the device or of earlier GPU work."""
    return type(error) in ARGUMENT_ERRORS and not hasattr(error, "is_deferred")


cdef inline object apply_basic_key(Tensor input, object key):
    if type(key) is int:
        return select_tensor(input, 0, PyNumber_AsSsize_t(key, IndexError))
    return apply_items(input, <tuple>key if type(key) is tuple else (key,), None)


cdef object subscript_slot(object input, object key):
    """Implement mp_subscript for exact Tensors. An invalid key is retried through the operator, to raise its error."""
    if not can_bypass_operator(key):
        return input.__getitem__(key)
    # A `try` statement would save the exception state on every call, so only a call that has failed enters one.
    cdef PyObject* view = (<UncheckedIndexer>apply_basic_key)(<Tensor>input, key)
    return steal_result(view) if view != NULL else retry_subscript(input, key)


cdef object retry_subscript(object input, object key):
    try:
        steal_result(NULL)
    except ARGUMENT_ERRORS as error:
        if not is_argument_error(error):
            raise
    return input.__getitem__(key)


@op("__setitem__", function=False)
def set_item(input: Tensor, key: Any, value: Any) -> None:
    cdef Scalar scalar
    cdef list indices = []
    view = apply_key(input, key, indices)
    if not (isinstance(value, Tensor) or is_ndarray(value) or read_scalar(value, &scalar)):
        check_no_pytorch_objects("__setitem__", (value,))
        value = convert_nested_sequence(value, input.dtype)
    if indices:
        index_put_tensor(view, tuple(indices), value, False)
    else:
        fill_tensor(view, value)


cdef int assign_subscript_slot(object input, object key, PyObject* value_or_null) except -1:
    """Implement mp_ass_subscript for exact Tensors, as `subscript_slot` does mp_subscript."""
    if value_or_null == NULL:
        input.__delitem__(key)
        return 0
    value = <object>value_or_null
    if (type(value) is Tensor or type(value) is float or type(value) is int) and can_bypass_operator(key):
        try:
            return fill_tensor(apply_key(<Tensor>input, key, None), value)
        except ARGUMENT_ERRORS as error:
            if not is_argument_error(error):
                raise
    input.__setitem__(key, value)
    return 0


@op()
def index_put_(input: Tensor, indices: Indices, values: Operand, accumulate: bool = False) -> Tensor:
    """Assign `input[indices] = values`. With `accumulate`, add instead, once for each occurrence of an index."""
    if not isinstance(indices, (tuple, list)):
        raise TypeError(f"indices must be a tuple of tensors, but got {type(indices).__name__}")
    index_tensors = tuple([None if index is None else as_index(index) for index in indices])
    index_put_tensor(input, index_tensors, values, accumulate)
    return input


@op(autocast={"cuda": "promote"})
def index_put(input: Tensor, indices: Indices, values: Operand, accumulate: bool = False) -> Tensor:
    """Return a copy of `input` with `index_put_` applied."""
    return index_put_(clone_to_dtype(input, input.dtype), indices, values, accumulate)


@op(out=True)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """Return a vector of the elements of `input` where `mask` is true, after broadcasting both."""
    cdef Geometry geometry
    if mask.dtype.id != BOOL:
        raise RuntimeError(f"mask must be a bool tensor, but got {mask.dtype}")
    if mask.ndim == input.ndim and have_same_sizes(mask.ndim, mask.sizes, input.sizes):
        source = input if input.contiguous else clone_to_dtype(input, input.dtype, contiguous_format)
        return index_tensor(source, (mask,))
    geometry.ndim = 0
    broadcast_with(&geometry, input.ndim, input.sizes)
    broadcast_with(&geometry, mask.ndim, mask.sizes)
    shape = as_list(geometry.ndim, geometry.sizes)
    return index_tensor(input.expand(shape), (mask.expand(shape),))


@op(method=False)
def unravel_index(indices: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """Convert flat `indices` into a tensor of `shape` to one coordinate tensor per dimension."""
    cdef Geometry geometry
    if indices.dtype.category != INTEGRAL:
        raise TypeError(f"indices must have an integer dtype, but got {indices.dtype}")
    geometry.ndim = read_int_list(shape, geometry.sizes)
    cdef Index numel = count_elements(geometry.ndim, geometry.sizes)
    flat_indices = ensure_dtype(indices, get_dtype(INT64)) % numel  # as in PyTorch, indices wrap
    rows = unravel_flat_indices(flat_indices, geometry.ndim, geometry.sizes, 0)
    return tuple([row.view(indices.shape) for row in rows])


@op(out=True)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """Return the indices of the nonzero elements: one row each, or with `as_tuple` one vector per dimension."""
    if input.storage.backend.device_type == DEVICE_CUDA and input.ndim:
        return input._find_coordinates(True).unbind() if as_tuple else input._find_coordinates(False)
    cdef Tensor flat_indices = find_nonzero_indices(input)
    if as_tuple and input.ndim < 2:
        return (flat_indices,)
    indices = unravel_flat_indices(flat_indices, input.ndim, input.sizes, not as_tuple)
    return indices.unbind() if as_tuple else indices


@op()
def argwhere(input: Tensor) -> Tensor:
    """Return the indices of the nonzero elements, one element per row."""
    return input.nonzero()


@register_tensor_attribute("__delitem__")
def delete_item(input: Tensor, key: Any) -> None:
    raise TypeError("a tensor's items cannot be deleted")


(<TypeSlots*>Tensor).tp_as_mapping.mp_subscript = subscript_slot
(<AssignmentSlots*>(<TypeSlots*>Tensor).tp_as_mapping).mp_ass_subscript = assign_subscript_slot
