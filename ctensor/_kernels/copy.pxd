from ctensor._shape cimport MAX_DIMS, Index

cdef enum:
    MAX_BATCH_COPIES = 256

cdef struct CopyShape:
    # The dimensions of a TensorIterator.
    int ndim
    Index sizes[MAX_DIMS]

cdef struct CopyBatchParams:
    # copy.copy_batch, on a GPU only: for each i, run copy.copy from operand 2 * i + 1 to operand 2 * i. No output
    # overlaps another operand.
    int copy_count
    CopyShape* shapes
