"""Open the destination of `save`, such that a failure does not lose the previous contents."""

import contextlib
import errno
import fcntl
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from ctensor._io.mmap import extend_file, find_private_mapping
from ctensor._io.writer import Sink

BUFFER_BYTES = 256 << 10  # gathers small tensors into few system calls; whole chunks bypass it

# The errors of a directory that accepts no new file, and those of a mount point or a file system without rename.
_CREATE_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS)
_RENAME_ERRNOS = (*_CREATE_ERRNOS, errno.EBUSY, errno.EXDEV, errno.ENOSYS, errno.ENOTSUP)
# These extended attributes depend on the contents, so the kernel drops or recomputes them on any write.
_CONTENT_XATTRS = {"security.capability", "security.ima", "security.evm"}


@contextlib.contextmanager
def open_destination(f: Any) -> Iterator[Sink]:
    """Yield a sink for a path or a binary file object."""
    if not isinstance(f, str | bytes | os.PathLike):
        if not hasattr(f, "write") or isinstance(f, io.TextIOBase):
            raise TypeError(f"save(): f must be a path or a binary file, but got {type(f).__name__}")
        yield Sink(f)
        f.flush()
        return
    path = os.fsdecode(f)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        status = None
    if not os.path.basename(path) or (status and not stat.S_ISREG(status.st_mode)):
        with open(path, "wb") as file:  # writes to a device or a pipe, and raises for a directory or a trailing slash
            yield Sink(file)
        return
    # An empty file is written in place: it has no contents to preserve, and some process usually has it open.
    with _open_empty_file(path) if status and not status.st_size else _open_staging_file(path, status) as stream:
        yield Sink(stream, is_durable=True)
        _sync_file(stream)


def _sync_file(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def _open_empty_file(path: str) -> Iterator[IO[bytes]]:
    try:
        with open(path, "wb", BUFFER_BYTES) as file:
            yield file
    except BaseException:
        with contextlib.suppress(OSError):
            os.truncate(path, 0)
        raise


@contextlib.contextmanager
def _open_staging_file(path: str, status: os.stat_result | None) -> Iterator[IO[bytes]]:
    """Yield a temporary file, and then move its contents to `path`, whose `status` is None if it does not exist."""
    if status and not os.access(path, os.W_OK, effective_ids=True):
        os.close(os.open(path, os.O_WRONLY))  # raises the OSError; only here, since it notifies file watchers
    target_path = _resolve_symlinks(path)
    descriptor, staging_path, can_rename = _create_staging_file(path, os.path.dirname(target_path), status)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(_remove_file, staging_path)
        with open(descriptor, "wb", BUFFER_BYTES) as file:
            if status and can_rename:
                _copy_metadata(path, status, descriptor)
            yield file
        # A rename would leave open descriptors on the previous inode, where they never see the new contents.
        is_open = status is not None and _is_open_for_writing(status)
        if can_rename and not is_open and _rename_file(staging_path, target_path):
            return
        mappings = _find_mappings(target_path, status) if status else set()
        if None in mappings:
            if can_rename and is_open and _rename_file(staging_path, target_path):
                return
            message = "save(): the file cannot be replaced, and overwriting it would corrupt a live memory mapping"
            raise OSError(errno.EBUSY, message, path)
        for mapping in mappings:
            with tempfile.TemporaryFile(dir=os.path.dirname(staging_path) or ".") as backing_file:
                mapping.move_to_file(backing_file.fileno())
        _overwrite_file(staging_path, path, cleanup)


def _resolve_symlinks(path: str) -> str:
    """Follow the symlinks of the last component. The kernel resolves the others, so its errors are preserved."""
    while os.path.islink(path):
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return path


def _create_staging_file(path: str, directory: str, status: os.stat_result | None) -> tuple[int, str, bool]:
    """Return a new file's descriptor and path, and whether it is in `directory` and not the temporary directory."""
    if status is None or status.st_nlink:
        staging_path = os.path.join(directory, f".ctensor-{os.urandom(8).hex()}.tmp")
        try:
            mode = 0o600 if status else 0o666
            return os.open(staging_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), staging_path, True
        except OSError as error:
            if status is None or error.errno not in _CREATE_ERRNOS:
                raise OSError(error.errno, error.strerror, path) from None
    return *tempfile.mkstemp(".tmp", ".ctensor-"), False


def _remove_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _copy_metadata(path: str, status: os.stat_result, descriptor: int) -> None:
    """Copy the extended attributes (which include ACLs), the owner and the mode, as far as the system permits."""
    with contextlib.suppress(OSError):  # the directory's default ACL, which the file may not have had
        os.removexattr(descriptor, "system.posix_acl_access")
    with contextlib.suppress(OSError):
        # An ACL comes last, because it may remove the write permission that setting user attributes requires.
        for name in sorted(set(os.listxattr(path)) - _CONTENT_XATTRS, key=lambda name: name.startswith("system.")):
            with contextlib.suppress(OSError):
                os.setxattr(descriptor, name, os.getxattr(path, name))
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):  # only root may change the user
            os.fchown(descriptor, *owner)
    with contextlib.suppress(OSError):  # FAT and some FUSE file systems have fixed modes
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def _is_open_for_writing(status: os.stat_result) -> bool:
    """Return whether this process has a writable descriptor of the file, as for a `NamedTemporaryFile`."""
    with contextlib.suppress(OSError):  # /proc is not mounted
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):  # closed since the listing
                if (
                    os.path.samestat(os.fstat(descriptor), status)
                    and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                ):
                    return True
    return False


def _find_mappings(path: str, status: os.stat_result) -> set[Any]:
    """Return this process's mappings of the file. None represents those that are shared or not ctensor's."""
    mappings = set()
    device = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}".encode()
    with contextlib.suppress(FileNotFoundError), open("/proc/self/maps", "rb") as file:
        for line in file:
            address_range, _, _, mapped_device, inode, *mapped_path = line.rstrip(b"\n").split(maxsplit=5)
            # On overlayfs and Btrfs, the device number here differs from the one that stat reports.
            if int(inode) == status.st_ino and (
                mapped_device == device or mapped_path == [os.fsencode(os.path.realpath(path))]
            ):
                mappings.add(find_private_mapping(int(address_range.partition(b"-")[0], 16)))
    return mappings


def _rename_file(source_path: str, target_path: str) -> bool:
    """Replace `target_path` atomically and durably. Return False if it cannot be the target of a rename."""
    try:
        os.replace(source_path, target_path)
    except OSError as error:
        if error.errno not in _RENAME_ERRNOS:
            raise
        return False
    # A directory without read permission cannot be opened, and some file systems do not sync directories.
    with contextlib.suppress(PermissionError):
        descriptor = os.open(os.path.dirname(target_path) or ".", os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)
    return True


def _overwrite_file(source_path: str, target_path: str, cleanup: contextlib.ExitStack) -> None:
    """Copy a file into the inode of `target_path`. If that is interrupted, cancel `cleanup` to keep the source."""
    flags = os.O_WRONLY if os.path.exists(target_path) else os.O_WRONLY | os.O_CREAT  # see fs.protected_regular
    with open(source_path, "rb") as source, open(os.open(target_path, flags, 0o666), "wb") as target:
        old_size, new_size = os.fstat(target.fileno()).st_size, os.fstat(source.fileno()).st_size
        if 0 < old_size < new_size:
            extend_file(target.fileno(), old_size, new_size)
        try:
            shutil.copyfileobj(source, target, BUFFER_BYTES)
            if new_size < old_size:
                target.truncate()
            _sync_file(target)
        except BaseException as error:
            cleanup.pop_all()
            error.add_note(f"save(): {target_path!r} is partly overwritten; the complete new file is {source_path!r}")
            raise
