"""dtypes, promotion, limits, devices, defaults, the legacy types and Size."""

import copy
import itertools
import pickle
import threading

import numpy as np
import pytest
import torch

import ctensor
from tests.support.reference import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    FLOAT_DTYPES,
    TORCH_DTYPES,
    assert_both_raise,
    assert_matches_torch,
    get_dtype_name,
)


def assert_same_text(function):
    assert repr(function(ctensor)).replace("ctensor", "torch") == repr(function(torch))


@pytest.mark.parametrize("name", [*ALL_DTYPES, "half", "float", "double", "short", "int", "long", "cfloat", "cdouble"])
def test_dtype_attributes_match_pytorch(name):
    attributes = ["itemsize", "is_floating_point", "is_complex", "is_signed"]
    assert_same_text(
        lambda library: [
            dtype := getattr(library, name),
            dtype.to_real(),
            *(getattr(dtype, attribute) for attribute in attributes),
        ]
    )
    dtype = getattr(ctensor, name)
    assert pickle.loads(pickle.dumps(dtype)) is copy.deepcopy(dtype) is dtype


@pytest.mark.parametrize(("dtype_name", "other_name"), list(itertools.product(TORCH_DTYPES, repeat=2)))
def test_promotion_matches_pytorch(dtype_name, other_name):
    assert_same_text(
        lambda library: (
            library.promote_types(getattr(library, dtype_name), getattr(library, other_name)),
            library.can_cast(getattr(library, dtype_name), getattr(library, other_name)),
        )
    )


def test_wide_unsigned_types_promote_as_in_numpy():
    for dtype_name, other_name in itertools.product([name for name in ALL_DTYPES if "int" in name], repeat=2):
        if (expected := np.promote_types(dtype_name, other_name)).kind == "f":
            with pytest.raises(RuntimeError, match="uint64"):
                ctensor.promote_types(getattr(ctensor, dtype_name), getattr(ctensor, other_name))
        else:
            assert ctensor.promote_types(getattr(ctensor, dtype_name), getattr(ctensor, other_name)) is getattr(
                ctensor, expected.name
            )


@pytest.mark.parametrize("name", ALL_DTYPES[1:])
def test_finfo_and_iinfo_match_pytorch(name):
    is_floating = name in FLOAT_DTYPES + COMPLEX_DTYPES
    attributes = [
        "bits",
        "min",
        "max",
        "dtype",
        *(["eps", "tiny", "smallest_normal", "resolution"] if is_floating else []),
    ]
    assert_same_text(
        lambda library: [
            limits := (library.finfo if is_floating else library.iinfo)(getattr(library, name)),
            *(getattr(limits, attribute) for attribute in attributes),
        ]
    )
    assert_both_raise(lambda library: (library.iinfo if is_floating else library.finfo)(getattr(library, name)))


@pytest.mark.parametrize("arguments", [("cpu",), ("cpu:0",), ("cuda",), ("cuda:1",), ("cuda", 1), ("cuda", np.int8(2))])
def test_device_matches_pytorch(arguments):
    assert_same_text(lambda library: (device := library.device(*arguments), str(device), device.type, device.index))
    device = ctensor.device(*arguments)
    assert {device, ctensor.device(device), pickle.loads(pickle.dumps(device))} == {device}
    assert device not in (ctensor.device("cuda:7"), None)


@pytest.mark.parametrize("name", ["gpu", "tpu"])
def test_device_rejects_unknown_type(name):
    with pytest.raises(RuntimeError, match=name):
        ctensor.device(name)


def test_default_device_applies_to_all_threads():
    thread = threading.Thread(target=ctensor.set_default_device, args=("cuda:1",))
    thread.start()
    thread.join()
    assert ctensor.get_default_device() == ctensor.device("cuda:1")


def test_integer_device_is_cuda():
    assert ctensor.device(1) == ctensor.device(np.int64(1)) == ctensor.device("cuda:1")


@pytest.mark.parametrize(
    "code",
    [
        "device('gpu')", "device('')", "device('cuda:')", "device('cuda:-1')", "device('cuda:01')", "device(None)",
        "device('cuda', -1)", "device('cuda:0', 1)", "device('cuda', 1.0)", "device('cuda', True)", "dtype()",
        "set_default_dtype(int32)", "set_default_tensor_type(LongTensor)", "int32.to_complex()", "iinfo(bool)",
        "Size([1.5])", "Tensor(2.5)", "Tensor(None)", "Tensor(np.float32(2))", "LongTensor(ones(2))",
        "ones(1).type('Float')", "ByteTensor([300])",
    ],
)  # fmt: skip
def test_invalid_call_raises_like_pytorch(code):
    assert_both_raise(lambda library: eval(code, vars(library) | {"np": np}))


def test_device_context_is_thread_local():
    observed_devices = []
    with ctensor.device("cuda:1"):
        thread = threading.Thread(target=lambda: observed_devices.append(ctensor.ones(1).device))
        thread.start()
        thread.join()
        with ctensor.device("cpu"):
            observed_devices.append(ctensor.ones(1).device)
        assert ctensor.get_default_device() == ctensor.device("cuda:1")
    assert observed_devices == [ctensor.get_default_device()] * 2 == [ctensor.device("cpu")] * 2


def test_missing_gpu_raises():
    assert ctensor.cuda.is_available() == (ctensor.cuda.device_count() > 0)
    cpu_tensor = ctensor.ones(1)
    for factory in (ctensor.ones, ctensor.Tensor, ctensor.UntypedStorage, cpu_tensor.new_ones):
        with pytest.raises(RuntimeError, match="cuda:99"):
            factory(1, device="cuda:99")
    for source in (cpu_tensor, cpu_tensor.storage()):
        with pytest.raises(RuntimeError, match="cuda:99"):
            ctensor.Tensor(source, device="cuda:99")
    ctensor.set_default_device("cuda:99")
    with pytest.raises(RuntimeError, match="cuda:99"):
        ctensor.tensor([1])
    assert repr(pickle.loads(pickle.dumps(copy.deepcopy(cpu_tensor)))) == "tensor([1.])"


@pytest.mark.parametrize("setter_call", ["set_default_dtype(float64)", "set_default_tensor_type('torch.DoubleTensor')"])
@pytest.mark.filterwarnings("ignore:torch.set_default_tensor_type")
def test_default_dtype_applies_to_factories(setter_call):
    def compute_results(library):
        eval(setter_call, dict(vars(library)))
        return (
            library.tensor(0.1),
            library.tensor(1j),
            library.ones(1),
            library.Tensor([1]),
            library.arange(2) / 3,
            library.linspace(0, 1, 2),
            library.rand(1),
        )

    assert get_dtype_name(assert_matches_torch(compute_results)[0]) == "float64"


@pytest.mark.parametrize(
    "code",
    [
        "Tensor()", "Tensor(2, 3).shape", "Tensor(Size([0, 2]))", "Tensor((2, 3))", "Tensor(np.ones(2))",
        "Tensor(arange(3))", "LongTensor([1.7])", "BoolTensor([0, 2])", "HalfTensor([[1]])", "arange(2).new([3])",
        "FloatTensor(ones(2).untyped_storage())", "ones(2).type(LongTensor)", "ones(2).type('torch.IntTensor')",
        "arange(2).type('torch.Tensor')", "isinstance(ones(1).to_sparse(), FloatTensor)",
        "ones(2).type(int8)", "arange(2).type()", "ones(1).double().type()", "FloatTensor.dtype",
        "[isinstance(ones(1), kind) for kind in (Tensor, FloatTensor, DoubleTensor)]",
        "finfo()", "finfo(type(1.0))", "iinfo(type(1))", "bfloat16.to_complex()", "strided, channels_last",
        "Size([2, 3])[::-1]", "Size([2, 3])[-1]", "Size([2]) + (3,)", "(1,) + Size([2])", "Size([2]) * 2",
        "Size([2, 3]).numel()", "Size(tensor([2, 3]))", "Size([2]) == (2,)", "pickle.loads(pickle.dumps(Size([2])))",
    ],
)  # fmt: skip
def test_legacy_types_and_size_match_pytorch(code):
    assert_same_text(lambda library: eval(code, vars(library) | {"np": np, "pickle": pickle}))
