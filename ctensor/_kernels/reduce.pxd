from ctensor._backend cimport TensorIterator

cdef struct ReduceParams:
    # reduce.reduce: reduce the last operand along the dimensions in which operand 0 has stride 0.
    # An arg-reduction reduces at most one dimension, and writes indices to operand 1.
    TensorIterator* iterator
    int reduction_id, compute_dtype_id
    double divisor
