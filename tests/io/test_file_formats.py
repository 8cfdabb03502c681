"""PyTorch's oldest formats, sharded checkpoints, streams of several objects, and the errors that name a cause."""

import bz2
import gzip
import io
import json
import lzma
import mmap
import pickle
import struct
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import ctensor as ct
from ctensor._io.serialization import load_metadata
from tests.io.tar_files import create_tar, create_tar_checkpoint, replace_tar_header

WRITERS = {
    "pt": lambda tensor, file: ct.save({"x": tensor}, file),
    "torch": lambda tensor, file: torch.save({"x": torch.from_dlpack(tensor)}, file),
    "legacy": lambda tensor, file: ct.save({"x": tensor}, file, _use_new_zipfile_serialization=False),
    "npz": lambda tensor, file: np.savez(file, x=tensor.numpy()),
    "npy": lambda tensor, file: np.save(file, tensor.numpy()),
    "safetensors": lambda tensor, file: ct.save({"x": tensor}, file, format="safetensors"),
}


def serialize(format, tensor):
    WRITERS[format](tensor, stream := io.BytesIO())
    return stream.getvalue()


def get_values(loaded_object):
    return (loaded_object["x"] if isinstance(loaded_object, dict) else loaded_object).tolist()


# PyTorch's oldest formats


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"weights_only": False}, {"mmap": True}], ids=str)
def test_tar_checkpoint_loads_as_in_pytorch(tmp_path, options):
    (path := tmp_path / "a.pth").write_bytes(create_tar_checkpoint())
    actual, expected = ct.load(path, **options), torch.load(path, weights_only=False)
    for checkpoint in (actual, expected):
        checkpoint["view"][0] = -1
    assert {name: value.tolist() for name, value in actual.items()} == {
        name: value.tolist() for name, value in expected.items()
    }
    assert actual["matrix"][1, 1] == -1


def test_tar_checkpoint_rejects_view_outside_storage():
    with pytest.raises(RuntimeError, match=r"storage view must be within \[0, 6\]"):
        ct.load(io.BytesIO(create_tar_checkpoint(view=(4, 4))))


def test_tar_checkpoint_loads_to_meta_device():
    checkpoint = ct.load(io.BytesIO(create_tar_checkpoint()), "meta")
    assert [(tensor.is_meta, tensor.shape) for tensor in checkpoint.values()] == [
        (True, (2, 3)),
        (True, (2,)),
        (True, (1,)),
    ]


def test_tar_checkpoint_rejects_member_of_negative_size():
    # Newer versions of tarfile end the archive at such a member.
    with pytest.raises(RuntimeError, match=r"the member at byte 1024 has a negative size|must have the members"):
        ct.load(io.BytesIO(replace_tar_header(create_tar_checkpoint(), 1024, -512, b"0")))


@pytest.mark.parametrize("encoding, key", [("latin1", "é"), ("bytes", b"\xe9")])
def test_python_2_checkpoint_with_storage_view_loads(encoding, key):
    magic_number, version, system = (pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    storage = b"(U\x07storagectorch\nFloatStorage\nU\x011U\x03cpuK\x03U\x012K\x01K\x02\x87tQ"
    state = b"\x80\x02}U\x01\xe9ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x00K\x02\x85K\x01\x85tRs."
    data = magic_number + version + system + state + b"\x80\x02]U\x011a." + struct.pack("<q3f", 3, 1, 2, 3)
    assert ct.load(io.BytesIO(data), encoding=encoding)[key].tolist() == [2, 3]
    with pytest.raises(RuntimeError, match="encoding='latin1'"):
        ct.load(io.BytesIO(data))


# float8


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
@pytest.mark.parametrize("dtype_name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_round_trips_with_pytorch(tmp_path, dtype_name, suffix, mmap):
    path, bits = tmp_path / f"a.{suffix}", torch.arange(256, dtype=torch.uint8).view(16, 16)
    expected = {"scale": torch.ones(1), "weight": bits.view(getattr(torch, dtype_name))}
    (torch.save if suffix == "pt" else safetensors.torch.save_file)(expected, path)
    loaded_dict = ct.load(path, mmap=mmap)
    np.testing.assert_array_equal(loaded_dict["weight"].float().numpy(), expected["weight"].float().numpy())
    ct.save(loaded_dict | {"weight": loaded_dict["weight"].T}, path)
    restored_tensor = torch.load(path)["weight"]
    assert restored_tensor.dtype == expected["weight"].dtype
    assert restored_tensor.view(torch.uint8).equal(bits.T)
    with pytest.raises(TypeError, match=f"must have a NumPy dtype, but got {dtype_name}"):
        ct.save(loaded_dict, tmp_path / "a.npz")


# NumPy's formats


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz_with_object_and_non_array_members_loads_as_in_numpy(tmp_path, savez):
    savez(path := tmp_path / "a.npz", config={"lr": 0.1}, x=np.arange(3), ragged=np.array([[1], [2, 3]], object))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.json", "{}")
        archive.writestr("unsuffixed", serialize("npy", ct.ones(2)))
    with pytest.raises(RuntimeError, match=r"'config\.npy'.*weights_only=False"):
        ct.load(path)
    loaded_dict = ct.load(path, weights_only=False)
    with np.load(path, allow_pickle=True) as expected:
        assert list(loaded_dict) == list(expected)
        assert loaded_dict.pop("notes.json") == expected["notes.json"]
        assert {name: value.tolist() for name, value in loaded_dict.items()} == {
            name: expected[name].tolist() for name in loaded_dict
        }


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_load_to_meta_device_reads_non_numeric_arrays(tmp_path, savez):
    savez(tmp_path / "a.npz", x=np.arange(2), names=["cat", "dog"])
    np.save(tmp_path / "a.npy", ["cat", "dog"])
    loaded_dict = ct.load(tmp_path / "a.npz", "meta")
    assert loaded_dict["x"].is_meta
    assert loaded_dict["names"].tolist() == ct.load(tmp_path / "a.npy", "meta").tolist() == ["cat", "dog"]


# Sharded checkpoints and metadata


@pytest.fixture(params=["safetensors", "bin"])
def index_path(tmp_path, request):
    save = safetensors.torch.save_file if request.param == "safetensors" else torch.save
    names = [f"model-0000{number}-of-00002.{request.param}" for number in (1, 2)]
    save({"a": torch.tensor([1]), "c": torch.tensor([3])}, tmp_path / names[0])
    save({"b": torch.tensor([2]), "unlisted": torch.tensor([4])}, tmp_path / names[1])
    index = {"metadata": {"total_size": 24}, "weight_map": {"a": names[0], "b": names[1], "c": names[0]}}
    (path := tmp_path / "model.index.json").write_text(json.dumps(index, indent=2))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_index_loads_every_shard(index_path, encoding):
    index_path.write_text(index_path.read_text(), encoding, newline="\r\n")
    loaded_dict = ct.load(index_path, mmap=encoding == "utf-8")
    assert [(name, tensor.item()) for name, tensor in loaded_dict.items()] == [
        ("a", 1),
        ("b", 2),
        ("c", 3),
        ("unlisted", 4),
    ]
    assert load_metadata(index_path) == {"total_size": 24}


def test_index_reads_shard_once_under_equivalent_names(tmp_path):
    ct.save(dict.fromkeys("abc", ct.ones(1)), tmp_path / "shard")
    (tmp_path / "index").write_text(json.dumps({"weight_map": {"a": "shard", "b": "./shard", "c": ".//shard"}}))
    assert len({tensor.data_ptr() for tensor in ct.load(tmp_path / "index").values()}) == 1


def test_index_loads_through_symlinks(index_path):
    (blob_directory := index_path.with_name("blobs")).mkdir()
    for number, path in enumerate(list(index_path.parent.glob("model*"))):
        path.symlink_to(path.rename(blob_directory / str(number)))
    assert ct.load(index_path)["b"].item() == 2


@pytest.mark.parametrize(
    "file_name, error_type, message",
    [
        ("absent.safetensors", FileNotFoundError, "absent.safetensors"),
        ("../other.safetensors", RuntimeError, "within the index's directory"),
        ("/other.safetensors", RuntimeError, "within the index's directory"),
        (3, RuntimeError, "but got 3"),
        ("model.index.json", RuntimeError, "a shard must contain tensors"),
        ("pointer", RuntimeError, "pointer': .* but got a Git LFS pointer"),
        ("other.safetensors", RuntimeError, "assigns 'a' to .*other.safetensors"),
    ],
)
def test_index_error_names_invalid_shard(tmp_path, file_name, error_type, message):
    ct.save({"b": ct.ones(1)}, tmp_path / "other.safetensors")
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (path := tmp_path / "model.index.json").write_text(json.dumps({"weight_map": {"a": file_name}}))
    with pytest.raises(error_type, match=message):
        ct.load(path)


@pytest.mark.parametrize("metadata", [None, {"format": "pt", "note": "é"}])
def test_load_metadata_reads_safetensors_header(tmp_path, metadata):
    safetensors.torch.save_file({"x": torch.ones(1)}, tmp_path / "a", metadata)
    with open(tmp_path / "a", "rb") as file:
        assert load_metadata(file) == (metadata or {})
        assert ct.load(file)["x"].tolist() == [1]
    with pytest.raises(RuntimeError, match="f must be a safetensors file"):
        load_metadata(io.BytesIO(serialize("pt", ct.ones(1))))


def test_safetensors_header_length_may_start_with_json_brace():
    header = b'{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(ord("{"))
    assert ct.load(io.BytesIO(struct.pack("<Q", len(header)) + header + b"\7"))["x"].tolist() == [7]


# Streams


@pytest.mark.parametrize("seed", range(4))
def test_concatenated_files_load_in_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    nested_archive = ct.tensor(list(serialize("torch", ct.ones(1))), dtype=ct.uint8)
    tensors = [nested_archive, *(ct.arange(size) for size in rng.choice([0, 3, 500, 20_000], 9))]
    with open(tmp_path / "a", "w+b") if seed % 2 else io.BytesIO() as file:
        for tensor in tensors:
            WRITERS[rng.choice(["pt", "torch", "legacy", "npz", "npy"])](tensor, file)
        file.seek(0)
        for tensor in tensors:
            assert get_values(ct.load(file, mmap=seed == 1)) == tensor.tolist()
        with pytest.raises(EOFError):
            ct.load(file)


@pytest.mark.parametrize("format", ["pt", "torch", "legacy", "npz", "npy"])
@pytest.mark.parametrize("old_size, new_size", [(1000, 3), (20_000, 500), (250, 10), (3, 1000)])
def test_load_reads_file_that_was_saved_over_a_longer_one(tmp_path, format, old_size, new_size):
    with open(tmp_path / "a", "w+b") as file:
        for size in (old_size, new_size):
            WRITERS[format](ct.arange(size) + size, file)
            file.seek(0)
        assert get_values(ct.load(file)) == list(range(new_size, 2 * new_size))


class MinimalFile:
    """A file without `readinto` or `seekable`, whose `seek` returns None and whose `read` returns at most 100 bytes."""

    def __init__(self, data):
        self.stream = io.BytesIO(data)
        self.tell = self.stream.tell

    def read(self, size):
        return self.stream.read(min(size, 100))

    def seek(self, *args):
        self.stream.seek(*args)


class RawFileWithoutReadinto(MinimalFile, io.RawIOBase):
    def seekable(self):
        return True


@pytest.mark.parametrize("format", WRITERS)
def test_load_accepts_file_object_without_readinto(format):
    data = serialize(format, ct.arange(100))
    with mmap.mmap(-1, len(data)) as mapping:
        mapping[:] = data
        for file in (mapping, MinimalFile(data), RawFileWithoutReadinto(data)):
            assert get_values(ct.load(file)) == list(range(100))


def test_text_file_and_file_contents_raise_type_error():
    with pytest.raises(TypeError, match="binary file, but got StringIO"):
        ct.load(io.StringIO())
    with pytest.raises(TypeError, match="binary file, but got StringIO"):
        ct.save(ct.ones(1), io.StringIO())
    with pytest.raises(TypeError, match=r"io\.BytesIO"):
        ct.load(serialize("pt", ct.ones(1)))


# Errors that name the cause


@pytest.mark.parametrize(
    "data, message",
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"/annex/objects/SHA256E-s1--0.pt\n", "git-annex"),
        (b"\xef\xbb\xbf\r\n<!doctype HTML>\n<title>Sign in</title>", "HTML page"),
        (b"\n" * 9 + b"<!-- proxy -->\n<html lang=en>", "HTML page"),
        (b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "XML"),
        (b'{"error": "Invalid token"}', "JSON.*Invalid token"),
        (b'{"weight_map": {"a": "b"}}', "must be a path for a shard index"),
        (b'{"weight_map": {"a": ', "truncated or invalid JSON"),
        (gzip.compress(b"", mtime=0), "gzip"),
        (bz2.compress(b""), "bzip2"),
        (lzma.compress(b""), "xz"),
        (pickle.dumps(list(range(20))), r"pickle\.load"),
        (bytes(1000), "zero bytes"),
        (b"", "must not be empty"),
        (create_tar({"weights.pt": b"x"}), r"tar archive.*weights\.pt"),
        (b"Entry not found", "Entry not found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_error_identifies_other_content(data, message):
    with pytest.raises(RuntimeError, match=message):
        ct.load(io.BytesIO(data))


@pytest.mark.parametrize("format", [*WRITERS, "tar"])
def test_load_error_reports_truncation_at_every_length(format):
    data = create_tar_checkpoint().rstrip(b"\0") if format == "tar" else serialize(format, ct.arange(20))
    for length in [*range(512 if format == "tar" else 1, len(data), 7), len(data) - 1]:
        with pytest.raises(RuntimeError, match="truncated"):
            ct.load(io.BytesIO(data[:length]))


@pytest.mark.parametrize("format", WRITERS)
def test_load_error_reports_stream_that_was_not_rewound(format):
    WRITERS[format](ct.ones(1), stream := io.BytesIO())
    with pytest.raises(RuntimeError, match=r"at the end; call seek\(0\)"):
        ct.load(stream)
    stream.seek(20)
    with pytest.raises(RuntimeError, match=r"position.*seek\(0\)"):
        ct.load(stream)


def test_structured_arrays_with_equal_headers_have_independent_dtypes(tmp_path):
    records = np.zeros(2, [("a", "f4"), ("b", "i4")])
    np.savez(tmp_path / "records.npz", first=records, second=records)
    loaded = ct.load(tmp_path / "records.npz")
    loaded["first"].dtype.names = "c", "d"
    assert loaded["second"].dtype.names == ct.load(tmp_path / "records.npz")["first"].dtype.names == ("a", "b")
