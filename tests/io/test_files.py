"""Round trips with PyTorch, safetensors and NumPy."""

import collections
import gzip
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import ctensor as ct
from tests.support.processes import run_python
from tests.support.reference import ALL_DTYPES, assert_results_close, make_random_array, make_tensor

parametrize_mmap = pytest.mark.parametrize("mmap", [False, True])


def create_tensors_of_every_dtype(library, excluded_dtypes=()):
    rng = np.random.default_rng(0)
    shapes = {"matrix": (3, 5), "scalar": (), "empty": (0, 2)}
    dtypes = [dtype for dtype in ALL_DTYPES if dtype not in excluded_dtypes]
    tensors = {
        f"{dtype_name} {shape_name}": make_tensor(library, make_random_array(rng, shape, dtype_name))
        for dtype_name in dtypes
        for shape_name, shape in shapes.items()
    }
    return tensors | {"transposed/é": make_tensor(library, make_random_array(rng, (4, 3))).T}


def assert_same_dict(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name in expected:
        assert_results_close(actual[name], expected[name], tolerance=0)


def is_mapped(tensor, path):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start_address, end_address = (int(address, 16) for address in line.split()[0].split("-"))
        if start_address <= tensor.data_ptr() < end_address:
            return str(path) in line
    return False


def rewrite_zip(path, transform=lambda name, data: data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as source_archive:
        records = {name: transform(name, source_archive.read(name)) for name in source_archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as rewritten_archive:
        for name, data in records.items():
            rewritten_archive.writestr(name, data)


# .pt


@parametrize_mmap
def test_pytorch_loads_every_saved_dtype(tmp_path, mmap):
    ct.save(create_tensors_of_every_dtype(ct), tmp_path / "a.pt")
    assert_same_dict(create_tensors_of_every_dtype(ct), torch.load(tmp_path / "a.pt", weights_only=True, mmap=mmap))
    assert zipfile.ZipFile(tmp_path / "a.pt").testzip() is None


@parametrize_mmap
@pytest.mark.parametrize("is_zip", [True, False])
def test_load_reads_every_dtype_from_pytorch(tmp_path, mmap, is_zip):
    torch.save(create_tensors_of_every_dtype(torch), tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
    loaded_dict = ct.load(tmp_path / "a.pt", mmap=mmap)
    assert_same_dict(loaded_dict, create_tensors_of_every_dtype(torch))
    assert is_mapped(loaded_dict["uint8 matrix" if is_zip else "int8 matrix"], tmp_path / "a.pt") == mmap


@pytest.mark.parametrize("writer, reader", [(ct, ct), (ct, torch), (torch, ct)])
def test_round_trip_preserves_aliasing_strides_and_containers(tmp_path, writer, reader):
    base = writer.arange(12.0).view(3, 4)
    weight = writer.ones(2, requires_grad=True)
    weight.note = "mine"
    builtin_values = [
        None,
        True,
        2**70,
        1.5,
        2j,
        "cctensor\nfloat32\n",
        b"\xff\x00",
        bytearray(b"x"),
        {1, 2},
        (1, (2,)),
    ]
    builtin_values += [collections.OrderedDict(a=1), collections.Counter("aab")]
    library_objects = [writer.Size([2, 3]), writer.device("cuda:1"), writer.bfloat16]
    writer.save([base, base.T[1:, ::2], base, weight, builtin_values, library_objects], tmp_path / "a.pt")
    loaded_base, strided_view, alias, weight, loaded_builtin_values, library_objects = reader.load(tmp_path / "a.pt")
    assert alias is loaded_base
    assert (strided_view.stride(), strided_view.storage_offset()) == ((1, 8), 1)
    strided_view[0, 1] = -1
    assert loaded_base[2, 1] == -1
    assert (weight.requires_grad, weight.is_leaf, weight.note) == (True, True, "mine")
    assert loaded_builtin_values == builtin_values
    assert list(map(type, loaded_builtin_values)) == list(map(type, builtin_values))
    assert library_objects == [reader.Size([2, 3]), reader.device("cuda:1"), reader.bfloat16]
    assert type(library_objects[0]) is reader.Size


@pytest.mark.parametrize("reader", [ct, torch])
def test_save_handles_negative_strides_and_storage_with_two_dtypes(tmp_path, reader):
    base = ct.arange(4, dtype=ct.int32)
    ct.save([base[::-1], base, base.view(ct.int16)], tmp_path / "a.pt")
    reversed_view, loaded_base, int16_view = reader.load(tmp_path / "a.pt")
    assert (reversed_view.tolist(), int16_view.tolist()) == ([3, 2, 1, 0], [0, 0, 1, 0, 2, 0, 3, 0])
    assert int16_view.data_ptr() == loaded_base.data_ptr()


@pytest.mark.parametrize("is_zip", [True, False])
def test_load_reads_state_dicts_parameters_and_lazy_flags(tmp_path, is_zip):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(4, 3)).sum().backward()
    optimizer.step()
    lazy_conjugates = [torch.tensor([1 + 2j]).conj(), torch.tensor([1 + 2j]).conj().imag]
    state = [model.state_dict(), optimizer.state_dict(), model[0].weight, *lazy_conjugates, torch.ones(3).storage()]
    torch.save(state, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
    weights, optimizer_state, parameter, conjugated_tensor, negated_tensor, storage = ct.load(tmp_path / "a.pt")
    assert_same_dict(weights, state[0])
    assert weights._metadata == state[0]._metadata
    assert_same_dict(optimizer_state["state"][0], state[1]["state"][0])
    assert parameter.requires_grad
    assert (conjugated_tensor.tolist(), negated_tensor.tolist(), storage.tolist()) == ([1 - 2j], [-2], [1, 1, 1])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_load_accepts_every_pickle_protocol(tmp_path, protocol, is_zip):
    state = {"w": torch.arange(3), "tags": {b"a"}}
    torch.save(state, tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    loaded_dict = ct.load(tmp_path / "a.pt")
    assert (loaded_dict["w"].tolist(), loaded_dict["tags"]) == ([0, 1, 2], {b"a"})


@parametrize_mmap
def test_load_reads_big_endian_and_compressed_files(tmp_path, mmap):
    tensors = [torch.tensor([1.5, -2]), torch.tensor([3 + 4j]), torch.tensor([258], dtype=torch.uint16)]
    itemsizes = {"0": 4, "1": 4, "2": 2}

    def swap_byte_order(name, data):
        directory, _, key = name.rpartition("/")
        if key == "byteorder":
            return b"big"
        return np.frombuffer(data, f"u{itemsizes[key]}").byteswap().tobytes() if directory.endswith("/data") else data

    for rewrite_options in ({"transform": swap_byte_order}, {"compression": zipfile.ZIP_DEFLATED}, {}):
        torch.save(tensors, tmp_path / "a.pt")
        rewrite_zip(tmp_path / "a.pt", **rewrite_options)
        original_bytes = (tmp_path / "a.pt").read_bytes()
        assert_results_close(ct.load(tmp_path / "a.pt", mmap=mmap), tensors)
        assert (tmp_path / "a.pt").read_bytes() == original_bytes


def test_load_requires_map_location_for_unavailable_device(tmp_path):
    path = tmp_path / "a.pt"
    torch.save(torch.arange(3), path)
    rewrite_zip(path, lambda name, data: data.replace(b"\x03\x00\x00\x00cpu", b"\x07\x00\x00\x00cuda:97"))
    with pytest.raises(RuntimeError, match=r"'cuda:97'; map_location='cpu'"):
        ct.load(path)
    locations = []
    for map_location in (
        "cpu",
        ct.device("cpu"),
        {"cuda:97": "cpu"},
        lambda storage, location: locations.append(location) or storage,
    ):
        assert ct.load(path, map_location=map_location).tolist() == [0, 1, 2]
    assert locations == ["cuda:97"]


def test_zip64_round_trips(tmp_path, monkeypatch):
    """With `zipfile.ZIP64_LIMIT` lowered to 100 bytes, small files use the ZIP64 layout of files over 4 GiB."""
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    ct.save([ct.arange(1000), ct.ones(300)], tmp_path / "a.pt")
    assert b"PK\x06\x06" in (tmp_path / "a.pt").read_bytes()
    for library in (ct, torch):
        for mmap in (False, True):
            loaded_tensors = library.load(tmp_path / "a.pt", mmap=mmap)
            assert [(tensor.sum().item(), tensor.data_ptr() % 64) for tensor in loaded_tensors] == [
                (499500, 0),
                (300, 0),
            ]


def test_load_reads_large_records_in_parallel_chunks(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, 10_000_019, np.uint8)
    for name in ("a.pt", "a.npz", "a.safetensors"):
        ct.save({"v": ct.from_numpy(values)[::-1], "w": ct.ones(3, 70_001, 3).T}, tmp_path / name)
        loaded_dict = ct.load(tmp_path / name)
        np.testing.assert_array_equal(loaded_dict["v"].numpy(), values[::-1])
        assert loaded_dict["w"].sum() == 9 * 70_001


class TensorSubclass(ct.Tensor):
    pass


def test_weights_only_rejects_user_classes(tmp_path):
    ct.save({"t": TensorSubclass([1.0]), "n": np.float64(2)}, tmp_path / "a.pt")
    with pytest.raises(Exception, match=r"TensorSubclass.*weights_only=False"):
        ct.load(tmp_path / "a.pt")
    loaded_dict = ct.load(tmp_path / "a.pt", weights_only=False)
    assert (type(loaded_dict["t"]), loaded_dict["t"].tolist(), loaded_dict["n"]) == (TensorSubclass, [1], 2)


# safetensors


@parametrize_mmap
def test_safetensors_round_trips(tmp_path, mmap):
    ctensor_tensors, torch_tensors = (
        create_tensors_of_every_dtype(library, excluded_dtypes=["complex128"]) for library in (ct, torch)
    )
    ct.save(ctensor_tensors, tmp_path / "a.safetensors", metadata={"format": "pt"})
    assert_same_dict(ctensor_tensors, safetensors.torch.load_file(tmp_path / "a.safetensors"))
    assert safetensors.safe_open(tmp_path / "a.safetensors", "pt").metadata() == {"format": "pt"}
    assert list(ct.load(tmp_path / "a.safetensors")) == list(ctensor_tensors)
    safetensors.torch.save_file(
        {name: tensor.contiguous() for name, tensor in torch_tensors.items()}, tmp_path / "b.bin"
    )
    loaded_dict = ct.load(tmp_path / "b.bin", mmap=mmap)
    assert_same_dict(loaded_dict, torch_tensors)
    assert is_mapped(loaded_dict["float64 matrix"], tmp_path / "b.bin") == mmap


def test_mmap_load_copies_misaligned_safetensors(tmp_path):
    header = b'{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}} '
    (tmp_path / "a").write_bytes(len(header).to_bytes(8, "little") + header + np.float32([1, 2]).tobytes())
    loaded_tensor = ct.load(tmp_path / "a", mmap=True)["x"]
    assert (loaded_tensor.tolist(), loaded_tensor.data_ptr() % 4) == ([1, 2], 0)


# .npy and .npz


@parametrize_mmap
def test_npy_and_npz_round_trip(tmp_path, mmap):
    tensors = create_tensors_of_every_dtype(ct, excluded_dtypes=["bfloat16"])
    ct.save(tensors, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as archive:
        arrays = dict(archive)
    assert is_mapped(ct.load(tmp_path / "a.npz", mmap=mmap)["float64 matrix"], tmp_path / "a.npz") == mmap
    np.savez(tmp_path / "b.npz", **arrays)
    np.savez_compressed(tmp_path / "c.npz", **arrays)
    archives = [ct.load(tmp_path / name, mmap=mmap) for name in ("b.npz", "c.npz")]
    for name, tensor in tensors.items():
        ct.save(tensor, tmp_path / "a.npy")
        np.save(tmp_path / "b.npy", arrays[name])
        ctensor_tensors = [ct.load(tmp_path / "b.npy", mmap=mmap), *(archive[name] for archive in archives)]
        for array in (
            arrays[name],
            np.load(tmp_path / "a.npy"),
            *(loaded_tensor.numpy() for loaded_tensor in ctensor_tensors),
        ):
            np.testing.assert_array_equal(array, tensor.numpy(), strict=True)


@parametrize_mmap
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">c16", ">i2"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_load_reads_npy_in_any_byte_and_memory_order(tmp_path, mmap, dtype, order, version):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert ct.load(tmp_path / "a.npy", mmap=mmap).tolist() == array.tolist()


def test_load_returns_non_numeric_arrays_as_ndarrays(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(2), names=np.array(["cat", "dog"]))
    loaded_dict = ct.load(tmp_path / "a.npz")
    assert (type(loaded_dict["x"]), loaded_dict["names"].tolist()) == (ct.Tensor, ["cat", "dog"])
    np.savez(tmp_path / "none.npz")
    assert ct.load(tmp_path / "none.npz") == {}


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_load_preserves_structured_field_names(tmp_path):
    np.save(tmp_path / "a.npy", records := np.ones(2, [("温度", "f4"), ("größe\\", "i2")]))
    np.testing.assert_array_equal(ct.load(tmp_path / "a.npy"), records, strict=True)


# File objects


@pytest.mark.parametrize("format", ["pt", "safetensors", "npz"])
def test_save_and_load_accept_any_file_object(tmp_path, format):
    def save_and_load(file):
        file.write(b"preamble")
        ct.save({"x": ct.arange(5)}, file, format=format)
        file.seek(8)
        return ct.load(file)["x"].tolist()

    with open(tmp_path / "a", "w+b") as buffered_file, open(tmp_path / "b", "w+b", buffering=0) as raw_file:
        assert save_and_load(io.BytesIO()) == save_and_load(buffered_file) == save_and_load(raw_file) == [0, 1, 2, 3, 4]
        assert not buffered_file.closed
    with gzip.open(tmp_path / "c", "wb") as file:
        ct.save({"x": ct.arange(5)}, file, format=format)
    with gzip.open(tmp_path / "c") as file:
        assert ct.load(file)["x"].tolist() == [0, 1, 2, 3, 4]
    read_descriptor, write_descriptor = os.pipe()
    with open(write_descriptor, "wb") as file:
        ct.save({"x": ct.arange(5)}, file, format=format)
    with open(read_descriptor, "rb") as file:
        assert ct.load(file)["x"].tolist() == [0, 1, 2, 3, 4]


def test_load_reads_consecutive_objects_from_stream():
    stream = io.BytesIO()
    np.save(stream, np.arange(2))
    torch.save(torch.arange(3), stream, _use_new_zipfile_serialization=False)
    np.save(stream, np.arange(4))
    stream.seek(0)
    assert [len(ct.load(stream)) for _ in range(3)] == [2, 3, 4]


# The command line


def run_inspect(path):
    return run_python("-m", "ctensor", "inspect", path)


def test_inspect_lists_any_checkpoint_without_its_data(tmp_path):
    history = [torch.full((1000,), 7, dtype=torch.int16)]
    torch.save(
        {"model": torch.nn.Linear(3, 2), "history": history, "types": [torch.half, torch.Tensor]}, tmp_path / "a"
    )
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes().replace(b"\x07\x00" * 1000, bytes(2000)))
    assert [line.split() for line in run_inspect(tmp_path / "a").stdout.splitlines()] == [
        ["name", "dtype", "shape", "bytes"],
        ["model._parameters.weight", "float32", "[2,", "3]", "24"],
        ["model._parameters.bias", "float32", "[2]", "8"],
        ["history.0", "int16", "[1000]", "2,000"],
        ["3", "tensors,", "2,032", "bytes"],
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_inspect_lists_components_of_unsupported_tensors(tmp_path):
    quantized_tensor = torch.quantize_per_tensor(torch.ones(5), 0.1, 0, torch.qint8)
    complex32_tensor = torch.ones(1, dtype=torch.complex32)
    torch.save(
        {"half": complex32_tensor, "quantized": quantized_tensor, "csr": torch.eye(2).to_sparse_csr()}, tmp_path / "a"
    )
    assert [line.split()[:3] for line in run_inspect(tmp_path / "a").stdout.splitlines()[1:-1]] == [
        ["half", "Tensor(dtype=complex32)", "?"],
        ["quantized", "int8", "[5]"],
        ["csr.compressed_indices", "int64", "[3]"],
        ["csr.plain_indices", "int64", "[2]"],
        ["csr.values", "float32", "[2]"],
    ]


def test_inspect_reports_invalid_file_in_one_line(tmp_path):
    (tmp_path / "a").write_text("hello")
    result = run_inspect(tmp_path / "a")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "must be a .pt" in result.stderr


@pytest.mark.parametrize("writer, reader", [(ct, torch), (torch, ct), (ct, ct)])
def test_round_trip_preserves_parameters(writer, reader, tmp_path):
    trainable_parameter, frozen_parameter = (
        writer.nn.Parameter(writer.ones(2)),
        writer.nn.Parameter(writer.zeros(1), requires_grad=False),
    )
    frozen_parameter.note = "kept"
    writer.save([trainable_parameter, frozen_parameter, trainable_parameter], tmp_path / "a.pt")
    loaded_trainable, loaded_frozen, loaded_alias = reader.load(tmp_path / "a.pt")
    assert type(loaded_trainable) is type(loaded_frozen) is reader.nn.Parameter and loaded_trainable is loaded_alias
    assert (
        loaded_trainable.tolist(),
        loaded_trainable.requires_grad,
        loaded_frozen.requires_grad,
        loaded_frozen.note,
    ) == ([1, 1], True, False, "kept")
