"""The tensors that a function receives under `vmap`, and the rules that run operators on them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from ctensor._core import Tensor
from ctensor._runtime.conjugate_view import has_conjugate_storage
from ctensor._runtime.registry import functions
from ctensor._runtime.torch_function import call_suspended
from ctensor._spec.pointwise import POINTWISE
from ctensor.autograd.function_node import get_storage_id
from ctensor.utils._pytree import tree_flatten


class Level(NamedTuple):
    """One active call of `vmap`. An inner call has a larger `sequence_number`."""

    sequence_number: int
    size: int


Levels = tuple[Level, ...]


def _raise_data_dependent(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        "vmap: a batched tensor has one value per example, so it cannot be used in data-dependent control flow or "
        "converted to a Python value"
    )


def _raise_metadata_change(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError("vmap: the shape and the autograd state of a batched tensor cannot be changed in place")


def _create_forwarded_property(name: str) -> property:
    return property(lambda self: getattr(self.physical, name))


def _create_view_property(name: str) -> property:
    return property(lambda self: _run_per_example(getattr, self.levels, (self, name), {}))


class BatchedTensor(Tensor):
    """One example of `physical`, whose leading dimensions belong to `levels`.

    The tensor itself is on the meta device, so code that bypasses `__torch_function__` gets no values to misread.
    """

    physical: Tensor
    levels: Levels

    device, is_cpu, is_cuda, is_meta = map(_create_forwarded_property, ("device", "is_cpu", "is_cuda", "is_meta"))
    requires_grad = _create_forwarded_property("requires_grad")
    T, mT, real, imag = map(_create_view_property, ("T", "mT", "real", "imag"))
    data = property(lambda self: wrap_physical(self.physical.data, self.levels))
    __bool__ = __int__ = __float__ = __complex__ = __array__ = item = tolist = numpy = _raise_data_dependent
    backward = requires_grad_ = detach_ = _raise_metadata_change

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind())

    def __repr__(self) -> str:
        return f"BatchedTensor(batch_dims={len(self.levels)}, value={self.physical!r})"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if name in METADATA_OPERATORS:
            return call_suspended(func, args, kwargs)
        if name in _METADATA_MUTATORS:
            _raise_metadata_change()
        if kwargs.get("out") is not None:
            raise RuntimeError(f"vmap: {name}() does not support out= with batched tensors")
        levels = tuple(sorted({level for leaf in tree_flatten([*args, kwargs])[0] for level in get_levels(leaf)}))
        is_in_place = getattr(func, "in_place", False) or name == "__setitem__"
        if is_in_place and get_levels(args[0]) != levels:
            raise RuntimeError(f"vmap: {name}() cannot write batched values in place into a tensor that is not batched")
        rule = _RULES.get(name.removesuffix("_") if is_in_place and name[0] != "_" else name)
        result = rule(func, levels, args, kwargs) if rule and args else None
        result = _run_per_example(func, levels, args, kwargs) if result is None else _wrap_results(result, levels)
        return args[0] if is_in_place else result


def wrap_physical(physical: Tensor, levels: Levels) -> Tensor:
    if not levels:
        return physical
    shape = physical.shape[len(levels) :]
    batched = functions["empty"](shape, dtype=physical.dtype, device="meta").as_subclass(BatchedTensor)
    batched.physical, batched.levels = physical, levels
    return batched


def get_levels(value: Any) -> Levels:
    return value.levels if isinstance(value, BatchedTensor) else ()


def get_physical(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, BatchedTensor):
        return tensor
    if tensor.grad_fn is not None:  # only `Function.apply` records history on the meta tensor
        raise NotImplementedError("vmap: an autograd.Function cannot be differentiated through a batched tensor")
    return tensor.physical


def align_physical(value: Any, levels: Levels, ndim: int = 0) -> Any:
    """Return a batched tensor's values with a dimension for each of `levels`, and at least `ndim` more."""
    if not isinstance(value, BatchedTensor):
        return value
    batch_key = [slice(None) if level in value.levels else None for level in levels]
    return get_physical(value)[(*batch_key, *[None] * (ndim - value.ndim))]


def _get_sizes(levels: Levels) -> tuple[int, ...]:
    return tuple(level.size for level in levels)


def expand_physical(tensor: Tensor, levels: Levels) -> Tensor:
    """Return the values of `tensor` for every example of `levels`, as a view."""
    return align_physical(tensor, levels).expand((*_get_sizes(levels), *tensor.shape))


def _wrap_results(result: Any, levels: Levels) -> Any:
    if isinstance(result, Tensor):
        return wrap_physical(result, levels)
    return tuple.__new__(type(result), [wrap_physical(item, levels) for item in result])


def _is_view(result: Tensor | None, batch: Tensor) -> bool:
    if result is None or get_storage_id(result) != get_storage_id(batch):
        return False
    return has_conjugate_storage(result) == has_conjugate_storage(batch)


def _extend_view(view: Tensor, batch: Tensor, levels: Levels) -> Tensor:
    """Return the view of all of `batch` that corresponds to `view`, a view of its first example."""
    if view.dtype != batch.dtype:
        raise NotImplementedError(f"vmap: a view of a batched tensor must keep its dtype, but got {view.dtype}")
    strides = (*batch.stride()[: len(levels)], *view.stride())
    return batch.as_strided((*_get_sizes(levels), *view.shape), strides, view.storage_offset())


def _run_per_example(func: Callable[..., Any], levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run any operator on each example in turn, and stack the results. A view operator runs only on the first."""
    name, sizes = func.__name__, _get_sizes(levels)
    if 0 in sizes:
        raise RuntimeError(f"vmap: {name}() needs a batch size above 0, but got {list(sizes)}")
    leaves, spec = tree_flatten([args, kwargs])
    batches = {i: expand_physical(leaf, levels) for i, leaf in enumerate(leaves) if get_levels(leaf)}
    shared_versions = [(leaf, leaf._version) for leaf in leaves if isinstance(leaf, Tensor) and not get_levels(leaf)]
    rows: list[list[Any]] = []
    outputs: list[Any]
    version = batches[0]._version if 0 in batches else None
    for index in itertools.product(*map(range, sizes)):
        arguments: Any = spec.unflatten(batches[i][index] if i in batches else leaf for i, leaf in enumerate(leaves))
        result = func(*arguments[0], **arguments[1])
        if any(tensor._version != old_version for tensor, old_version in shared_versions):
            raise RuntimeError(f"vmap: {name}() cannot write batched values in place into a tensor that is not batched")
        rows.append(list(result) if isinstance(result, tuple | list) else [result])
        if not all(item is None or isinstance(item, Tensor) for item in rows[-1]):
            return result if name in ("is_conj", "is_contiguous", "is_neg", "stride") else _raise_data_dependent()
        if list(batches) == [0] and batches[0]._version == version and all(_is_view(x, batches[0]) for x in rows[0]):
            outputs = [_extend_view(view, batches[0], levels) for view in rows[0]]
            break
    else:
        if any(len({item.shape for item in column if item is not None}) > 1 for column in zip(*rows, strict=True)):
            raise RuntimeError(f"vmap: the result of {name}() must have the same shape for every example")
        outputs = [
            None if column[0] is None else functions["stack"](column).unflatten(0, sizes)
            for column in zip(*rows, strict=True)
        ]
    outputs = [None if output is None else wrap_physical(output, levels) for output in outputs]
    if isinstance(result, tuple):
        return tuple.__new__(type(result), outputs)
    return outputs if isinstance(result, list) else outputs[0]


# A rule runs an operator once for the whole batch. It returns the physical result, or None to run it per example.


def _run_pointwise(func: Any, levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
    ndim = max(tensor.ndim for tensor in tensors)
    dtypes = {tensor.dtype for tensor in tensors if tensor.dtype.name != "bool"}
    if len(dtypes) > 1 and any(tensor.ndim == 0 and get_levels(tensor) for tensor in tensors):
        # A 0-d operand has a lower priority in type promotion than its batch would have.
        if len(args) != 2 or len(tensors) != 2 or kwargs or func.in_place:
            return None
        dtype = functions["result_type"](*args)
        args = [tensor.to(dtype) for tensor in args]
    if (func.in_place and args[0].ndim < ndim) or (func.__name__ == "where" and len(args) + len(kwargs) == 1):
        return None
    if func.__name__.startswith("masked_fill") and get_levels(args[2] if len(args) > 2 else kwargs.get("value")):
        return None  # `value` must be 0-d
    keywords = {name: align_physical(value, levels, ndim) for name, value in kwargs.items()}
    return func(*[align_physical(value, levels, ndim) for value in args], **keywords)


def _run_conversion(func: Any, levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    has_one_batch = get_levels(args[0]) and not any(map(get_levels, (*args[1:], *kwargs.values())))
    return func(get_physical(args[0]), *args[1:], **kwargs) if has_one_batch and "memory_format" not in kwargs else None


def _run_new_tensor(func: Any, levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    example = func(get_physical(args[0]), *args[1:], **kwargs)
    return example.expand(*_get_sizes(levels), *example.shape).clone()


def _run_subscript(func: Any, levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run a subscript whose key has only integers and integer tensors, at least one of them batched."""
    input, key = args[0], args[1] if isinstance(args[1], tuple) else (args[1],)
    tensors = [index for index in key if type(index) is not int]
    if not all(isinstance(index, Tensor) and index.dtype.name in ("int32", "int64") for index in tensors):
        return None
    if not any(map(get_levels, key)):
        return None
    batch_indices = [
        wrap_physical(functions["arange"](level.size, device=input.device), (level,)) for level in get_levels(input)
    ]
    ndim = max(index.ndim for index in tensors)
    return get_physical(input)[tuple(align_physical(index, levels, ndim) for index in (*batch_indices, *key))]


def _run_along_dims(func: Any, levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run an operator whose second parameter is `dim`."""
    input, dim = args[0], args[1] if len(args) > 1 else kwargs.get("dim")
    if dim is None and len(args) + len(kwargs) == 1 and func.__name__ in ("sum", "mean", "amax", "amin", "any", "all"):
        dim = tuple(range(input.ndim))
    dims = dim if isinstance(dim, tuple | list) else [dim]
    if not dims or not all(type(item) is int and -input.ndim <= item < input.ndim for item in dims):
        return None
    physical_dims = [item % input.ndim + len(levels) for item in dims]
    keywords = {name: value for name, value in kwargs.items() if name != "dim"}
    return func(get_physical(input), physical_dims if dims is dim else physical_dims[0], *args[2:], **keywords)


def _run_matmul(func: Any, levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    if len(args) != 2 or not (args[0].ndim and args[1].ndim):
        return None
    left, right = args[0][None] if args[0].ndim == 1 else args[0], args[1][:, None] if args[1].ndim == 1 else args[1]
    ndim = max(left.ndim, right.ndim)
    product = align_physical(left, levels, ndim) @ align_physical(right, levels, ndim)
    product = product.squeeze(-2) if args[0].ndim == 1 else product
    return product.squeeze(-1) if args[1].ndim == 1 else product


def _run_linear(func: Any, levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    return _run_conversion(func, levels, args, kwargs) if args[0].ndim else None


def _run_adjoint(func: Any, levels: Levels, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run `adjoint` or `H`, whose result for one complex example would have no memory for the others."""
    input = args[0]
    if input.ndim == 1 or (input.ndim > 2 and func.__name__ == "H"):
        return None
    return get_physical(input).mH if input.ndim else get_physical(input).conj()


METADATA_OPERATORS = {
    "dim", "element_size", "is_complex", "is_floating_point", "ndimension", "nelement", "numel", "result_type", "size",
}  # fmt: skip
_METADATA_MUTATORS = {
    "as_strided_", "register_hook", "resize_", "resize_as_", "retain_grad", "set_", "squeeze_", "swapaxes_",
    "swapdims_", "t_", "transpose_", "unsqueeze_",
}  # fmt: skip
_PYTHON_OPERATORS = "add and floordiv lshift mod mul or pow rshift sub truediv xor"
_RULE_OPERATORS: dict[Callable[..., Any], str] = {
    _run_pointwise: """
        __abs__ __eq__ __ge__ __gt__ __invert__ __le__ __lt__ __ne__ __neg__ add clamp clip conj conj_physical div
        gelu masked_fill pow relu silu square sub where
    """,
    _run_conversion: "bfloat16 bool clone detach double float half int long to",
    _run_new_tensor: "new_empty new_full new_ones new_zeros",
    _run_subscript: "__getitem__",
    _run_along_dims: """
        all amax amin any argmax argmin argsort cumprod cumsum log_softmax logsumexp max mean min prod softmax sort std
        sum var
    """,
    _run_matmul: "__matmul__ matmul",
    _run_linear: "linear",
    _run_adjoint: "H adjoint",
}
_RULES = {
    **{name: _run_pointwise for spec in POINTWISE for name in (spec.name, *spec.aliases)},
    **{f"__{prefix}{name}__": _run_pointwise for name in _PYTHON_OPERATORS.split() for prefix in ("", "r", "i")},
    **{name: rule for rule, names in _RULE_OPERATORS.items() for name in names.split()},
}
