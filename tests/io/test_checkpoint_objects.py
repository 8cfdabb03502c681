"""The objects that checkpoints hold beside tensors, and the allowlist for `weights_only=True`."""

import argparse
import collections
import copy
import dataclasses
import functools
import io
import itertools
import operator
import os
import pickle
import types
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.torch_version import TorchVersion

import ctensor as ct
from ctensor import serialization
from tests.support.processes import get_python_output

parametrize_formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
parametrize_protocols = pytest.mark.parametrize("protocol", [2, 4])


def save_to_stream(library, obj, is_zip=True, protocol=2, **options):
    library.save(
        obj, stream := io.BytesIO(), pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip, **options
    )
    stream.seek(0)
    return stream


def load_trusted(obj, **options):
    return ct.load(save_to_stream(torch, obj, **options), weights_only=False)


@dataclasses.dataclass
class Record:
    index: int
    classes: list


class PickledCall:
    """An object that is pickled as a call of `function`."""

    def __init__(self, function, *args, state=None):
        self.reduction = function, args, state

    def __reduce__(self):
        return self.reduction


# Versions, devices and constants


def test_version_compares_as_in_pytorch():
    versions = ["1.9.1", "1.10", "1.10.0", "2.9.0a0+git1", "2.9.0.dev20250101", "2.9.0rc1", "2.9.0", "2.13.0+cpu"]
    loaded_object = ct.load(save_to_stream(torch, [TorchVersion(version) for version in versions]))
    assert list(map(str, loaded_object)) == versions
    comparisons = operator.eq, operator.lt, operator.le, operator.gt, operator.ge
    for actual, other_version, compare in itertools.product(
        loaded_object, [*versions, (1, 10), (2, 9, 0), "parrot"], comparisons
    ):
        assert compare(actual, other_version) == compare(TorchVersion(actual), other_version)
    assert type(torch.load(save_to_stream(ct, loaded_object[0]), weights_only=False)) is TorchVersion


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("name", ["mps", "xpu:1", "vulkan", "vulkan:0"])
def test_unsupported_device_loads_but_holds_no_tensor(name, weights_only):
    expected = torch.device(name)
    device = ct.load(save_to_stream(torch, expected), weights_only=weights_only)
    assert (str(device), device.type, device.index) == (name, expected.type, expected.index)
    assert torch.load(save_to_stream(ct, device)) == expected
    with pytest.raises(TypeError if expected.type == "vulkan" else RuntimeError, match=expected.type):
        ct.ones(1, device=device)


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    "name", ["qint8", "quint4x2", "complex32", "float8_e4m3fnuz", "bits16", "uint4", "per_tensor_affine", "sparse_csr"]
)
def test_unsupported_constant_loads_as_placeholder(name, weights_only):
    loaded_object = ct.load(save_to_stream(torch, getattr(torch, name)), weights_only=weights_only)
    assert f"torch.{name}" in repr(loaded_object)
    assert torch.load(save_to_stream(ct, loaded_object)) is getattr(torch, name)


@parametrize_protocols
@pytest.mark.parametrize("name", ["Tensor", "FloatTensor", "cuda.LongTensor", "Size", "device", "nn.Parameter"])
def test_tensor_class_loads_as_value_with_weights_only(name, protocol):
    get_class = operator.attrgetter(name)
    assert ct.load(save_to_stream(torch, [get_class(torch), set], protocol=protocol)) == [get_class(ct), set]
    assert torch.load(save_to_stream(ct, get_class(ct), protocol=protocol), weights_only=False) is get_class(torch)


def test_tensor_from_device_without_storages_requires_map_location():
    rebuild = torch._utils._rebuild_device_tensor_from_cpu_tensor
    checkpoint = PickledCall(rebuild, torch.ones(2), torch.float16, "xla:0", True)
    with pytest.raises(RuntimeError, match="'xla:0'; map_location='cpu'"):
        ct.load(save_to_stream(torch, checkpoint))
    for map_location in ("cpu", {"xla:0": "cpu"}, lambda storage, location: storage):
        loaded_object = ct.load(save_to_stream(torch, checkpoint), map_location)
        assert (loaded_object.tolist(), loaded_object.dtype, loaded_object.requires_grad) == ([1, 1], ct.float16, True)
    checkpoint = PickledCall(torch._utils._rebuild_device_tensor_from_numpy, np.arange(2), torch.int64, "mps:0", False)
    assert ct.load(save_to_stream(torch, checkpoint), "cpu", weights_only=False).tolist() == [0, 1]


def describe_tensor(tensor):
    return (
        type(tensor),
        tensor.dtype,
        tensor.layout,
        repr(tensor.view(torch.uint8) if tensor.is_floating_point() and tensor.itemsize == 1 else tensor),
    )


@parametrize_formats
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize(
    "create_tensor, description",
    [
        (lambda: torch.quantize_per_tensor(torch.arange(3.0), 0.1, 1, torch.qint8), "quantized"),
        (lambda: torch.quantize_per_tensor(torch.arange(3.0), 0.1, 1, torch.qint32)[1:], "quantized"),
        (
            lambda: torch.quantize_per_channel(torch.eye(2), torch.ones(2), torch.arange(2), 0, torch.quint8),
            "quantized",
        ),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.zeros(2)]), "nested"),
        (lambda: torch.eye(2).to_sparse_csr(), "layout=sparse_csr"),
        (lambda: torch.eye(4).to_sparse_bsc(2), "layout=sparse_bsc"),
        (lambda: torch.nn.Parameter(torch.eye(2).to_sparse_csc()), "layout=sparse_csc"),
        (lambda: torch.arange(3.0).to(torch.float8_e5m2fnuz), "dtype=float8_e5m2fnuz"),
        (lambda: torch.arange(3.0).to(torch.complex32)[1:], "dtype=complex32"),
    ],
)
def test_unsupported_tensor_loads_as_placeholder(create_tensor, description, weights_only, is_zip):
    expected = create_tensor()
    stream = save_to_stream(torch, {"other": expected, "weight": torch.ones(2)}, is_zip)
    assert serialization.get_unsafe_globals_in_checkpoint(stream) == []
    loaded_object = ct.load(stream, weights_only=weights_only)
    assert loaded_object["weight"].tolist() == [1, 1]
    for operation in (np.asarray, ct.sum, ct.as_tensor, operator.attrgetter("shape"), ct.ones(2).copy_):
        with pytest.raises((NotImplementedError, TypeError, AttributeError), match=description):
            operation(loaded_object["other"])
    for checkpoint in (loaded_object, copy.deepcopy(loaded_object), pickle.loads(pickle.dumps(loaded_object))):
        assert describe_tensor(torch.load(save_to_stream(ct, checkpoint))["other"]) == describe_tensor(expected)


@pytest.mark.parametrize("dtype", [torch.float8_e8m0fnu, torch.float8_e4m3fnuz, torch.float4_e2m1fn_x2])
def test_unsupported_safetensors_dtype_loads_as_placeholder(dtype):
    expected = torch.arange(6, dtype=torch.uint8).view(2, 3)
    loaded_object = ct.load(
        io.BytesIO(safetensors.torch.save({"scale": expected.view(dtype), "weight": torch.ones(2)}))
    )
    assert loaded_object["weight"].tolist() == [1, 1]
    restored_tensor = torch.load(save_to_stream(ct, loaded_object))["scale"]
    assert restored_tensor.dtype is dtype and restored_tensor.view(torch.uint8).equal(expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "create_module",
    [
        lambda: torch.ao.quantization.QuantWrapper(torch.nn.Linear(2, 2)),
    ],
)
def test_unsupported_module_has_state_dict_and_raises_in_forward(create_module):
    expected = create_module()
    loaded_object = load_trusted(expected)
    assert list(loaded_object.state_dict()) == list(expected.state_dict())
    with pytest.raises((NotImplementedError, TypeError), match="placeholder"):
        loaded_object(ct.ones(2, 2))


@pytest.mark.filterwarnings("ignore")
def test_quantized_module_raises_instead_of_omitting_its_weights():
    loaded_object = load_trusted(torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(2, 2))))
    with pytest.raises(NotImplementedError, match="quantized"):
        loaded_object.state_dict()


def test_jagged_tensor_loads_as_placeholder():
    jagged_tensor = torch.nested.nested_tensor([torch.ones(1, 2), torch.zeros(2, 2)], layout=torch.jagged)
    restored_tensor = torch.load(save_to_stream(ct, load_trusted(jagged_tensor)), weights_only=False)
    assert restored_tensor.values().equal(jagged_tensor.values()) and restored_tensor.offsets().equal(
        jagged_tensor.offsets()
    )


def test_compiled_module_runs_eagerly():
    expected = torch.compile(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout()).eval(), backend="eager")
    expected_output = expected._orig_mod(torch.ones(2)).tolist()
    loaded_object = load_trusted(expected)
    for model in (loaded_object, copy.deepcopy(loaded_object), pickle.loads(pickle.dumps(loaded_object))):
        assert list(model.state_dict()) == list(expected.state_dict()) and not model.training
        assert model(ct.ones(2)).tolist() == pytest.approx(expected_output)
        model.train().label = "trained"
        assert model.training and model._orig_mod[1].training and model.label == model._orig_mod.label == "trained"
        model.eval()
    restored_model = ct.load(save_to_stream(ct, loaded_object), weights_only=False)
    assert type(restored_model) is type(loaded_object) and list(restored_model.state_dict()) == list(
        expected.state_dict()
    )


@pytest.mark.parametrize("missing_names", [(), ("in_order", "persistent_workers", "prefetch_factor", "generator")])
def test_pytorch_loader_keeps_its_options_and_batches(missing_names):
    dataset = torch.utils.data.TensorDataset(torch.arange(5))
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=1, multiprocessing_context="spawn")
    for name in missing_names:
        del vars(loader)[name]
    loaded_object = load_trusted(loader)
    assert loaded_object.multiprocessing_context.get_start_method() == "spawn"
    assert [batch.tolist() for (batch,) in loaded_object] == [[0, 1], [2, 3], [4]]


# Classes, functions and instances


@parametrize_protocols
@pytest.mark.parametrize(
    "name",
    """optim.AdamW optim.SGD optim.lr_scheduler.StepLR nn.GELU nn.Module nn.functional.relu nn.functional.gelu
    nn.functional.logsigmoid nn.init.kaiming_uniform_ nn.utils.clip_grad_norm_ tanh einsum Tensor.add Tensor.norm
    linalg.inv fft.fft special.erf no_grad Generator utils.data.TensorDataset""".split(),  # noqa: SIM905
)
def test_pytorch_global_loads_as_its_counterpart(name, protocol):
    get_global = operator.attrgetter(name)
    assert load_trusted(get_global(torch), protocol=protocol) is get_global(ct)


@parametrize_formats
@parametrize_protocols
@pytest.mark.parametrize(
    "name",
    """ao.nn.qat.Linear ao.nn.qat.Conv2d ao.nn.quantized.Linear fbgemm_pack_gemm_matrix_fp16
    Tensor.q_scale quasirandom.SobolEngine""".split(),  # noqa: SIM905
)
def test_unimplemented_global_loads_as_placeholder(name, protocol, is_zip):
    expected = operator.attrgetter(name)(torch)
    loaded_object = load_trusted(expected, protocol=protocol, is_zip=is_zip)
    for placeholder in (loaded_object, copy.deepcopy(loaded_object), pickle.loads(pickle.dumps(loaded_object))):
        with pytest.raises(NotImplementedError, match=name.rpartition(".")[2]):
            placeholder(ct.ones(1))
        assert torch.load(save_to_stream(ct, placeholder, protocol=protocol), weights_only=False) == expected


def test_unimplemented_instance_keeps_its_state():
    engine = torch.quasirandom.SobolEngine(2)
    engine.draw(3)
    sequence = torch.nn.utils.rnn.pack_sequence([torch.ones(2)])
    loaded_object = load_trusted({"engine": engine, "draw": engine.draw, "sequence": sequence})
    assert (loaded_object["engine"].dimension, loaded_object["engine"].quasi.tolist()) == (2, engine.quasi.tolist())
    with pytest.raises(AttributeError, match="ctensor does not implement"):
        loaded_object["engine"].draw(1)
    torch_checkpoint = torch.load(save_to_stream(ct, copy.deepcopy(loaded_object)), weights_only=False)
    assert torch_checkpoint["draw"].__self__ is torch_checkpoint["engine"]
    assert torch_checkpoint["draw"](2).equal(engine.draw(2))
    assert torch_checkpoint["sequence"].data.tolist() == [1, 1]


def test_partial_generator_and_return_type_load():
    generator = torch.Generator().manual_seed(5)
    activation = functools.partial(torch.nn.functional.leaky_relu, negative_slope=0.5)
    loaded_object = load_trusted([generator, activation, torch.arange(3).max(0)])
    assert ct.rand(3, generator=loaded_object[0]).tolist() == torch.rand(3, generator=generator).tolist()
    assert loaded_object[1](ct.tensor(-2.0)).item() == -1
    assert loaded_object[2].indices.item() == 2


@parametrize_formats
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pickled_training_continues_as_in_pytorch(is_zip):
    def train(library, model, loss_function, optimizer, scheduler):
        losses = []
        for _ in range(3):
            optimizer.zero_grad()
            loss = loss_function(model(library.arange(8.0).view(4, 2).sin()), library.tensor([0, 1, 2, 1]))
            loss.backward()
            optimizer.step()
            scheduler.step()
            losses.append(loss.item())
        return losses

    nn = torch.nn
    model = nn.Sequential(nn.Linear(2, 4, bias=False), nn.BatchNorm1d(4), nn.GELU(), nn.LayerNorm(4), nn.Linear(4, 3))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    objects = model, nn.CrossEntropyLoss(), optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    train(torch, *objects)
    assert train(ct, *load_trusted(objects, is_zip=is_zip)) == pytest.approx(train(torch, *objects), rel=1e-4)


def test_model_with_unimplemented_layer_exposes_weights_and_raises_in_forward():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.ao.quantization.QuantWrapper(torch.nn.Linear(2, 1)))
    loaded_object = load_trusted(model)
    resaved_model = ct.load(save_to_stream(ct, loaded_object), weights_only=False)
    for restored_model in (loaded_object, resaved_model, copy.deepcopy(loaded_object)):
        assert {name: value.tolist() for name, value in restored_model.state_dict().items()} == {
            name: value.tolist() for name, value in model.state_dict().items()
        }
        with pytest.raises(NotImplementedError, match="QuantWrapper"):
            restored_model(ct.ones(2))


def test_load_does_not_import_pytorch(tmp_path):
    torch.save(
        [torch.nn.Conv3d(1, 1, 1), torch.__version__, torch.relu, torch.quasirandom.SobolEngine], tmp_path / "a.pt"
    )
    np.save(tmp_path / "a.npy", {"weight": torch.ones(2)})
    source = """
import sys, ctensor
checkpoint, array = (ctensor.load(f"{sys.argv[1]}/a.{suffix}", weights_only=False) for suffix in ("pt", "npy"))
ctensor.save(checkpoint, f"{sys.argv[1]}/b.pt")
print(array.item()["weight"].tolist(), "torch" in sys.modules)
"""
    assert get_python_output(source, tmp_path) == "[1.0, 1.0] False"


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_pickled_before_pytorch_0_4_load(weights_only):
    tensor = PickledCall(torch.DoubleTensor, state=(torch.arange(6.0).double().storage(), 1, (2,), (2,)))
    parameters = [
        PickledCall(torch.nn.Parameter, state=(tensor, None, None, True, False)),
        PickledCall(torch.nn.Parameter, tensor),
    ]
    loaded_object = ct.load(save_to_stream(torch, [tensor, *parameters], is_zip=False), weights_only=weights_only)
    assert [(type(x), x.dtype, x.tolist(), x.requires_grad) for x in loaded_object] == [
        (cls, ct.float64, [1, 3], cls is not ct.Tensor) for cls in (ct.Tensor, ct.nn.Parameter, ct.nn.Parameter)
    ]


# Shared containers


@parametrize_formats
@pytest.mark.parametrize(
    "create_record",
    [
        lambda index, classes: {"index": index, "classes": classes},
        lambda index, classes: collections.OrderedDict(index=index, classes=classes),
        lambda index, classes: (index, classes),
        Record,
    ],
    ids=["dict", "OrderedDict", "tuple", "dataclass"],
)
def test_records_that_share_one_list_round_trip(create_record, is_zip):
    classes = list(range(60_000))
    records = collections.OrderedDict(records=[create_record(index, classes) for index in range(4000)])
    with serialization.safe_globals([Record]):
        assert ct.load(save_to_stream(ct, records, is_zip))["records"][-1] == records["records"][-1]


# The allowlist


@parametrize_formats
def test_safe_globals_applies_only_within_block(is_zip):
    value = [argparse.Namespace(lr=0.1), np.float64(0.5)]
    data = save_to_stream(torch, value, is_zip).getvalue()
    unsafe_names = ["argparse.Namespace", "numpy._core.multiarray.scalar", "numpy.dtype"]
    assert serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)) == unsafe_names
    with serialization.safe_globals([argparse.Namespace, np._core.multiarray.scalar, np.dtype]):
        with serialization.safe_globals([argparse.Namespace]):
            assert len(serialization.get_safe_globals()) == 3
        assert ct.load(io.BytesIO(data)) == value
        assert serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)) == []
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace.*safe_globals"):
        ct.load(io.BytesIO(data))


def test_add_safe_globals_accepts_name_and_lasts_until_cleared():
    item = types.SimpleNamespace, "argparse.Namespace"
    serialization.add_safe_globals([item, item])
    try:
        assert serialization.get_safe_globals() == [item]
        assert ct.load(save_to_stream(torch, argparse.Namespace(lr=1))) == types.SimpleNamespace(lr=1)
    finally:
        serialization.clear_safe_globals()
    assert serialization.get_safe_globals() == []
    with pytest.raises(TypeError, match=r"must contain classes.*'argparse\.Namespace'"):
        serialization.add_safe_globals(["argparse.Namespace"])


@pytest.mark.parametrize("writer", [torch, ct])
def test_safe_globals_matches_pytorch_name_of_ctensor_class(writer):
    layer = writer.nn.Linear(2, 1)
    with pytest.raises(pickle.UnpicklingError, match="Linear"):
        ct.load(save_to_stream(writer, layer))
    with serialization.safe_globals([ct.nn.Linear]):
        loaded_object = ct.load(save_to_stream(writer, layer))
    assert loaded_object(ct.ones(2)).item() == pytest.approx(layer(writer.ones(2)).item(), abs=1e-6)


@parametrize_formats
@parametrize_protocols
def test_weights_only_calls_nothing_outside_allowlist(tmp_path, is_zip, protocol):
    marker = tmp_path / "marker"
    partial_function = functools.partial(Path.touch, marker)
    for value in (
        PickledCall(Path.touch, marker),
        PickledCall(os.mkdir, str(marker)),
        PickledCall(torch.save, 1, str(marker)),
        partial_function,
    ):
        with serialization.safe_globals([os.mkdir, Record]), pytest.raises(pickle.UnpicklingError):
            ct.load(save_to_stream(torch, value, is_zip, protocol))
    assert not marker.exists()


# pickle_module and the other keywords


@parametrize_formats
@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5, -1])
def test_pytorch_reads_every_protocol_and_format(protocol, is_zip):
    base = ct.arange(6.0)
    values = [base, base[2::2], ct.nn.Parameter(base), ct.ones(1, dtype=ct.uint16), ct.Size([2]), ct.device("cpu")]
    values += [ct.float16, ct.strided, "ctensor", "float16", "x" * 100_000, {"shared": base}]
    data = save_to_stream(ct, values, is_zip, protocol).getvalue()
    assert data.startswith(b"PK") == is_zip
    for reader in (torch, ct):
        loaded_object = reader.load(io.BytesIO(data), weights_only=reader is ct or protocol == 2)
        assert [x.tolist() for x in loaded_object[:4]] == [x.tolist() for x in values[:4]]
        assert (
            loaded_object[0].data_ptr() == loaded_object[2].data_ptr()
            and loaded_object[-1]["shared"] is loaded_object[0]
        )
        assert loaded_object[4:-1] == [
            reader.Size([2]),
            reader.device("cpu"),
            reader.float16,
            reader.strided,
            *values[8:-1],
        ]


@parametrize_formats
def test_pickle_module_supplies_pickler_and_unpickler(is_zip):
    class Pickler(pickle.Pickler):
        def reducer_override(self, obj):
            return (Record, (0, [])) if isinstance(obj, types.GeneratorType) else NotImplemented

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            return slice if name == "Record" else super().find_class(module, name)

    module = types.SimpleNamespace(Pickler=Pickler, Unpickler=Unpickler)
    stream = save_to_stream(ct, [ct.ones(1), (x for x in ())], is_zip, pickle_module=module)
    with pytest.raises(RuntimeError, match="pickle_module must be None"):
        ct.load(stream, pickle_module=module, weights_only=True)
    tensor, value = ct.load(stream, None, module)
    assert (tensor.tolist(), value) == ([1], slice(0, []))


def test_environment_variable_forces_weights_only(monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(pickle.UnpicklingError, match="Record"):
        load_trusted(Record(0, []))


def test_load_rejects_unknown_keyword():
    with pytest.raises(TypeError, match="weight_only"):
        ct.load(save_to_stream(ct, 1), weight_only=True)


def test_default_restore_location_serves_as_map_location():
    loaded_object = ct.load(
        save_to_stream(ct, ct.ones(1)), lambda storage, _: serialization.default_restore_location(storage, "cpu")
    )
    assert loaded_object.tolist() == [1]
