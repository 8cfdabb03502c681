"""Files as Dask arrays whose chunks are tensors. Importing this module registers tensors as a Dask chunk type."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

try:
    import dask.array
except ImportError as error:
    raise ImportError("ctensor.dask needs Dask: pip install 'ctensor[dask]'") from error
from dask.base import tokenize

from ctensor._core import Tensor
from ctensor._dtype import DType
from ctensor._interop.dask_chunks import convert_to_chunk
from ctensor._io.mapped_tensors import from_file as map_file
from ctensor._ops.creation.factories import as_tensor, empty
from ctensor._typing import Shape

__all__ = ["from_file", "from_npy"]


@dataclass(frozen=True)
class _FileSource:
    """A file description that is sent to the workers instead of the data. Indexing it maps the file."""

    path: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    order: Any
    size_on_disk: int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Tensor:
        if (file_size := os.path.getsize(self.path)) != self.size_on_disk:
            raise RuntimeError(
                f"{self.path!r} had {self.size_on_disk} bytes when it was opened, but now has {file_size}"
            )
        data = map_file(self.path, readonly=True, dtype=np.uint8, device="cpu").numpy()
        mapped_array = np.ndarray(self.shape, self.dtype, data, self.offset, order=self.order)
        # A non-native byte order copies only this chunk.
        return convert_to_chunk(as_tensor(np.asarray(mapped_array[key]), device="cpu"))


def _create_dask_array(filename: Any, dtype: Any, shape: Any, offset: int, order: str, chunks: Any) -> Any:
    path = os.path.abspath(os.fsdecode(filename))
    stat_result = os.stat(path)
    source = _FileSource(path, np.dtype(dtype), tuple(shape), offset, order, stat_result.st_size)
    meta = convert_to_chunk(empty((0,) * source.ndim, dtype=source.dtype, device="cpu"))
    name = f"ctensor-file-{tokenize(source, stat_result.st_mtime_ns, chunks)}"
    return dask.array.from_array(source, chunks, name=name, asarray=False, fancy=False, meta=meta, inline_array=True)


def from_file(
    filename: Any, *, dtype: DType | None = None, shape: Shape | None = None, offset: int = 0, chunks: Any = "auto"
) -> Any:
    """Open a raw binary file as a Dask array of read-only tensors.

    Each worker maps its own chunks, so `filename` must be valid on every worker. `dtype`, `shape` and `offset` are
    those of `ctensor.from_file`, and `chunks` is that of `dask.array.from_array`.
    """
    mapped_tensor = map_file(filename, readonly=True, dtype=dtype, shape=shape, offset=offset, device="cpu")
    return _create_dask_array(filename, mapped_tensor.dtype, mapped_tensor.shape, offset, "C", chunks)


def from_npy(filename: Any, *, chunks: Any = "auto") -> Any:
    """Open a .npy file as a Dask array of read-only tensors, as `from_file` does for a raw file."""
    mapped_array = np.lib.format.open_memmap(filename, mode="r")
    return _create_dask_array(
        filename,
        mapped_array.dtype,
        mapped_array.shape,
        mapped_array.offset,
        "C" if mapped_array.flags.c_contiguous else "F",
        chunks,
    )
