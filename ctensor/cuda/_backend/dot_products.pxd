from ctensor._kernels.matmul cimport MatmulParams
from ctensor.cuda._driver.driver cimport Context

cdef bint try_dot_products(Context context, const MatmulParams* params) except -1
