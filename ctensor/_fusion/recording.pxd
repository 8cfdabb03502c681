from ctensor._backend cimport Backend, OperandInfo, TensorIterator
from ctensor._core cimport Storage
from ctensor._fusion.values cimport AccessMap, Value

cdef Value get_stable_value(Storage storage, Py_ssize_t result_bytes)
cdef Value record_operator(Backend backend, const TensorIterator* iterator, int op_id,
                           int compute_dtype_id, int dtype_id, bint is_deferred)
cdef Value record_short_reduction(Backend backend, const TensorIterator* iterator, int reduction_id,
                                  int compute_dtype_id, double divisor)
cdef bint fills_storage(const TensorIterator* iterator) noexcept
cdef AccessMap get_access_map(const TensorIterator* iterator, const OperandInfo* operand) noexcept
