"""Launch the kernels that `_kernels/linalg.pxd` describes."""

from cpython.object cimport PyObject

from ctensor._backend cimport MAX_OPERANDS, READ, READ_WRITE, OperandInfo, get_kernel
from ctensor._core cimport Tensor
from ctensor._kernels.linalg cimport LinalgParams
from ctensor._runtime.copy cimport make_contiguous_no_grad
from ctensor._runtime.launch cimport launch, set_operand


def launch_routine(name: str, batch_size: int, outputs: list, inputs: list, **options: object) -> None:
    """Run a routine on new contiguous `outputs` and on `inputs`, unless the first output is empty.

    Each operand has `batch_size` items, or is None.
    """
    cdef OperandInfo operands[MAX_OPERANDS]
    cdef Tensor tensor, first = outputs[0]
    cdef int k
    if not first.numel:
        return
    cdef list tensors = outputs + [make_contiguous_no_grad(tensor, tensor.dtype) for tensor in inputs]
    if len(tensors) > MAX_OPERANDS:
        raise ValueError(f"a routine must have at most {MAX_OPERANDS} operands, but got {len(tensors)}")
    for k, tensor in enumerate(tensors):
        set_operand(&operands[k], tensor, READ_WRITE if k < len(outputs) else READ)
        operands[k].strides[0] = 0 if tensor is None else tensor.numel // batch_size * tensor.dtype.itemsize
    cdef LinalgParams params = LinalgParams(batch_size, len(tensors), <PyObject*>name, <PyObject*>options)
    launch(get_kernel(f"linalg.{name}"), first.storage.backend, operands, len(tensors), &params)
