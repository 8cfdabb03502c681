"""The class of sparse tensors. Pickles refer to this module."""

import copy
from typing import Any, NoReturn

from ctensor._core import Tensor
from ctensor._layout import sparse_coo
from ctensor.sparse.construction import sparse_coo_tensor
from ctensor.sparse.dispatch import dispatch_operator
from ctensor.sparse.entries import UNSUPPORTED_LAYOUT_MESSAGE, get_entries


def rebuild(indices: Tensor, values: Tensor, size: tuple[int, ...], coalesced: bool, requires_grad: bool) -> Tensor:
    """Rebuild a pickled sparse tensor. Pickles refer to this function, so its name and parameters must not change."""
    return sparse_coo_tensor(indices, values, size, is_coalesced=coalesced, requires_grad=requires_grad)


def _make_unsupported_method(name: str, error_type: type[Exception] = NotImplementedError) -> Any:
    def raise_unsupported(*args: Any, **kwargs: Any) -> NoReturn:
        raise error_type(f"{name}: {UNSUPPORTED_LAYOUT_MESSAGE}")

    return raise_unsupported


class SparseTensor(Tensor):
    """A tensor with the sparse_coo layout."""

    __torch_function__ = staticmethod(dispatch_operator)
    _intercepts_conversions = True
    layout = property(lambda self: sparse_coo)
    is_sparse = property(lambda self: True)
    nbytes = property(_make_unsupported_method("nbytes"))
    __array_interface__ = property(_make_unsupported_method("__array_interface__", AttributeError))
    __cuda_array_interface__ = property(_make_unsupported_method("__cuda_array_interface__", AttributeError))
    as_subclass = _make_unsupported_method("as_subclass()")
    __iter__ = _make_unsupported_method("iter()")
    __int__ = __float__ = __complex__ = _make_unsupported_method("conversion to a number")
    __index__ = _make_unsupported_method("use as an index", TypeError)
    __array__ = _make_unsupported_method("NumPy", TypeError)
    __dlpack__ = _make_unsupported_method("DLPack", BufferError)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        pattern, values = get_entries(self)
        arguments = pattern.indices, values, tuple(self.shape), pattern.coalesced, self.requires_grad
        return rebuild, arguments, self.__getstate__()

    def __copy__(self) -> Tensor:
        result = self.detach().requires_grad_(self.requires_grad)
        vars(result).update(vars(self))
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            raise RuntimeError(
                "only a leaf can be deep-copied; use clone() to keep the history, or detach() to drop it"
            )
        result = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        result.grad = copy.deepcopy(self.grad, memo)
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result
