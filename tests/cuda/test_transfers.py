"""Staged copies between pageable memory and a GPU, and loading files to a GPU."""

import io
import json
import zipfile

import numpy as np
import pytest

import ctensor
from ctensor._io import reader
from tests.cuda import mock_driver
from tests.cuda.mock_driver import controls
from tests.cuda.support import delay_stream, requires_mock_driver, requires_two_gpus


@pytest.fixture
def state(monkeypatch):
    """Return tensors whose sizes are around the chunk size of `load`, which is reduced to 4 KiB."""
    monkeypatch.setattr(reader, "UPLOAD_CHUNK_BYTES", 4096)
    tensors = {f"bytes{size}": ctensor.randint(256, (size,), dtype=ctensor.uint8) for size in (0, 1, 4096, 4097)}
    return tensors | {"weight": ctensor.randn(300, 401), "scalar": ctensor.tensor(2.5, dtype=ctensor.bfloat16)}


def assert_loaded_to(device, actual, expected):
    assert {tensor.device for tensor in actual.values()} == {ctensor.device(device)}
    ctensor.testing.assert_close(actual, expected, check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize("nbytes", [4097, 1 << 20, (1 << 20) + 1, (17 << 20) + 3])
def test_pageable_round_trip_preserves_bytes(nbytes):
    array = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    source = array.copy()
    delay_stream()
    tensor = ctensor.from_numpy(source).cuda()
    source[:] = 0
    assert np.array_equal(tensor.cpu().numpy(), array)


@requires_mock_driver
def test_pageable_transfers_release_the_gil_in_copies_and_waits():
    with controls.log_calls() as calls:
        ctensor.ones(1 << 20).cuda().cpu()
    blocking_calls = [call for call in calls if "Memcpy" in call.name or "Synchronize" in call.name]
    assert len(blocking_calls) >= 12 and not any(call.holds_gil for call in blocking_calls)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("variant", ["pt", "safetensors", "legacy", "deflated", "sharded"])
def test_load_uploads_every_format(tmp_path, state, variant, mmap):
    path = tmp_path / "state"
    format = "safetensors" if variant in ("safetensors", "sharded") else "pt"
    ctensor.save(state, path, format=format, _use_new_zipfile_serialization=variant != "legacy")
    if variant == "sharded":
        path = tmp_path / "index.json"
        path.write_text(json.dumps({"weight_map": dict.fromkeys(state, "state")}))
    if variant == "deflated":
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source, zipfile.ZipFile(path, "w") as target:
            for name in source.namelist():
                target.writestr(name, source.read(name), zipfile.ZIP_DEFLATED)
    delay_stream()
    assert_loaded_to("cuda:0", ctensor.load(path, map_location="cuda", mmap=mmap), state)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_load_uploads_numeric_arrays_in_either_byte_order(tmp_path, state, save):
    weight = state["weight"].numpy()
    save(tmp_path / "arrays.npz", weight=weight.T, swapped=weight.astype(">f4"), names=np.array(["a"]))
    loaded = ctensor.load(tmp_path / "arrays.npz", map_location="cuda")
    assert loaded.pop("names").tolist() == ["a"]
    assert_loaded_to("cuda:0", loaded, {"weight": state["weight"].T, "swapped": state["weight"]})


@requires_two_gpus
def test_load_restores_saved_devices_and_shared_storages(state):
    file, weight = io.BytesIO(), state["weight"].to("cuda:1")
    ctensor.save({"weight": weight, "row": weight[1], "host": state["scalar"]}, file)
    for map_location, expected_devices in [
        (None, ["cuda:1", "cpu"]),
        ({"cpu": "cuda:0", "cuda:1": "cpu"}, ["cpu", "cuda:0"]),
    ]:
        file.seek(0)
        loaded = ctensor.load(file, map_location)
        assert [str(loaded[name].device) for name in ("weight", "host")] == expected_devices
        assert loaded["row"].data_ptr() == loaded["weight"][1].data_ptr() and loaded["weight"].cpu().equal(weight.cpu())


@pytest.mark.parametrize("offset", [0, 4096, 300 * 401 * 4 - 1])
def test_load_to_gpu_verifies_checksums(tmp_path, state, offset):
    path = tmp_path / "state.pt"
    ctensor.save(state, path)
    data = bytearray(path.read_bytes())
    data[data.index(state["weight"].numpy().tobytes()) + offset] ^= 1
    path.write_bytes(data)
    with pytest.raises(RuntimeError, match="CRC-32"):
        ctensor.load(path, map_location="cuda")


@pytest.mark.parametrize("name", ["state.pt", "state.safetensors"])
def test_load_to_gpu_allocates_no_tensor_on_the_host(tmp_path, state, monkeypatch, name):
    ctensor.save(state, tmp_path / name)
    read_extents_in_parallel, allocated_sizes = reader.read_extents_in_parallel, []

    def record_read(descriptor, start, extents, targets):
        allocated_sizes.append(max(sum(map(len, targets)), ctensor.cpu.memory_allocated() - initial_bytes))
        return read_extents_in_parallel(descriptor, start, extents, targets)

    monkeypatch.setattr(reader, "read_extents_in_parallel", record_read)
    initial_bytes = ctensor.cpu.memory_allocated()
    ctensor.load(tmp_path / name, map_location="cuda")
    assert max(allocated_sizes) == 4096


@requires_mock_driver
def test_load_reuses_pinned_buffers_and_leaves_uploads_in_flight(tmp_path, state, empty_cuda_cache):
    ctensor.save(state["weight"], tmp_path / "weight.pt")
    pinned_count = mock_driver.count_pinned_allocations()
    weight = ctensor.load(tmp_path / "weight.pt", map_location="cuda")
    assert mock_driver.get_pending_count() > 0
    assert mock_driver.count_pinned_allocations() - pinned_count <= 66 < weight.nbytes // 4096


@requires_mock_driver
def test_load_raises_out_of_memory_error(tmp_path, state, empty_cuda_cache):
    ctensor.save(state, tmp_path / "state.pt")
    capacity = mock_driver.set_capacity(0, ctensor.cuda.memory_reserved() + 100_000)
    try:
        with pytest.raises(ctensor.cuda.OutOfMemoryError):
            ctensor.load(tmp_path / "state.pt", map_location="cuda")
    finally:
        mock_driver.set_capacity(0, capacity)
