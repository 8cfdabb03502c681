from ctensor._core cimport Tensor
from ctensor._dtype cimport DType
from ctensor._runtime.autograd_graph cimport Derivative, Node


cdef Node create_reduced_precision_grad_node(
    Derivative derivative, int kernel_id, tuple operands, DType dtype, Tensor out
)
