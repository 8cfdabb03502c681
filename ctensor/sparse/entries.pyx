"""The storage of a sparse tensor, and the CPU sparse-dense matrix multiplication.

A sparse tensor is an ordinary Tensor, with its own shape, dtype, device and history, over a zero-byte storage whose
block holds the entries. Every access to a tensor's memory first calls the block's `prepare_access`, so code that
does not support the layout raises instead of reading.
"""

from ctensor._backend cimport READ, WRITE, Block, Kernel, OperandInfo, get_kernel
from ctensor._core cimport Tensor, make_alias, new_tensor, wrap_block
from ctensor._kernels.sparse_matmul cimport SparseMatmulParams
from ctensor._runtime.autograd_graph cimport (
    Derivative, check_inplace, create_grad_node, finish_inplace, mark_view, should_record_grad,
)
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand
from ctensor._shape cimport Geometry, Index, count_elements, read_int_list
from ctensor._typing cimport Shape

from typing import Any

cdef Kernel SPARSE_MATMUL = get_kernel("sparse_matmul.multiply")
UNSUPPORTED_LAYOUT_MESSAGE = "the sparse_coo layout is not supported here; use to_dense(), or work on values()"


cdef class Entries(Block):
    cdef object pattern
    cdef Tensor values  # detached from the autograd graph

    cdef int prepare_access(self) except -1:
        raise NotImplementedError(UNSUPPORTED_LAYOUT_MESSAGE)

    def export_to_stream(self, stream: Any) -> None:
        self.prepare_access()


cdef Entries get_entries_block(Tensor tensor):
    if type(tensor.storage.block) is not Entries:
        raise RuntimeError("input must be a sparse tensor, but got the strided layout")
    return <Entries>tensor.storage.block


def create_sparse_tensor(cls: type, pattern: Any, values: Tensor, shape: Shape) -> Tensor:
    cdef Geometry geometry
    cdef Entries entries = Entries()
    cdef int d
    geometry.ndim, geometry.offset = read_int_list(shape, geometry.sizes), 0
    count_elements(geometry.ndim, geometry.sizes)
    for d in range(geometry.ndim):
        geometry.strides[d] = 0
    entries.pattern, entries.values = pattern, make_alias(values)
    storage = wrap_block(entries, 0, values.storage.backend)
    storage.is_external = True
    return make_alias(new_tensor(storage, values.dtype, &geometry), cls)


def get_entries(input: Tensor) -> tuple[Any, Tensor]:
    """Return the pattern, and the values without history."""
    entries = get_entries_block(input)
    return entries.pattern, make_alias(entries.values)


def alias_sparse(input: Tensor, cls: type) -> Tensor:
    """Return a sparse tensor that shares the entries of `input`, without history."""
    cdef Tensor alias = make_alias(input, cls)
    get_entries_block(alias)
    return alias


def mark_readonly(tensor: Tensor) -> Tensor:
    """Make the storage of `tensor` read-only. No other tensor may share that storage."""
    tensor.storage.readonly = True
    return tensor


def make_guarded_alias(values: Tensor) -> Tensor:
    """Return an alias that rejects writes recorded by autograd, which the sparse tensor's history would miss."""
    cdef Tensor view = mark_view(make_alias(values), values)
    view.untracked_view = True
    return view


cdef Derivative COPY_DERIVATIVE = Derivative("copy", "source", source=lambda grad: grad)


def replace_entries(target: Tensor, source: Tensor) -> Tensor:
    """Give `target` and its detached aliases the entries of `source`, and give `target` its history."""
    target_entries, source_entries = get_entries_block(target), get_entries_block(source)
    should_record = check_inplace(target, should_record_grad(source))
    node = create_grad_node(COPY_DERIVATIVE, (source,)) if should_record else None
    target_entries.pattern, target_entries.values = source_entries.pattern, source_entries.values
    finish_inplace(target, node)
    return target


def multiply_sparse_dense(out: Tensor, values: Tensor, dense: Tensor, rows: Tensor, columns: Tensor,
                          row_offsets: Tensor | None, permutation: Tensor | None) -> None:
    """Write the product to `out`, a new non-empty tensor.

    The last four arguments are the fields of a `MatrixIndices`, and are not validated. If `row_offsets` is None,
    `dense` has one column, and each row of `out` receives the partial product for one chunk of the entries.
    """
    cdef OperandInfo operands[7]
    cdef int k
    values, dense = make_contiguous_no_grad(values, out.dtype), make_contiguous_no_grad(dense, out.dtype)
    cdef Index row_count = out.sizes[row_offsets is None]
    cdef SparseMatmulParams params = SparseMatmulParams(row_count, out.numel // row_count, values.numel)
    for k, tensor in enumerate((out, values, dense, row_offsets, rows, columns, permutation)):
        set_operand(&operands[k], tensor, READ if k else WRITE)
    launch(SPARSE_MATMUL, out.storage.backend, operands, 7, &params)
