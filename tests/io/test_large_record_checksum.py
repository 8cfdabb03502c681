"""Checksums of records that are read in several chunks, or together with others."""

import numpy as np
import pytest

import ctensor


@pytest.mark.each_instruction_set
def test_load_detects_corruption_in_any_chunk_of_a_large_record(tmp_path):
    tensor, path = ctensor.arange(1_400_001), tmp_path / "long.pt"
    ctensor.save(tensor, path)
    assert ctensor.load(path).equal(tensor)
    contents = path.read_bytes()
    for index in (1 << 12, 5 << 20, len(contents) - (1 << 12)):
        path.write_bytes(contents[:index] + bytes([contents[index] ^ 1]) + contents[index + 1 :])
        with pytest.raises(RuntimeError, match="CRC-32"):
            ctensor.load(path)


@pytest.mark.parametrize("large_size", [0, 3_000_001, 140_000_003])  # the last takes two batches
def test_load_reads_records_of_mixed_sizes_together(tmp_path, large_size):
    rng = np.random.default_rng(large_size)
    sizes = rng.permutation([large_size, 0, 0, *(2 ** rng.uniform(0, 19, 150)).astype(int)])
    arrays = {f"x{index}": np.frombuffer(rng.bytes(size), np.uint8) for index, size in enumerate(sizes)}
    np.savez(tmp_path / "mixed.npz", **arrays)
    loaded = ctensor.load(tmp_path / "mixed.npz")
    assert list(loaded) == list(arrays)
    assert all(np.array_equal(loaded[name].numpy(), array) for name, array in arrays.items())


@pytest.mark.parametrize("index", [0, 57, 99])
def test_load_names_the_corrupt_record_among_many(tmp_path, index):
    arrays, path = np.random.default_rng(0).random((100, 1000)), tmp_path / "many.npz"
    np.savez(path, *arrays)
    path.write_bytes(path.read_bytes().replace(arrays[index, :2].tobytes(), bytes(16)))
    with pytest.raises(RuntimeError, match=f"arr_{index}.npy' is corrupt"):
        ctensor.load(path)
