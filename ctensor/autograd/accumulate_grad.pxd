from ctensor._core cimport Tensor
from ctensor.autograd.input_buffer cimport InputBuffer


cdef Tensor steal_or_clone_grad(InputBuffer buffer, Tensor tensor, bint create_graph)
cdef int add_to_grad(InputBuffer buffer, Tensor tensor, bint create_graph) except -1
