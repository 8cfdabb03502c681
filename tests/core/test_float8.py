"""The float8 storage dtypes: casts, data movement, exchange, and the errors for arithmetic."""

import copy
import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch

import ctensor
from tests.opinfo import CALLS_BY_NAME
from tests.opinfo.calls import build_arguments, get_default_variant
from tests.support.reference import ALL_DTYPES, get_dtype_name

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
FLOAT8_NAMES = ["float8_e4m3fn", "float8_e5m2"]
parametrize_float8 = pytest.mark.parametrize("dtype_name", FLOAT8_NAMES)


def make_all_values(library, dtype_name):
    return library.arange(256, dtype=library.uint8).view(getattr(library, dtype_name))


def make_sample(library, dtype_name):
    return library.linspace(-3, 20, 24).view(4, 6).to(getattr(library, dtype_name))


def assert_same_bits(actual, expected):
    assert (get_dtype_name(actual), tuple(actual.shape)) == (get_dtype_name(expected), tuple(expected.shape))
    actual_bytes = actual.contiguous().view(-1).view(ctensor.uint8).numpy()
    np.testing.assert_array_equal(actual_bytes, expected.contiguous().view(-1).view(torch.uint8).numpy())


@parametrize_float8
@pytest.mark.parametrize("target_dtype", ALL_DTYPES + FLOAT8_NAMES)
def test_cast_from_float8_matches_pytorch_bits(dtype_name, target_dtype):
    results = []
    for library in (ctensor, torch):
        source = make_all_values(library, dtype_name)
        if "int" in target_dtype:  # C++ leaves the conversion of NaN and infinities undefined
            source = source[source.float().isfinite()]
        results.append(source.repeat(11).to(getattr(library, target_dtype)))
    assert_same_bits(*results)


@parametrize_float8
@pytest.mark.parametrize("source_dtype", ALL_DTYPES)
def test_cast_to_float8_matches_pytorch_bits(dtype_name, source_dtype):
    """Random bits cover every exponent and NaN, and the 16-bit patterns are exhaustive."""
    patterns = np.arange(1 << 16, dtype=np.uint16).view(np.uint8)
    data = np.concatenate([patterns, np.random.default_rng(0).integers(0, 256, 1 << 16, np.uint8)])
    data = data % 2 if source_dtype == "bool" else data
    actual, expected = (
        library.tensor(data).view(getattr(library, source_dtype)).to(getattr(library, dtype_name))
        for library in (ctensor, torch)
    )
    assert_same_bits(actual, expected)


@parametrize_float8
def test_cast_to_float8_rounds_like_pytorch_around_every_tie(dtype_name):
    high_bits = np.arange(1 << 16, dtype=np.uint32) << 16
    floats = np.concatenate([high_bits - 1, high_bits, high_bits + 1]).view(np.float32)
    for data in (floats, np.nextafter(floats.astype(np.float64), np.inf), np.arange(-70_000, 70_000)):
        assert_same_bits(*(library.tensor(data).to(getattr(library, dtype_name)) for library in (ctensor, torch)))


@parametrize_float8
@pytest.mark.parametrize(
    "operation",
    [
        lambda library, x: x.t().contiguous(),
        lambda library, x: x[1:, ::2].double(),
        lambda library, x: x.clone().t().copy_(library.arange(4)),
        lambda library, x: library.cat([x, x[:1]]),
        lambda library, x: library.stack([x, x], 2),
        lambda library, x: x.roll(2, 1).repeat(2, 1),
        lambda library, x: x[library.tensor([3, 0]), 1:],
        lambda library, x: x[x.float() > 4],
        lambda library, x: x.index_select(1, library.tensor([5, 5, 0])),
        lambda library, x: x.index_put((library.tensor([2]),), x[0]),
        lambda library, x: x.clone().fill_(0.3),
        lambda library, x: library.full_like(x, float("nan")),
        lambda library, x: library.eye(3, dtype=x.dtype),
        lambda library, x: x.new_tensor([0.3, -1e6, float("inf"), 7, True]),
        lambda library, x: library.where(x.float() > 4, x, 0.3),
        lambda library, x: library.where(x.float() > 4, library.tensor(0.3), x),
        lambda library, x: x.abs(),
        lambda library, x: x == 1.01,
        lambda library, x: x == library.tensor(1.01),
        lambda library, x: x != x[0],
        lambda library, x: make_all_values(library, get_dtype_name(x)).isnan(),
        lambda library, x: x.all(0),
        lambda library, x: x.sum(1, dtype=library.float32),
        lambda library, x: x.cumsum(1, dtype=library.float32),
        lambda library, x: library.add(x.float(), 0.3, out=x.clone()),
    ],
)
def test_float8_data_movement_matches_pytorch_bits(dtype_name, operation):
    assert_same_bits(*(operation(library, make_sample(library, dtype_name)) for library in (ctensor, torch)))


@parametrize_float8
def test_float8_scalars_and_printing_match_pytorch(dtype_name):
    actual, expected = make_all_values(ctensor, dtype_name), make_all_values(torch, dtype_name)
    np.testing.assert_array_equal(actual.tolist(), expected.tolist())
    assert actual[60].item() == expected[60].item()
    assert actual.type() == expected.type().replace("torch", "ctensor")
    assert repr(actual[56:64]) == repr(expected[56:64]).replace("torch", "ctensor")


@parametrize_float8
def test_finfo_of_float8_matches_pytorch(dtype_name):
    actual, expected = ctensor.finfo(getattr(ctensor, dtype_name)), torch.finfo(getattr(torch, dtype_name))
    assert (repr(actual), actual.bits) == (repr(expected), expected.bits)


@pytest.mark.parametrize(
    ("dtype_name", "value"), [("float8_e4m3fn", 449), ("float8_e4m3fn", float("inf")), ("float8_e5m2", -60_000)]
)
def test_full_rejects_value_outside_float8_range(dtype_name, value):
    for library in (ctensor, torch):
        with pytest.raises(RuntimeError, match="overflow"):
            library.full((2,), value, dtype=getattr(library, dtype_name))


@parametrize_float8
def test_float8_round_trips_through_pickle_dlpack_and_numpy(dtype_name):
    tensor, expected = make_all_values(ctensor, dtype_name), make_all_values(torch, dtype_name)
    for protocol in (2, 5):
        assert_same_bits(pickle.loads(pickle.dumps(tensor, protocol)), expected)
    assert pickle.loads(pickle.dumps(tensor.dtype)) is tensor.dtype
    assert_same_bits(copy.deepcopy(tensor), expected)
    assert_same_bits(tensor, torch.from_dlpack(tensor))
    assert_same_bits(ctensor.from_dlpack(expected), expected)
    array = np.asarray(tensor)
    assert array.dtype == getattr(ml_dtypes, dtype_name) == tensor.dtype
    assert ctensor.from_numpy(array).data_ptr() == tensor.data_ptr()
    assert_same_bits(ctensor.tensor(list(array[:100])), expected[:100])


@parametrize_float8
def test_sparse_tensor_casts_to_and_from_float8(dtype_name):
    dense_tensor = make_sample(ctensor, dtype_name).float()
    assert dense_tensor.to_sparse().to(getattr(ctensor, dtype_name)).float().to_dense().equal(dense_tensor)


@parametrize_float8
def test_float8_cast_propagates_gradient(dtype_name):
    gradients = []
    for library in (ctensor, torch):
        leaf = library.linspace(-1, 1, 5, requires_grad=True)
        leaf.to(getattr(library, dtype_name)).float().backward(library.linspace(0.1, 7, 5))
        gradients.append(leaf.grad)
    assert_same_bits(*gradients)


@parametrize_float8
@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x + x,
        lambda x: x.mul_(2),
        lambda x: x < x,
        lambda x: x.exp(),
        lambda x: x.sum(),
        lambda x: x.argmax(),
        lambda x: x.cumsum(0),
        lambda x: x.sort(),
        lambda x: x.softmax(1),
        lambda x: x @ x.t(),
        lambda x: x.to_sparse() @ x.t(),
        lambda x: x.to_sparse() @ x[0],
        lambda x: x.uniform_(),
        lambda x: x.exponential_(),
        lambda x: x.index_put_((ctensor.tensor([0]),), x[0], accumulate=True),
        lambda x: ctensor.searchsorted(x[0], 1.0),
        lambda x: ctensor.arange(3, dtype=x.dtype),
        lambda x: x == x.float(),
        lambda x: ctensor.cat([x, x.bool()]),
    ],
)
def test_float8_arithmetic_raises_and_suggests_cast(dtype_name, operation):
    tensor = make_sample(ctensor, dtype_name)
    with pytest.raises(RuntimeError, match=rf"{dtype_name}.*cast with \.float\(\)"):
        operation(tensor)
    assert_same_bits(tensor, make_sample(torch, dtype_name))


@parametrize_float8
def test_set_default_dtype_rejects_float8(dtype_name):
    with pytest.raises(TypeError, match=dtype_name):
        ctensor.set_default_dtype(getattr(ctensor, dtype_name))


@parametrize_float8
def test_assert_close_compares_float8_exactly_by_default(dtype_name):
    tensor = make_sample(ctensor, dtype_name)
    ctensor.testing.assert_close(tensor, tensor.clone())
    with pytest.raises(AssertionError, match="not equal"):
        ctensor.testing.assert_close(tensor, tensor.flip(0))


def convert_to_float32(value):
    if type(value) in (list, tuple):
        return type(value)(map(convert_to_float32, value))
    return value.float() if isinstance(value, ctensor.Tensor) and get_dtype_name(value) in FLOAT8_NAMES else value


def assert_rounded_once(actual, expected, message):
    if isinstance(actual, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_rounded_once(*pair, message)
    elif isinstance(actual, ctensor.Tensor):
        actual, expected = (tensor.to(actual.dtype).to_dense().cdouble().numpy() for tensor in (actual, expected))
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, err_msg=message)
    else:
        assert actual == expected, message


@pytest.mark.parametrize(
    "operator_name",
    [call_name for call_name in CALLS_BY_NAME if call_name not in ("itemsize", "element_size", "nbytes")],
)
def test_operator_raises_or_returns_rounded_float32_result(operator_name):
    for dtype_name, call in itertools.product(FLOAT8_NAMES, CALLS_BY_NAME[operator_name]):
        if "f" not in call.kinds or call.is_random:
            continue
        args, kwargs = build_arguments(call, ctensor, dtype_name)
        float32_args = convert_to_float32(args)
        float32_kwargs = {key: convert_to_float32(value) for key, value in kwargs.items()}
        try:
            actual = call.transform(get_default_variant(call)(ctensor, call.name, args, kwargs))
        except RuntimeError as error:
            assert dtype_name in str(error), call
        else:
            expected = call.transform(get_default_variant(call)(ctensor, call.name, float32_args, float32_kwargs))
            assert_rounded_once(actual, expected, f"{call}, {dtype_name}")
