"""The meta device: shapes, dtypes and history without memory."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import ctensor
from ctensor import nn
from tests.opinfo import CALLS_BY_NAME
from tests.opinfo.calls import Sample, compute_gradients, list_tensors, run_call

# Some call of each of these returns a value, or has a result or a gradient whose shape depends on values.
VALUE_DEPENDENT_OPERATORS = {
    "__getitem__", "allclose", "apply_", "argwhere", "bincount", "cdist", "combinations", "cov", "equal", "histogram",
    "index_put", "is_meta", "is_nonzero", "item", "masked_select", "nonzero", "repeat_interleave", "tolist", "unique",
    "unique_consecutive", "histogramdd", "nn.functional.one_hot",

    "nn.functional.scaled_dot_product_attention",
}  # fmt: skip


def make_meta(library, *shape, **options):
    return library.empty(shape, device="meta", **options)


def describe_tensors(result):
    return [(tensor.dtype, tensor.shape) for tensor in list_tensors(result)]


def build_tied_model():
    model = nn.Sequential(nn.Embedding(10, 4), nn.LayerNorm(4), nn.Linear(4, 10))
    model[2].weight = model[0].weight
    model.register_buffer("scale", ctensor.ones(3))
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(CALLS_BY_NAME.keys() - VALUE_DEPENDENT_OPERATORS))
def test_operator_gives_cpu_shapes_and_dtypes(name):
    for call in CALLS_BY_NAME[name]:
        if not (call.supports_cuda and "f" in call.kinds and any(isinstance(arg, Sample) for arg in call.args)):
            continue
        try:
            expected = run_call(call, ctensor, "float32")
        except (RuntimeError, TypeError):  # the operator is for other dtypes
            continue
        assert describe_tensors(run_call(call, ctensor, "float32", device="meta")) == describe_tensors(expected), call
        if call.derivatives:
            expected = compute_gradients(call, ctensor, "float32", 1, create_graph=False)
            actual = compute_gradients(call, ctensor, "float32", 1, create_graph=False, device="meta")
            assert describe_tensors(actual) == describe_tensors(expected), call


@pytest.mark.parametrize(
    "expression",
    [
        "T.empty(2, 3)",
        "T.empty(0)",
        "T.tensor([1, 2])",
        "T.tensor(1.0, requires_grad=True) * 2",
        "T.nn.Parameter(T.ones(2))",
        "T.arange(5)",
        "T.linspace(0, 1, 5)",
        "T.randperm(5)",
        "T.eye(3)",
        "T.tril_indices(3, 4, 1)",
        "T.ones(2).repeat_interleave(T.tensor([2, 3]), output_size=5)",
        "T.randn(1 << 20, 1 << 20, dtype=T.bfloat16).softmax(0)",
        "T.ones(2).resize_(5, 5)",
        "T.ones(2) + T.tensor(1.0, device='cpu')",
        "T.ones(2).copy_(T.ones(2, device='cpu'))",
        "T.ones(3, 2)[T.tensor([True, False, True], device='cpu')]",
        "T.ones(2, dtype=T.int64) // T.zeros(2, dtype=T.int64)",
        "T.nn.init.trunc_normal_(T.empty(2, 2))",
        "T.nn.init.orthogonal_(T.empty(2, 2))",
        "T.ones(2).untyped_storage()",
        "T.ones(2).type(), T.ones(2).data_ptr(), T.ones(2).is_cuda, T.ones(2).is_meta, f'{T.ones(())}'",
    ],
)
def test_expression_prints_as_in_pytorch(expression):
    def evaluate_expression(library):
        with library.device("meta"):
            return repr(eval(expression, {"T": library})).replace("ctensor", "torch")

    assert evaluate_expression(ctensor) == evaluate_expression(torch)


@pytest.mark.parametrize(
    "read",
    [
        bool,
        float,
        np.asarray,
        ctensor.Tensor.item,
        ctensor.Tensor.tolist,
        ctensor.Tensor.cpu,
        ctensor.Tensor.numpy,
        ctensor.Tensor.nonzero,
        ctensor.Tensor.__dlpack__,
        lambda tensor: ctensor.ones(1).copy_(tensor),
        lambda tensor: ctensor.save({"weight": tensor}, io.BytesIO(), format="safetensors"),
    ],
)
def test_reading_a_value_raises(read):
    with pytest.raises(NotImplementedError, match="meta tensor"):
        read(make_meta(ctensor, 1))


def test_mixing_with_cpu_tensor_raises():
    with pytest.raises(RuntimeError, match="same device"):
        make_meta(ctensor, 2) + ctensor.ones(2)


def test_random_fill_consumes_no_random_numbers():
    state = ctensor.get_rng_state()
    nn.Linear(8, 8, device="meta")
    assert ctensor.get_rng_state().equal(state)


def test_large_model_allocates_no_memory():
    allocated_bytes = ctensor.cpu.memory_allocated()
    with ctensor.device("meta"):
        model = nn.Sequential(*[nn.Linear(16384, 16384) for _ in range(27)])
        model(ctensor.ones(4096, 16384)).sum().backward()
    assert sum(parameter.grad.numel() for parameter in model.parameters()) > 7e9
    assert ctensor.cpu.memory_allocated() <= allocated_bytes


def test_to_empty_allocates_and_keeps_ties():
    with ctensor.device("meta"):
        model = build_tied_model()
    source = build_tied_model()
    model.to_empty(device="cpu").load_state_dict(source.state_dict())
    assert model[0].weight is model[2].weight and model.scale.is_cpu
    assert model(ctensor.arange(3)).equal(source(ctensor.arange(3)))


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
def test_assign_takes_mapped_weights_without_copy(tmp_path, suffix):
    source, path = build_tied_model(), tmp_path / f"model.{suffix}"
    ctensor.save(source.state_dict(), path)
    model, state = build_tied_model().to("meta"), ctensor.load(path, mmap=True)
    model.load_state_dict(state, assign=True)
    assert model[1].weight.data_ptr() == state["1.weight"].data_ptr() and model[0].weight is model[2].weight
    assert model(ctensor.arange(3)).equal(source(ctensor.arange(3)))


def test_load_state_dict_without_assign_reports_meta_tensors():
    meta_model, cpu_model = nn.Linear(2, 2, device="meta"), nn.Linear(2, 2)
    with pytest.warns(UserWarning, match="assign=True"):
        meta_model.load_state_dict(cpu_model.state_dict())
    with pytest.raises(RuntimeError, match="weight is on the meta device in the checkpoint"):
        cpu_model.load_state_dict(meta_model.state_dict())


@pytest.mark.parametrize("is_zip", [True, False])
def test_map_location_meta_gives_pytorch_geometry(is_zip):
    weight, file = torch.ones(4, 3), io.BytesIO()
    checkpoint = {"weight": weight.T, "row": weight[1], "count": torch.tensor(3), "bias": torch.nn.Parameter(weight[0])}
    torch.save(checkpoint, file, _use_new_zipfile_serialization=is_zip)
    actual, expected = (library.load(io.BytesIO(file.getvalue()), map_location="meta") for library in (ctensor, torch))
    assert repr(actual).replace("ctensor", "torch") == repr(expected)
    assert actual["weight"].stride() == (1, 3) and actual["row"].storage_offset() == 3


@pytest.mark.parametrize("format", ["pt", "safetensors", "npz"])
def test_map_location_meta_reads_no_data(format):
    class CountingFile(io.BytesIO):
        read_bytes = 0

        def readinto(self, buffer):
            self.read_bytes += len(buffer)
            return super().readinto(buffer)

    ctensor.save({"weight": ctensor.ones(1024, 1024)}, file := CountingFile(), format=format)
    file.seek(0)
    weight = ctensor.load(file, map_location=ctensor.device("meta"))["weight"]
    assert weight.is_meta and weight.shape == (1024, 1024) and 0 < file.read_bytes < weight.nbytes // 10


@pytest.mark.parametrize("writer, reader", [(torch, ctensor), (ctensor, torch), (ctensor, ctensor)])
def test_meta_tensors_round_trip_through_checkpoint(writer, reader):
    tensor, file = make_meta(writer, 2, 3, dtype=writer.float16).T, io.BytesIO()
    writer.save([tensor, writer.nn.Parameter(tensor), writer.device("meta")], file)
    tensor, parameter, device = reader.load(io.BytesIO(file.getvalue()))
    assert (tensor.is_meta, tensor.shape, tensor.stride(), tensor.dtype) == (True, (3, 2), (1, 3), reader.float16)
    assert type(parameter) is reader.nn.Parameter and parameter.requires_grad and device == reader.device("meta")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_meta_module_can_be_copied(duplicate):
    weight = duplicate(nn.Linear(2, 3, device="meta")).weight
    assert type(weight) is nn.Parameter and weight.is_meta and weight.shape == (3, 2)


def test_map_location_meta_loads_sparse_tensor():
    torch.save(torch.eye(3).to_sparse(), file := io.BytesIO())
    loaded_object = ctensor.load(io.BytesIO(file.getvalue()), map_location="meta")
    assert loaded_object.is_meta and loaded_object.is_sparse and loaded_object.shape == (3, 3)
