"""Launch strided copies: one as the pointwise kernel with no operator, and a batch of them as one kernel."""

from ctensor._backend cimport Backend, OperandInfo, TensorIterator, register_kernel
from ctensor._dtype cimport itemsizes
from ctensor._kernels.copy cimport MAX_BATCH_COPIES, CopyBatchParams, CopyShape
from ctensor._shape cimport Index, ceil_div
from ctensor._thread_state cimport DEVICE_CUDA
from ctensor.cuda._backend.backend cimport get_context
from ctensor.cuda._backend.pointwise cimport run_copy
from ctensor.cuda._jit.iterator cimport compute_division_magic
from ctensor.cuda._jit.launcher cimport BLOCK_THREADS, DeviceKernel, make_launch_config

from ctensor.cuda._jit.codegen import KernelTemplate

cdef extern from "copy_batch.cu":
    const int COPY_RANK, WORDS_PER_THREAD

    cdef struct CopyDim:
        unsigned int size, magic
        int out_stride, input_stride

    cdef struct CopyEntry:
        char* out
        const char* input
        unsigned int first_block, word_count
        int word_bytes, ndim
        CopyDim dims[4]

    cdef cppclass CopyBatchArgs "CopyBatchArgs<256>":
        int entry_count
        CopyEntry entries[256]

cdef enum:
    MAX_NARROW_COPY_BYTES = 8 << 20  # in words of under 16 bytes, a larger copy is faster in a launch of its own

TEMPLATE = KernelTemplate("copy_batch.cu", constants="CAPACITY")
cdef DeviceKernel COPY_BATCH = DeviceKernel(TEMPLATE, "copy_batch")


cdef int launch_copy(Backend backend, OperandInfo* operands, void* parameters) except -1:
    return run_copy(get_context(backend), <TensorIterator*>parameters)


cdef inline void append_dim(CopyEntry* entry, Index size, Index out_stride, Index input_stride) noexcept:
    entry.dims[entry.ndim] = CopyDim(size, compute_division_magic(size, 32), out_stride, input_stride)
    entry.ndim += 1
    entry.word_count *= size


cdef bint try_fill_entry(CopyEntry* entry, const CopyShape* shape, const OperandInfo* out,
                         const OperandInfo* input) noexcept:
    """Return False if the copy converts the dtype, or is too large for an entry."""
    cdef Index itemsize = itemsizes[out.dtype_id]
    cdef int d, first_outer_dim = out.strides[0] == itemsize and input.strides[0] == itemsize
    cdef Index run_bytes = itemsize * (shape.sizes[0] if first_outer_dim else 1), nbytes = run_bytes, extent = run_bytes
    cdef size_t alignment_bits = 16 | <size_t>out.data | <size_t>input.data | <size_t>run_bytes
    for d in range(first_outer_dim, shape.ndim):
        alignment_bits |= <size_t>(out.strides[d] | input.strides[d])
        extent += (shape.sizes[d] - 1) * max(out.strides[d], input.strides[d], -input.strides[d])
        nbytes *= shape.sizes[d]
    entry.word_bytes = alignment_bits & -alignment_bits
    if (out.dtype_id != input.dtype_id or extent >> 31 or entry.word_bytes < 16 and nbytes > MAX_NARROW_COPY_BYTES
            or shape.ndim - first_outer_dim + (run_bytes > entry.word_bytes) > COPY_RANK):
        return False
    entry.out, entry.input, entry.ndim, entry.word_count = out.data, input.data, 0, 1
    if run_bytes > entry.word_bytes:
        append_dim(entry, run_bytes // entry.word_bytes, entry.word_bytes, entry.word_bytes)
    for d in range(first_outer_dim, shape.ndim):
        append_dim(entry, shape.sizes[d], out.strides[d], input.strides[d])
    return True


cdef int launch_copy_batch(Backend backend, OperandInfo* operands, void* parameters) except -1:
    cdef const CopyBatchParams* params = <CopyBatchParams*>parameters
    cdef CopyBatchArgs args
    cdef CopyEntry* entry
    cdef TensorIterator iterator
    cdef Index block_count = 0
    cdef int i, d
    args.entry_count = 0
    for i in range(params.copy_count):
        entry = &args.entries[args.entry_count]
        if try_fill_entry(entry, &params.shapes[i], &operands[2 * i], &operands[2 * i + 1]):
            entry.first_block = block_count
            block_count += ceil_div(entry.word_count, BLOCK_THREADS * WORDS_PER_THREAD)
            args.entry_count += 1
            continue
        iterator.ndim, iterator.operand_count = params.shapes[i].ndim, 2
        iterator.operands[0], iterator.operands[1] = operands[2 * i], operands[2 * i + 1]
        for d in range(iterator.ndim):
            iterator.sizes[d] = params.shapes[i].sizes[d]
        run_copy(get_context(backend), &iterator)
    if args.entry_count == 0:
        return 0
    # A launch copies all its parameters, so a few entries take a smaller table.
    cdef int capacity = 4 if args.entry_count <= 4 else 32 if args.entry_count <= 32 else <int>MAX_BATCH_COPIES
    return COPY_BATCH.launch(get_context(backend), &capacity, make_launch_config(block_count, BLOCK_THREADS, 0), &args)


register_kernel("copy.copy", DEVICE_CUDA, launch_copy)
register_kernel("copy.copy_batch", DEVICE_CUDA, launch_copy_batch)
