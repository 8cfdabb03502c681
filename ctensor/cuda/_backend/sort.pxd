from ctensor._shape cimport Index
from ctensor.cuda._driver.driver cimport Context

cdef int run_sort(Context context, char* values, Index* indices, char* data, int dtype_id, Index row_count,
                  Index length, bint descending) except -1
cdef int sort_bounded_indices(Context context, Index* sorted_indices, Index* order, Index* indices, Index count,
                              Index bound) except -1
