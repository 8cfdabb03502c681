from ctensor._backend cimport TensorIterator

# copy.copy: copy operand 1 to operand 0, converting the dtype. Its parameter is the TensorIterator itself.

cdef struct PointwiseParams:
    # pointwise.pointwise: evaluate the expression of an operator on the inputs, into operand 0.
    TensorIterator* iterator
    int op_id, compute_dtype_id
