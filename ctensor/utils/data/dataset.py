"""Datasets, and functions that split and concatenate them."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ctensor._core import Tensor
from ctensor._ops.random.primitives import randperm
from ctensor._runtime.generator import Generator

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Provide samples by index. A subclass defines `__getitem__`, and usually `__len__`."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: Any) -> "Dataset[Sample]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample], Iterable[Sample]):
    """Provide a stream of samples. A subclass defines `__iter__`."""

    def __add__(self, other: Any) -> "Dataset[Sample]":
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Index `tensors` along their first dimension: sample i is the tuple of their rows i."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or any(len(tensor) != len(tensors[0]) for tensor in tensors):
            raise ValueError(
                f"TensorDataset: tensors must have one common length, but got the lengths {[*map(len, tensors)]}"
            )
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Combine datasets of one length: sample i is the tuple, or for keyword arguments the dict, of their samples i."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError(
                "StackDataset: datasets must be all positional or all keyword arguments, "
                f"but got {len(args)} positional and {len(kwargs)} keyword arguments"
            )
        lengths = [*map(len, args or kwargs.values())]
        if len(set(lengths)) != 1:
            raise ValueError(f"StackDataset: datasets must have one common length, but got the lengths {lengths}")
        self.datasets: tuple[Any, ...] | dict[str, Any] = args or kwargs
        self._length = lengths[0]

    def _list_datasets(self) -> Iterable[Any]:
        return self.datasets.values() if isinstance(self.datasets, dict) else self.datasets

    def _combine_samples(self, samples: Iterable[Any]) -> Any:
        return dict(zip(self.datasets, samples, strict=True)) if isinstance(self.datasets, dict) else tuple(samples)

    def __getitem__(self, index: Any) -> Any:
        return self._combine_samples([dataset[index] for dataset in self._list_datasets()])

    def __getitems__(self, indices: list[int]) -> list[Any]:
        if type(self).__getitem__ is not StackDataset.__getitem__:
            return [self[index] for index in indices]
        columns = [fetch_samples(dataset, indices) for dataset in self._list_datasets()]
        if any(len(column) != len(indices) for column in columns):
            raise ValueError(
                f"StackDataset: each dataset must return {len(indices)} samples, but got {[*map(len, columns)]}"
            )
        return [self._combine_samples(samples) for samples in zip(*columns, strict=True)]

    def __len__(self) -> int:
        return self._length


class Subset(Dataset[Sample]):
    """Select the samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int] | Tensor) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Sample:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return fetch_samples(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Sample]):
    """Concatenate indexable datasets."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise ValueError("ConcatDataset: datasets must be non-empty and must not contain an IterableDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> Sample:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of bounds for {len(self)} samples")
        index %= len(self)
        dataset_index = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[dataset_index][index - (self.cumulative_sizes[dataset_index - 1] if dataset_index else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Sample]):
    """Iterate over several IterableDatasets in sequence."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def fetch_samples(dataset: Any, indices: Any) -> Any:
    """Return the samples at `indices`, in one call if `dataset` defines `__getitems__`."""
    get_items = getattr(dataset, "__getitems__", None)
    return get_items(indices) if get_items else [dataset[index] for index in indices]


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Split `dataset` randomly into disjoint subsets. `lengths` are sample counts, or fractions that sum to 1."""
    sample_count = len(dataset)
    subset_sizes = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1) and sum(lengths) <= 1:
        subset_sizes = [math.floor(sample_count * fraction) for fraction in lengths]
        for i in range(sample_count - sum(subset_sizes)):
            subset_sizes[i % len(subset_sizes)] += 1
    if sum(subset_sizes) != sample_count or min(subset_sizes, default=0) < 0:
        raise ValueError(
            f"random_split(): lengths must be non-negative and sum to {sample_count} or to 1, but got {list(lengths)}"
        )
    return [
        Subset(dataset, indices.tolist())
        for indices in randperm(sample_count, generator=generator, device="cpu").split(subset_sizes)
    ]
