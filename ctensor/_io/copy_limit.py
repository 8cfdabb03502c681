"""Limit the bytes that an untrusted pickle makes `load` copy.

Most tensors are views of the file's storages. A few kinds are copies, and a short pickle can request a copy of an
expanded view, or of one storage many times.
"""

import contextlib
import contextvars
from collections.abc import Iterator

_BASE_LIMIT = 1 << 27
_LIMIT_PER_FILE_BYTE = 64

_copy_state: contextvars.ContextVar[tuple[int, int] | None] = contextvars.ContextVar("copy_state", default=None)


@contextlib.contextmanager
def limit_copies(file_size: int | None) -> Iterator[None]:
    """Apply the limit for a file of `file_size` bytes within the block, or no limit if `file_size` is None."""
    token = _copy_state.set(None if file_size is None else (0, _BASE_LIMIT + _LIMIT_PER_FILE_BYTE * file_size))
    try:
        yield
    finally:
        _copy_state.reset(token)


def is_file_trusted() -> bool:
    """Return whether the file that is being loaded has no limit."""
    return _copy_state.get() is None


def record_copy(nbytes: int) -> None:
    """Count a copy of `nbytes` bytes before it is made, and raise if that exceeds the limit."""
    if (state := _copy_state.get()) is not None:
        copied_bytes, limit = state[0] + nbytes, state[1]
        if copied_bytes > limit:
            raise ValueError(f"the pickle's tensors must copy at most {limit} bytes, but need at least {copied_bytes}")
        _copy_state.set((copied_bytes, limit))
