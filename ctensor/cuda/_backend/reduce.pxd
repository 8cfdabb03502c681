from ctensor._backend cimport TensorIterator
from ctensor.cuda._driver.driver cimport Context

cdef int run_reduction(Context context, int reduction_id, int compute_dtype_id, TensorIterator* iterator,
                       double divisor) except -1
