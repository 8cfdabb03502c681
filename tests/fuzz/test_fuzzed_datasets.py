"""A corrupt dataset file either gives the samples that NumPy reads from it, or raises an error that names it."""

import functools
import io
import itertools
import random
from pathlib import Path

import numpy as np

import ctensor
from ctensor.utils.data import DataLoader, RaggedDataset, open_shards
from tests.fuzz.mutation import mutate_file
from tests.support.fuzzing import run_fuzzer, run_fuzzer_in_subprocess

MAX_SAMPLE_COUNT = 8  # that are read: a small file can have any number of empty rows
MATRIX = np.arange(24, dtype="f4").reshape(6, 4)
SEED_ARRAYS = {
    "rows": [MATRIX],
    "fortran_rows": [np.asfortranarray(MATRIX.reshape(6, 2, 2))],
    "windows": [np.arange(9, dtype="u2")],
    "records": [np.arange(7, dtype="i2"), np.array([0, 3, 3, 7])],
    "fortran_records": [np.asfortranarray(MATRIX.reshape(6, 2, 2)), np.array([1, 2, 6], "i4")],
    "empty_records": [np.zeros((0, 2**20, 2**20)), np.array([0, 0], "u8")],
    "raw": [MATRIX],
}


@functools.cache
def create_seed_file(name):
    stream = io.BytesIO()
    for array in SEED_ARRAYS[name]:
        np.save(stream, array)
    return stream.getvalue()


def generate_cases(seed):
    for index in itertools.count():
        for name in SEED_ARRAYS:
            yield name, f"{seed}-{index}", 1 + index % 2


def open_dataset(name, paths):
    if name.endswith("records"):
        return RaggedDataset.from_files(paths)
    options = {"windows": {"window_length": 2}, "raw": {"dtype": ctensor.float32, "row_shape": [2], "offset": 8}}
    return open_shards(paths, **options.get(name, {}))


def read_expected_samples(name, path):
    if name == "raw":
        return np.fromfile(path, "f4", offset=8).reshape(-1, 2)
    with open(path, "rb") as file:
        values = np.load(file)
        if name.endswith("records"):
            return [values[start:end] for start, end in itertools.pairwise(np.load(file).tolist())]
    return (
        values[: len(values) // 2 * 2].reshape(len(values) // 2, 2, *values.shape[1:]) if name == "windows" else values
    )


def assert_same_array(actual, expected):
    assert (actual.shape, actual.numpy().tobytes()) == (expected.shape, expected.tobytes())


def run_case(case):
    name, seed, shard_count = case
    (path := Path("mutated.bin" if name == "raw" else "mutated.npy")).unlink(missing_ok=True)
    path.write_bytes(mutate_file(random.Random(seed + name), create_seed_file(name)))
    try:
        dataset = open_dataset(name, [path] * shard_count)
    except (RuntimeError, ValueError) as error:
        assert path.name in str(error) or "window_length" in str(error), str(error)
        return "rejected"
    expected_samples = read_expected_samples(name, path)
    assert len(dataset) == len(expected_samples) * shard_count
    sample_count = min(len(expected_samples), MAX_SAMPLE_COUNT)
    for index in range(sample_count):
        assert_same_array(dataset[index], expected_samples[index])
    for batch in DataLoader(dataset, MAX_SAMPLE_COUNT, sampler=range(sample_count)):
        if name.endswith("records"):
            batch = [record[:length] for record, length in zip(*batch, strict=True)]
        for actual, expected in zip(batch, expected_samples[:sample_count], strict=True):
            assert_same_array(actual, expected)
    return "read"


def test_dataset_reads_mutated_file_or_raises_with_its_name():
    outcomes = run_fuzzer_in_subprocess(__file__, 2000)
    assert outcomes["read"] > 200 and outcomes["rejected"] > 800


if __name__ == "__main__":
    run_fuzzer(generate_cases, run_case)
