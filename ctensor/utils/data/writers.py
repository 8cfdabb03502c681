"""Write `.npy` files of unknown length in constant memory."""

import contextlib
import os
import struct
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ctensor._core import Tensor
from ctensor._dtype import DType, get_dtype_by_name
from ctensor._io.writer import iterate_chunks
from ctensor._ops.creation.factories import as_tensor, empty
from ctensor._spec.dtypes import BY_NAME
from ctensor.utils.data.shards import FilePath

_HEADER_BYTES = 512  # enough for any shape, and a multiple of the alignment
_ALIGNMENT = 64
_COPY_BYTES = 256 << 10
_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}  # a value converts only to a dtype of at least its rank
_OFFSET = struct.Struct("=q")


class _ArrayWriter:
    """Append rows to a temporary file, whose header stays invalid until `close` moves it to its path."""

    _is_open = _is_aborted = False

    def __init__(self, path: FilePath, dtype: DType, row_shape: Sequence[int] | None = None) -> None:
        self._name, self.path = type(self).__name__, os.fsdecode(path)
        if not isinstance(dtype, DType) or BY_NAME[dtype.name].needs_ml_dtypes:
            raise TypeError(f"{self._name}: dtype must be a ctensor dtype that NumPy has, but got {dtype!r}")
        self.dtype, self._row_count = dtype, 0
        self.row_shape = None if row_shape is None else tuple(empty((0, *row_shape), device="meta").shape[1:])
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise OSError(f"{self._name}: path must be a regular file or a new one, but got {self.path!r}")
        self._is_open, self._resources = True, contextlib.ExitStack()
        self._run_write(self._open_files)

    def _open_files(self) -> None:
        from ctensor._io.destination import open_destination

        # The path is absolute, because the working directory may change before the rename.
        self._sink = self._resources.enter_context(open_destination(os.path.join(os.getcwd(), self.path)))
        self._sink.write(bytes(_HEADER_BYTES))

    def _commit(self) -> None:
        from ctensor._io.formats.npy import encode_header

        shape = self._row_count, *(self.row_shape or ())
        self._sink.overwrite_start(encode_header(self.dtype, shape, _HEADER_BYTES))
        self._resources.close()
        self._is_open = False

    def _run_write(self, write: Callable[..., None], *arguments: Any) -> None:
        """Call `write`. Discard the file if that fails, because it may then contain part of a row."""
        if not self._is_open:
            state = "aborted" if self._is_aborted else "closed"
            raise ValueError(f"{self._name}: the writer of {self.path!r} is {state}")
        try:
            write(*arguments)
        except BaseException:
            self.abort()
            raise

    def _convert_rows(self, name: str, data: Any, is_single_row: bool = False) -> Tensor:
        """Return `data`, which is the argument `name`, as rows of the file's dtype and row shape."""
        if isinstance(data, bytes | bytearray):
            data = np.frombuffer(data, np.uint8)
        source = data if isinstance(data, Tensor) else as_tensor(np.asarray(data), device="cpu")
        rows = source.detach()[None] if is_single_row else source.detach()
        if rows.shape == (0,) and self.row_shape != ():  # such as [], which has no row shape
            return rows
        if not rows.ndim or self.row_shape not in (None, tuple(rows.shape[1:])):
            sizes = ["n"] * (not is_single_row) + (["..."] if self.row_shape is None else [*map(str, self.row_shape)])
            raise ValueError(f"{self._name}: {name} must have shape [{', '.join(sizes)}], but got {list(source.shape)}")
        if rows.dtype is not self.dtype and rows.numel():
            self._check_convertible(name, rows)
        self.row_shape = tuple(rows.shape[1:])
        return rows

    def _check_convertible(self, name: str, rows: Tensor) -> None:
        if _KIND_RANKS.get(rows.dtype.kind, 2) > _KIND_RANKS[self.dtype.kind]:
            raise TypeError(f"{self._name}: {name} must be convertible to {self.dtype}, but got {rows.dtype}")
        if self.dtype.kind in "ui" and rows.dtype.kind != "b":
            limits = np.iinfo(self.dtype.name)
            for value in (rows.min().item(), rows.max().item()):
                if not limits.min <= value <= limits.max:
                    raise OverflowError(
                        f"{self._name}: {name} must be in [{limits.min}, {limits.max}] for {self.dtype}, "
                        f"but got {value}"
                    )

    def _write_rows(self, rows: Tensor) -> None:
        for chunk in iterate_chunks(rows, self.dtype):
            self._sink.write(chunk)
        self._row_count += len(rows)

    def close(self) -> None:
        """Complete the file, wait until it is on the disk, and move it to its path. Further calls do nothing."""
        if self._is_open or self._is_aborted:
            self._run_write(self._commit)

    def abort(self) -> None:
        """Discard what was written, unless the writer is closed. A previous file at its path stays as it was."""
        if self._is_open:
            self._is_open, self._is_aborted = False, True
            with contextlib.suppress(OSError):  # closing the discarded file flushes it, which may fail again
                self._resources.__exit__(GeneratorExit, GeneratorExit(), None)

    def __del__(self) -> None:
        if self._is_open:
            self.abort()
            warnings.warn(f"{self._name}: {self.path!r} was not written, because close() was not called", stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: Any) -> None:
        if error_type is None:
            self.close()
        else:
            self.abort()


class NpyWriter(_ArrayWriter):
    """Write a `.npy` file row by row, in constant memory. Use it in a `with` block, or call `close`.

    Rows are converted to `dtype`, and must have `row_shape`, by default that of the first. The file appears at `path`
    only when it is complete. After an exception or a kill, a previous file is intact.

    Example:
        >>> with ctensor.utils.data.NpyWriter("rows.npy", ctensor.int16) as writer:
        ...     writer.append([1, 2])
        ...     writer.extend([[3, 4], [5, 6]])
        >>> np.load("rows.npy").tolist()
        [[1, 2], [3, 4], [5, 6]]
    """

    def append(self, row: Any) -> None:
        """Write one row: a tensor, an array, a list or a number."""
        self._run_write(self._write_rows, self._convert_rows("row", row, is_single_row=True))

    def extend(self, rows: Any) -> None:
        """Write the rows of a tensor, an array or a list."""
        self._run_write(self._write_rows, self._convert_rows("rows", rows))

    def __len__(self) -> int:
        return self._row_count


class RaggedWriter(_ArrayWriter):
    """Write variable-length records for `RaggedDataset.from_files`, as `NpyWriter` writes rows.

    The file has two consecutive `.npy` arrays, the values and then the int64 offsets, so one rename replaces both.

    Example:
        >>> with ctensor.utils.data.RaggedWriter("records.npy", ctensor.int16) as writer:
        ...     writer.append([1, 2, 3])
        ...     writer.append([4])
        >>> [record.tolist() for record in ctensor.utils.data.RaggedDataset.from_files("records.npy")]
        [[1, 2, 3], [4]]
    """

    def _open_files(self) -> None:
        import tempfile

        super()._open_files()
        # The temporary directory may be in memory, so the offsets go beside the destination if that is permitted.
        directory = os.path.dirname(os.path.realpath(self.path))
        self._record_count = 0
        self._offset_file = self._resources.enter_context(
            tempfile.TemporaryFile(dir=directory if os.access(directory, os.W_OK) else None)  # noqa: SIM115
        )
        self._offset_file.write(_OFFSET.pack(0))

    def append(self, record: Any) -> None:
        """Write one record: a tensor, an array, a list or `bytes`, with any number of rows."""
        self._run_write(self._write_record, self._convert_rows("record", record))

    def _write_record(self, rows: Tensor) -> None:
        self._write_rows(rows)
        self._offset_file.write(_OFFSET.pack(self._row_count))
        self._record_count += 1

    def _commit(self) -> None:
        from ctensor._io.formats.npy import encode_header

        header_length = _HEADER_BYTES - self._sink.tell() % _ALIGNMENT
        self._sink.write(encode_header(get_dtype_by_name("int64"), (self._record_count + 1,), header_length))
        self._offset_file.seek(0)
        while chunk := self._offset_file.read(_COPY_BYTES):
            self._sink.write(chunk)
        super()._commit()

    def __len__(self) -> int:
        return self._record_count
