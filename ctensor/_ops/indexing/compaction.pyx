"""Move the elements that a mask selects, on a GPU. Loaded on first use.

The only read to the host is that of the number of selected elements, and only where the result's size depends on it.
"""

from ctensor._backend cimport READ, READ_WRITE, WRITE, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, allocate_contiguous, make_alias
from ctensor._dtype cimport BOOL, INT64, get_dtype
from ctensor._kernels.compaction cimport MAX_PART_COUNT, PART_GRANULARITY, CompactionParams
from ctensor._runtime.autograd_graph cimport (
    Derivative, Node, check_inplace, create_grad_node, finish_inplace, needs_grad, set_history, should_record_grad,
)
from ctensor._runtime.copy cimport clone_no_grad, copy_elements, make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, read_to_host, set_operand
from ctensor._runtime.memory_overlap cimport check_no_internal_overlap, check_writable, may_overlap
from ctensor._shape cimport Index, ceil_div

import math

from ctensor._layout import contiguous_format
from ctensor._runtime.registry import op

cdef Kernel COUNT = get_kernel("compaction.count"), COORDINATES = get_kernel("compaction.coordinates")
cdef Kernel SELECT = get_kernel("compaction.select"), SCATTER = get_kernel("compaction.scatter")


cdef class CountedMask:
    """A contiguous bool tensor, with the number of true elements in each of its parts."""

    cdef Tensor mask, part_counts
    cdef CompactionParams params

    def __cinit__(self, Tensor mask):
        self.mask = make_alias(make_contiguous_no_grad(mask, get_dtype(BOOL)))
        self.params.count = mask.numel
        self.params.part_length = max(ceil_div(mask.numel, MAX_PART_COUNT * PART_GRANULARITY), 1) * PART_GRANULARITY
        self.part_counts = allocate_contiguous(
            mask, get_dtype(INT64), 1, [ceil_div(mask.numel, self.params.part_length)]
        )
        self.launch_kernel(COUNT, None, None)

    cdef int launch_kernel(self, Kernel kernel, Tensor target, Tensor source) except -1:
        cdef OperandInfo operands[4]
        set_operand(&operands[0], target, READ_WRITE)
        set_operand(&operands[1], self.part_counts, WRITE if kernel is COUNT else READ)
        set_operand(&operands[2], self.mask, READ)
        set_operand(&operands[3], source, READ)
        return launch(kernel, self.mask.storage.backend, operands, 4, &self.params) if self.mask.numel else 0

    cdef Index read_true_count(self) except -1:
        cdef Index part_counts[MAX_PART_COUNT]
        cdef Index true_count = 0, part
        if self.mask.numel:
            read_to_host(<char*>part_counts, None, self.part_counts, True)
        for part in range(self.part_counts.numel):
            true_count += part_counts[part]
        return true_count


@op(function=False)
def _find_coordinates(input: Tensor, by_dim: bool, size: int | None = None, fill_value: int = -1) -> Tensor:
    """Return a row of coordinates for each nonzero element, or with `by_dim` a column.

    With `size`, return exactly that many, of which any beyond the nonzero elements hold `fill_value`.
    """
    cdef CountedMask counted = CountedMask(input)
    cdef Index capacity = counted.read_true_count() if size is None else size, ndim = counted.mask.ndim
    cdef int rank_axis = 1 if by_dim else 0
    cdef Index sizes[2]
    sizes[rank_axis], sizes[1 - rank_axis] = capacity, ndim
    cdef Tensor result = allocate_contiguous(counted.mask, get_dtype(INT64), 2, sizes)
    if size is not None:
        result.fill_(fill_value)
    counted.params.capacity, counted.params.ndim, counted.params.sizes = capacity, ndim, counted.mask.sizes
    counted.params.rank_stride, counted.params.dim_stride = result.strides[rank_axis], result.strides[1 - rank_axis]
    if result.numel:
        counted.launch_kernel(COORDINATES, result, None)
    return result


cdef Derivative MASKED_SELECT = Derivative(
    "masked_select", "input mask", input=lambda grad, mask: _scatter_masked_(grad.new_zeros(mask.shape), mask, grad)
)
cdef Derivative MASKED_SCATTER = Derivative(
    "masked_scatter", "input mask source",
    source=lambda grad, mask, source_shape: _select_masked(grad, mask, math.prod(source_shape)).view(source_shape),
    input=lambda grad, mask: grad.masked_fill(mask, 0),
)


@op(function=False)
def _select_masked(input: Tensor, mask: Tensor, size: int | None = None) -> Tensor:
    """Return the elements where `mask`, of the same shape, is true. With `size`, pad them with zeros to that many."""
    cdef CountedMask counted = CountedMask(mask)
    cdef Tensor source = make_alias(make_contiguous_no_grad(input, input.dtype))
    check_same_numel(source, counted)
    counted.params.capacity = counted.read_true_count() if size is None else size
    cdef Tensor result = allocate_contiguous(counted.mask, source.dtype, 1, [counted.params.capacity])
    if size is not None:
        result.zero_()
    if result.numel:
        counted.launch_kernel(SELECT, result, source)
    if not should_record_grad(input):
        return result
    return set_history(create_grad_node(MASKED_SELECT, (input, clone_no_grad(counted.mask, mask.dtype))), result)


@op(function=False)
def _scatter_masked_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Write consecutive elements of `source`, of the same dtype, where `mask`, of the same shape, is true."""
    cdef Node node = None
    check_writable(input)
    check_no_internal_overlap(input)
    cdef bint should_record = check_inplace(input, needs_grad(source))
    if should_record or may_overlap(input, mask):
        mask = clone_no_grad(mask, mask.dtype, contiguous_format)
    if should_record:
        node = create_grad_node(MASKED_SCATTER, (input, mask, source))
    cdef CountedMask counted = CountedMask(mask)
    cdef Tensor target = make_contiguous_no_grad(input, input.dtype)
    cdef Tensor values = make_contiguous_no_grad(source, input.dtype)
    if may_overlap(target, values):
        values = clone_no_grad(values, values.dtype)
    check_same_numel(target, counted)
    counted.params.capacity = values.numel
    counted.launch_kernel(SCATTER, target, values)
    if not input.contiguous:
        copy_elements(input, target)
    finish_inplace(input, node)
    return input


cdef int check_same_numel(Tensor input, CountedMask counted) except -1:
    if input.numel != counted.mask.numel:
        raise RuntimeError(f"mask must have shape {list(input.shape)}, but got {list(counted.mask.shape)}")
    return 0
