"""`from_file` and `flush`."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

import ctensor as ct


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "données.bin"
    np.arange(3000, dtype=np.float32).tofile(path)
    return path


def read_file_values(path):
    return np.fromfile(path, np.float32).tolist()


def get_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("convert_path", [str, os.fsencode, Path])
def test_from_file_maps_whole_file_by_default(path, convert_path):
    assert ct.from_file(convert_path(path)).tolist() == list(range(3000))


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"size": 3}, [0, 1, 2]),
        ({"size": 0}, []),
        ({"offset": 4100, "size": 2}, [1025, 1026]),
        ({"offset": 11992}, [2998, 2999]),
        ({"offset": 12000}, []),
        ({"offset": 8, "shape": (2, 2)}, [[2, 3], [4, 5]]),
        ({"offset": 11976, "shape": (-1, 3)}, [[2994, 2995, 2996], [2997, 2998, 2999]]),
        ({"offset": 28, "shape": ()}, 7),
    ],
)
def test_from_file_applies_offset_size_and_shape(path, options, expected):
    assert ct.from_file(path, **options).tolist() == expected


@pytest.mark.parametrize(
    "options, error_type, message",
    [
        ({"size": 3001}, RuntimeError, "at least 12004 bytes for 3001 elements .* but got 12000 bytes"),
        ({"size": 2**62}, RuntimeError, r"must be less than 2\*\*63"),
        ({"size": -1}, RuntimeError, "-1"),
        ({"offset": 12004}, RuntimeError, "offset must be at most 12000, .* but got 12004"),
        ({"offset": 2}, ValueError, "multiple of 4 bytes for ctensor.float32, but got 2"),
        ({"offset": -4}, ValueError, "-4"),
        ({"shape": (-1, 7)}, RuntimeError, "row size, 28 bytes, but got 12000 bytes"),
        ({"shape": (-1, -1)}, RuntimeError, "negative"),
        ({"shape": (2,), "size": 2}, TypeError, "size must be None if shape is given"),
        ({"offset": 8, "dtype": ct.complex128}, RuntimeError, "element size, 16 bytes, but got 11992 bytes"),
        ({"size": 3001, "shared": True, "readonly": True}, RuntimeError, "must have at least 12004 bytes"),
    ],
)
def test_from_file_rejects_invalid_range(path, options, error_type, message):
    with pytest.raises(error_type, match=message):
        ct.from_file(path, **options)
    assert read_file_values(path) == list(range(3000))


def test_from_file_requires_regular_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("absent", "pipe", "."):
        with pytest.raises(OSError):
            ct.from_file(tmp_path / name)


def test_private_mapping_does_not_modify_file(path):
    mapped_tensor = ct.from_file(path).add_(1)
    assert mapped_tensor[0] == 1
    with pytest.raises(RuntimeError, match="shared mapping"):
        mapped_tensor.flush()
    del mapped_tensor
    assert read_file_values(path) == list(range(3000))


def test_shared_mapping_modifies_file(path):
    mapped_tensor = ct.from_file(path, shared=True, offset=8, size=2)
    mapped_tensor.neg_()[1:].flush()
    assert read_file_values(path)[:5] == [0, 1, -2, -3, 4]


def test_shared_mapping_creates_and_extends_but_never_truncates_file(path):
    assert ct.from_file(path, shared=True, size=3002)[-3:].tolist() == [2999, 0, 0]
    ct.from_file(path, shared=True, size=1)
    assert path.stat().st_size == 3002 * 4
    ct.from_file(path.with_name("new"), shared=True, shape=(2, 2)).fill_(7)
    assert read_file_values(path.with_name("new")) == [7] * 4


@pytest.mark.parametrize("shared", [False, True])
def test_readonly_mapping_rejects_writes(path, shared):
    path.chmod(0o444)
    mapped_tensor = ct.from_file(path, shared=shared, readonly=True)
    with pytest.raises(RuntimeError, match="read-only"):
        mapped_tensor[0] = 5
    assert not mapped_tensor.numpy().flags.writeable
    assert mapped_tensor.sum() == 2999 * 1500


def test_from_file_maps_file_larger_than_memory_lazily(tmp_path):
    size = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with open(tmp_path / "sparse", "wb") as file:
        file.seek(size - 1)
        file.write(b"\x07")
    initial_bytes = get_resident_bytes()
    mapped_tensor = ct.from_file(tmp_path / "sparse", dtype=ct.uint8)
    assert (len(mapped_tensor), mapped_tensor[-1].item(), mapped_tensor[[size - 1, 2**32]].tolist()) == (
        size,
        7,
        [7, 0],
    )
    assert get_resident_bytes() - initial_bytes < 32 << 20


def test_mapping_holds_no_descriptor_and_unmaps_with_last_view(path):
    descriptor_count = len(os.listdir("/proc/self/fd"))
    view = ct.from_file(path)[5:]
    assert len(os.listdir("/proc/self/fd")) == descriptor_count
    path.unlink()
    assert view[0] == 5
    assert str(path.parent) in Path("/proc/self/maps").read_text()
    del view
    gc.collect()
    assert str(path.parent) not in Path("/proc/self/maps").read_text()
