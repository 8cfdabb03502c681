"""Copying batches to a device, one batch ahead of the consumer."""

import collections
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from ctensor import cuda
from ctensor._core import Tensor
from ctensor._device import Device
from ctensor.utils.data.collate import map_items


class Uploader:
    """Copy batches to `device`, on a side stream if it is a GPU.

    The pinned allocator reuses a staging buffer only after the copy that reads it has completed.
    """

    def __init__(self, device: Device) -> None:
        self._stream = cuda.Stream(device) if device.type == "cuda" else None
        self._device = device if self._stream is None else self._stream.device
        # Freeing a tensor makes the consumer's stream wait for everything on the side stream. So each batch is kept
        # until `finish_upload`, when that stream has to wait anyway, and is not freed behind the next upload.
        self._recent_tensors: collections.deque[list[Tensor]] = collections.deque()

    def start_upload(self, batch: Any) -> Any:
        self._recent_tensors.append([])
        with cuda.stream(self._stream):
            return self._move(batch)

    def finish_upload(self) -> None:
        """Make the current stream wait for the last upload, which also orders the kernels of other libraries."""
        if self._stream is not None:
            cuda.current_stream(self._device).wait_stream(self._stream)
        while len(self._recent_tensors) > 2:  # the consumer may still refer to the previous batch
            self._recent_tensors.popleft()

    def _move(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            tensor = value.to(self._device, non_blocking=self._stream is not None)
            self._recent_tensors[-1].append(tensor)
            return tensor
        if not isinstance(value, Mapping) and callable(getattr(type(value), "to", None)):
            return value.to(self._device)
        if dataclasses.is_dataclass(value) and not isinstance(value, type | Mapping):
            result = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(result, field.name, self._move(getattr(value, field.name)))
            return result
        return map_items(self._move, value, keep_tuples=True)


class UploadIterator:
    """An iterator that fetches and uploads the next batch before it returns the current one.

    It calls `before_prefetch` before each fetch, and `on_drained` when it raises, which leaves no batch fetched ahead.
    """

    def __init__(
        self,
        batches: Iterator[Any],
        uploader: Uploader | None,
        before_prefetch: Callable[[], None],
        on_drained: Callable[[], None],
    ) -> None:
        self._batches, self._uploader = batches, uploader
        self._before_prefetch, self._on_drained = before_prefetch, on_drained
        self._results: list[tuple[Any, Exception | None]] = []  # at most one batch, or the error in its place

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def prefetch(self) -> None:
        self._before_prefetch()
        try:
            batch = next(self._batches)
            self._results.append((batch if self._uploader is None else self._uploader.start_upload(batch), None))
        except StopIteration:
            self._results.append((None, StopIteration()))  # the original's traceback would refer to this iterator
        except Exception as error:
            self._results.append((None, error))

    def __next__(self) -> Any:
        if not self._results:
            self.prefetch()
        if self._results[0][1] is not None:
            self._on_drained()
            raise self._results.pop()[1]  # type: ignore[misc]
        if self._uploader is not None:
            self._uploader.finish_upload()
        batch = self._results.pop()[0]
        self.prefetch()
        return batch
