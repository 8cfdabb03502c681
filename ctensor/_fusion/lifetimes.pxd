from ctensor._core cimport Storage
from ctensor._fusion.values cimport Value
from ctensor._shape cimport Index

cdef Index start_region() noexcept
cdef int defer_value(Value value, Storage storage) except -1
cdef int count_allocation(Index byte_count) except -1
cdef list find_pending_values(Index after_sequence_number)
cdef int store_visible_values(Index after_sequence_number) except -1
