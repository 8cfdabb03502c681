"""A dataset of variable-length records."""

import bisect
import itertools
import operator
from typing import Any, Self

from ctensor._core import Tensor
from ctensor._io.page_cache import release_extent
from ctensor._ops.creation.factories import as_tensor, empty
from ctensor._ops.shape.concatenate import cat
from ctensor.utils.data.arrow import convert_array, convert_list_column, is_arrow_array
from ctensor.utils.data.collate import pad_records
from ctensor.utils.data.columns import Column, check_offsets, create_offsets_error
from ctensor.utils.data.dataset import Dataset
from ctensor.utils.data.file_check import check_mapped_files
from ctensor.utils.data.sampler import convert_to_indices
from ctensor.utils.data.shards import ShardPaths, check_same_rows, find_shard_paths, map_npy_file

_CHECK_CHUNK_SIZE = 1 << 21  # the number of offsets that are resident at a time during validation


class RaggedDataset(Dataset[Tensor]):
    """Provide variable-length records without a copy: record i is `values[offsets[i] : offsets[i + 1]]`.

    `values` may have trailing dimensions, and `offsets` is a non-decreasing vector of integers. Without `offsets`,
    `values` is an Arrow list column. A batch is `(padded, lengths)`: the records, padded at the end with
    `padding_value` to the length of the longest, and their lengths. A slice or a list of indices gives such a batch
    too. `shards` lists the `(values, offsets)` of each Arrow chunk or file.

    Example:
        >>> dataset = ctensor.utils.data.RaggedDataset(ctensor.arange(1, 5), [0, 3, 4], padding_value=-1)
        >>> padded, lengths = next(iter(ctensor.utils.data.DataLoader(dataset, batch_size=2)))
        >>> padded.tolist(), lengths.tolist()
        ([[1, 2, 3], [4, -1, -1]], [3, 1])
    """

    def __init__(self, values: Any, offsets: Any = None, padding_value: complex = 0) -> None:
        if offsets is not None:
            self._set_shards([(_convert_to_tensor("values", values), _convert_offsets(offsets))], padding_value)
        elif is_arrow_array(values):
            self._set_shards(convert_list_column(values), padding_value)
        else:
            raise TypeError(
                "RaggedDataset: values must be an Arrow list column if offsets is None, "
                f"but got {type(values).__name__}"
            )

    @classmethod
    def from_files(cls, paths: ShardPaths, padding_value: complex = 0) -> Self:
        """Map the files that `RaggedWriter` wrote. `paths` is a path, a glob pattern or a list, as in `open_shards`."""
        shard_paths = find_shard_paths("RaggedDataset", paths)
        shards = [map_npy_file("RaggedDataset", path, 2) for path in shard_paths]
        check_same_rows("RaggedDataset", shard_paths, [values for values, _ in shards])
        dataset = cls.__new__(cls)
        dataset._set_shards([(values, offsets) for values, offsets in shards], padding_value, shard_paths)
        return dataset

    def _set_shards(
        self, shards: list[tuple[Tensor, Tensor]], padding_value: complex, paths: list[str] | None = None
    ) -> None:
        self.shards, self._bounds = shards, [0]
        for index, (values, offsets) in enumerate(shards):
            if paths is None:
                _check_shard(values, offsets, self._bounds[-1])
            else:
                try:
                    _check_shard(values, offsets, 0)
                except ValueError as error:
                    raise ValueError(f"{error} of {paths[index]!r}") from None
            self._bounds.append(self._bounds[-1] + len(offsets) - 1)
        self.padding_value = _convert_padding_value(padding_value, shards[0][0])

    def __len__(self) -> int:
        return self._bounds[-1]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | list | range) or getattr(index, "ndim", 0) > 0:
            return self._get_batch(index)
        index = operator.index(index)
        if not -self._bounds[-1] <= index < self._bounds[-1]:
            raise IndexError(f"RaggedDataset: index {index} is out of bounds for {self._bounds[-1]} records")
        index %= self._bounds[-1]
        shard_index = bisect.bisect_right(self._bounds, index) - 1
        values, offsets = self.shards[shard_index]
        row = index - self._bounds[shard_index]
        start, end = offsets[row : row + 2].tolist()
        if not 0 <= start <= end <= len(values):
            raise create_offsets_error(index, start, end, len(values))
        record = values[start:end]
        vars(record)["_padding_value"] = self.padding_value  # tells default_collate to pad
        return record

    def _get_batch(self, keys: Any) -> tuple[Tensor, Tensor]:
        indices = convert_to_indices(range(self._bounds[-1])[keys] if isinstance(keys, slice) else keys)
        if indices is None:
            raise TypeError(f"RaggedDataset: index must be an integer, a slice or a vector of integers, but got {keys}")
        if not len(indices):
            values = self.shards[0][0]
            return values.new_empty((0, 0, *values.shape[1:])), indices
        return pad_records([RaggedDataset.__getitem__(self, index) for index in indices.tolist()])

    def get_lengths(self) -> Tensor:
        """Return the length of every record, as an int64 vector."""
        return cat([offsets.long().diff() for _, offsets in self.shards])


def _convert_to_tensor(name: str, data: Any) -> Tensor:
    if isinstance(data, Tensor):
        return data
    return convert_array(name, data) if is_arrow_array(data) else as_tensor(data, device="cpu")


def _convert_offsets(data: Any) -> Tensor:
    offsets = _convert_to_tensor("offsets", data)
    return offsets.long() if offsets.dtype.kind in "ui" and offsets.itemsize < 4 else offsets


def _convert_padding_value(value: Any, values: Tensor) -> complex:
    """Return `value` as the dtype of `values` stores it."""
    message = f"RaggedDataset: padding_value must be a number that {values.dtype} can represent, but got {value!r}"
    try:
        stored_value = empty((), dtype=values.dtype, device="cpu").fill_(value).item()
    except (TypeError, RuntimeError, OverflowError) as error:
        raise ValueError(message) from error
    if values.dtype.kind in "bui" and stored_value != value:
        raise ValueError(message)
    return stored_value


def _check_shard(values: Tensor, offsets: Tensor, first_record_index: int) -> None:
    if not values.ndim:
        raise ValueError("RaggedDataset: values must have at least 1 dimension, but got a 0-d tensor")
    check_mapped_files(offsets)
    for start in itertools.count(0, _CHECK_CHUNK_SIZE):
        chunk = offsets[start : start + _CHECK_CHUNK_SIZE + 1] if offsets.ndim == 1 else offsets
        check_offsets(chunk, len(values), first_record_index + start)
        for owner, address, nbytes in Column([chunk.as_subclass(Tensor)]).find_all_extents():
            release_extent(owner, address, nbytes, False)
        if len(chunk) <= _CHECK_CHUNK_SIZE:
            return
