from ctensor._fusion.plan cimport Plan
from ctensor._fusion.values cimport Value

cdef int store_values(list values) except -1
cdef bint run_plan(Plan plan, list siblings) except -1
cdef int prepare_overwrite(Value value) except -1
