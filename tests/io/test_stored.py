"""Files that a release wrote must load in every later one. A release that changes a format adds to fixtures/."""

import pickle
from pathlib import Path

import pytest

import ctensor
import ctensor.nn.functional as F
from ctensor.utils.data import DataLoader, RaggedDataset, TensorDataset

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
EXPECTED_TENSORS = {
    "floats": (ctensor.float32, [[0, 1, 2], [3, 4, 5]]),
    "halves": (ctensor.float16, [0, 1, 2]),
    "flags": (ctensor.bool, [True, False]),
}


def describe_tensors(tensors):
    return {name: (tensor.dtype, tensor.tolist()) for name, tensor in tensors.items()}


@pytest.fixture
def objects():
    return pickle.loads((FIXTURE_DIRECTORY / "0.1.0.pickle").read_bytes())


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("suffix", ["pt", "safetensors", "npz"])
def test_load_reads_stored_files(version, suffix):
    assert describe_tensors(ctensor.load(FIXTURE_DIRECTORY / f"{version}.{suffix}")) == EXPECTED_TENSORS


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
def test_load_reads_stored_float8_tensors(suffix):
    assert describe_tensors(ctensor.load(FIXTURE_DIRECTORY / f"0.2.0-float8.{suffix}")) == {
        name: (getattr(ctensor, name), [0.5, -2, 448]) for name in ("float8_e4m3fn", "float8_e5m2")
    }


def test_datasets_open_stored_writer_files():
    records = RaggedDataset.from_files(FIXTURE_DIRECTORY / "0.2.0-ragged.npy")
    assert [bytes(records[index].tolist()) for index in range(len(records))] == [b"good", b"", b"bad"]
    rows = ctensor.load(FIXTURE_DIRECTORY / "0.2.0-rows.npy")
    assert (rows.dtype, rows.tolist()) == (ctensor.int16, [[1, 2], [3, -4]])


def test_stored_loader_state_continues_with_same_batches():
    loader = DataLoader(TensorDataset(ctensor.arange(10)), 3, shuffle=True)
    loader.load_state_dict(ctensor.load(FIXTURE_DIRECTORY / "0.2.0-loader-state.pt"))
    assert [batch.tolist() for (batch,) in loader] == [[5, 9, 1], [6, 2, 4], [7]]
    assert [batch.tolist() for (batch,) in loader] == [[5, 8, 9], [7, 2, 0], [4, 1, 3], [6]]


def test_pickle_restores_stored_values(objects):
    assert describe_tensors(objects["tensors"]) == EXPECTED_TENSORS
    assert objects["sparse"].to_dense().tolist() == [[1, 0], [0, 1]]
    assert objects["generator"].get_state().equal(ctensor.Generator().manual_seed(3).get_state())
    assert [len(batch) for (batch,) in objects["loader"]] == [3, 1]
    *constants, max_result = objects["values"]
    assert constants == [ctensor.bfloat16, ctensor.device("cuda:1"), ctensor.Size([2, 3]), ctensor.channels_last]
    assert max_result.values.tolist() == [1, 3, 5, 7]
    namespaced_functions = ctensor.special.ndtr, ctensor.fft.fft, ctensor.linalg.inv, F.gelu
    assert objects["functions"] == (ctensor.add, ctensor.Tensor.tril, *namespaced_functions)


@pytest.mark.parametrize(
    ("version", "inputs", "expected_losses"),
    [
        ("0.1.0", ctensor.arange(8.0).view(4, 2), (0.66754067, 0.48703724)),
        ("0.2.0", ctensor.arange(12.0).view(4, 1, 3).sin(), (0.24859554, 0.17113683)),
    ],
)
def test_stored_training_state_continues_with_same_losses(version, inputs, expected_losses):
    model, optimizer, scheduler = pickle.loads((FIXTURE_DIRECTORY / f"{version}.pickle").read_bytes())["training"]
    for expected in expected_losses:
        optimizer.zero_grad()
        loss = model(inputs).square().sum()
        loss.backward()
        optimizer.step()
        scheduler.step()
        assert loss.item() == pytest.approx(expected, rel=1e-3)


def test_pickle_restores_stored_distribution():
    objects = pickle.loads((FIXTURE_DIRECTORY / "0.2.0.pickle").read_bytes())
    assert describe_tensors(objects["tensors"]) == EXPECTED_TENSORS
    assert (objects["distribution"].mean.item(), objects["distribution"].variance.item()) == (1, 4)


@pytest.mark.parametrize("version", ["0.1.1", "0.2.0"])
def test_load_restores_stored_checkpoint_objects(version):
    parameter, tensor_with_attribute, sparse_tensor, *values = ctensor.load(FIXTURE_DIRECTORY / f"{version}-objects.pt")
    assert (type(parameter), parameter.tolist(), parameter.requires_grad) == (ctensor.nn.Parameter, [1, 1], True)
    assert (tensor_with_attribute.tolist(), tensor_with_attribute.dtype, tensor_with_attribute.note) == (
        [1, 2],
        ctensor.uint16,
        "note",
    )
    assert sparse_tensor.to_dense().tolist() == [[1, 0], [0, 1]]
    assert values == [ctensor.device("cuda:1"), ctensor.Size([2]), ctensor.bfloat16, ctensor.strided, {1}, b"x"]


def test_load_restores_stored_module_hooks():
    model = ctensor.load(FIXTURE_DIRECTORY / "0.2.0-modules.pt", weights_only=False)
    ctensor.manual_seed(1)  # for the lazy layer
    assert model(ctensor.ones(1, 1, 3)).tolist() == [pytest.approx([0.4788991, 0.3492050, 0.3515196], rel=1e-4)]
