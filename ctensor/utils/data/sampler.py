"""Samplers, which determine the order of a dataset's indices. For a given seed, the order is PyTorch's."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from ctensor._core import Tensor
from ctensor._dtype import get_dtype_by_name
from ctensor._ops.creation.factories import as_tensor, empty
from ctensor._ops.creation.ranges import arange
from ctensor._ops.random.primitives import default_generator, randint, randperm
from ctensor._runtime.generator import Generator

Item = TypeVar("Item", covariant=True)
CHUNK_SIZE = 1 << 16  # the number of indices that are generated, or converted to a list, at a time
# Types whose `values[i]` is the element at position i. A pandas Series, for example, looks up the label i instead.
POSITIONAL_TYPES = (list, tuple, np.ndarray, np.memmap, Tensor)
_ORDER_OPTIONS = (
    "num_samples", "replacement", "shuffle", "seed", "num_replicas", "rank", "drop_last", "block_size", "window_size",
    "batch_size", "max_elements",
)  # fmt: skip


def draw_seed(generator: Generator | None) -> int:
    return empty((), dtype=get_dtype_by_name("int64"), device="cpu").random_(generator=generator).item()


def check_positive(owner: str, name: str, value: Any) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value <= 0:
        raise ValueError(f"{owner}: {name} must be a positive integer, but got {value!r}")


def convert_to_indices(values: Any) -> Tensor | None:
    """Return `values` as a contiguous int64 vector, or None if they are keys of another type."""
    if isinstance(values, range):
        return arange(len(values), device="cpu") * values.step + values.start
    if type(values) not in POSITIONAL_TYPES:
        return None
    try:
        indices = as_tensor(values, device="cpu")
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None
    if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "ui"):
        return None
    return indices.long().contiguous()


class Sampler(Generic[Item]):
    """Yield the indices of one epoch. A subclass defines `__iter__`, and usually `__len__`."""

    def __iter__(self) -> Iterator[Item]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class ChunkSampler(Sampler[Item]):
    """Generate an epoch in chunks, which a DataLoader can use without running Python code for each sample.

    A chunk depends only on its index and on the generator's state before it, so an epoch can resume at any chunk.
    """

    yields_batches = False  # whether a chunk is a list of int64 vectors, instead of one such vector

    def create_generator(self) -> Generator | None:
        """Return the generator for a new epoch, or None if the order is not random."""
        return None

    def iterate_chunks(self, generator: Generator | None, first_index: int) -> Iterator[Any]:
        """Yield the chunks of one epoch, from chunk `first_index`."""
        raise NotImplementedError

    def iterate_items(self, chunk: Any) -> Iterator[Item]:
        """Return the items that the sampler yields for `chunk`."""
        return itertools.chain.from_iterable(map(Tensor.tolist, chunk.split(CHUNK_SIZE)))

    def get_options(self) -> dict[str, Any]:
        """Return the integer options that determine the order."""
        options = {name: getattr(self, name, None) for name in _ORDER_OPTIONS}
        return {name: int(value) for name, value in options.items() if isinstance(value, numbers.Integral)}

    def __iter__(self) -> Iterator[Item]:
        for chunk in self.iterate_chunks(self.create_generator(), 0):
            yield from self.iterate_items(chunk)


class SequentialSampler(ChunkSampler[int]):
    """Yield the indices of `data_source` in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def iterate_chunks(self, generator: Generator | None, first_index: int) -> Iterator[Tensor]:
        starts = range(first_index * CHUNK_SIZE, len(self), CHUNK_SIZE)
        return (arange(start, min(start + CHUNK_SIZE, len(self)), device="cpu") for start in starts)

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(ChunkSampler[int]):
    """Yield `num_samples` random indices of `data_source`, by default as many as it has samples.

    Without `replacement`, the indices come from successive permutations.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        check_positive("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """Return the number of indices in one epoch."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def create_generator(self) -> Generator:
        return self.generator or Generator().manual_seed(draw_seed(None))

    def iterate_chunks(self, generator: Generator | None, first_index: int) -> Iterator[Tensor]:
        dataset_size, sample_count = len(self.data_source), self.num_samples
        if self.replacement:
            for start in range(first_index * CHUNK_SIZE, sample_count, CHUNK_SIZE):
                yield randint(dataset_size, (min(CHUNK_SIZE, sample_count - start),), generator=generator, device="cpu")
            return
        for _ in range(first_index, sample_count // dataset_size):
            yield randperm(dataset_size, generator=generator, device="cpu")
        # PyTorch draws a last permutation even when it uses none of it, which advances the caller's generator.
        if sample_count % dataset_size or self.generator:
            yield randperm(dataset_size, generator=generator, device="cpu")[: sample_count % dataset_size]

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(ChunkSampler[Any]):
    """Yield `indices`, which may be keys of any type, in a random order."""

    def __init__(self, indices: Sequence[Any], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def create_generator(self) -> Generator:
        return self.generator or default_generator

    def iterate_chunks(self, generator: Generator | None, first_index: int) -> Iterator[Tensor]:
        """Yield a permutation of `range(len(indices))`."""
        yield randperm(len(self), generator=generator, device="cpu")

    def iterate_items(self, chunk: Any) -> Iterator[Any]:
        return map(self.indices.__getitem__, super().iterate_items(chunk))

    def get_options(self) -> dict[str, Any]:
        return {"num_samples": len(self)}

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(ChunkSampler[int]):
    """Yield `num_samples` indices, each drawn with a probability proportional to its entry in `weights`."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        check_positive("WeightedRandomSampler", "num_samples", num_samples)
        self.weights = as_tensor(weights, get_dtype_by_name("float64"), "cpu")
        if self.weights.ndim != 1:
            raise ValueError(
                f"WeightedRandomSampler: weights must have 1 dimension, but got shape {list(self.weights.shape)}"
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def create_generator(self) -> Generator:
        return self.generator or default_generator

    def iterate_chunks(self, generator: Generator | None, first_index: int) -> Iterator[Tensor]:
        yield self.weights.multinomial(self.num_samples, self.replacement, generator=generator)

    def __len__(self) -> int:
        return self.num_samples


def iterate_once(items: Iterable[Any]) -> Iterator[Any]:
    """Call `iter(items)` now and never again, and stay exhausted after the first StopIteration.

    A dataset or sampler that is its own iterator restarts in `__iter__`, which `islice` and `map` would call again.
    """
    return itertools.chain(map(next, itertools.repeat(iter(items))))


def iterate_batches(items: Iterable[Any], batch_size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Iterate over lists of `batch_size` items. Unlike a generator, this continues after an error in `items`."""
    remaining_items, min_size = iterate_once(items), batch_size if drop_last else 1
    batches = iter(lambda: list(itertools.islice(remaining_items, batch_size)), None)
    return itertools.takewhile(lambda batch: len(batch) >= min_size, batches)


def count_batches(item_count: int, batch_size: int, drop_last: bool) -> int:
    return item_count // batch_size if drop_last else -(-item_count // batch_size)


class BatchSampler(Sampler[list[int]]):
    """Group the indices of `sampler` into lists of `batch_size`. `drop_last` omits an incomplete last list."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        check_positive("BatchSampler", "batch_size", batch_size)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        # As in PyTorch, the sampler draws no random numbers before the first `next`.
        yield from iterate_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)
