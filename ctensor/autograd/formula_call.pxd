from libc.stdint cimport uint64_t

from ctensor._runtime.autograd_graph cimport Formula, Node

cdef list unpack_saved_values(Node node, uint64_t saved_mask, bint create_graph)
cdef void release_saved_tensors(Node node, Py_ssize_t start, Py_ssize_t stop) noexcept
cdef object call_formula(Formula formula, object grad, bint can_overwrite_grad, list saved_values,
                         uint64_t overwritable_mask, object extra_argument)
