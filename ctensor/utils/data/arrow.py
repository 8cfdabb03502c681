"""View Arrow columns as tensors. PyArrow is imported only when one of its arrays has been passed."""

import math
from typing import Any

import numpy as np

from ctensor._core import Tensor
from ctensor._ops.creation.factories import as_tensor


def is_arrow_array(data: Any) -> bool:
    """Return whether `data` is an object of PyArrow."""
    return type(data).__module__.partition(".")[0] == "pyarrow"


def convert_list_column(column: Any) -> list[tuple[Tensor, Tensor]]:
    """Return the values and the offsets of each chunk of a `list` or `large_list` column."""
    import pyarrow as pa

    is_array = isinstance(column, pa.Array | pa.ChunkedArray)
    if not (is_array and (pa.types.is_list(column.type) or pa.types.is_large_list(column.type))):
        raise TypeError(
            "RaggedDataset: values must be an Arrow list or large_list column if offsets is None, but got "
            f"{column.type if is_array else type(column).__name__}"
        )
    chunks = [chunk for chunk in getattr(column, "chunks", [column]) if len(chunk)]
    shards, first_record_index = [], 0
    for chunk in chunks or [pa.array([[]], column.type)[:0]]:
        if chunk.null_count:
            raise _create_null_error(first_record_index + _find_first_null(chunk))
        offsets = chunk.offsets.to_numpy()
        # `chunk.values` ignores the chunk's slice, and the values outside that may be null.
        start, end = (min(max(int(offset), 0), len(chunk.values)) for offset in (offsets[0], offsets[-1]))
        if (null_index := _find_first_null(chunk.values[start:end])) >= 0:
            raise _create_null_error(first_record_index + int(offsets.searchsorted(start + null_index, "right")) - 1)
        shards.append((_view_values(chunk.values[:end]), as_tensor(offsets, device="cpu")))
        first_record_index += len(chunk)
    return shards


def convert_array(name: str, array: Any) -> Tensor:
    """Return a view of an array of numbers or of fixed-size lists, which is the argument `name`."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray) and array.num_chunks == 1:
        array = array.chunk(0)
    if not isinstance(array, pa.Array):
        raise TypeError(f"RaggedDataset: {name} must be an Arrow array of one chunk, but got {type(array).__name__}")
    if (null_index := _find_first_null(array)) >= 0:
        raise ValueError(f"RaggedDataset: {name} must have no nulls, but got one at index {null_index}")
    return _view_values(array)


def _create_null_error(record_index: int) -> ValueError:
    return ValueError(f"RaggedDataset: values must have no nulls, but got one in record {record_index}")


def _list_levels(array: Any) -> list[Any]:
    """Return `array`, and the values at each level of its fixed-size lists."""
    import pyarrow as pa

    levels = [array]
    while pa.types.is_fixed_size_list(array.type):
        array = array.values.slice(array.offset * array.type.list_size, len(array) * array.type.list_size)
        levels.append(array)
    return levels


def _find_first_null(array: Any) -> int:
    """Return the index of the first item that is null, or is a fixed-size list that contains a null, or -1."""
    return min(
        (
            level.is_null().index(True).as_py() * len(array) // len(level)
            for level in _list_levels(array)
            if level.null_count
        ),
        default=-1,
    )


def _view_values(array: Any) -> Tensor:
    import pyarrow as pa

    *list_levels, numbers = _list_levels(array)
    if not (pa.types.is_integer(numbers.type) or pa.types.is_floating(numbers.type)):
        raise TypeError(
            "RaggedDataset: Arrow values must be integers, floating-point numbers or fixed-size lists of them, but got "
            f"{array.type}"
        )
    dtype = np.dtype(numbers.type.to_pandas_dtype())
    shape = len(array), *(level.type.list_size for level in list_levels)
    if not math.prod(shape):
        return as_tensor(np.empty(shape, dtype), device="cpu")
    data = np.frombuffer(numbers.buffers()[1], dtype, len(numbers), numbers.offset * dtype.itemsize)
    data.flags.writeable = False  # Arrow arrays are immutable, though their buffers may not say so
    return as_tensor(data.reshape(shape), device="cpu")
