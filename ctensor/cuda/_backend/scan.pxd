from ctensor._shape cimport Index
from ctensor.cuda._driver.driver cimport Context

cdef int run_scan(Context context, int reduction_id, char* out, int out_dtype_id, char* data, int dtype_id,
                  Index outer, Index length, Index inner) except -1
