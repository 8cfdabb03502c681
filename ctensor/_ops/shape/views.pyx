"""View operators, which give the same storage a different geometry."""

from cpython.object cimport PyObject_TypeCheck, PyTypeObject

from ctensor._core cimport check_bounds, get_geometry, make_alias, new_tensor
from ctensor._dtype cimport DType
from ctensor._ops.shape.dtype_views cimport view_as_dtype
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, mark_view, set_history, should_record_grad
from ctensor._runtime.differentiable_copy cimport clone_to_dtype
from ctensor._runtime.ndarray cimport convert_numpy_dtype
from ctensor._shape cimport (
    MAX_DIMS, DimMask, append_dim, as_list, as_tuple, compute_view_strides, count_elements, dim_mask_contains,
    get_varargs_or_keyword, infer_size, make_dim_mask, make_full_dim_mask, read_dims, read_int_list,
    read_size_and_stride, set_contiguous_strides, wrap_dim,
)
from ctensor._typing cimport Dims, Integer, Shape

from typing import Any

import numpy as np

from ctensor._layout import contiguous_format
from ctensor._runtime import view_gradients
from ctensor._runtime.registry import op, register_tensor_attribute

cdef object numpy_dtype = np.dtype


cdef Tensor make_view(Tensor input, const Geometry* geometry):
    return mark_view(new_tensor(input.storage, input.dtype, geometry), input)


cdef inline void append_input_dim(Geometry* geometry, Tensor input, int dim) noexcept:
    geometry.sizes[geometry.ndim], geometry.strides[geometry.ndim] = input.sizes[dim], input.strides[dim]
    geometry.ndim += 1


cdef inline void init_geometry(Geometry* geometry, Tensor input) noexcept:
    geometry.ndim, geometry.offset = 0, input.offset


cdef int check_has_dims(Tensor input) except -1:
    if input.ndim == 0:
        raise RuntimeError("input must have at least 1 dimension, but got a 0-d tensor")
    return 0


# Reordering dimensions

cdef Derivative PERMUTE = Derivative(
    "permute", "input order", input=lambda grad, order: grad.permute(sorted(range(len(order)), key=order.__getitem__))
)
cdef Derivative TRANSPOSE = Derivative(
    "transpose", "input dim0 dim1", input=lambda grad, dim0, dim1: grad.transpose(dim0, dim1)
)


cdef Tensor permute_tensor(Tensor input, int ndim, const Index* order):
    cdef Geometry geometry
    cdef int d
    if ndim != input.ndim:
        raise RuntimeError(f"dims must list all {input.ndim} dimensions, but got {as_list(ndim, order)}")
    init_geometry(&geometry, input)
    for d in range(input.ndim):
        append_input_dim(&geometry, input, wrap_dim(order[d], ndim))
    view = make_view(input, &geometry)
    if should_record_grad(input):
        return set_history(create_grad_node(PERMUTE, (input, as_tuple(input.ndim, order))), view)
    return view


cdef Tensor transpose_tensor(Tensor input, int dim0, int dim1):
    cdef Geometry geometry
    get_geometry(input, &geometry)
    if dim0 != dim1:
        geometry.sizes[dim0], geometry.sizes[dim1] = input.sizes[dim1], input.sizes[dim0]
        geometry.strides[dim0], geometry.strides[dim1] = input.strides[dim1], input.strides[dim0]
    view = make_view(input, &geometry)
    return set_history(create_grad_node(TRANSPOSE, (input, dim0, dim1)), view) if should_record_grad(input) else view


cdef int read_distinct_dims(object dims, int ndim, Index* order) except -1:
    cdef int d, dim_count = read_int_list(dims, order)
    cdef DimMask seen_mask = 0
    for d in range(dim_count):
        order[d] = wrap_dim(order[d], ndim)
        if dim_mask_contains(seen_mask, order[d]):
            raise RuntimeError(f"dims must be distinct, but got dimension {order[d]} repeated")
        seen_mask |= make_dim_mask(order[d])
    return dim_count


@op()
def permute(input: Tensor, *order: Dims, dims: Dims | None = None) -> Tensor:
    """Return a view whose dimension `i` is dimension `dims[i]` of `input`.

    Example:
        >>> ctensor.zeros(2, 3, 4).permute(2, 0, 1).shape
        ctensor.Size([4, 2, 3])
    """
    cdef Index permutation[MAX_DIMS]
    cdef int dim_count = read_distinct_dims(get_varargs_or_keyword(order, dims, "dims"), input.ndim, permutation)
    return permute_tensor(input, dim_count, permutation)


@op(aliases=("swapdims", "swapaxes"))
def transpose(input: Tensor, dim0: Index, dim1: Index) -> Tensor:
    """Return a view with dimensions `dim0` and `dim1` swapped.

    Example:
        >>> ctensor.zeros(2, 3, 4).transpose(0, 2).shape
        ctensor.Size([4, 3, 2])
    """
    return transpose_tensor(input, wrap_dim(dim0, input.ndim), wrap_dim(dim1, input.ndim))


@op()
def t(input: Tensor) -> Tensor:
    """Return a transposed view of a matrix. A 0-d or 1-d tensor keeps its shape."""
    if input.ndim > 2:
        raise RuntimeError(f"input must have at most 2 dimensions, but got {input.ndim}")
    return transpose_tensor(input, 0, max(input.ndim - 1, 0))


@register_tensor_attribute()
@property
@op(function=False, method=False)
def T(input: Tensor) -> Tensor:
    """Return a view with the order of all dimensions reversed."""
    return transpose_tensor(input, 0, 1) if input.ndim == 2 else permute(input, range(input.ndim)[::-1])


@register_tensor_attribute()
@property
@op(function=False, method=False)
def mT(input: Tensor) -> Tensor:
    """Return a view with the last two dimensions swapped."""
    if input.ndim == 1:
        raise RuntimeError("input must be a matrix or a batch of matrices, but got a vector")
    return transpose_tensor(input, max(input.ndim - 2, 0), max(input.ndim - 1, 0))


@op(aliases=("moveaxis",))
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """Return a view with the dimensions `source` moved to `destination`. The others keep their order."""
    cdef Index source_dims[MAX_DIMS]
    cdef Index destination_dims[MAX_DIMS]
    cdef Index order[MAX_DIMS]
    cdef DimMask source_mask = 0, destination_mask = 0
    cdef int i, d = 0, ndim = input.ndim, dim_count = read_distinct_dims(source, ndim, source_dims)
    if read_distinct_dims(destination, ndim, destination_dims) != dim_count:
        raise RuntimeError(f"source and destination must have the same length, but got {source} and {destination}")
    for i in range(dim_count):
        order[destination_dims[i]] = source_dims[i]
        source_mask |= make_dim_mask(source_dims[i])
        destination_mask |= make_dim_mask(destination_dims[i])
    for i in range(ndim):
        if not dim_mask_contains(destination_mask, i):
            while dim_mask_contains(source_mask, d):
                d += 1
            order[i], d = d, d + 1
    return permute_tensor(input, ndim, order)


# Reshaping

cdef Derivative RESHAPE = Derivative("view", "input", input=lambda grad, input_shape: grad.reshape(input_shape))
cdef Derivative ALIAS = Derivative("alias", "input", input=lambda grad: grad)
cdef Derivative EXPAND = Derivative("expand", "input", input=lambda grad: grad)  # the engine sums what was broadcast


cdef inline Tensor make_reshaped_view(Tensor input, const Geometry* geometry):
    view = make_view(input, geometry)
    return set_history(create_grad_node(RESHAPE, (input,)), view) if should_record_grad(input) else view


cdef Tensor reshape_tensor(Tensor input, Geometry* geometry, bint may_copy):
    infer_size(geometry, input.numel)
    if input.numel == 0:
        count_elements(geometry.ndim, geometry.sizes)
    if input.contiguous:
        set_contiguous_strides(geometry)
    elif not compute_view_strides(geometry, input.ndim, input.sizes, input.strides):
        if not may_copy:
            raise RuntimeError(
                f"size must be compatible with the input's shape {as_list(input.ndim, input.sizes)} and strides "
                f"{as_list(input.ndim, input.strides)}, but got {as_list(geometry.ndim, geometry.sizes)}; use reshape()"
            )
        input = clone_to_dtype(input, input.dtype, contiguous_format)
        set_contiguous_strides(geometry)
    geometry.offset = input.offset
    return make_reshaped_view(input, geometry)


cdef inline bint is_dtype(object value) noexcept:
    return type(value) is DType or isinstance(value, type) or PyObject_TypeCheck(value, <PyTypeObject*>numpy_dtype)


@op(function=False)
def view(input: Tensor, *sizes: Shape | DType, size: Shape | None = None, dtype: DType | None = None) -> Tensor:
    """Return a view with a new shape, in which one size may be -1 to infer it.

    Given a dtype instead, reinterpret the same bytes as that dtype. Raise RuntimeError if the strides do not allow a
    view; `reshape` copies in that case.

    Example:
        >>> ctensor.arange(6).view(2, -1).tolist()
        [[0, 1, 2], [3, 4, 5]]
    """
    cdef Geometry geometry
    if dtype is not None or (len(sizes) == 1 and type(sizes[0]) is not int and is_dtype(sizes[0])):
        if size is not None:
            raise TypeError("only one of size and dtype must be given, but got both")
        return view_as_dtype(input, convert_numpy_dtype(get_varargs_or_keyword(sizes, dtype and (dtype,), "dtype")[0]))
    geometry.ndim = read_int_list(get_varargs_or_keyword(sizes, size, "size"), geometry.sizes)
    return reshape_tensor(input, &geometry, False)


@op()
def reshape(input: Tensor, *sizes: Shape, shape: Shape | None = None) -> Tensor:
    """Return the elements in a new shape, as a view if possible and otherwise as a copy.

    One size may be -1 to infer it.

    Example:
        >>> ctensor.arange(6).reshape(3, 2).tolist()
        [[0, 1], [2, 3], [4, 5]]
    """
    cdef Geometry geometry
    geometry.ndim = read_int_list(get_varargs_or_keyword(sizes, shape, "shape"), geometry.sizes)
    return reshape_tensor(input, &geometry, True)


@op(function=False)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """Return a view with the shape of `other`."""
    return view(input, other.shape)


@op(function=False)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """Reshape the tensor to the shape of `other`."""
    return reshape(input, other.shape)


@op()
def flatten(input: Tensor, start_dim: Index = 0, end_dim: Index = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, inclusive, into one.

    Example:
        >>> ctensor.zeros(2, 3, 4).flatten(1).shape
        ctensor.Size([2, 12])
    """
    cdef Geometry geometry
    cdef int d, first_dim = wrap_dim(start_dim, input.ndim), last_dim = wrap_dim(end_dim, input.ndim)
    if first_dim > last_dim:
        raise RuntimeError(f"start_dim must not come after end_dim={end_dim}, but got {start_dim}")
    if first_dim == last_dim and input.ndim:
        return input
    geometry.ndim, geometry.sizes[0] = max(input.ndim - (last_dim - first_dim), 1), 1
    for d in range(input.ndim):
        if first_dim < d <= last_dim:
            geometry.sizes[first_dim] *= input.sizes[d]
        else:
            geometry.sizes[d if d <= first_dim else d - (last_dim - first_dim)] = input.sizes[d]
    return reshape_tensor(input, &geometry, True)


@op()
def ravel(input: Tensor) -> Tensor:
    """Return the elements as a contiguous vector."""
    return reshape(input if input.contiguous else clone_to_dtype(input, input.dtype, contiguous_format), -1)


@op()
def unflatten(input: Tensor, dim: Index, sizes: Shape) -> Tensor:
    """Return a view with dimension `dim` split into `sizes`, one of which may be -1 to infer it."""
    cdef Geometry new_dims
    check_has_dims(input)
    dim = wrap_dim(dim, input.ndim)
    new_dims.ndim = read_int_list(sizes, new_dims.sizes)
    if new_dims.ndim == 0:
        raise RuntimeError("sizes must not be empty")
    infer_size(&new_dims, input.sizes[dim])
    shape = as_tuple(input.ndim, input.sizes)
    return view(input, shape[:dim] + as_tuple(new_dims.ndim, new_dims.sizes) + shape[dim + 1:])


@op()
def squeeze(input: Tensor, *dims: Dims, dim: Dims | None = None) -> Tensor:
    """Return a view without the dimensions of size 1: all of them, or those listed in `dim`.

    Example:
        >>> ctensor.zeros(1, 3, 1).squeeze(0).shape
        ctensor.Size([3, 1])
    """
    cdef Geometry geometry
    cdef DimMask dim_mask = make_full_dim_mask(input.ndim)
    cdef int d
    if dims or dim is not None:
        dim_mask = read_dims(get_varargs_or_keyword(dims, dim, "dim"), input.ndim)
    init_geometry(&geometry, input)
    for d in range(input.ndim):
        if input.sizes[d] != 1 or not dim_mask_contains(dim_mask, d):
            append_input_dim(&geometry, input, d)
    return make_reshaped_view(input, &geometry)


@op()
def unsqueeze(input: Tensor, dim: Index) -> Tensor:
    """Return a view with a dimension of size 1 inserted at `dim`.

    Example:
        >>> ctensor.zeros(3).unsqueeze(0).shape
        ctensor.Size([1, 3])
    """
    cdef Geometry geometry
    cdef int d, new_dim = wrap_dim(dim, input.ndim + 1)
    init_geometry(&geometry, input)
    for d in range(input.ndim + 1):
        if d == new_dim:
            append_dim(&geometry, 1, input.sizes[d] * input.strides[d] if d < input.ndim else 1)
        if d < input.ndim:
            append_dim(&geometry, input.sizes[d], input.strides[d])
    return make_reshaped_view(input, &geometry)


cdef Tensor expand_tensor(Tensor input, Geometry* geometry):
    cdef int d, input_dim
    cdef bint is_expandable = geometry.ndim >= input.ndim
    for d in range(geometry.ndim if is_expandable else 0):
        input_dim = d - geometry.ndim + input.ndim
        geometry.strides[d] = 0
        if input_dim >= 0 and geometry.sizes[d] in (-1, input.sizes[input_dim]):
            geometry.sizes[d], geometry.strides[d] = input.sizes[input_dim], input.strides[input_dim]
        elif input_dim >= 0 and input.sizes[input_dim] != 1:
            is_expandable = False
    if not is_expandable:
        raise RuntimeError(
            f"size must be a shape that {as_list(input.ndim, input.sizes)} can expand to, but got "
            f"{as_list(geometry.ndim, geometry.sizes)}"
        )
    count_elements(geometry.ndim, geometry.sizes)
    geometry.offset = input.offset
    result = make_view(input, geometry)
    return set_history(create_grad_node(EXPAND, (input,)), result) if should_record_grad(input) else result


@op(function=False)
def expand(input: Tensor, *sizes: Shape, size: Shape | None = None) -> Tensor:
    """Return a view broadcast to `size`, without copying.

    Dimensions of size 1 can be expanded and leading dimensions added. A size of -1 keeps that dimension unchanged.

    Example:
        >>> ctensor.tensor([1, 2]).expand(2, -1).tolist()
        [[1, 2], [1, 2]]
    """
    cdef Geometry geometry
    geometry.ndim = read_int_list(get_varargs_or_keyword(sizes, size, "size"), geometry.sizes)
    return expand_tensor(input, &geometry)


@op(function=False)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Return a view broadcast to the shape of `other`."""
    return expand(input, other.shape)


@op()
def broadcast_to(input: Tensor, size: Shape) -> Tensor:
    """Return a view broadcast to `size`."""
    return expand(input, size)


@register_tensor_attribute()
def as_subclass(input: Tensor, cls: Any) -> Any:
    """Return an instance of `cls` that shares this tensor's memory and stays in its autograd graph."""
    if not issubclass(cls, Tensor):
        raise TypeError(f"as_subclass(): cls must be a subclass of Tensor, but got {cls}")
    result = mark_view(make_alias(input, <type>cls), input)  # a `type` parameter would reject a metaclass instance
    return set_history(create_grad_node(ALIAS, (input,)), result) if should_record_grad(input) else result


# Selecting

cdef Derivative SELECT = Derivative(
    "select", "input dim index",
    input=lambda grad_accumulator, grad, dim, index: grad_accumulator.select(dim, index).add_(grad),
)
cdef Derivative NARROW = Derivative(
    "slice", "input dim start length",
    input=lambda grad_accumulator, grad, dim, start, length: grad_accumulator.narrow(dim, start, length).add_(grad),
)
cdef Derivative DIAGONAL = Derivative(
    "diagonal", "input arguments",
    input=lambda grad_accumulator, grad, arguments: grad_accumulator.diagonal(*arguments).add_(grad),
)
cdef Derivative AS_STRIDED = Derivative(
    "as_strided", "input base_geometry view_geometry", input=view_gradients.as_strided_backward
)


cdef int wrap_index(Index* index, int dim, Index size) except -1:
    if not -size <= index[0] < size:
        raise IndexError(f"index {index[0]} is out of bounds for dimension {dim} with size {size}")
    if index[0] < 0:
        index[0] += size
    return 0


cdef Tensor select_no_grad(Tensor input, int dim, Index index):
    cdef Geometry geometry
    cdef int d
    geometry.ndim, geometry.offset = 0, input.offset + index * input.strides[dim]
    for d in range(input.ndim):
        if d != dim:
            append_input_dim(&geometry, input, d)
    return make_view(input, &geometry)


cdef Tensor select_tensor(Tensor input, int dim, Index index):
    if input.ndim == 0:
        raise IndexError("a 0-d tensor cannot be indexed; use tensor.item() for its value")
    wrap_index(&index, dim, input.sizes[dim])
    view = select_no_grad(input, dim, index)
    return set_history(create_grad_node(SELECT, (input, dim, index)), view) if should_record_grad(input) else view


cdef Tensor narrow_no_grad(Tensor input, int dim, Index start, Index length):
    cdef Geometry geometry
    get_geometry(input, &geometry)
    geometry.sizes[dim] = length
    geometry.offset = max(input.offset + start * input.strides[dim], 0)  # an empty view may start out of bounds
    return make_view(input, &geometry)


cdef Tensor narrow_tensor(Tensor input, int dim, Index start, Index length):
    view = narrow_no_grad(input, dim, start, length)
    if should_record_grad(input):
        return set_history(create_grad_node(NARROW, (input, dim, start, length)), view)
    return view


@op()
def select(input: Tensor, dim: Index, index: Index) -> Tensor:
    """Return a view of the slice at `index` along `dim`, with that dimension removed."""
    return select_tensor(input, wrap_dim(dim, input.ndim), index)


@op()
def narrow(input: Tensor, dim: Index, start: Index, length: Index) -> Tensor:
    """Return a view of the indices [`start`, `start + length`) along `dim`."""
    check_has_dims(input)
    dim = wrap_dim(dim, input.ndim)
    cdef Index size = input.sizes[dim]
    if start != size:
        wrap_index(&start, dim, size)
    if not 0 <= length <= size - start:
        raise RuntimeError(
            f"length must be in [0, {size - start}] for start={start} in dimension {dim} of size {size}, but got "
            f"{length}"
        )
    return narrow_tensor(input, dim, start, length)


@op()
def diagonal(input: Tensor, offset: Index = 0, dim1: Index = 0, dim2: Index = 1) -> Tensor:
    """Return a view of a diagonal of `dim1` and `dim2`, as a new last dimension.

    `offset` is 0 for the main diagonal, positive above it and negative below it.
    """
    cdef Geometry geometry
    cdef int d, row_dim = wrap_dim(dim1, input.ndim), column_dim = wrap_dim(dim2, input.ndim)
    if row_dim == column_dim:
        raise RuntimeError(f"dim1 and dim2 must be different dimensions, but got {dim1} and {dim2}")
    offset = min(max(offset, -input.sizes[row_dim]), input.sizes[column_dim])
    cdef Index first_row = max(-offset, 0), first_column = max(offset, 0)
    cdef Index length = min(input.sizes[row_dim] - first_row, input.sizes[column_dim] - first_column)
    init_geometry(&geometry, input)
    for d in range(input.ndim):
        if d != row_dim and d != column_dim:
            append_input_dim(&geometry, input, d)
    append_dim(&geometry, length, input.strides[row_dim] + input.strides[column_dim])
    if length:
        geometry.offset += first_row * input.strides[row_dim] + first_column * input.strides[column_dim]
    view = make_view(input, &geometry)
    if should_record_grad(input):
        return set_history(create_grad_node(DIAGONAL, (input, (offset, row_dim, column_dim))), view)
    return view


def unfold_backward(grad_accumulator: Tensor, grad: Tensor, dim: int, size: int, step: int) -> None:
    if grad_accumulator.ndim == 0:
        grad_accumulator.add_(grad.sum())
        return
    indices = grad_accumulator._arange_along_dim(dim).view(-1).unfold(0, size, step)
    grad_accumulator.movedim(dim, 0).index_put_((indices,), grad.movedim((dim, -1), (0, 1)), accumulate=True)


cdef Derivative UNFOLD = Derivative("unfold", "input dim size step", input=unfold_backward)


@op(function=False)
def unfold(input: Tensor, dimension: Index, size: Index, step: Index) -> Tensor:
    """Return a view of sliding windows of `size` elements, `step` apart along `dimension`.

    A new last dimension indexes the elements of each window.
    """
    cdef Geometry geometry
    cdef int dim = wrap_dim(dimension, input.ndim)
    cdef Index length = input.sizes[dim] if input.ndim else 1
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(f"size must be in [0, {length}] and step positive, but got size={size} and step={step}")
    get_geometry(input, &geometry)
    if input.ndim:
        geometry.sizes[dim] = (length - size) // step + 1
        geometry.strides[dim] *= min(step, length + 1)
    append_dim(&geometry, size, input.strides[dim] if input.ndim else 1)
    count_elements(geometry.ndim, geometry.sizes)
    view = make_view(input, &geometry)
    return set_history(create_grad_node(UNFOLD, (input, dim, size, step)), view) if should_record_grad(input) else view


@op()
def as_strided(input: Tensor, size: Shape, stride: Shape, storage_offset: Integer | None = None) -> Tensor:
    """Return a view with the given `size`, `stride` and `storage_offset`, which must stay within the storage."""
    cdef Geometry geometry
    read_size_and_stride(&geometry, size, stride)
    geometry.offset = input.offset if storage_offset is None else storage_offset
    check_bounds(input.storage, input.dtype, &geometry)
    view = make_view(input, &geometry)
    if should_record_grad(input):
        arguments = input, view_gradients.get_view_geometry(input), view_gradients.get_view_geometry(view)
        return set_history(create_grad_node(AS_STRIDED, arguments), view)
    return view
