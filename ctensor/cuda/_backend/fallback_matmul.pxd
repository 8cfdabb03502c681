from ctensor._backend cimport TensorIterator
from ctensor._kernels.matmul cimport GemmShape
from ctensor.cuda._driver.driver cimport Context

cdef int run_fallback_matmul(Context context, TensorIterator* batch, GemmShape* shape) except -1
