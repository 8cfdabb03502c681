"""Check the tensors and the gradients that `backward` and `grad` receive."""

from ctensor._core cimport Tensor, is_sparse
from ctensor._runtime.autograd_graph cimport needs_grad
from ctensor._runtime.copy cimport allocate_as
from ctensor._runtime.differentiable_copy cimport fill_tensor

from ctensor._runtime.pytorch_objects import check_no_pytorch_objects


cdef list convert_to_list(object tensors, str function_name):
    """Return a tensor, or the items of an iterable, as a list."""
    if isinstance(tensors, Tensor):
        return [tensors]
    if not isinstance(tensors, (list, tuple)):
        check_no_pytorch_objects(function_name, (tensors,))
    cdef list items = list(tensors)
    for item in items:
        if item is not None and not isinstance(item, Tensor):
            check_no_pytorch_objects(function_name, (item,))
    return items


cdef list parse_grad_tensors(object tensors, str name, str function_name):
    items = convert_to_list(tensors, function_name)
    for i, tensor in enumerate(items):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"element {i} of {name} must be a tensor, but got {type(tensor).__name__}")
        if not needs_grad(tensor):
            raise RuntimeError(f"element {i} of {name} does not require grad and does not have a grad_fn")
    if not items:
        raise RuntimeError(f"{name} must not be empty")
    return items


cdef list make_root_grads(list outputs, object supplied_grads, str function_name):
    cdef Tensor output, grad
    grads = [None] * len(outputs) if supplied_grads is None else convert_to_list(supplied_grads, function_name)
    if len(grads) != len(outputs):
        raise RuntimeError(f"the number of gradients must be {len(outputs)}, one per output, but got {len(grads)}")
    for i, output in enumerate(outputs):
        grad = grads[i]
        if grad is None:
            if output.numel != 1 or output.dtype.is_complex:
                raise RuntimeError(
                    f"grad can be implicitly created only for real scalar outputs, but output {i} has dtype "
                    f"{output.dtype} and shape {list(output.shape)}"
                )
            grads[i] = grad = allocate_as(output, output.dtype, None)
            fill_tensor(grad, 1)
        elif grad.shape != output.shape or grad.dtype.is_complex != output.dtype.is_complex:
            raise RuntimeError(
                f"gradient {i} must match its output, which is {output.dtype} with shape {list(output.shape)}, "
                f"but got {grad.dtype} with shape {list(grad.shape)}"
            )
        elif grad.storage.backend is not output.storage.backend and grad.ndim:
            raise RuntimeError(f"gradient {i} must be on {output.device}, as its output is, but got {grad.device}")
        elif is_sparse(grad):
            grads[i] = grad.to(output.dtype) if is_sparse(output) else grad.to_dense()
        elif type(grad) is not Tensor:
            grads[i] = grad.as_subclass(Tensor)
    return grads
