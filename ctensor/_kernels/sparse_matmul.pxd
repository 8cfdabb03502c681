from ctensor._shape cimport Index

cdef struct SparseMatmulParams:
    # sparse_matmul.multiply(out, values, dense, row_offsets, rows, columns, permutation): a sparse matrix times a
    # contiguous one. The last four operands are int32. `row_offsets` has the index of each row's first entry, followed
    # by nnz, and `permutation`, unless absent, the index of each entry's value. Without `row_offsets`, entries are
    # unordered, `dense` is a vector, and `out` holds one partial product for each of `column_count` chunks of them.
    Index row_count, column_count, nnz
