"""A corrupt file either loads as tensors that can be read, or raises an error that names it."""

import contextlib
import functools
import io
import itertools
import json
import pickle
import random
from pathlib import Path

import numpy as np
import torch

import ctensor as ct
from ctensor import serialization
from ctensor.__main__ import print_tensor_table
from tests.fuzz.mutation import mutate_file
from tests.io.tar_files import create_tar_checkpoint
from tests.support.fuzzing import run_fuzzer, run_fuzzer_in_subprocess


def load_from_stream(path):
    stream = io.BytesIO(Path(path).read_bytes())
    stream.name = path
    return ct.load(stream)


def inspect_file(path):
    with contextlib.redirect_stdout(io.StringIO()):
        print_tensor_table(path)


def list_unsafe_globals(path):
    with contextlib.suppress(ValueError):  # not a .pt file
        return serialization.get_unsafe_globals_in_checkpoint(path)


def load_metadata(path):
    assert isinstance(serialization.load_metadata(path), dict)


READERS = {
    "copy": ct.load,
    "mmap": functools.partial(ct.load, mmap=True),
    "stream": load_from_stream,
    "meta": functools.partial(ct.load, map_location="meta"),
    "inspect": inspect_file,
    "globals": list_unsafe_globals,
    "metadata": load_metadata,
}
READER_WEIGHTS = [6, 6, 2, 2, 2, 1, 1]
SHARD_NAMES = ["plain.safetensors", "shard.pt"]


def write_to_bytes(write, *arguments, **options):
    write(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def save_to_bytes(library, obj, **options):
    return write_to_bytes(lambda stream: library.save(obj, stream, **options))


@functools.cache
def create_seed_files():
    arrays = {"a": np.arange(6, dtype="f4").reshape(2, 3), "b": np.arange(3), "c": np.array(True), "d": np.ones(0)}
    tensors = {name: ct.from_numpy(array) for name, array in arrays.items()}
    matrix = torch.from_numpy(arrays["a"])
    tensor_with_attribute = torch.ones(2, dtype=torch.cfloat).conj()
    tensor_with_attribute.note = {1, b"x", 2j}
    checkpoints = {
        "plain": {name: torch.from_numpy(array) for name, array in arrays.items()},
        "views": [matrix.T, matrix[1], matrix[0].expand(2, 3), matrix.bfloat16(), matrix.to(torch.uint16)],
        "parameters": [torch.nn.Parameter(matrix), torch.nn.BatchNorm1d(2).state_dict()],
        "objects": [
            tensor_with_attribute,
            torch.Size([2]),
            torch.half,
            torch.device("cpu"),
            torch.UntypedStorage(4).fill_(1),
        ],
        "values": [bytearray(b"x"), torch.__version__, matrix.max(0), torch.ones(2, device="meta")],
        "coo": [matrix.to_sparse(), torch.sparse_coo_tensor([[1, 0, 1]], torch.ones(3, 2), check_invariants=True)],
        "compressed": [matrix.to_sparse_csr(), matrix.to_sparse_csc()],
        "unsupported": [torch.quantize_per_tensor(matrix, 0.1, 1, torch.qint8), matrix.to(torch.float8_e5m2fnuz)],
    }
    # The first tensor fills the first entries of the memo, so mutations pass it to functions that must not iterate it.
    checkpoints = {name: [torch.tensor(1).expand(2**40), obj] for name, obj in checkpoints.items()}
    index = {"metadata": {"total_size": 1}, "weight_map": {"a": SHARD_NAMES[0], "e": SHARD_NAMES[1]}}
    return {
        **{f"{name}.pt": save_to_bytes(torch, obj) for name, obj in checkpoints.items()},
        **{
            f"{name}.legacy": save_to_bytes(torch, obj, _use_new_zipfile_serialization=False)
            for name, obj in checkpoints.items()
        },
        "frames.pt": save_to_bytes(torch, checkpoints["objects"], pickle_protocol=4),
        "ctensor.pt": save_to_bytes(ct, [tensors, tensors["a"].to_sparse(), ct.nn.Parameter(tensors["a"])]),
        "shard.pt": save_to_bytes(ct, {"e": tensors["a"]}),
        "view.tar": create_tar_checkpoint(),
        "whole.tar": create_tar_checkpoint(view=(0, 6)),
        "index.json": json.dumps(index).encode(),
        "plain.safetensors": save_to_bytes(ct, tensors, format="safetensors"),
        "metadata.safetensors": save_to_bytes(ct, tensors, format="safetensors", metadata={"k": "v"}),
        "plain.npy": write_to_bytes(np.save, arrays["a"]),
        "big_endian.npy": write_to_bytes(np.save, arrays["a"].astype(">c8").T),
        "records.npy": write_to_bytes(np.save, np.ones(2, [("温", "f4"), ("b", "U2", (2,))])),
        "plain.npz": write_to_bytes(np.savez, **arrays),
        "compressed.npz": write_to_bytes(np.savez_compressed, **arrays),
    }


def generate_cases(seed):
    for name in SHARD_NAMES:
        Path(name).write_bytes(create_seed_files()[name])
    rng = random.Random(seed)
    for index in itertools.count():
        for name in create_seed_files():
            yield name, f"{seed}-{index}", rng.choices(list(READERS), READER_WEIGHTS)[0]


def read_all_tensors(loaded_object, depth=0):
    if isinstance(loaded_object, dict | list | tuple) and depth < 5:
        for item in loaded_object.values() if isinstance(loaded_object, dict) else loaded_object:
            read_all_tensors(item, depth + 1)
    elif isinstance(loaded_object, ct.Tensor) and all(size < 100 for size in loaded_object.shape):
        assert loaded_object.detach().to_dense().clone().shape == loaded_object.shape
        repr(loaded_object)


def run_case(case):
    name, seed, reader_name = case
    (path := Path("mutated")).unlink(missing_ok=True)  # an earlier case may still map it
    path.write_bytes(mutate_file(random.Random(seed + name), create_seed_files()[name]))
    try:
        loaded_object = READERS[reader_name](path.name)
    except (RuntimeError, pickle.UnpicklingError) as error:
        assert path.name in str(error) and "MemoryError" not in str(error), str(error)
        return "rejected"
    except OSError as error:
        assert name == "index.json" and error.filename is not None, repr(error)
        return "rejected"
    read_all_tensors(loaded_object)
    return "loaded"


def test_load_reads_mutated_file_or_raises_with_its_name():
    outcomes = run_fuzzer_in_subprocess(__file__, 4000)
    assert outcomes["loaded"] > 400 and outcomes["rejected"] > 2000


if __name__ == "__main__":
    run_fuzzer(generate_cases, run_case)
