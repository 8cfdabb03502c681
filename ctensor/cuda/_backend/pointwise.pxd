from ctensor._backend cimport TensorIterator
from ctensor.cuda._driver.driver cimport Context

cdef int get_bitwise_dtype_id(int dtype_id) noexcept
cdef int run_copy(Context context, TensorIterator* iterator) except -1
