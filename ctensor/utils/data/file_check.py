"""Find the mapped files of a dataset that were truncated or replaced, before reading them raises SIGBUS."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from ctensor._core import Storage, Tensor
from ctensor._io.mapped_file import iterate_memory_regions, reopen_errors
from ctensor._io.mmap import get_external_storage, get_file_mapping
from ctensor._io.page_cache import is_past_end_of_file
from ctensor.utils.data.dataset import ChainDataset, ConcatDataset, Dataset

# A longer container may hold millions of samples. It is searched only if its ends show that it holds several files.
MAX_SEARCHED_LENGTH = 64
_MAX_CONTAINER_DEPTH = 4
_MAX_DATASET_DEPTH = 32  # the nodes of a linked list or a tree can look like datasets


def check_mapped_files(dataset: Any) -> None:
    """Raise RuntimeError with the path of a file that `dataset` maps, if it was truncated or replaced since.

    It finds tensors and NumPy memory maps in the attributes of datasets, and in their lists, tuples and dicts.
    """
    if reopen_errors:
        raise RuntimeError(f"a DataLoader worker cannot map a file of the dataset: {reopen_errors[0]}")
    memories: dict[int, Storage | np.memmap[Any, Any]] = {}
    _find_memories([dataset], memories, set())
    for memory in memories.values():
        if isinstance(memory, np.memmap):
            last_element_offset = sum(
                (size - 1) * max(stride, 0) for size, stride in zip(memory.shape, memory.strides, strict=True)
            )
            _check_address(memory.ctypes.data + last_element_offset)
        elif not _check_by_path(memory):
            _check_address(memory.data_ptr() + memory.nbytes() - 1)


def _is_dataset(value: Any) -> bool:
    cls = type(value)
    has_protocol = hasattr(cls, "__getitem__") and hasattr(cls, "__len__") and not callable(value)
    return issubclass(cls, Dataset) or (has_protocol and cls.__dictoffset__ != 0)


def _find_memories(
    values: Iterable[Any], memories: dict[int, Any], visited_ids: set[int], depth: int = 0, dataset_depth: int = 0
) -> None:
    """Add the external storages and NumPy memory maps in `values` to `memories`. `depth` counts the containers."""
    for value in values:
        if issubclass(type(value), Tensor):  # isinstance would evaluate a lazy or dead proxy
            if (storage := get_external_storage(value)) is not None:
                memories[id(storage)] = storage
        elif issubclass(type(value), np.memmap):
            if value.size:
                memories[id(value)] = value
        elif id(value) in visited_ids:
            continue
        elif type(value) in (list, tuple, dict):
            if depth < _MAX_CONTAINER_DEPTH:
                visited_ids.add(id(value))
                items = value.values() if isinstance(value, dict) else value
                is_searched = len(items) <= MAX_SEARCHED_LENGTH or _has_distinct_files(items, depth + 1)
                searched_items = [*items] if is_searched else [next(iter(items))]
                _find_memories(searched_items, memories, visited_ids, depth + 1, dataset_depth)
        elif dataset_depth < _MAX_DATASET_DEPTH and _is_dataset(value):
            visited_ids.add(id(value))
            attributes = dict(vars(value))
            children = attributes.pop("datasets", ()) if issubclass(type(value), ConcatDataset | ChainDataset) else ()
            _find_memories([*children, *attributes.values()], memories, visited_ids, depth, dataset_depth + 1)


def _has_distinct_files(items: Any, depth: int) -> bool:
    """Return whether the first and the last of `items` map different files."""
    file_sets = []
    for item in (next(iter(items)), next(reversed(items))):
        memories: dict[int, Any] = {}
        _find_memories([item], memories, set(), depth)
        file_sets.append(set(map(_identify_file, memories.values())) - {None})
    return file_sets[0] != file_sets[1]


def _identify_file(memory: Any) -> Any:
    return memory.filename if isinstance(memory, np.memmap) else get_file_mapping(memory)


def _check_by_path(storage: Storage) -> bool:
    """Check the file of `storage`. Return False if it has no path any more, which leaves the mapping valid."""
    if (mapping := get_file_mapping(storage)) is None:
        return False
    try:
        mapping.file.check_unchanged(os.stat(mapping.file.path))
    except OSError:
        return False
    return True


def _check_address(address: int) -> None:
    """Check the last address of memory whose file, if it has one, is known only to the kernel."""
    if is_past_end_of_file(address):
        for addresses, path, _ in iterate_memory_regions():
            if address in addresses and path.startswith("/"):
                raise RuntimeError(f"{path!r} was truncated after it was mapped; open it again")
