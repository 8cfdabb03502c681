"""Gather and scatter along one dimension, or in the flattened tensor."""

from ctensor._core cimport Tensor, get_geometry
from ctensor._dtype cimport INT64, INTEGRAL, get_dtype
from ctensor._kernels.indexing cimport IndexFormat
from ctensor._ops.indexing.advanced cimport Selection, index_tensor, read_selection, set_indices, write_selection
from ctensor._ops.shape.views cimport make_view, reshape_tensor
from ctensor._runtime.autograd_graph cimport (
    Derivative, Node, check_inplace, create_grad_node, finish_inplace, needs_grad, set_history, should_record_grad,
)
from ctensor._runtime.differentiable_copy cimport ensure_dtype
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable
from ctensor._runtime.ndarray cimport as_operand
from ctensor._runtime.tensor_iterator cimport check_same_device, is_cpu_tensor
from ctensor._shape cimport Geometry, Index, as_list, wrap_dim
from ctensor._typing cimport Number, Operand

from ctensor._ops.validation import is_violated
from ctensor._runtime.registry import op
from ctensor._spec.reductions import REDUCTION_IDS

cdef int SUM = REDUCTION_IDS["sum"]

cdef enum:
    MAX_COPIED_ELEMENTS_PER_INDEX = 64  # beyond this, `take` computes coordinates instead of flattening its input


cdef inline Index get_size(Tensor tensor, int dim) noexcept:
    return tensor.sizes[dim] if tensor.ndim else 1


cdef int check_index_shape(Tensor index, Tensor tensor, int ignored_dim, str name) except -1:
    cdef int d
    cdef bint is_valid = max(index.ndim, 1) == max(tensor.ndim, 1)
    for d in range(max(index.ndim, 1) if is_valid else 0):
        is_valid &= d == ignored_dim or get_size(index, d) <= get_size(tensor, d)
    if not is_valid and index.numel:
        raise RuntimeError(
            f"index must fit within {name}.shape={list(tensor.shape)}"
            f"{f' except in dimension {ignored_dim}' if ignored_dim >= 0 else ''}, but got shape {list(index.shape)}"
        )
    return 0


cdef Selection make_gather_selection(Tensor input, int dim, Tensor index, const char* operator_name,
                                     bint defers_check=False):
    """Build the selection for `index` along `dim`. With `defers_check`, the kernel checks the indices' bounds."""
    cdef Selection selection = Selection.__new__(Selection)
    cdef int d
    if index.dtype.category != INTEGRAL and index.numel:
        raise RuntimeError(f"index must have an integer dtype, but got {index.dtype}")
    check_same_device(input, index)
    check_index_shape(index, input, dim, "input")
    get_geometry(index, &selection.geometry)
    for d in range(index.ndim):
        selection.geometry.strides[d] = input.strides[d] if d != dim and d < input.ndim else 0
    selection.offsets, selection.format = index, IndexFormat(
        True, input.strides[dim] if input.ndim else 0, get_size(input, dim), False, dim, operator_name
    )
    if defers_check:
        return selection
    try:
        set_indices(selection, index, selection.format)
    except IndexError as error:
        if not is_cpu_tensor(index):  # on a GPU, this is the deferred error of this or an earlier call
            raise
        raise RuntimeError(*error.args) from None  # as in PyTorch
    return selection


cdef Tensor gather_no_grad(Tensor input, int dim, Tensor index):
    if is_cpu_tensor(input) and index.dtype.id == INT64 and index.contiguous and index.numel:
        try:
            return read_selection(make_gather_selection(input, dim, index, "gather", True), input)
        except IndexError:
            pass  # the checked selection names the invalid index
    return read_selection(make_gather_selection(input, dim, index, "gather"), input)


cdef Derivative GATHER = Derivative(
    "gather", "input dim index",
    input=lambda grad_accumulator, grad, dim, index: grad_accumulator._scatter_(dim, index, grad, "sum"),
)
cdef Derivative SCATTER = Derivative(
    "scatter", "input dim index src accumulate",
    src=lambda grad, dim, index, src_shape: grad.gather(dim, index).reshape(src_shape),
    input=lambda mutable_grad, dim, index, accumulate: (
        mutable_grad if accumulate else mutable_grad.scatter_(dim, index, 0)
    ),
)


@op(out=True)
def gather(input: Tensor, dim: Index, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Read the elements of `input` along `dim` at `index`, into a tensor with the shape of `index`.

    For a matrix and `dim=1`, `result[i][j] = input[i][index[i][j]]`. `sparse_grad` must be false.

    Example:
        >>> ctensor.tensor([[1, 2], [3, 4]]).gather(1, ctensor.tensor([[1], [0]])).tolist()
        [[2], [3]]
    """
    if sparse_grad:
        raise NotImplementedError("sparse_grad must be False, because gradients are always dense, but got True")
    dim = wrap_dim(dim, input.ndim)
    result = gather_no_grad(input, dim, index)
    return set_history(create_grad_node(GATHER, (input, dim, index)), result) if should_record_grad(input) else result


@op(out=True)
def index_select(input: Tensor, dim: Index, index: Operand) -> Tensor:
    """Return a copy of the slices along `dim` that the vector `index` lists. Indices must be non-negative.

    Example:
        >>> ctensor.tensor([10, 20, 30]).index_select(0, ctensor.tensor([2, 0]))
        tensor([30, 10])
    """
    cdef Tensor index_vector = as_operand(index)
    if index_vector.dtype.category != INTEGRAL:
        raise RuntimeError(f"index must have an integer dtype, but got {index_vector.dtype}")
    if index_vector.ndim > 1:
        raise IndexError(f"index must be a vector, but got shape {list(index_vector.shape)}")
    dim = wrap_dim(dim, input.ndim)
    if input.ndim == 0:
        return index_tensor(input.view(1), (index_vector,), False).reshape(())
    return index_tensor(input, (None,) * dim + (index_vector if index_vector.ndim else index_vector.view(1),), False)


cpdef Tensor convert_index_to_long(Tensor index):
    if index.dtype.category != INTEGRAL:
        raise RuntimeError(f"index must have an integer dtype, but got {index.dtype}")
    return ensure_dtype(index, get_dtype(INT64))


def compute_coordinates(input: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    """Convert the flat `index` into `input` to one coordinate vector per dimension, or one for a 0-d tensor."""
    flat_indices, coordinates = convert_index_to_long(index).reshape(-1), []
    # For a vector or on a GPU, indexing checks the bounds: an out-of-bounds index has an out-of-bounds coordinate.
    if input.ndim > 1 and not index.is_cuda:
        is_in_bounds = (flat_indices >= -input.numel) & (flat_indices < input.numel)
        if is_violated(is_in_bounds):
            raise IndexError(f"index {int(flat_indices[~is_in_bounds][0])} is out of bounds for {input.numel} elements")
    for size in as_list(input.ndim, input.sizes)[:0:-1]:
        coordinates.append(flat_indices % max(size, 1))
        flat_indices = flat_indices // max(size, 1)
    return flat_indices, *coordinates[::-1]


@op(out=True)
def take(input: Tensor, index: Tensor) -> Tensor:
    """Return the elements of the flattened `input` at `index`, in the shape of `index`."""
    cdef Geometry geometry
    if not input.contiguous and input.numel // MAX_COPIED_ELEMENTS_PER_INDEX > index.numel:
        return index_tensor(input, compute_coordinates(input, index)).reshape(index.shape)
    geometry.ndim, geometry.sizes[0] = 1, input.numel
    return index_tensor(reshape_tensor(input, &geometry, True), (convert_index_to_long(index),))


@op(function=False)
def _scatter_(input: Tensor, dim: Index, index: Tensor, src: Tensor, reduce: str | None = None,
              alpha: Number | None = None) -> Tensor:
    """Write `src` at `index` along `dim`, or combine `alpha * src` with `input` by the reduction `reduce`.

    Only the plain write and "sum" support autograd.
    """
    cdef int reduction = -1 if reduce is None else REDUCTION_IDS[reduce]
    cdef Node node = None
    dim = wrap_dim(dim, input.ndim)
    if src.dtype is not input.dtype:
        raise RuntimeError(f"src must have the dtype of input, {input.dtype}, but got {src.dtype}")
    if input.dtype.is_complex and reduce in ("amax", "amin"):
        raise RuntimeError(f"reduce={reduce!r} is not defined for {input.dtype}, whose values have no order")
    check_same_device(input, src)
    check_index_shape(index, src, -1, "src")
    check_writable(input)
    check_no_internal_overlap(input)
    if index.numel == 0:
        src = src.reshape(-1)[:0].view(index.shape)
    elif src.numel != index.numel:
        src = src[tuple([slice(size) for size in index.shape or (1,)])]
    if alpha is not None:
        src = ensure_dtype(src, get_dtype(src.dtype.compute_id)) * alpha
    cdef Selection selection = make_gather_selection(input, dim, index, "scatter")
    if check_inplace(input, needs_grad(src)):
        if reduction not in (-1, SUM):
            raise RuntimeError(
                f"reduce must be 'add' or None when a gradient is required, but got {reduce!r}; use scatter_reduce()"
            )
        node = create_grad_node(SCATTER, (input, dim, index, src, reduction == SUM))
    write_selection(selection, input, src, reduction)
    finish_inplace(input, node)
    return input


def expand_slice_index(input: Tensor, dim: Index, index: Tensor, source: Tensor,
                       count_error_type: type = RuntimeError) -> tuple[int, Tensor, Tensor]:
    """Return (dim, index, source) for a scatter of whole slices, with the vector `index` expanded.

    `count_error_type` is raised if `source` has the wrong rank or number of slices.
    """
    cdef Geometry index_geometry
    cdef int d
    cdef bint is_valid = max(source.ndim, 1) == max(input.ndim, 1)
    dim = wrap_dim(dim, input.ndim)
    if index.ndim > 1:
        raise IndexError(f"index must be a vector, but got shape {list(index.shape)}")
    error_type = RuntimeError if is_valid and get_size(source, dim) == index.numel else count_error_type
    index_geometry.ndim, index_geometry.offset = max(input.ndim, 1), index.offset
    for d in range(index_geometry.ndim):
        index_geometry.sizes[d] = index.numel if d == dim else input.sizes[d]
        index_geometry.strides[d] = index.strides[0] if d == dim and index.ndim else 0
        is_valid = is_valid and get_size(source, d) == index_geometry.sizes[d]
    if not is_valid:
        raise error_type(
            f"source must have shape {as_list(index_geometry.ndim, index_geometry.sizes)}, but got {list(source.shape)}"
        )
    return dim, make_view(index, &index_geometry), source
