cimport cython
from libcpp.vector cimport vector

from ctensor._backend cimport OperandInfo
from ctensor._core cimport Storage
from ctensor._fusion.plan cimport Plan
from ctensor._fusion.values cimport Input
from ctensor._kernels.fused cimport FusedProgram
from ctensor._shape cimport Index


@cython.final
cdef class FusedKernel:
    cdef Plan plan
    cdef FusedProgram program
    cdef vector[Input] inputs  # with borrowed references
    cdef vector[int] use_instructions  # for each use of the plan, the instruction that gives its value, or -1
    cdef vector[OperandInfo] operands
    cdef list results  # the storage of each output
    cdef Storage product_result

    # The range of the outermost loop that a launch covers. A stage's result holds only those rows.
    cdef Index first_row, end_row
    cdef bint is_stage

    cdef int run(self, list stages) except -1


cdef FusedKernel create_kernel(Plan plan)

cdef inline Index get_row_count(Plan plan) noexcept:
    return plan.loops.sizes[plan.loops.ndim - 1]

cdef inline Index get_row_bytes(Plan plan) noexcept:
    """Return the bytes of the root that one iteration of the outermost loop stores."""
    return plan.outputs[0].map.strides[plan.loops.ndim - 1]
