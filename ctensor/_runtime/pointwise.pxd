cimport cython
from cpython.object cimport PyObject

from ctensor._core cimport Tensor
from ctensor._dtype cimport DTYPE_COUNT
from ctensor._runtime.autograd_graph cimport Derivative


@cython.final
cdef class PointwiseOp:
    """The dtype rules and derivative of a `PointwiseSpec`, precomputed for fast calls."""
    cdef int id, arity
    cdef int condition  # index of the operand that is always bool, or -1
    cdef bint has_bool_inputs, wraps_scalars, is_comparison, checks_zero_divisor
    cdef signed char common_dtype_ids[DTYPE_COUNT]  # by promoted dtype: the common dtype, or -1 if unsupported
    cdef signed char result_dtype_ids[DTYPE_COUNT]  # by common dtype
    cdef signed char constant[DTYPE_COUNT]  # by common dtype: the result for any operands, or -1
    cdef Derivative derivative


cdef PointwiseOp get_pointwise_op(str name)
cdef bint can_hold_result(PointwiseOp op, PyObject** operands, Tensor tensor) except -1
cdef Tensor run_pointwise(PointwiseOp op, Tensor out, object a, object b=*, object c=*, object d=*)
cdef Tensor run_pointwise_dense(PointwiseOp op, Tensor a, Tensor b)
cdef Tensor run_pointwise_in_place(PointwiseOp op, Tensor a, Tensor b)
