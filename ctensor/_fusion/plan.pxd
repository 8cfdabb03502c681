cimport cython
from libcpp.vector cimport vector

from ctensor._core cimport Storage
from ctensor._fusion.values cimport MAX_VALUE_INPUTS, AccessMap, Input, LoopNest, Value

cdef struct Use:
    # One way in which a kernel accesses a value: it computes the elements, or loads them.
    Input input  # with a borrowed reference; the map is over the kernel's loop nest
    bint is_inlined
    bint is_recomputed  # a later kernel may need it again, because no output keeps its result
    int input_uses[<int>MAX_VALUE_INPUTS]  # if it is inlined

cdef struct Output:
    int use_index
    AccessMap map
    int dtype_id


@cython.final
cdef class Plan:
    cdef Value root
    cdef LoopNest loops
    cdef vector[Use] uses
    cdef vector[Output] outputs  # first the root
    cdef list values  # keeps those of `uses` alive
    cdef list output_values
    cdef list loaded_values  # those that were deferred
    cdef Value product  # of which the kernel can be the epilogue, or None
    cdef int inlined_count
    cdef int instruction_count, operand_count  # upper bounds
    cdef bint allows_side_outputs

    # If the root is not to be stored as a value, the storage that it is written or reduced to.
    cdef Storage destination
    cdef int reduction_id
    cdef double divisor

    cdef int inline_values(self, list siblings) except -1


cdef tuple POINTWISE_OPS  # by `op_id`

cdef Plan create_plan(Value root)
cdef Plan create_plan_with_destination(Value root, Storage destination, const AccessMap* map, int dtype_id)
cdef bint should_store_for_reuse(Value value, double evaluation_count, bint needs_launch) noexcept
