"""`save` writes to every destination that `open(path, "wb")` accepts, and a failure preserves the old data."""

import contextlib
import errno
import io
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

import ctensor as ct

NOBODY_UID = 65534
OLD_VALUES = list(range(5000))


@pytest.fixture
def path(monkeypatch):
    """Return a checkpoint in a directory that any user can access, next to an empty temporary directory."""
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        for name in ("output", "temporary"):
            Path(root, name).mkdir()
            Path(root, name).chmod(0o777)
        monkeypatch.setattr(tempfile, "tempdir", f"{root}/temporary")
        ct.save(ct.tensor(OLD_VALUES), path := Path(root, "output", "model.pt"))
        ct.load(path)  # imports the readers, which an unprivileged user may be unable to read
        path.chmod(0o666)
        yield path


@pytest.fixture
def mount_point(path, monkeypatch):
    """Make a rename over `path` fail as it does for a bind-mounted file."""

    def reject_rename(source, target):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    monkeypatch.setattr(os, "replace", reject_rename)
    return path


@contextlib.contextmanager
def drop_privileges():
    original_uid = os.geteuid()
    os.seteuid(original_uid or NOBODY_UID)  # permission bits do not restrict root
    try:
        yield
    finally:
        os.seteuid(original_uid)


def assert_only_file(path, expected):
    path.parent.chmod(0o777)
    assert ct.load(path).tolist() == expected
    assert os.listdir(path.parent) == [path.name]
    assert os.listdir(tempfile.gettempdir()) == []


@pytest.mark.parametrize("directory_mode", [0o555, 0o333, 0o111, 0o1777], ids=oct)
@pytest.mark.parametrize("numel", [1, 100_000])
def test_save_overwrites_writable_file_in_restricted_directory(path, directory_mode, numel):
    path.parent.chmod(directory_mode)
    with drop_privileges():
        with pytest.raises(TypeError, match="lock"):
            ct.save([ct.ones(1), threading.Lock()], path)
        assert ct.load(path).tolist() == OLD_VALUES
        ct.save(ct.arange(numel), path)
    assert_only_file(path, list(range(numel)))
    ct.save(ct.arange(numel), expected := io.BytesIO())
    assert path.read_bytes() == expected.getvalue()


def test_save_raises_permission_error_with_target_path(path):
    path.chmod(0o444)
    with drop_privileges(), pytest.raises(PermissionError, match=r"model\.pt"):
        ct.save(ct.ones(1), path)
    path.parent.chmod(0o555)
    with drop_privileges(), pytest.raises(PermissionError, match=r"new\.pt"):
        ct.save(ct.ones(1), path.with_name("new.pt"))
    assert_only_file(path, OLD_VALUES)


def test_save_accepts_relative_path_below_unsearchable_directory(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    path.parent.parent.chmod(0o000)
    try:
        with drop_privileges():
            ct.save(ct.ones(1), path.name)
    finally:
        path.parent.parent.chmod(0o755)
    assert_only_file(path, [1])


@pytest.mark.parametrize("name", ["new/", "new/.", "model.pt/", "absent/../model.pt", ".", "loop", "to_directory", ""])
def test_save_rejects_the_paths_that_open_rejects(path, name, monkeypatch):
    monkeypatch.chdir(path.parent)
    os.symlink("loop", "loop")
    os.symlink("absent/", "to_directory")
    with pytest.raises(OSError):
        open(name, "wb").close()
    with pytest.raises(OSError):
        ct.save(ct.ones(1), name)
    assert sorted(os.listdir()) == ["loop", "model.pt", "to_directory"]
    assert ct.load(path).tolist() == OLD_VALUES


def test_save_overwrites_bind_mounted_file(path):
    mount_path = path.with_name("mounted.pt")
    mount_path.touch()
    script = 'mount --bind "$1" "$2" && exec "$3" -c "$4" "$2"'
    source = "import sys, ctensor; x = ctensor.load(sys.argv[1], mmap=True); ctensor.save(x[:2] + 1, sys.argv[1]); "
    source += "print(x.sum().item())"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", path, mount_path]
    if not shutil.which("unshare") or subprocess.run([*command, "true", ""], capture_output=True).returncode:
        pytest.skip("the system does not permit a private mount namespace")
    output = subprocess.check_output([*command, sys.executable, source], cwd=Path(ct.__file__).parent.parent)
    assert int(output) == sum(OLD_VALUES)
    mount_path.unlink()
    assert_only_file(path, [1, 2])


def test_save_creates_file_on_file_system_without_rename(mount_point):
    mount_point.unlink()
    ct.save(ct.ones(1), mount_point)
    assert_only_file(mount_point, [1])


def test_save_in_place_preserves_old_contents_if_disk_is_full(mount_point, monkeypatch):
    def reject_allocation(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", reject_allocation)
    with pytest.raises(OSError, match="No space"):
        ct.save(ct.ones(100_000), mount_point)
    assert_only_file(mount_point, OLD_VALUES)


def test_save_in_place_keeps_complete_copy_if_interrupted(mount_point, monkeypatch):
    def interrupt_copy(source, target, length):
        target.write(source.read(100))
        raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "copyfileobj", interrupt_copy)
    with pytest.raises(KeyboardInterrupt) as error_info:
        ct.save(ct.ones(3), mount_point)
    (staging_path,) = mount_point.parent.glob(".ctensor-*")
    assert str(staging_path) in error_info.value.__notes__[0]
    assert ct.load(staging_path).tolist() == [1, 1, 1]


def test_save_in_place_preserves_private_mappings(mount_point):
    loaded_tensor = ct.load(mount_point, mmap=True)
    loaded_tensor[-1] = -1
    array = loaded_tensor.numpy()
    byte_tensor = ct.from_file(mount_point, dtype=ct.uint8, offset=5000, readonly=True)
    expected_bytes = mount_point.read_bytes()[5000:]
    for value in range(2):
        ct.save(loaded_tensor[:2] + value, mount_point)
        assert_only_file(mount_point, [value, value + 1])
    assert loaded_tensor.tolist() == array.tolist() == [*OLD_VALUES[:-1], -1]
    assert bytes(byte_tensor.numpy()) == expected_bytes


MAPPING_FACTORIES = {
    "shared": lambda path: ct.from_file(path, shared=True, dtype=ct.uint8).numpy(),
    "numpy_readonly": lambda path: np.memmap(path, mode="r"),
    "numpy_writable": lambda path: np.memmap(path, mode="r+"),
}


@pytest.mark.parametrize("mapping_name", MAPPING_FACTORIES)
def test_save_in_place_rejects_file_with_shared_or_external_mapping(mount_point, mapping_name):
    mapping = MAPPING_FACTORIES[mapping_name](mount_point)
    with pytest.raises(OSError, match="memory mapping"):
        ct.save(ct.ones(1), mount_point)
    assert bytes(mapping) == mount_point.read_bytes()
    assert_only_file(mount_point, OLD_VALUES)


@pytest.mark.parametrize("mapping_name", MAPPING_FACTORIES)
def test_save_replaces_file_with_shared_or_external_mapping(path, mapping_name):
    mapping, expected = MAPPING_FACTORIES[mapping_name](path), path.read_bytes()
    ct.save(ct.ones(1), path)
    assert bytes(mapping) == expected
    assert_only_file(path, [1])


def test_save_replaces_file_that_is_open_for_reading(path):
    with open(path, "rb") as file:
        ct.save(ct.ones(1), path)
        assert ct.load(file).tolist() == OLD_VALUES
    assert_only_file(path, [1])


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("mmap", [True, False])
def test_every_save_is_visible_through_open_temporary_file(path, is_named, mmap):
    sizes, results = [3000, 1, 5000], []
    with (tempfile.NamedTemporaryFile if is_named else tempfile.TemporaryFile)(dir=path.parent) as file:
        name = file.name if is_named else f"/proc/self/fd/{file.fileno()}"
        for size in sizes:
            ct.save(ct.full((size,), size), name)
            with pytest.raises(TypeError):
                ct.save(threading.Lock(), name)
            file.seek(0)
            results.append(ct.load(file, mmap=mmap))
    assert [result.tolist() for result in results] == [[size] * size for size in sizes]
    assert_only_file(path, OLD_VALUES)


def encode_acl(user_id):
    """Return a POSIX ACL that gives `user_id` read permission, in the kernel's format."""
    entries = [(0x01, 6, -1), (0x02, 4, user_id), (0x04, 4, -1), (0x10, 4, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize(
    "xattrs", [{}, {"user.origin": b"run1", "user.empty": b""}, {"system.posix_acl_access": encode_acl(1234)}], ids=str
)
def test_save_preserves_extended_attributes(path, xattrs):
    try:
        os.setxattr(path.parent, "system.posix_acl_default", encode_acl(5678))
        for name, value in xattrs.items():
            os.setxattr(path, name, value)
    except OSError:
        pytest.skip("the file system does not support extended attributes")
    expected, old_status = {name: os.getxattr(path, name) for name in os.listxattr(path)}, path.stat()
    ct.save(ct.ones(1), path)
    assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == expected
    assert path.stat().st_mode == old_status.st_mode
    assert path.stat().st_ino != old_status.st_ino
