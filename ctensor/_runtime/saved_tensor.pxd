cimport cython

from ctensor._core cimport Tensor
from ctensor._shape cimport Index


@cython.final
cdef class AssignedData:
    cdef Tensor data  # an alias of the latest value that was assigned to `.data`, or None
    cdef Index version  # of `data`, when it was assigned
    cdef Index assignment_count


@cython.final
cdef class SavedTensor:
    cdef Tensor alias  # with the geometry and history at the time of saving; None if packed or released
    cdef Tensor original  # the user's own object, which a custom Function gets back; else None
    cdef tuple packed  # the unpack hook, its argument, the history's target and output index, and metadata; else None
    cdef AssignedData assigned_data  # shared with the tensor that was saved; None for an output, or if packed
    cdef Index version, assignment_count  # at the time of saving
    cdef int output_index  # among the outputs of the node that saves it, or -1 for any other tensor

    cdef int save(self, Tensor tensor, bint applies_hooks) except -1
    cdef Tensor unpack(self, str node_name, object output_node)
    cdef Tensor call_unpack_hook(self)
    cdef tuple get_replaced_metadata(self)


cdef SavedTensor allocate_saved_tensor(int output_index)
cdef int record_data_assignment(Tensor tensor) except -1

cdef inline bint is_reassigned(SavedTensor saved) noexcept:
    return saved.assigned_data is not None and saved.assigned_data.assignment_count != saved.assignment_count


cdef inline void release_saved_tensor(SavedTensor saved) noexcept:
    saved.alias = saved.original = saved.packed = saved.assigned_data = None
