"""`swap_tensors`."""

from ctensor._core import Tensor

__all__ = ["swap_tensors"]


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange the contents of two dense leaf tensors, which keep their identities and their hooks.

    The data, the class, the attributes, `requires_grad` and `grad` are exchanged.
    """
    for name, tensor in (("t1", t1), ("t2", t2)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, but got {type(tensor).__name__}")
        if not tensor.is_leaf or tensor.is_sparse:
            raise RuntimeError(f"{name} must be a dense leaf, but got {tensor.layout} with grad_fn={tensor.grad_fn}")
    t1.__class__, t2.__class__ = type(t2), type(t1)  # first, because it raises if their slots differ
    t1.__dict__, t2.__dict__ = vars(t2), vars(t1)
    contents = [(tensor.data, tensor.requires_grad, tensor.grad) for tensor in (t2, t1)]
    for tensor, (data, requires_grad, grad) in zip((t1, t2), contents, strict=True):
        tensor.detach_().data = data
        tensor.requires_grad, tensor.grad = requires_grad, grad
