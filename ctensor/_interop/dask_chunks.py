"""Tensors as the chunks of Dask arrays. Importing this module registers them with Dask.

Dask declares each array's dtype by NumPy's rules, and calls an ndarray's operators and methods on the chunks. So
inside a graph a tensor is a `Chunk`, which gives those calls NumPy's meaning. `compute()` returns a plain tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any, final

import dask.array
import numpy as np
from dask.array.core import finalize
from dask.array.dispatch import percentile_lookup
from dask.sizeof import sizeof

from ctensor._core import Tensor
from ctensor._runtime.torch_function import call_suspended, convert_to_subclass, is_suspended, keep_subclass
from ctensor._spec.dtypes import BY_NAME


@final
class _Size(int):
    """An ndarray's `size`, which can also be called as a tensor's `size()`."""

    tensor: Tensor

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Tensor.size(self.tensor, *args, **kwargs)


class Chunk(Tensor):
    """A tensor whose Python operators promote as in NumPy, and for which NumPy's functions return chunks."""

    _acts_as_ndarray = True
    _intercepts_conversions = True

    @classmethod
    def __torch_function__(cls, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None) -> Any:
        # Calls inside the definition of an operator are not intercepted, and so keep PyTorch's meaning.
        other_types = [type_ for type_ in types if not issubclass(type_, Chunk)]
        return keep_subclass(Chunk, _OVERRIDES.get(func, func), other_types, args, kwargs)

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        return convert_to_chunk(call_suspended(super().__array_ufunc__, args, kwargs))

    def __array_function__(self, *args: Any, **kwargs: Any) -> Any:
        return convert_to_chunk(call_suspended(super().__array_function__, args, kwargs))

    @property
    def size(self) -> _Size:
        size = _Size(self.numel())
        size.tensor = self
        return size

    @property
    def base(self) -> Tensor | None:
        return self._base

    @property
    def flags(self) -> Any:
        """The flags of an ndarray on this memory, by which Dask copies a small slice to release a large chunk."""
        if not hasattr(self, "__array_interface__"):
            raise AttributeError("flags requires a chunk that NumPy can view, but got one without __array_interface__")
        return self.numpy().flags

    def copy(self) -> Tensor:
        return self.clone()


class MetaChunk(Chunk):
    """The empty sample that describes a Dask array's chunks. Its `dtype` is a NumPy dtype, as Dask requires."""

    @property
    def dtype(self) -> Any:
        return super().dtype if is_suspended() else np.dtype(super().dtype)


def convert_to_chunk(value: Any) -> Any:
    """Convert the tensors in `value` to `Chunk`, without a copy."""
    return convert_to_subclass(value, Chunk)


def _convert_chunk_dtype(chunk: Tensor, dtype: Any, *args: Any, **kwargs: Any) -> Any:
    """Convert `chunk`, to an ndarray if no tensor can have `dtype`."""
    is_supported = np.dtype(dtype).name in BY_NAME and np.dtype(dtype).isnative
    return (chunk if is_supported else np.asarray(chunk)).astype(dtype, *args, **kwargs)


def _transpose_chunk(chunk: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Swap two dimensions as PyTorch does, or apply one sequence of axes as NumPy does."""
    return np.transpose(chunk, *args) if len(args) < 2 and not kwargs else chunk.transpose(*args, **kwargs)


def _sum_chunk(chunk: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Sum by NumPy's rules if `axis` is given by that name: an empty tuple then means no axis, not all of them."""
    return np.sum(chunk, *args, **kwargs) if "axis" in kwargs else chunk.sum(*args, **kwargs)


def _compute_chunk_power(base: Tensor, exponent: Any) -> Any:
    """Compute `base ** exponent` as an ndarray does: `** 2` calls `np.square`, whose result dtype differs for bool."""
    return np.square(base) if type(exponent) is int and exponent == 2 else np.power(base, exponent)


_OVERRIDES: dict[Any, Callable[..., Any]] = {
    **{
        vars(Tensor)[name]: method
        for name, method in vars(np.lib.mixins.NDArrayOperatorsMixin).items()
        if callable(method) and name in vars(Tensor)
    },
    Tensor.__pow__: _compute_chunk_power,
    Tensor.astype: _convert_chunk_dtype,
    Tensor.sum: _sum_chunk,
    Tensor.transpose: _transpose_chunk,
}


def _finalize_to_tensor(results: Any) -> Any:
    result = finalize(results)
    return result.as_subclass(Tensor) if isinstance(result, Chunk) else result


def _get_postcompute() -> tuple[Any, ...]:
    return _finalize_to_tensor, ()


def _adapt_array(array: Any) -> Any:
    """Convert the tensors of a new Dask array to `Chunk`, and make `compute()` return a `Tensor`."""
    meta = getattr(array, "_meta", None)  # an earlier plugin may have replaced the array
    if isinstance(meta, Chunk):
        array._meta = meta.as_subclass(MetaChunk)
        array.__dask_postcompute__ = _get_postcompute
    elif isinstance(meta, Tensor):
        return array.map_blocks(convert_to_chunk, meta=convert_to_chunk(meta))
    return None


dask.array.register_chunk_type(Tensor)
dask.config.set(array_plugins=[*dask.config.get("array_plugins", ()), _adapt_array])
sizeof.register(Tensor, lambda tensor: tensor.nbytes)  # workers use it to schedule transfers and spills
percentile_lookup.register(Tensor, percentile_lookup.dispatch(np.ndarray))
