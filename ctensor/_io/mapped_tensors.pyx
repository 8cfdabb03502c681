"""Tensors over memory-mapped files."""

from libc.errno cimport errno
from posix.mman cimport MS_SYNC, msync

from ctensor cimport _backend
from ctensor._core cimport Tensor, wrap_external_memory
from ctensor._dtype cimport FLOATING, UINT8, DType, get_dtype
from ctensor._io.mmap cimport MemoryMap
from ctensor._ops.creation.factory_options cimport FactoryOptions, parse_factory_options
from ctensor._shape cimport Geometry, Index, count_elements, read_int_list, set_contiguous_strides
from ctensor._typing cimport Integer, Shape

import os
import stat
from typing import Any

from ctensor._io.mmap import extend_file
from ctensor._runtime.registry import op, set_storage_attribute


cdef int parse_shape(Geometry* geometry, object size, object shape) except -2:
    """Return the dimension whose size is inferred from the file's length, or -1."""
    cdef int d
    if size is not None and shape is not None:
        raise TypeError(f"size must be None if shape is given, but got size={size} and shape={shape}")
    if size is not None and not 0 <= size < 2**63:
        raise RuntimeError(f"size must be a number of elements in [0, 2**63), but got {size}")
    geometry.ndim = read_int_list(shape if shape is not None else -1 if size is None else size, geometry.sizes)
    for d in range(geometry.ndim):
        if geometry.sizes[d] == -1:
            geometry.sizes[d] = 1
            return d
    return -1


@op(method=False, factory=True)
def from_file(filename: Any, shared: bool = False, size: Integer | None = None, *, offset: Index = 0,
              shape: Shape | None = None, readonly: bool = False, **options: Any) -> Tensor:
    """Return a tensor that memory-maps a file, starting at byte `offset`. Pages are read on first access.

    The result has `size` elements, or the given `shape`, in which one size may be -1. If both are None, it
    extends to the end of the file. With `shared=True`, writes update the file, which is created or extended
    as needed. Otherwise writes are private to the process. With `readonly=True`, writes raise. If `device`
    is a GPU, the result is a copy.

    Example:
        >>> np.arange(6, dtype=np.int32).tofile("values.bin")
        >>> ctensor.from_file("values.bin", dtype=ctensor.int32, shape=(-1, 3)).tolist()
        [[0, 1, 2], [3, 4, 5]]
    """
    cdef FactoryOptions factory_options = parse_factory_options(options)
    cdef DType dtype = factory_options.resolve_dtype(FLOATING)
    cdef Geometry geometry
    cdef int inferred_dim = parse_shape(&geometry, size, shape)
    cdef bint is_writable = shared and not readonly, can_extend = is_writable and inferred_dim < 0
    cdef bint needs_copy = factory_options.pinning_backend is not None or (
        factory_options.has_device and factory_options.backend is not _backend.cpu_backend
    )
    if needs_copy and (shared or readonly):
        raise ValueError(
            "shared and readonly must be False for a pinned or GPU tensor, which is a copy, but got "
            f"shared={shared} and readonly={readonly}"
        )
    path = os.fsdecode(filename)
    nbytes = <object>count_elements(geometry.ndim, geometry.sizes) * dtype.itemsize
    if offset < 0 or offset % dtype.real.itemsize:
        raise ValueError(
            f"offset must be a non-negative multiple of {dtype.real.itemsize} bytes for {dtype}, but got {offset}"
        )
    if offset + nbytes >= 2**63:
        raise RuntimeError(f"offset plus the size in bytes must be less than 2**63, but got {offset} + {nbytes}")
    # O_NONBLOCK, so that a named pipe is rejected below instead of blocking here.
    open_flags = (os.O_RDWR if is_writable else os.O_RDONLY) | os.O_CREAT * can_extend | os.O_NONBLOCK
    descriptor = os.open(path, open_flags, 0o666)
    try:
        file_status = os.fstat(descriptor)
        if not stat.S_ISREG(file_status.st_mode):
            raise OSError(f"from_file(): filename must be a regular file, but got {path!r}")
        available_bytes = file_status.st_size - offset
        if inferred_dim >= 0 and available_bytes >= 0:
            if nbytes == 0 or available_bytes % nbytes:
                raise RuntimeError(
                    f"the size of {path!r} after offset={offset} must be a multiple of the "
                    f"{'element' if shape is None else 'row'} size, {nbytes} bytes, but got {available_bytes} bytes"
                )
            geometry.sizes[inferred_dim], nbytes = available_bytes // nbytes, available_bytes
        if nbytes > available_bytes and not can_extend:
            if inferred_dim >= 0:
                raise RuntimeError(
                    f"offset must be at most {file_status.st_size}, the size of {path!r} in bytes, but got {offset}"
                )
            raise RuntimeError(
                f"{path!r} must have at least {offset + nbytes} bytes for {nbytes // dtype.itemsize} elements of "
                f"{dtype} at offset={offset}, but got {file_status.st_size} bytes"
            )
        mapping = MemoryMap(descriptor, offset, nbytes, shared, readonly)
        if nbytes > available_bytes:
            extend_file(descriptor, file_status.st_size, offset + nbytes)
        from ctensor._io.mapped_file import describe_file
        mapping.file = describe_file(descriptor, offset, nbytes, shared)
    finally:
        os.close(descriptor)
    if shared:
        from ctensor._io.ipc.transport import register_file_mapping
        register_file_mapping(mapping, path, file_status, offset, nbytes, readonly)
    set_contiguous_strides(&geometry)
    result = wrap_external_memory(mapping.pages + mapping.page_offset, dtype, &geometry, mapping, readonly)
    if needs_copy:
        result = factory_options.empty_like(result).copy_(result)
    return factory_options.apply_requires_grad(result)


def map_storage(filename: Any, shared: bool = False, nbytes: Integer = 0) -> Any:
    """Return an UntypedStorage that maps the first `nbytes` bytes of a file, as `ctensor.from_file` does."""
    return from_file(filename, shared, nbytes, dtype=get_dtype(UINT8), device="cpu").untyped_storage()


set_storage_attribute("from_file", staticmethod(map_storage))


@op(function=False)
def flush(input: Tensor) -> None:
    """Wait until the writes to this tensor's shared mapping are on the disk."""
    cdef MemoryMap mapping = input.storage.owner if type(input.storage.owner) is MemoryMap else None
    cdef int error_code
    if mapping is None or not mapping.shared:
        raise RuntimeError("input must be part of a shared mapping, but got a tensor whose writes never reach a file")
    with nogil:
        error_code = msync(mapping.pages, mapping.page_offset + mapping.length, MS_SYNC) and errno
    if error_code:
        raise OSError(error_code, os.strerror(error_code))
