"""Resolve nested datasets of tensors to fields: the shards that hold each part of a sample, and each sample's row."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ctensor._core import Tensor
from ctensor.utils.data.columns import Column, RowMap, have_same_row_layout
from ctensor.utils.data.dataset import ConcatDataset, StackDataset, Subset, TensorDataset
from ctensor.utils.data.ragged import RaggedDataset
from ctensor.utils.data.sampler import convert_to_indices

Segment: TypeAlias = range | Tensor  # the rows of consecutive samples. A range takes no memory, however long it is.


class Field(NamedTuple):
    """One part of every sample."""

    shards: list[Tensor]
    row_count: int
    segments: list[Segment] | None = None  # None if sample i is row i of the concatenated shards
    offsets: list[Tensor] | None = None  # for each shard, if its rows are variable-length records
    padding_value: Any = None

    def get_segments(self) -> list[Segment]:
        return [range(self.row_count)] if self.segments is None else self.segments

    def count_samples(self) -> int:
        return sum(map(len, self.get_segments()))

    def can_gather(self) -> bool:
        return have_same_row_layout(self.shards)

    def create_column(self) -> Column:
        row_map = None if self.segments is None else RowMap(self.segments)
        return Column(self.shards, row_map, self.offsets, self.padding_value)

    def get_offset_field(self) -> "Field":
        """Return the field of the start offsets of this field's records."""
        return Field([offsets[:-1] for offsets in self.offsets or ()], self.row_count, self.segments)


def list_fields(structure: Any) -> list[Any]:
    """Return the leaves of nested lists and dicts."""
    if not isinstance(structure, list | dict):
        return [structure]
    items = structure.values() if isinstance(structure, dict) else structure
    return [leaf for item in items for leaf in list_fields(item)]


def map_fields(function: Callable[[Any], Any], structure: Any) -> Any:
    """Apply `function` to the leaves of nested lists and dicts."""
    if isinstance(structure, dict):
        return {key: map_fields(function, item) for key, item in structure.items()}
    return [map_fields(function, item) for item in structure] if isinstance(structure, list) else function(structure)


class _UnsupportedDatasetError(Exception):
    """The samples of a dataset must be fetched one by one."""


def resolve_fields(dataset: Any) -> Any:
    """Return Fields in the lists and dicts of a batch of `dataset`, or None if it is not a dataset of tensors."""
    try:
        return _resolve_dataset(dataset)
    except _UnsupportedDatasetError:
        return None


def _has_methods_of(dataset: Any, cls: type) -> bool:
    method_names = ("__getitem__", "__getitems__", "__len__")
    return type(dataset) is cls or (
        isinstance(dataset, cls)
        and all(getattr(type(dataset), name, None) is getattr(cls, name, None) for name in method_names)
    )


def _resolve_dataset(dataset: Any) -> Any:
    if type(dataset) is Tensor and dataset.ndim:
        return Field([dataset], len(dataset))
    if _has_methods_of(dataset, TensorDataset):
        return _stack_structures(list(dataset.tensors))
    if _has_methods_of(dataset, StackDataset):
        return _stack_structures(dataset.datasets if isinstance(dataset.datasets, dict) else list(dataset.datasets))
    if _has_methods_of(dataset, RaggedDataset):
        values, offsets = map(list, zip(*dataset.shards, strict=True))
        return Field(values, sum(map(len, offsets)) - len(offsets), None, offsets, dataset.padding_value)
    if _has_methods_of(dataset, ConcatDataset):
        return _concatenate_structures([_resolve_dataset(child) for child in dataset.datasets])
    if _has_methods_of(dataset, Subset):
        return _select_samples(_resolve_dataset(dataset.dataset), dataset.indices)
    raise _UnsupportedDatasetError


def _stack_structures(datasets: list[Any] | dict[str, Any]) -> Any:
    if isinstance(datasets, dict):
        return dict(zip(datasets, _stack_structures(list(datasets.values())), strict=True))
    if not datasets:
        raise _UnsupportedDatasetError
    return [_resolve_dataset(dataset) for dataset in datasets]


def _concatenate_structures(structures: list[Any]) -> Any:
    first = structures[0]
    if any(type(structure) is not type(first) or len(structure) != len(first) for structure in structures):
        raise _UnsupportedDatasetError
    if isinstance(first, list):
        return [_concatenate_structures(list(items)) for items in zip(*structures, strict=True)]
    if isinstance(first, dict):
        if any(list(structure) != list(first) for structure in structures):
            raise _UnsupportedDatasetError
        return {key: _concatenate_structures([structure[key] for structure in structures]) for key in first}
    return _concatenate_fields(structures)


def _concatenate_fields(fields: list[Field]) -> Field:
    if len({repr(field.padding_value) for field in fields}) > 1:  # that of a field of fixed size is None
        raise _UnsupportedDatasetError
    segments: list[Segment] | None = None
    if any(field.segments is not None for field in fields):
        segments, first_row = [], 0
        for field in fields:
            segments += [_shift_rows(segment, first_row) for segment in field.get_segments()]
            first_row += field.row_count
    return Field(
        [shard for field in fields for shard in field.shards],
        sum(field.row_count for field in fields),
        segments,
        fields[0].offsets and [offsets for field in fields for offsets in field.offsets or ()],
        fields[0].padding_value,
    )


def _shift_rows(rows: Segment, shift: int) -> Segment:
    return range(rows.start + shift, rows.stop + shift, rows.step) if isinstance(rows, range) else rows + shift


def _select_samples(structure: Any, keys: Any) -> Any:
    is_slice = isinstance(keys, range) and keys.start >= 0 and keys.step > 0 and len(keys) > 1
    indices = keys if is_slice else convert_to_indices(keys)
    if indices is None:
        raise _UnsupportedDatasetError
    selected_segments: dict[tuple[int, int], list[Segment]] = {}  # fields with the same rows share the result

    def select_from_field(field: Field) -> Field:
        if (key := (id(field.segments), field.row_count)) not in selected_segments:
            selected_segments[key] = _select_rows(field.get_segments(), indices)
        return field._replace(segments=selected_segments[key])

    return map_fields(select_from_field, structure)


def _select_rows(segments: list[Segment], indices: range | Tensor) -> list[Segment]:
    """Return the rows of the samples `indices`. An invalid index is left to raise when its sample is fetched."""
    if not isinstance(indices, range):
        try:
            return [RowMap(segments).map_indices(indices)]
        except IndexError:
            raise _UnsupportedDatasetError from None
    selected: list[Segment] = []
    for segment in segments:
        if indices and indices.start < len(segment):
            rows = segment[indices.start : indices.stop : indices.step]
            selected.append(rows if isinstance(rows, range) else rows.contiguous())
            indices = indices[len(rows) :]
        indices = range(indices.start - len(segment), indices.stop - len(segment), indices.step)
    if indices:
        raise _UnsupportedDatasetError
    return selected
