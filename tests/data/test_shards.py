"""Datasets of files: opening shards, writing them, and reading ranges of them."""

import errno
import os
import resource
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import ctensor as ct
from ctensor._io.mapped_file import iterate_memory_regions
from ctensor._io.writer import Sink
from ctensor.utils.data import DataLoader, NpyWriter, RaggedDataset, RaggedWriter, open_shards, shards, table

ROWS = np.arange(60, dtype=np.int32).reshape(20, 3)
PARTS = np.split(ROWS, [7, 7, 9])


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_all_rows(dataset):
    assert table.Table.from_dataset(dataset) is not None
    return ct.cat(list(DataLoader(dataset, 6))).tolist()


def test_open_shards_concatenates_sorted_files(tmp_path):
    for index in (2, 0, 3, 1):
        np.save(f"{index}.npy", PARTS[index])
        (tmp_path / f"{index}.bin").write_bytes(b"head" + PARTS[index].tobytes())
    assert read_all_rows(open_shards(tmp_path / "*.npy")) == ROWS.tolist()
    assert read_all_rows(open_shards("*.bin", dtype=ct.int32, row_shape=[3], offset=4)) == ROWS.tolist()
    assert read_all_rows(open_shards(["3.npy", b"0.npy"], dtype=ct.int32)) == [*PARTS[3].tolist(), *PARTS[0].tolist()]
    os.rename("0.npy", "[0].npy")
    assert open_shards("[0].npy")[0].readonly
    np.save("fortran.npy", np.asfortranarray(ROWS))
    assert read_all_rows(open_shards("fortran.npy")) == ROWS.tolist()


@pytest.mark.parametrize("window_stride", [None, 1, 5])
def test_open_shards_keeps_windows_within_files(window_stride):
    for index, part in enumerate(PARTS):
        np.save(f"{index}.npy", part)
    expected = [
        part[start : start + 3].tolist() for part in PARTS for start in range(0, len(part) - 2, window_stride or 3)
    ]
    assert read_all_rows(open_shards("*.npy", window_length=3, window_stride=window_stride)) == expected


def test_open_shards_holds_no_descriptors():
    for index in range(1500):
        np.array([index, -index]).tofile(f"{index:04}.bin")
    descriptor_count = len(os.listdir("/proc/self/fd"))
    dataset = open_shards("*.bin", dtype=ct.int64)
    assert len(os.listdir("/proc/self/fd")) == descriptor_count
    assert next(iter(DataLoader(dataset, batch_sampler=[[2999, 0, 1400, 3]]))).tolist() == [-1499, 0, 700, -1]


@pytest.mark.parametrize(
    "array, error_type, message",
    [
        (ROWS.astype(np.int64), ValueError, r"int32 rows of shape \[3\] in 'a.npy' and ctensor.int64 .* in 'b.npy'"),
        (ROWS[:, :2], ValueError, r"shape \[2\] in 'b.npy'"),
        (np.int32(1), ValueError, "'b.npy' must have at least 1 dimension"),
        (ROWS.astype(">i4"), RuntimeError, "'b.npy': its dtype must be numeric and in native byte order"),
        (np.array([None]), RuntimeError, "'b.npy': its dtype must be numeric"),
    ],
)
def test_open_shards_names_invalid_shard(array, error_type, message):
    np.save("a.npy", ROWS)
    np.save("b.npy", array)
    with pytest.raises(error_type, match=message):
        open_shards("*.npy")


@pytest.mark.parametrize("size", [0, 5, 60, 200])
def test_open_shards_names_truncated_shard(size):
    np.save("a.npy", ROWS)
    os.truncate("a.npy", size)
    with pytest.raises(RuntimeError, match=r"cannot read 'a\.npy'"):
        open_shards("*.npy")


def test_open_shards_rejects_invalid_arguments(monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"at least one file, but got '\*\.npy'"):
        open_shards("*.npy")
    with pytest.raises(ValueError, match="at least one file"):
        open_shards([])
    np.save("a.npy", ROWS)
    ROWS.tofile("a.bin")
    for options in ({"dtype": ct.int8}, {"row_shape": ()}, {"offset": 4}, {"window_length": 21}, {"window_stride": 1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            open_shards("a.npy", **options)
    with pytest.raises(RuntimeError, match="pass dtype if it is a raw file"):
        open_shards("a.bin")
    with pytest.raises(RuntimeError, match=r"'a\.bin' .* multiple of the row size"):
        open_shards("a.bin", dtype=ct.int32, row_shape=(7,))
    with pytest.raises(RuntimeError, match="must contain 2 arrays, but got 1"):
        RaggedDataset.from_files("a.npy")
    monkeypatch.setattr(shards, "_RESERVED_MAPPING_COUNT", 2**31)
    with pytest.raises(OSError, match=r"vm\.max_map_count"):
        open_shards("a.npy")


@pytest.mark.parametrize("dtype_name", ["int32", "uint16", "float64", "complex64"])
def test_npy_writer_output_matches_numpy(dtype_name):
    with NpyWriter("rows.npy", getattr(ct, dtype_name)) as writer:
        writer.extend([])
        writer.append(ROWS[0].tolist())
        writer.extend(ct.tensor(ROWS[1:9]).T.contiguous().T)
        writer.extend(ROWS[9:].astype(np.uint64))
        assert (len(writer), os.path.exists("rows.npy")) == (20, False)
    writer.close()
    np.testing.assert_array_equal(np.load("rows.npy", mmap_mode="r"), ROWS.astype(dtype_name), strict=True)
    assert os.listdir() == ["rows.npy"]
    with pytest.raises(ValueError, match="is closed"):
        writer.append(ROWS[0])


def test_npy_writer_writes_scalars_and_no_rows():
    with NpyWriter("a.npy", ct.float64) as writer:
        writer.append(0.1)
    NpyWriter("b.npy", ct.int8, (2, 3)).close()
    RaggedWriter("c.npy", ct.int8).close()
    assert np.load("a.npy").tolist() == [0.1]
    assert np.load("b.npy").shape == (0, 2, 3)
    assert len(RaggedDataset.from_files("c.npy")) == 0


@pytest.mark.parametrize(
    "row, error_type", [([1], ValueError), ([1, 2**16], OverflowError), ([-1, 1], OverflowError), ([1, 0.5], TypeError)]
)
def test_npy_writer_continues_after_invalid_row(row, error_type):
    with NpyWriter("rows.npy", ct.uint16, (2,)) as writer:
        with pytest.raises(error_type, match="row must"):
            writer.append(row)
        writer.append([3, 4])
    assert np.load("rows.npy").tolist() == [[3, 4]]


@pytest.mark.parametrize("row_shape", [(), (3,)])
def test_ragged_writer_output_matches_numpy(row_shape):
    rng = np.random.default_rng(0)
    records = [rng.integers(99, size=(length, *row_shape), dtype=np.uint8) for length in (0, 5, 1, 0, 11)]
    for name, shard_records in (("a.npy", records[:3]), ("b.npy", records[3:])):
        with RaggedWriter(name, ct.uint8) as writer:
            for record in shard_records:
                writer.append(record.tolist() if row_shape else record.tobytes())
    with open("a.npy", "rb") as file:
        assert np.load(file).tolist() == np.concatenate(records[:3]).tolist()
        assert np.load(file).tolist() == [0, 0, 5, 6]
    dataset = RaggedDataset.from_files("*.npy", padding_value=255)
    assert [record.tolist() for record in dataset] == [record.tolist() for record in records]
    assert next(iter(DataLoader(dataset, 5)))[0][2, 1:].eq(255).all()
    with open("b.npy", "r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(np.int64(12).tobytes())
    with pytest.raises(ValueError, match=r"end=12 for record 1 of 'b\.npy'"):
        RaggedDataset.from_files("*.npy")


def test_ragged_writer_uses_constant_memory():
    record = ct.zeros(1)
    with RaggedWriter("records.npy", ct.float32) as writer:
        writer.append(record)
        tracemalloc.start()
        for _ in range(5000):
            writer.append(record)
        allocated_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert allocated_bytes < 5000 * 4


@pytest.mark.parametrize("writer_class", [NpyWriter, RaggedWriter])
def test_writer_failure_preserves_existing_file(writer_class, monkeypatch):
    np.save("rows.npy", ROWS)
    with pytest.raises(KeyboardInterrupt), writer_class("rows.npy", ct.int8) as writer:
        writer.append([1])
        raise KeyboardInterrupt
    with pytest.warns(UserWarning, match=r"close\(\) was not called"):
        writer_class("rows.npy", ct.int8).append([1])

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = writer_class("rows.npy", ct.int8)
    with monkeypatch.context() as patch:
        patch.setattr(Sink, "write", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            writer.append([1])
    with pytest.raises(ValueError, match="is aborted"):
        writer.close()
    assert os.listdir() == ["rows.npy"]
    assert np.load("rows.npy").tolist() == ROWS.tolist()


def test_killed_writer_leaves_no_file_that_loads():
    np.save("old.npy", ROWS)
    open("empty.npy", "wb").close()
    code = """
import os, ctensor as ct
writers = [ct.utils.data.RaggedWriter(name, ct.int64) for name in ("old.npy", "empty.npy", "new.npy")]
for writer in writers:
    writer.append(ct.arange(100_000))
os.kill(os.getpid(), 9)
"""
    environment = os.environ | {"PYTHONPATH": os.path.dirname(ct.__path__[0])}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == -signal.SIGKILL
    assert np.load("old.npy").tolist() == ROWS.tolist()
    assert not os.path.exists("new.npy")
    for name in set(os.listdir()) - {"old.npy"}:
        with pytest.raises(ValueError, match="pickle"):
            np.load(name)


def get_resident_bytes(tensor):
    (details,) = [
        details for addresses, _, details in iterate_memory_regions("smaps") if tensor.data_ptr() in addresses
    ]
    return next(int(line.split()[1]) << 10 for line in details if line.startswith("Rss:"))


@pytest.mark.parametrize("memory_limit", [0, 1 << 40])
def test_table_release_range_keeps_data(memory_limit, monkeypatch):
    monkeypatch.setattr(table, "get_memory_limit", lambda: memory_limit)
    values = np.arange(1 << 20)
    values.tofile("values.bin")
    readonly_values, private_values = (
        ct.from_file("values.bin", dtype=ct.int64, readonly=flag) for flag in (True, False)
    )
    private_values[5000] = -1
    mapped_table = table.Table.from_dataset(
        ct.utils.data.TensorDataset(readonly_values, private_values, ct.from_numpy(values))
    )
    assert (mapped_table.mapped_bytes, mapped_table.sample_bytes) == (3 * values.nbytes, 24)
    mapped_table.load_range(100, len(values))
    assert int(readonly_values.sum()) == values.sum()
    assert get_resident_bytes(readonly_values) == values.nbytes
    mapped_table.release_range(0, 2 * len(values))
    assert get_resident_bytes(readonly_values) == 0
    assert [field.tolist() for field in mapped_table.gather(ct.tensor([5000]))] == [[5000], [-1], [5000]]


def test_table_counts_only_the_bytes_of_its_samples():
    matrix = ct.from_numpy(np.zeros((100, 10_000), np.uint8))
    for dataset, expected_bytes in [
        (ct.utils.data.TensorDataset(matrix[:, :-1], matrix[:, 1:]), 1_000_000),
        (matrix[:, :10], 1000),
        (matrix.view(-1).unfold(0, 1024, 1), 1_000_000),
        (ct.utils.data.Subset(matrix, range(10, 30)), 200_000),
        (RaggedDataset(matrix, ct.tensor([5, 6, 9])), 40_000),
    ]:
        assert table.Table.from_dataset(dataset).mapped_bytes == expected_bytes


def count_read_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512


@pytest.mark.parametrize("sample_count, memory_limit", [(None, 1 << 40), (20, 1 << 40), (400, 1 << 20)])
def test_loader_reads_only_what_it_needs_of_cold_file(sample_count, memory_limit, monkeypatch):
    monkeypatch.setattr(table, "get_memory_limit", lambda: memory_limit)
    with NpyWriter("rows.npy", ct.int32) as writer:
        writer.extend(ct.arange(1500)[:, None].expand(-1, 2500))
    with open("rows.npy", "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    indices = np.random.default_rng(0).permutation(1500)[:sample_count].tolist()
    loader = DataLoader(open_shards("rows.npy"), 10, sampler=indices)
    list(DataLoader(ct.from_numpy(ROWS), 10, sampler=[1]))  # loads the modules
    initial_bytes = count_read_bytes()
    assert ct.cat([batch[:, -1] for batch in loader]).tolist() == indices
    assert count_read_bytes() - initial_bytes <= len(indices) * (10_000 + 2 * resource.getpagesize()) + (1 << 20)
