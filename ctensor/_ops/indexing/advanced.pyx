"""Advanced indexing: read and write the elements that index tensors and masks select.

`indices` has one entry for each leading dimension: a tensor, or None for the whole dimension. A mask consumes as many
dimensions as it has. The indices are converted to one tensor of bounds-checked offsets before any element is read or
written, except that a GPU's kernels check a few index tensors themselves.
"""

cimport cython
from libc.string cimport memcpy

from ctensor cimport _memory_guard
from ctensor._backend cimport READ, READ_WRITE, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Storage, allocate_like, allocate_tensor, get_geometry, make_alias, new_storage, new_tensor
from ctensor._dtype cimport BOOL, FLOAT32, INT32, INT64, INTEGRAL, UINT8, get_dtype
from ctensor._kernels.indexing cimport (
    MAX_INDEX_OPERANDS, GatherParams, IndexOffsetsParams, NonzeroParams, ScatterParams, get_invalid_offset,
)
from ctensor._ops.creation.sequences cimport convert_nested_sequence
from ctensor._ops.indexing.coordinates cimport unravel_flat_indices
from ctensor._ops.shape.views cimport expand_tensor
from ctensor._runtime.autograd_graph cimport (
    Derivative, Node, check_inplace, create_grad_node, finish_inplace, needs_grad, set_history, should_record_grad,
)
from ctensor._runtime.copy cimport (
    check_broadcastable, clone_no_grad, copy_elements, ensure_on_device_no_grad, make_contiguous_no_grad,
)
from ctensor._runtime.differentiable_copy cimport copy_to_device, ensure_dtype
from ctensor._runtime.launch cimport launch, launch_iterator, set_operand
from ctensor._runtime.mask cimport read_nonzero_count
from ctensor._runtime.memory_overlap cimport (
    check_no_internal_overlap, check_writable, may_have_internal_overlap, may_overlap,
)
from ctensor._runtime.ndarray cimport is_ndarray, wrap_or_copy_ndarray
from ctensor._runtime.pointwise cimport PointwiseOp, get_pointwise_op, run_pointwise
from ctensor._runtime.tensor_iterator cimport (
    add_operand, add_tensor_operand, check_same_device, init_iterator, is_cpu_tensor, is_meta_tensor,
    reorder_and_coalesce_dims,
)
from ctensor._shape cimport (
    MAX_DIMS, append_dim, as_list, broadcast_with, compute_view_strides, count_elements, find_extent, have_same_sizes,
    set_contiguous_strides,
)
from ctensor._thread_state cimport DEVICE_CUDA

from ctensor import _namespace
from ctensor._ops.chunking import should_split, split_into_chunks
from ctensor._runtime import view_gradients
from ctensor._spec.reductions import REDUCTION_IDS

cdef Kernel COMPUTE_OFFSETS = get_kernel("indexing.compute_offsets"), NONZERO = get_kernel("indexing.nonzero")
cdef Kernel GATHER = get_kernel("indexing.gather"), SCATTER = get_kernel("indexing.scatter")
cdef Kernel GATHER_INDICES = get_kernel("indexing.gather_indices")
cdef int SUM = REDUCTION_IDS["sum"]
cdef PointwiseOp WHERE = get_pointwise_op("_where")

cdef enum:  # A reduced-precision target is upcast whole if that costs less than sorting the updates' offsets.
    UPCAST_ELEMENTS_PER_SORT_KEY = 8
    ALWAYS_UPCAST_ELEMENTS = 16 << 10

cdef enum:
    MAX_REWRITTEN_BYTES = 64 << 10


cdef inline bint is_gpu_tensor(Tensor tensor) noexcept:
    return tensor.storage.backend.device_type == DEVICE_CUDA


cdef Tensor as_index(object value):
    cdef Tensor index
    if isinstance(value, Tensor):
        index = value
    else:
        index = wrap_or_copy_ndarray(value) if is_ndarray(value) else convert_nested_sequence(value, None)
        if index.numel == 0 and not is_ndarray(value):
            index = make_contiguous_no_grad(index, get_dtype(INT64))
    if index.dtype.id == UINT8:
        if _namespace.is_torch_alias():
            return make_contiguous_no_grad(index, get_dtype(BOOL))
        if isinstance(value, Tensor):
            raise IndexError("a uint8 index is ambiguous: use .bool() for a mask, or .long() for indices")
        index = make_contiguous_no_grad(index, get_dtype(INT64))
    if index.dtype.category > INTEGRAL:
        raise IndexError(f"index must have an integer or bool dtype, but got {index.dtype}")
    return index


cdef Tensor find_nonzero_indices(Tensor mask):
    """Return the indices of the nonzero elements of the flattened `mask`."""
    cdef Geometry geometry
    mask = make_contiguous_no_grad(mask, get_dtype(BOOL))
    if is_gpu_tensor(mask):
        return make_alias(make_alias(mask).view(-1)._find_coordinates(True).view(-1))
    geometry.ndim, geometry.strides[0] = 1, 1
    geometry.sizes[0] = read_nonzero_count(mask)
    cdef Tensor flat_indices = allocate_tensor(get_dtype(INT64), &geometry, mask.storage.backend)
    cdef NonzeroParams params = NonzeroParams(mask.numel, flat_indices.numel)
    cdef OperandInfo operands[2]
    if flat_indices.numel:
        set_operand(&operands[0], flat_indices, WRITE)
        set_operand(&operands[1], mask, READ)
        launch(NONZERO, mask.storage.backend, operands, 2, &params)
    return flat_indices


cdef Tensor compute_index_offsets(Tensor index, int dim, Index size, Index stride, bint wrap,
                                  const char* operator_name="index"):
    """Return `index * stride`. For a bad index the CPU raises, and a GPU defers the error and marks the offset."""
    cdef Tensor source = make_contiguous_no_grad(index, get_dtype(INT64)), offsets = allocate_like(source, source.dtype)
    cdef IndexOffsetsParams params = IndexOffsetsParams(
        source.numel, size, stride, wrap & index.dtype.is_signed, False, dim, operator_name
    )
    cdef OperandInfo operands[2]
    set_operand(&operands[0], offsets, WRITE)
    set_operand(&operands[1], source, READ)
    launch(COMPUTE_OFFSETS, source.storage.backend, operands, 2, &params)
    if params.is_out_of_bounds:
        invalid_index = index.amax().item()
        invalid_index = invalid_index if invalid_index >= size else index.amin().item()
        raise IndexError(f"index {invalid_index} is out of bounds for dimension {dim} with size {size}")
    return offsets


cdef Tensor compute_mask_offsets(Tensor mask, Tensor input, int dim):
    cdef Geometry flat_geometry
    if not have_same_sizes(mask.ndim, mask.sizes, input.sizes + dim):
        raise IndexError(
            f"mask must match the tensor's shape {as_list(input.ndim, input.sizes)} from dimension {dim}, but got "
            f"shape {as_list(mask.ndim, mask.sizes)}"
        )
    cdef Tensor flat_indices = find_nonzero_indices(mask)
    flat_geometry.ndim, flat_geometry.sizes[0] = 1, mask.numel
    if flat_indices.numel == 0:
        return flat_indices
    if compute_view_strides(&flat_geometry, mask.ndim, mask.sizes, input.strides + dim):
        return flat_indices if flat_geometry.strides[0] == 1 else flat_indices.mul_(flat_geometry.strides[0])
    indices = unravel_flat_indices(flat_indices, mask.ndim, mask.sizes, 0)
    strides = as_list(mask.ndim, input.strides + dim)
    offsets = indices[0].mul_(strides[0])
    for d in range(1, mask.ndim):
        offsets.add_(indices[d], alpha=strides[d])
    return offsets


@cython.final
@cython.freelist(8)
cdef class Selection:
    cdef int add_indexed_operand(self, TensorIterator* iterator, Tensor tensor, Access access) except -1:
        add_operand(iterator, tensor, access, self.geometry.ndim, self.geometry.sizes, self.geometry.strides)

    cdef int add_offsets_operands(self, TensorIterator* iterator, IndexFormat* formats) except -1:
        cdef Index strides[MAX_DIMS]
        cdef Selection link = self
        cdef int d
        while link is not None:
            for d in range(self.geometry.ndim):
                strides[d] = get_offsets_stride(self, link.offsets, d)
            formats[iterator.operand_count - 2] = link.format
            add_operand(iterator, link.offsets, READ, self.geometry.ndim, self.geometry.sizes, strides)
            link = link.next


cdef inline Index get_offsets_stride(Selection selection, Tensor offsets, int dim) noexcept:
    cdef int d = dim - selection.first_index_dim
    return offsets.strides[d] if 0 <= d < offsets.ndim and offsets.sizes[d] > 1 else 0


cdef int convert_to_offsets(Selection selection) except -1:
    """Replace the selection's indices by checked offsets. An expanded index is checked once per stored element."""
    cdef Tensor index = selection.offsets
    cdef IndexFormat* format = &selection.format
    cdef Geometry geometry
    cdef int d
    if not format.holds_indices:
        return 0
    if not index.contiguous:
        get_geometry(index, &geometry)
        for d in range(index.ndim):
            geometry.sizes[d] = min(index.sizes[d], 1) if index.strides[d] == 0 else index.sizes[d]
    offsets = compute_index_offsets(index if index.contiguous else new_tensor(index.storage, index.dtype, &geometry),
                                    format.dim, format.size, format.stride, format.wrap, format.operator_name)
    if offsets.numel != index.numel:
        get_geometry(index, &geometry)
        offsets = expand_tensor(offsets, &geometry)
    if selection.next is not None:
        convert_to_offsets(selection.next)
        offsets = offsets + selection.next.offsets
        format.stride |= selection.next.format.stride
    selection.offsets, selection.next, format.holds_indices = offsets, None, False
    return 0


cdef int set_indices(Selection selection, Tensor index, IndexFormat format) except -1:
    """Make `index` the selection's only index tensor. Unless a GPU's kernel can read it, check and convert it now."""
    selection.offsets, selection.format = index, format
    return 0 if is_gpu_tensor(index) and index.dtype.id in (INT32, INT64) else convert_to_offsets(selection)


cdef bint append_indices(Selection selection, Tensor index, IndexFormat format) except -1:
    """Add unchecked indices to the selection, unless it has offsets, or as many indices as a kernel takes."""
    cdef Selection link = selection
    cdef Geometry geometry
    cdef int _
    if selection.offsets is not None:
        if not selection.format.holds_indices:
            return False
        for _ in range(MAX_INDEX_OPERANDS - 2):
            link = link if link.next is None else link.next
        if link.next is not None:
            return False
        check_indices_broadcast(selection.offsets, index)
        get_geometry(selection.offsets, &geometry)
        broadcast_with(&geometry, index.ndim, index.sizes)
        link.next = Selection.__new__(Selection)
        link = link.next
    link.offsets, link.format = index, format
    link = None if link is selection else selection
    while link is not None:
        link.offsets = expand_tensor(link.offsets, &geometry)
        link = link.next
    return True


cdef int add_indices(Selection selection, Tensor input, Tensor index, int dim, bint wrap,
                     const char* operator_name) except -1:
    cdef Tensor offsets
    cdef int d
    if is_gpu_tensor(index) and index.dtype.id in (INT32, INT64) and append_indices(
        selection, index, IndexFormat(True, input.strides[dim], input.sizes[dim], wrap, dim, operator_name)
    ):
        return 0
    convert_to_offsets(selection)
    if index.dtype.id == BOOL:
        offsets = compute_mask_offsets(index, input, dim)
    else:
        offsets = compute_index_offsets(index, dim, input.sizes[dim], input.strides[dim], wrap, operator_name)
    for d in range(dim, dim + (index.ndim if index.dtype.id == BOOL else 1)):
        selection.format.stride |= input.strides[d]
    # CPU indices are bounds-checked on the CPU, so that the call itself raises.
    offsets = ensure_on_device_no_grad(offsets, input.storage.backend)
    if selection.offsets is not None:
        check_indices_broadcast(selection.offsets, offsets)
        offsets = selection.offsets + offsets
    selection.offsets = offsets
    return 0


cdef Selection make_selection(Tensor input, tuple indices, bint wrap, const char* operator_name):
    """Build the selection. The index dimensions replace adjacent indexed dimensions, and otherwise come first."""
    cdef Selection selection = Selection.__new__(Selection)
    cdef Geometry sliced_dims  # the dimensions that have no index tensor
    cdef Tensor index
    cdef int d, dim = 0, consumed_dims
    sliced_dims.ndim, selection.first_index_dim = 0, -1
    for index in indices:
        consumed_dims = index.ndim if index is not None and index.dtype.id == BOOL else 1
        if dim + consumed_dims > input.ndim:
            raise IndexError(f"too many indices for a tensor with {input.ndim} dimensions")
        if index is None:
            append_dim(&sliced_dims, input.sizes[dim], input.strides[dim])
        else:
            if not is_cpu_tensor(index):
                check_same_device(input, index)
            add_indices(selection, input, index, dim, wrap, operator_name)
            selection.first_index_dim = sliced_dims.ndim if selection.first_index_dim in (-1, sliced_dims.ndim) else -2
        dim += consumed_dims
    if selection.offsets is None:
        raise IndexError(f"indices must contain at least one tensor, but got {indices}")
    for dim in range(dim, input.ndim):
        append_dim(&sliced_dims, input.sizes[dim], input.strides[dim])
    selection.first_index_dim, selection.geometry.ndim = max(selection.first_index_dim, 0), 0
    for d in range(selection.first_index_dim):
        append_dim(&selection.geometry, sliced_dims.sizes[d], sliced_dims.strides[d])
    for d in range(selection.offsets.ndim):
        append_dim(&selection.geometry, selection.offsets.sizes[d], 0)
    for d in range(selection.first_index_dim, sliced_dims.ndim):
        append_dim(&selection.geometry, sliced_dims.sizes[d], sliced_dims.strides[d])
    return selection


cdef int check_indices_broadcast(Tensor offsets, Tensor other_offsets) except -1:
    cdef int d
    for d in range(1, min(offsets.ndim, other_offsets.ndim) + 1):
        size, other_size = offsets.sizes[offsets.ndim - d], other_offsets.sizes[other_offsets.ndim - d]
        if size != other_size and size != 1 and other_size != 1:
            raise IndexError(
                f"indices must broadcast together, but got shapes {list(offsets.shape)} and {list(other_offsets.shape)}"
            )
    return 0


cdef tuple clone_indices(tuple indices):
    """Copy `indices` for the backward pass, so that later writes to the originals do not affect it."""
    return tuple([None if index is None else clone_no_grad(index, (<Tensor>index).dtype) for index in indices])


cdef Derivative INDEX = Derivative(
    "index", "input indices",
    input=lambda grad_accumulator, grad, indices: grad_accumulator.index_put_(indices, grad, accumulate=True),
)
cdef Derivative INDEX_PUT = Derivative(
    "index_put", "input indices values accumulate",
    values=lambda grad, indices: index_tensor(grad, indices),
    input=lambda mutable_grad, indices, accumulate: mutable_grad if accumulate else mutable_grad.index_put_(indices, 0),
)


cdef Tensor read_selection(Selection selection, Tensor input):
    cdef Geometry geometry
    cdef TensorIterator iterator
    cdef GatherParams params
    geometry.ndim = selection.geometry.ndim
    memcpy(geometry.sizes, selection.geometry.sizes, geometry.ndim * sizeof(Index))
    set_contiguous_strides(&geometry)
    cdef Tensor result = allocate_tensor(input.dtype, &geometry, input.storage.backend)
    if result.numel:
        init_iterator(&iterator, result.ndim, result.sizes)
        add_tensor_operand(&iterator, result, WRITE)
        selection.add_indexed_operand(&iterator, input, READ)
        selection.add_offsets_operands(&iterator, params.formats)
        reorder_and_coalesce_dims(&iterator, -1)
        if is_gpu_tensor(input) or selection.format.holds_indices:
            params.iterator = &iterator
            launch_iterator(GATHER_INDICES, input.storage.backend, &iterator, &params)
        else:
            launch_iterator(GATHER, input.storage.backend, &iterator, &iterator)
    else:
        convert_to_offsets(selection)  # which reports bad indices
    return result


cdef inline bint may_overlap_itself(Tensor tensor) except -1:
    return not tensor.contiguous and view_gradients.get_view_geometry(tensor).may_have_internal_overlap()


cdef int write_selection(Selection selection, Tensor target, Tensor source, int reduction) except -1:
    """Write or reduce `source`, which must broadcast to the selection, into `target`.

    `source` has the dtype of `target`, or with a reduction may have its compute dtype.
    """
    cdef Selection link = selection
    cdef bint is_empty = count_elements(selection.geometry.ndim, selection.geometry.sizes) == 0
    while link is not None and link.format.holds_indices:
        if is_empty or may_overlap(target, link.offsets):
            convert_to_offsets(selection)
        link = link.next
    if is_empty:
        return 0
    if reduction >= 0 and target.dtype.compute_id != target.dtype.id:
        return reduce_in_float32(selection, target, source, reduction)
    return launch_scatter(selection, target, source, reduction)


cdef int launch_scatter(Selection selection, Tensor target, Tensor source, int reduction) except -1:
    cdef TensorIterator iterator
    cdef ScatterParams params
    if may_overlap(target, source):
        source = clone_no_grad(source, source.dtype)
    params.iterator, params.reduction_id = &iterator, reduction
    params.may_overlap_itself = is_gpu_tensor(target) and may_overlap_itself(target)
    init_iterator(&iterator, selection.geometry.ndim, selection.geometry.sizes)
    selection.add_indexed_operand(&iterator, target, READ_WRITE)
    add_tensor_operand(&iterator, source, READ)
    selection.add_offsets_operands(&iterator, params.formats)
    reorder_and_coalesce_dims(&iterator, -1)
    return launch_iterator(SCATTER, target.storage.backend, &iterator, &params)


cdef int reduce_in_float32(Selection selection, Tensor target, Tensor source, int reduction) except -1:
    """Reduce `source` into a float16 or bfloat16 `target` through a float32 buffer, and round each element once.

    A sum in the target's own dtype would stop growing, at 256 in bfloat16 and at 2048 in float16.
    """
    cdef Geometry geometry
    cdef Index low, high, update_count = count_elements(selection.geometry.ndim, selection.geometry.sizes)
    cdef Index key_count = update_count
    cdef Selection target_selection, buffer_selection
    cdef Tensor buffer
    cdef int d
    cdef bint kernel_converts = is_gpu_tensor(target) and target.dtype.itemsize == 2
    float32 = get_dtype(FLOAT32)
    if source.dtype is not float32 and not kernel_converts:
        source = clone_no_grad(source, float32)
    get_geometry(target, &geometry)
    find_extent(&geometry, &low, &high)
    for d in range(selection.geometry.ndim):
        if not (get_offsets_stride(selection, selection.offsets, d) or selection.next is not None):
            key_count //= selection.geometry.sizes[d]
    if (high - low - ALWAYS_UPCAST_ELEMENTS - update_count) // UPCAST_ELEMENTS_PER_SORT_KEY <= key_count:
        geometry.offset -= low  # the buffer keeps the target's strides, which the offsets are computed from
        buffer = new_tensor(new_storage((high - low) * float32.itemsize, target.storage.backend), float32, &geometry)
        copy_elements(buffer, target)
        launch_scatter(selection, buffer, source, reduction)
        return copy_elements(target, buffer)
    if kernel_converts:
        return launch_scatter(selection, target, source, reduction)
    convert_to_offsets(selection)
    target_selection, buffer_selection = deduplicate_selection(selection, target)
    buffer = clone_no_grad(read_selection(target_selection, target), source.dtype)
    write_selection(buffer_selection, buffer, source, reduction)
    return write_selection(target_selection, target, clone_no_grad(buffer, target.dtype), -1)


def find_distinct_offsets(offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return a vector that has each of `offsets` once, and the index in it of each.

    Counting them would read a GPU's memory, so there the vector keeps its size, and ends with invalid offsets.
    """
    if is_cpu_tensor(offsets):
        return offsets.unique(return_inverse=True)
    sorted_offsets, order = offsets.reshape(-1).sort()
    ranks = sorted_offsets.diff(prepend=sorted_offsets[:1]).ne(0).cumsum(0)
    distinct_offsets = ranks.new_full(ranks.shape, get_invalid_offset()).scatter_(0, ranks, sorted_offsets)
    return distinct_offsets, ranks.scatter(0, order, ranks).view(offsets.shape)


cdef tuple deduplicate_selection(Selection selection, Tensor target):
    """Return a selection of each distinct slice of `target` once, and `selection` redirected to a copy of those.

    A slice spans the dimensions along which the offsets are constant, so a row costs one sort key.
    """
    cdef Selection target_selection = Selection.__new__(Selection), buffer_selection = Selection.__new__(Selection)
    cdef Geometry* geometry = &selection.geometry
    cdef Geometry key_geometry, buffer_geometry
    cdef Tensor offsets = selection.offsets
    cdef bint slices_may_overlap = may_overlap_itself(target)
    cdef int d
    cdef list slice_dims = []
    key_geometry.ndim, key_geometry.offset, target_selection.geometry.ndim = geometry.ndim, offsets.offset, 0
    append_dim(&target_selection.geometry, 1, 0)
    for d in range(geometry.ndim):
        key_geometry.sizes[d], key_geometry.strides[d] = geometry.sizes[d], get_offsets_stride(selection, offsets, d)
        if geometry.strides[d] and geometry.sizes[d] > 1 and not (key_geometry.strides[d] or slices_may_overlap):
            append_dim(&target_selection.geometry, geometry.sizes[d], geometry.strides[d])
            slice_dims.append(d)
            key_geometry.sizes[d] = 1
    keys = new_tensor(offsets.storage, offsets.dtype, &key_geometry)
    for d in range(geometry.ndim):
        if geometry.strides[d] and key_geometry.sizes[d] > 1:
            keys = keys.add(keys._arange_along_dim(d), alpha=geometry.strides[d])
    target_selection.offsets, slice_indices = find_distinct_offsets(keys)
    target_selection.geometry.sizes[0] = target_selection.offsets.numel

    buffer_geometry = target_selection.geometry
    set_contiguous_strides(&buffer_geometry)
    buffer_selection.offsets = slice_indices.mul_(buffer_geometry.strides[0])
    buffer_selection.geometry, buffer_selection.format.stride = selection.geometry, buffer_geometry.strides[0]
    for d in range(geometry.ndim):
        buffer_selection.geometry.strides[d] = (
            buffer_geometry.strides[1 + slice_dims.index(d)] if d in slice_dims else 0
        )
    return target_selection, buffer_selection


cdef inline bint is_whole_mask(Tensor input, tuple indices) except -1:
    """Return whether `indices` is one mask with the shape and the device of `input`."""
    cdef Tensor mask = indices[0] if len(indices) == 1 else None
    return (mask is not None and mask.dtype.id == BOOL and mask.storage.backend is input.storage.backend
            and mask.ndim == input.ndim and have_same_sizes(mask.ndim, mask.sizes, input.sizes))


cdef inline bint should_split_mask(Tensor input, tuple indices) except -1:
    """Return whether `indices` is a whole mask on the CPU, whose int64 offsets would be much larger than `input`."""
    return input.dtype.itemsize <= 2 and is_whole_mask(input, indices) and should_split(input)


cdef int copy_masked_chunks(Tensor tensor, Tensor mask, Tensor vector, bint writes_tensor) except -1:
    """Copy the elements of `tensor` that `mask` selects to `vector`, or with `writes_tensor` from it."""
    cdef Selection selection
    cdef Index begin = 0
    for chunk, mask_chunk in split_into_chunks(make_alias(tensor), make_alias(mask)):
        selection = make_selection(chunk, (mask_chunk,), False, "index")
        vector_chunk = vector.narrow(0, begin, selection.offsets.numel)  # raises if another thread changed `mask`
        begin += selection.offsets.numel
        if writes_tensor:
            write_selection(selection, chunk, vector_chunk, -1)
        else:
            copy_elements(vector_chunk, read_selection(selection, chunk))
    return 0


cdef Tensor try_gather_from_vector(Tensor input, tuple indices, bint wrap):
    """Index a vector on the CPU with no tensor of offsets. Return None for other operands, or an invalid index."""
    cdef Tensor index = indices[0] if len(indices) == 1 else None
    cdef int d
    if not (input.ndim == 1 and is_cpu_tensor(input) and index is not None and is_cpu_tensor(index)
            and index.dtype.id == INT64 and index.contiguous and index.numel):
        return None
    cdef Selection selection = Selection.__new__(Selection)
    selection.offsets, selection.format = index, IndexFormat(True, input.strides[0], input.sizes[0], wrap, 0, "index")
    selection.geometry.ndim = index.ndim
    for d in range(index.ndim):
        selection.geometry.sizes[d] = index.sizes[d]
    try:
        return read_selection(selection, input)
    except IndexError:
        return None  # the checked selection names the invalid index


cdef Tensor index_tensor(Tensor input, tuple indices, bint wrap=True):
    cdef Tensor result
    if is_gpu_tensor(input) and input.contiguous and is_whole_mask(input, indices):
        return input._select_masked(indices[0])
    if should_split_mask(input, indices):
        result = make_alias(input).new_empty(int(indices[0].count_nonzero()))
        copy_masked_chunks(input, indices[0], result, False)
    elif (result := try_gather_from_vector(input, indices, wrap)) is None:
        selection = make_selection(input, indices, wrap, <char*>"index" if wrap else <char*>"index_select")
        result = read_selection(selection, input)
    if should_record_grad(input):
        return set_history(create_grad_node(INDEX, (input, clone_indices(indices))), result)
    return result


cdef bint has_meta_mask(tuple indices) except -1:
    cdef Tensor index
    for index in indices:
        if index is not None and index.dtype.id == BOOL and is_meta_tensor(index):
            return True
    return False


cdef Tensor get_fill_mask(Tensor target, tuple indices):
    """Return the only index, as a mask that broadcasts to `target`. Return None if it is not such a mask."""
    cdef Tensor mask = None
    cdef Index dim = 0, d
    for d in range(len(indices)):
        if indices[d] is not None:
            if mask is not None:
                return None
            mask, dim = indices[d], d
    if mask is None or mask.dtype.id != BOOL or mask.storage.backend is not target.storage.backend:
        return None
    if len(indices) - 1 + mask.ndim > target.ndim or not have_same_sizes(mask.ndim, mask.sizes, target.sizes + dim):
        return None
    return mask.view(*mask.shape, *[1] * (target.ndim - dim - mask.ndim)) if dim + mask.ndim < target.ndim else mask


cdef inline Tensor convert_values(object values, Tensor target):
    if isinstance(values, Tensor):
        return values
    if type(values) is int or type(values) is float or type(values) is bool:
        return convert_nested_sequence(values, target.dtype)
    return target.new_tensor(values, device="cpu")


cdef inline bint can_rewrite_unselected(Tensor target, Tensor source) except -1:
    """Return whether a fill through a mask may write every element, instead of listing the selected ones.

    On a GPU, their count would be a read to the host. On the CPU, the memory must be small and private, so that the
    extra writes are cheap, and overwrite none of another thread or process. `is_private` varies between calls, so
    it must change neither the saved tensors, which `checkpoint` recomputes, nor the bits of a reduced-precision NaN.
    """
    if is_cpu_tensor(target) and (should_record_grad(target) or should_record_grad(source)
                                  or target.dtype.compute_id != target.dtype.id):
        return False
    cdef Storage storage = target.storage
    is_exposed = storage.is_external or storage.is_address_exposed or storage.owner is not None
    is_private = storage.byte_count <= MAX_REWRITTEN_BYTES and not is_exposed and not _memory_guard.nogil_kernel_count
    return (is_private or not is_cpu_tensor(target)) and not may_have_internal_overlap(target)


cdef int index_put_tensor(Tensor target, tuple indices, object values, bint accumulate) except -1:
    cdef Tensor source = convert_values(values, target)
    cdef Node node = None
    if source.dtype.is_complex and not target.dtype.is_complex:
        raise RuntimeError(f"values must have no imaginary part for input of {target.dtype}, but got {source.dtype}")
    dtype = get_dtype(target.dtype.compute_id) if accumulate and source.dtype is not target.dtype else target.dtype
    if source.storage.backend is target.storage.backend or (is_cpu_tensor(source) and source.numel == 1):
        source = ensure_dtype(source, dtype)
    else:
        source = copy_to_device(source, target.storage.backend, dtype)
    check_writable(target)
    cdef Tensor mask = None
    if source.numel == 1 and not accumulate and can_rewrite_unselected(target, source):
        mask = get_fill_mask(target, indices)
        if mask is not None:
            run_pointwise(WHERE, target, source.view(()) if source.ndim else source, mask, target)
            return 0
    if accumulate or should_record_grad(target) or should_record_grad(source):
        check_no_internal_overlap(target)
    cdef Selection selection = None
    cdef Index selected_count = 0
    if not accumulate and should_split_mask(target, indices):
        mask = clone_no_grad(indices[0], get_dtype(BOOL)) if may_overlap(target, indices[0]) else indices[0]
        selected_count = int(mask.count_nonzero())
        check_broadcastable(1, &selected_count, source)
    elif not (is_meta_tensor(target) and has_meta_mask(indices)):  # whose selection has no known size
        selection = make_selection(target, indices, True, "index_put_")
        check_broadcastable(selection.geometry.ndim, selection.geometry.sizes, source)
    if check_inplace(target, needs_grad(source)):
        node = create_grad_node(INDEX_PUT, (target, clone_indices(indices), source, accumulate))
    if selection is not None:
        write_selection(selection, target, source, SUM if accumulate else -1)
    elif mask is not None:
        source = clone_no_grad(source, source.dtype) if may_overlap(target, source) else make_alias(source)
        copy_masked_chunks(target, mask, source.reshape(-1).expand(selected_count), True)
    return finish_inplace(target, node)
