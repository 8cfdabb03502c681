from ctensor._core cimport Tensor
from ctensor._runtime.autograd_graph cimport get_grad_mode, needs_grad

cdef inline int check_out_without_grad(bint source_needs_grad, Tensor out) except -1:
    if (source_needs_grad or needs_grad(out)) and get_grad_mode():
        raise RuntimeError("out= does not support automatic differentiation, but an argument requires grad")
    return 0

cdef int check_out(Tensor result, Tensor out) except -1
cdef Tensor copy_to_out(Tensor result, Tensor out)
