"""Sorting, selection by rank, and searching in sorted rows."""

from libc.math cimport INFINITY, copysign

from ctensor._backend cimport READ, READ_WRITE, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_like, allocate_tensor, get_geometry, make_alias, new_tensor
from ctensor._dtype cimport (
    FLOAT32, FLOAT64, INT32, INT64, INTEGRAL, OUT_OF_RANGE, DType, Scalar, can_represent, get_dtype, promote_dtype_ids,
    read_scalar,
)
from ctensor._kernels.indexing cimport BincountParams, HistcParams
from ctensor._kernels.selection cimport SelectionParams
from ctensor._kernels.sort cimport SearchParams, SortParams
from ctensor._ops.creation.ranges cimport make_index_range
from ctensor._runtime.autograd_graph cimport Derivative, create_grad_node, set_history, should_record_grad
from ctensor._runtime.copy cimport copy_elements, make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._runtime.ndarray cimport make_ndarray_view
from ctensor._runtime.tensor_iterator cimport check_same_device, is_cpu_tensor
from ctensor._runtime.type_promotion cimport compute_result_type
from ctensor._shape cimport Geometry, Index, have_same_sizes, set_contiguous_strides, wrap_dim
from ctensor._typing cimport Operand

from typing import Any

import numpy as np

from ctensor import return_types
from ctensor._runtime.registry import op
from ctensor.cpu.thread_pool import get_num_threads

cdef Kernel SORT = get_kernel("sort.sort"), SEARCHSORTED = get_kernel("sort.searchsorted")
cdef Kernel SELECT = get_kernel("sort.select"), BINCOUNT = get_kernel("indexing.bincount")
cdef Kernel HISTC = get_kernel("indexing.histc")

cdef enum:
    SEARCH_FANOUT = 32
    # Converting whole rows is faster than probing for up to MIN_PROBED_NUMEL elements, plus
    # ELEMENTS_PER_PROBED_VALUE elements for each searched value.
    MIN_PROBED_NUMEL = 64 << 10
    ELEMENTS_PER_PROBED_VALUE = 1024


def _sort_backward(grad_accumulator: Tensor, grad: Tensor, dim: Index, indices: Tensor) -> None:
    grad_accumulator._scatter_(dim, indices, grad, "sum")


cdef Derivative SORT_DERIVATIVE = Derivative("sort", "input dim indices", input=_sort_backward)


cdef Tensor swap_with_last_dim(Tensor input, int dim):
    """Return `input` with `dim` and the last dimension exchanged, contiguous. It is not recorded as a view."""
    cdef Geometry geometry
    cdef int last_dim = input.ndim - 1
    if dim < last_dim:
        get_geometry(input, &geometry)
        geometry.sizes[dim], geometry.sizes[last_dim] = input.sizes[last_dim], input.sizes[dim]
        geometry.strides[dim], geometry.strides[last_dim] = input.strides[last_dim], input.strides[dim]
        input = new_tensor(input.storage, input.dtype, &geometry)
    return make_contiguous_no_grad(input, input.dtype)


cdef Tensor make_contiguous_rows(Tensor input, int dim):
    if input.dtype.is_complex:
        raise RuntimeError(f"input must have a real dtype, but got {input.dtype}")
    return swap_with_last_dim(input, dim)


cdef Tensor allocate_ranks(Tensor rows, Index rank_count):
    cdef Geometry geometry
    get_geometry(rows, &geometry)
    geometry.sizes[max(rows.ndim - 1, 0)] = rank_count
    set_contiguous_strides(&geometry)
    return allocate_tensor(rows.dtype, &geometry, rows.storage.backend)


cdef int launch_on_rows(Kernel kernel, Tensor values, Tensor indices, Tensor rows, Tensor ranks,
                        void* parameters) except -1:
    cdef OperandInfo operands[4]
    set_operand(&operands[0], values, WRITE)
    set_operand(&operands[1], indices, WRITE)
    set_operand(&operands[2], rows, READ)
    set_operand(&operands[3], ranks, READ)
    return launch(kernel, rows.storage.backend, operands, 4, parameters)


cdef tuple finish_selection(Tensor input, int dim, Tensor values, Tensor indices):
    """Undo `make_contiguous_rows` in the results, and record the gradient."""
    values, indices = swap_with_last_dim(values, dim), swap_with_last_dim(indices, dim)
    if should_record_grad(input):
        set_history(create_grad_node(SORT_DERIVATIVE, (input, dim, indices)), values)
    return values, indices


cpdef tuple select_by_rank(Tensor input, int dim, Index first_rank, Index rank_count, bint descending):
    """Return the `rank_count` values along `dim` from rank `first_rank`, and their indices. Nothing is validated."""
    cdef Tensor rows = make_contiguous_rows(input, dim), values = allocate_ranks(rows, rank_count)
    cdef Tensor indices = allocate_like(values, get_dtype(INT64))
    cdef SortParams params
    if values.numel:
        params = SortParams(values.numel // rank_count, get_dim_size(rows, rows.ndim - 1), first_rank, rank_count,
                            descending)
        launch_on_rows(SORT, values, indices, rows, None, &params)
    return finish_selection(input, dim, values, indices)


def select_on_gpu(input: Tensor, dim: Index, Tensor ranks=None, bint skips_nan=False) -> tuple[Tensor, Tensor]:
    """Return the values along `dim` that have `ranks`, or else the medians, and their indices, with no host read.

    `input` must not be empty. `ranks` has the shape of the results, and requires `dim` to be the last dimension.
    """
    cdef Index rank_count = 1 if ranks is None else get_dim_size(ranks, dim)
    cdef Tensor rows = make_contiguous_rows(input, dim), values = allocate_ranks(rows, rank_count)
    cdef Tensor indices = allocate_like(values, get_dtype(INT64))
    if ranks is not None:
        ranks = make_contiguous_no_grad(ranks.expand(values.shape), indices.dtype)
    cdef Index length = get_dim_size(rows, rows.ndim - 1)
    cdef SelectionParams params = SelectionParams(rows.numel // length, length, rank_count, skips_nan)
    if values.numel:
        launch_on_rows(SELECT, values, indices, rows, ranks, &params)
    return finish_selection(input, dim, values, indices)


cdef inline Index get_dim_size(Tensor input, int dim) noexcept:
    return input.sizes[dim] if input.ndim else 1


@op(out=True)
def sort(input: Tensor, dim: Index = -1, descending: bool = False, stable: Any = True) -> Any:
    """Sort along `dim`, and return the values and their original indices.

    The sort is stable whatever `stable` is. NaN compares greater than every other value.

    Example:
        >>> values, indices = ctensor.tensor([30, 10, 20]).sort()
        >>> values, indices
        (tensor([10, 20, 30]), tensor([1, 2, 0]))
    """
    dim = wrap_dim(dim, input.ndim)
    return tuple.__new__(return_types.sort, select_by_rank(input, dim, 0, get_dim_size(input, dim), descending))


cdef list partition_rows(object rows, Index min_numel):
    """Partition `rows` into chunks that can be sorted independently. The boundaries depend only on the shape."""
    if rows.size < min_numel:
        return [rows]
    if len(rows) > 1:
        first_half, second_half = rows[:len(rows) // 2], rows[len(rows) // 2:]
    else:
        rows.partition(middle_index := rows.size // 2)
        first_half, second_half = rows[:, :middle_index], rows[:, middle_index:]
    return partition_rows(first_half, 8 * min_numel) + partition_rows(second_half, 8 * min_numel)


cdef bint sort_in_threads(list chunks) except -1:
    """Sort `chunks` on a thread pool. Return False if Python cannot start threads, as during shutdown."""
    try:
        from concurrent.futures import ThreadPoolExecutor  # slow to import
        with ThreadPoolExecutor(get_num_threads()) as executor:
            list(executor.map(np.ndarray.sort, chunks))
    except RuntimeError:
        return False
    return True


cdef Tensor sort_values_on_gpu(Tensor input, int dim):
    cdef Tensor rows = make_contiguous_rows(input, dim), values = allocate_ranks(rows, rows.sizes[dim])
    cdef SortParams params = SortParams(rows.numel // rows.sizes[dim], rows.sizes[dim], 0, rows.sizes[dim], False)
    launch_on_rows(SORT, values, None, rows, None, &params)
    return values


def sort_values(input: Tensor, dim: Index = -1) -> Tensor:
    """Return the values of `sort`. The CPU uses NumPy's SIMD sort, which leaves -0.0 and 0.0 unordered."""
    dim = wrap_dim(dim, input.ndim)
    if (type(input) is Tensor and not is_cpu_tensor(input) and dim == input.ndim - 1 and input.numel
            and not should_record_grad(input)):
        return sort_values_on_gpu(input, dim)
    cdef DType dtype = get_dtype(input.dtype.compute_id)
    if not (type(input) is Tensor and is_cpu_tensor(input) and dtype.id in (INT32, INT64, FLOAT32, FLOAT64)
            and dim == input.ndim - 1 and input.numel > 32 and not should_record_grad(input)):
        return sort(input, dim)[0]
    cdef Tensor result = allocate_like(input, dtype)
    copy_elements(result, input)
    chunks = partition_rows(make_ndarray_view(result).reshape(-1, input.sizes[dim]), 1 << 19)
    if len(chunks) == 1 or not sort_in_threads(chunks):
        for chunk in chunks:
            chunk.sort()
    return make_contiguous_no_grad(result, input.dtype)


@op(out=True)
def argsort(input: Tensor, dim: Index = -1, descending: bool = False, stable: Any = True) -> Tensor:
    """Return the indices that sort `input` along `dim`. The sort is always stable."""
    dim = wrap_dim(dim, input.ndim)
    return select_by_rank(input.detach(), dim, 0, get_dim_size(input, dim), descending)[1]


@op(out=True)
def topk(input: Tensor, k: Index, dim: Index = -1, largest: bool = True, sorted: bool = True) -> Any:
    """Return the `k` largest values along `dim` and their indices.

    With `largest=False`, return the smallest. The values are sorted whatever `sorted` is.

    Example:
        >>> values, indices = ctensor.tensor([3, 9, 1, 7]).topk(2)
        >>> values, indices
        (tensor([9, 7]), tensor([1, 3]))
    """
    dim = wrap_dim(dim, input.ndim)
    if not 0 <= k <= get_dim_size(input, dim):
        raise RuntimeError(f"k must be in [0, {get_dim_size(input, dim)}], the size of dim {dim}, but got {k}")
    return tuple.__new__(return_types.topk, select_by_rank(input, dim, 0, k if input.ndim else 1, largest))


@op(out=True)
def kthvalue(input: Tensor, k: Index, dim: Index = -1, keepdim: bool = False) -> Any:
    """Return the `k`th smallest value along `dim` and its index. `k` starts at 1."""
    dim = wrap_dim(dim, input.ndim)
    if not 1 <= k <= get_dim_size(input, dim):
        raise (RuntimeError if get_dim_size(input, dim) else IndexError)(
            f"k must be in [1, {get_dim_size(input, dim)}], the size of dim {dim}, but got {k}"
        )
    outputs = select_by_rank(input, dim, k - 1, 1, False)
    return tuple.__new__(return_types.kthvalue, outputs if keepdim else [output.squeeze(dim) for output in outputs])


cdef Tensor search_contiguous_rows(Tensor rows, Tensor values, bint is_right):
    """Return the insertion indices of `values`, which is contiguous too and has the dtype of `rows`."""
    cdef Tensor result = allocate_like(values, get_dtype(INT64))
    cdef Index values_per_row = values.numel if rows.ndim == 1 else values.sizes[values.ndim - 1]
    cdef OperandInfo operands[3]
    cdef SearchParams params
    if result.numel:
        set_operand(&operands[0], result, WRITE)
        set_operand(&operands[1], rows, READ)
        set_operand(&operands[2], values, READ)
        params = SearchParams(values.numel // values_per_row, rows.sizes[rows.ndim - 1], values_per_row, is_right)
        launch(SEARCHSORTED, rows.storage.backend, operands, 3, &params)
    return result


cdef Tensor search_by_probing(Tensor rows, Tensor sorter, Tensor values, bint is_right):
    """Return the insertion indices of `values`, reading and converting O(log n) elements of `rows` for each.

    Each round gathers evenly spaced probes from the interval that remains for a value, and searches among those.
    Probes beyond the end of a row repeat its last element, which keeps them sorted.
    """
    cdef Index length = rows.sizes[rows.ndim - 1], step = 1
    if sorter is not None and not 0 <= sorter.amin().item() <= sorter.amax().item() < length:
        raise RuntimeError(
            f"sorter index out of range: sorter must be in [0, {length}), "
            f"but got values from {sorter.amin().item()} to {sorter.amax().item()}"
        )
    while step <= length // SEARCH_FANOUT:
        step *= SEARCH_FANOUT
    cdef Tensor queries = values.view(values.numel, 1), result = queries.new_zeros(
        queries.shape, dtype=get_dtype(INT64)
    )
    multiples = make_index_range(SEARCH_FANOUT, rows.storage.backend)[1:]
    batch_shape = rows.shape[:-1]
    while step and values.numel:
        indices = result.add(multiples, alpha=step).clamp_max_(length).sub_(1).view(*batch_shape, -1)
        probes = rows.gather(-1, indices if sorter is None else sorter.gather(-1, indices))
        probes = make_contiguous_no_grad(probes.view(values.numel, -1), values.dtype)
        result.add_(search_contiguous_rows(probes, queries, is_right), alpha=step)
        step //= SEARCH_FANOUT
    return result.view(values.shape).clamp_max(length)


@op(method=False, out=True)
def searchsorted(sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, right: bool = False,
                 side: str | None = None, sorter: Tensor | None = None) -> Tensor:
    """Return the index at which to insert each element of `input` into the last dimension of `sorted_sequence`.

    The index precedes equal elements, or follows them with `right=True` or `side="right"`. `sorter` holds the indices
    that sort an unsorted sequence. `out_int32` selects int32 indices.
    """
    if side not in (None, "left", "right") or (side == "left" and right):
        raise RuntimeError(f"side must be 'left' or 'right', and agree with right={right}, but got {side!r}")
    cdef DType dtype = compute_result_type(sorted_sequence, input)
    cdef Scalar scalar
    cdef Tensor rows = sorted_sequence, values = input if isinstance(input, Tensor) else None
    if values is not None:
        dtype = get_dtype(promote_dtype_ids(rows.dtype.id, values.dtype.id))
    elif (dtype.category <= INTEGRAL and read_scalar(input, &scalar) and scalar.width != OUT_OF_RANGE
          and not can_represent(dtype, &scalar)):
        # The integer precedes or follows every element, and so does the infinity of its sign.
        dtype = get_dtype(FLOAT32)
        values = rows.new_tensor(copysign(INFINITY, scalar.real), dtype=dtype)
    else:
        values = rows.new_tensor(input, dtype=dtype)
    check_same_device(rows, values)
    if dtype.is_complex:
        raise RuntimeError(f"sorted_sequence and input must have a real dtype, but got {dtype}")
    if rows.ndim != 1 and not (
        0 < rows.ndim == values.ndim and have_same_sizes(rows.ndim - 1, rows.sizes, values.sizes)
    ):
        raise RuntimeError(
            "sorted_sequence must be 1-D or match input in all but the last dimension, "
            f"but got shapes {list(rows.shape)} and {list(values.shape)}"
        )
    if sorter is not None and sorter.shape != rows.shape:
        raise RuntimeError(f"sorter must have shape {list(rows.shape)}, but got {list(sorter.shape)}")
    cdef Tensor result
    cdef bint is_right = right or side == "right"
    values = make_contiguous_no_grad(values, dtype)
    if sorter is None and rows.contiguous and rows.dtype is dtype:
        result = search_contiguous_rows(rows, values, is_right)
    elif rows.numel > MIN_PROBED_NUMEL + ELEMENTS_PER_PROBED_VALUE * values.numel:
        result = search_by_probing(make_alias(rows), sorter, make_alias(values), is_right)
    else:
        rows = rows if sorter is None else make_alias(rows).gather(-1, sorter)
        result = search_contiguous_rows(make_contiguous_no_grad(rows, dtype), values, is_right)
    return make_contiguous_no_grad(result, get_dtype(INT32)) if out_int32 else result


@op(method=False, out=True)
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """Return the index of each element's bucket in the sorted 1-D `boundaries`, as `searchsorted` does."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"boundaries must be 1-D, but got shape {list(boundaries.shape)}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


cdef Tensor count_in_bins(Kernel kernel, Tensor input, Index bins, Index* count, void* parameters):
    """Return the bins that `kernel` fills. `count` is the member of `parameters` that takes the number of elements."""
    cdef Tensor counts = input.new_zeros(bins, dtype=get_dtype(INT64))
    cdef Tensor source = make_contiguous_no_grad(input, input.dtype)
    cdef OperandInfo operands[2]
    count[0] = source.numel
    if source.numel and bins:
        set_operand(&operands[0], counts, READ_WRITE)
        set_operand(&operands[1], source, READ)
        launch(kernel, source.storage.backend, operands, 2, parameters)
    return counts


@op(function=False)
def _bincount(input: Tensor, lowest: Index, bins: Index) -> Tensor:
    """Count the occurrences of each integer in [`lowest`, `lowest + bins`)."""
    cdef BincountParams params = BincountParams(0, bins, lowest)
    return count_in_bins(BINCOUNT, input, bins, &params.count, &params)


def count_equal_bins_on_gpu(input: Tensor, bins: Index, double scale, double low, double high, DType dtype) -> Tensor:
    """Count the elements of `scale * input` in equal bins over [`low`, `high`], computing in `dtype`."""
    cdef HistcParams params = HistcParams(0, bins, scale, low, high, dtype.id == FLOAT64)
    return count_in_bins(HISTC, input, bins, &params.count, &params)
