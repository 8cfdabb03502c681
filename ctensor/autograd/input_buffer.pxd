cimport cython

from ctensor._backend cimport Backend
from ctensor._core cimport Storage, Tensor
from ctensor._dtype cimport DType
from ctensor._runtime.autograd_graph cimport Hooks
from ctensor._shape cimport Geometry, Index


@cython.final
cdef class InputBuffer:
    cdef object target  # a Node or a leaf
    cdef int output_index
    cdef DType dtype
    cdef Backend backend
    cdef Tensor grad
    cdef list other_outputs  # in the buffer of a node's first output: those of its other outputs, if it has any
    cdef Index term_count
    cdef Index pending_edge_count  # for a leaf: the edges to it that the pass has not yet reached

    cdef list get_output_buffers(self)
    cdef Tensor take_grad(self)
    cdef int clone_if_stored_in(self, Storage storage) except -1
    cdef void get_sizes(self, Geometry* geometry) noexcept
    cdef Tensor reduce_grad_to_input(self, Tensor grad)
    cdef int count_term(self) except -1
    cdef int round_to_dtype(self) except -1
    cdef int accumulate(self, Tensor grad, bint create_graph) except -1
    cdef int call_hooks(self, Hooks hooks) except -1
    cdef Tensor get_grad_accumulator(self)


cdef bint ends_fusion(Tensor grad) noexcept
cdef InputBuffer create_input_buffer(object target, int output_index)
