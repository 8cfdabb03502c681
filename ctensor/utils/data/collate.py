"""Conversion of samples to batches of tensors, through any nesting of mappings and sequences."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from ctensor._core import Tensor
from ctensor._dtype import get_dtype_by_name
from ctensor._ops.creation.factories import as_tensor, tensor
from ctensor._ops.nn.sequence_batches import pad_sequences
from ctensor._ops.shape.concatenate import stack


def _rebuild_mapping(like: Any, items: dict[Any, Any]) -> Any:
    """Return `items` in a mapping of the type of `like`, or as a dict if that type cannot hold them."""
    if type(like) is dict:
        return items
    try:
        if not isinstance(like, MutableMapping):
            return type(like)(items)
        result = copy.copy(like)  # keeps the attributes, which the constructor may require
        result.update(items)
    except TypeError:
        return items
    return result


def _rebuild_sequence(like: Any, items: list[Any], keep_tuples: bool = False) -> Any:
    """Return `items` in a sequence of the type of `like`, or as a list if that type cannot hold them.

    As in PyTorch, a tuple without field names becomes a list unless `keep_tuples` is set.
    """
    if isinstance(like, tuple) and hasattr(like, "_fields"):
        return type(like)(*items)
    if type(like) is list or (isinstance(like, tuple) and not keep_tuples):
        return items
    try:
        if not isinstance(like, MutableSequence):
            return type(like)(items)
        result = copy.copy(like)
        for index, item in enumerate(items):
            result[index] = item
    except TypeError:
        return items
    return result


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def map_items(function: Callable[[Any], Any], data: Any, keep_tuples: bool = False) -> Any:
    """Apply `function` to each item of a mapping or sequence. Return any other value unchanged."""
    if isinstance(data, Mapping):
        return _rebuild_mapping(data, {key: function(data[key]) for key in data})
    return _rebuild_sequence(data, [function(item) for item in data], keep_tuples) if _is_sequence(data) else data


def pad_records(records: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return `(padded, lengths)` for records of a RaggedDataset, which have the attribute `_padding_value`."""
    padding_value = vars(records[0])["_padding_value"]
    for record in records:
        value = getattr(record, "_padding_value", padding_value)
        if (
            record.dtype is not records[0].dtype
            or record.shape[1:] != records[0].shape[1:]
            or (value is not padding_value and repr(value) != repr(padding_value))  # NaN must equal NaN
        ):
            raise RuntimeError(
                "default_collate: ragged records must have the same dtype, trailing sizes and padding_value, but got "
                f"{records[0].dtype}, {list(records[0].shape[1:])}, {padding_value} and "
                f"{record.dtype}, {list(record.shape[1:])}, {value}"
            )
    lengths = tensor([len(record) for record in records], device="cpu")
    return pad_sequences(tuple(records), True, padding_value, False), lengths


def collate_samples(batch: Sequence[Any], stack_fn: Callable[[list[Any]], Tensor]) -> Any:
    """Collate `batch` as `default_collate` does, with `stack_fn` for each field of tensors or arrays."""
    first_sample = batch[0]
    if isinstance(first_sample, str | bytes):
        return batch
    if isinstance(first_sample, Tensor | np.ndarray):
        return pad_records(batch) if hasattr(first_sample, "_padding_value") else stack_fn(list(batch))
    if isinstance(first_sample, int | float | np.generic):
        is_python_float = isinstance(first_sample, float) and not isinstance(first_sample, np.generic)
        return tensor(batch, dtype=get_dtype_by_name("float64") if is_python_float else None, device="cpu")
    if isinstance(first_sample, Mapping):
        fields = {key: collate_samples([sample[key] for sample in batch], stack_fn) for key in first_sample}
        return _rebuild_mapping(first_sample, fields)
    if not _is_sequence(first_sample):
        raise TypeError(
            "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists, "
            f"but got {type(first_sample).__name__}; pass a collate_fn for other types"
        )
    if any(len(sample) != len(first_sample) for sample in batch):
        raise RuntimeError(
            "default_collate: each element in list of batch should be of equal size, "
            f"but got the lengths {sorted(set(map(len, batch)))}"
        )
    return _rebuild_sequence(first_sample, [collate_samples(field, stack_fn) for field in zip(*batch, strict=True)])


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples along a new first dimension, field by field. Strings and container types are preserved.

    The records of a RaggedDataset become `(padded, lengths)`.
    """
    return collate_samples(batch, stack)


def default_convert(data: Any) -> Any:
    """Convert the NumPy scalars and arrays in one sample to tensors. Strings and container types are preserved."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "SUO" else as_tensor(data, device="cpu")
    return map_items(default_convert, data)


def clone_views(data: Any) -> Any:
    """Replace the views in a sample of tensors with copies, so that writes to them do not reach the dataset."""
    if isinstance(data, Tensor):
        return data if data._base is None else data.clone()
    return map_items(clone_views, data)


def pin_batch(batch: Any) -> Any:
    """Copy a batch's CPU tensors, and any other object that has a `pin_memory` method, to pinned memory."""
    if hasattr(batch, "pin_memory"):
        return batch if getattr(batch, "is_cuda", False) else batch.pin_memory()
    return map_items(pin_batch, batch, keep_tuples=True)
