"""Fill the StridedIterator in a kernel's parameter struct."""

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from ctensor._backend cimport MAX_OPERANDS, TensorIterator
from ctensor._dtype cimport itemsizes
from ctensor._kernels.fused cimport MAX_FUSED_DIMS, MAX_FUSED_OPERANDS
from ctensor._shape cimport MAX_DIMS, Index

cdef extern from "arguments.h" namespace "ct":
    const int SMALL_RANK

    cdef struct IteratorDim:
        Index size
        uint64_t magic
        Index strides[MAX_OPERANDS]

    cdef struct ScalarValue:
        pass

    cdef cppclass StridedIterator "ct::StridedIterator<RANK>":
        ScalarValue scalars[MAX_OPERANDS]
        char* data[MAX_OPERANDS]
        Index numel
        int ndim
        IteratorDim dims[MAX_DIMS]

cdef extern from "fused_args.h":
    cdef struct FusedDim "FusedDim<48>":
        Index size
        uint64_t magic
        Index strides[MAX_FUSED_OPERANDS]

    cdef cppclass UnpackedIterator "UnpackedIterator<8, 48>":  # MAX_FUSED_DIMS and MAX_FUSED_OPERANDS
        ScalarValue scalars[MAX_FUSED_OPERANDS]
        char* data[MAX_FUSED_OPERANDS]
        Index numel
        int ndim, operand_count
        FusedDim dims[MAX_FUSED_DIMS]

ctypedef fused AnyIterator:
    StridedIterator
    UnpackedIterator

cdef struct OperandTypes:
    const int* dtype_ids  # of the outputs, and then of the inputs
    int output_count, operand_count

cdef extern from *:
    """
    // Granlund and Montgomery's multiplier, for dividends of fewer than `bit_count` bits, which is 32 or 64.
    static inline uint64_t compute_division_magic(uint64_t size, int bit_count) {
        uint64_t power = size > 1 ? uint64_t(1) << (64 - __builtin_clzl(size - 1)) : 1;
        if (bit_count == 32) return ((power - size) << 32) / size + 1;
        return ((unsigned __int128)(power - size) << 64) / size + 1;
    }
    """
    uint64_t compute_division_magic(uint64_t size, int bit_count)

cdef inline void add_dim(StridedIterator* target, const TensorIterator* source, int dim,
                         const int* operand_order) noexcept:
    """Append dimension `dim`. `operand_order[k]` is the index in `source` of the kernel's operand k."""
    cdef IteratorDim* new_dim = &target.dims[target.ndim]
    cdef int k
    target.ndim += 1
    target.numel *= source.sizes[dim]
    new_dim.size = source.sizes[dim]
    for k in range(MAX_OPERANDS):
        new_dim.strides[k] = source.operands[operand_order[k]].strides[dim] if k < source.operand_count else 0

cdef inline int prepare_divisions(AnyIterator* iterator) noexcept:
    """Prepare the division by each size, and return the RANK of a kernel that has no variant for one dimension."""
    cdef Index extent
    cdef int d, k, operand_count = MAX_OPERANDS
    if AnyIterator is UnpackedIterator:
        operand_count = iterator.operand_count
    cdef bint is_small = iterator.ndim <= SMALL_RANK and iterator.numel >> 31 == 0
    for k in range(operand_count if is_small else 0):
        extent = 0
        for d in range(iterator.ndim):
            extent += (iterator.dims[d].size - 1) * max(iterator.dims[d].strides[k], -iterator.dims[d].strides[k])
        is_small &= extent >> 31 == 0
    for d in range(iterator.ndim - 1):
        iterator.dims[d].magic = compute_division_magic(iterator.dims[d].size, 32 if is_small else 64)
    return SMALL_RANK if is_small else MAX_DIMS

cdef inline int finish_iterator(AnyIterator* iterator) noexcept:
    """Prepare the division by each size, and return the kernel's RANK: 1, SMALL_RANK or MAX_DIMS."""
    return 1 if iterator.ndim <= 1 else prepare_divisions(iterator)

cdef inline bint has_aligned_vectors(const AnyIterator* iterator, int operand, int itemsize, int dim,
                                     int item_count) noexcept:
    """Return whether the operand is dense along `dim`, and each vector of `item_count` elements there is aligned."""
    cdef size_t address_bits = <size_t>iterator.data[operand]
    cdef int d
    if address_bits == 0 or (iterator.dims[dim].strides[operand] != itemsize and iterator.dims[dim].size > 1):
        return False
    for d in range(iterator.ndim):
        address_bits |= 0 if d == dim else <size_t>iterator.dims[d].strides[operand]
    return address_bits & (min(itemsize * item_count, 16) - 1) == 0

cdef inline void copy_iterator(StridedIterator* target, const TensorIterator* source) noexcept:
    """Copy the operands and dimensions of `source`. A CPU operand is passed by value."""
    cdef int k
    target.ndim, target.numel = 0, 1
    for k in range(MAX_OPERANDS):
        target.data[k] = NULL
    for k in range(source.operand_count):
        if source.operands[k].is_cpu:
            memcpy(&target.scalars[k], source.operands[k].data, itemsizes[source.operands[k].dtype_id])
        else:
            target.data[k] = source.operands[k].data
    for k in range(source.ndim):
        add_dim(target, source, k, [0, 1, 2, 3, 4])

cdef inline int fill_iterator(StridedIterator* target, const TensorIterator* source) noexcept:
    """Copy `source`, and return the kernel's RANK."""
    copy_iterator(target, source)
    return finish_iterator(target)
