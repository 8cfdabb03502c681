from ctensor._shape cimport Index
from ctensor.cuda._driver.driver cimport Context

cdef extern from "arguments.h" namespace "ct":
    cdef enum ErrorKind:
        NO_ERROR, BAD_INDEX, ZERO_DIVISOR, BAD_VALUE

    cdef struct ErrorSource:
        const char* operator_name
        const char* message
        int dim

    cdef struct ErrorRecord:
        ErrorSource source
        Index index, bound
        int kind

    cdef struct ErrorReporter:
        ErrorRecord* record
        volatile int* has_error
        ErrorSource source

cdef ErrorReporter make_error_reporter(Context context, const char* operator_name, int dim,
                                       const char* message=*) except *
cpdef int check_deferred_errors(bint is_host_read) except -1
