"""TensorOptions, through every factory and `to`. The keywords are the reference."""

import copy
import itertools
import pickle

import pytest

import ctensor
from ctensor import TensorOptions
from ctensor._runtime import registry

LIKE_TENSOR = ctensor.ones(2, 3, dtype=ctensor.float16)
FACTORY_ARGUMENTS = {
    "arange": (1, 5),
    "eye": (3,),
    "full": ((2, 3), 7),
    "full_like": (LIKE_TENSOR, 7),
    "new_full": (LIKE_TENSOR, (2,), 7),
    "empty_strided": ((2, 3), (1, 2)),
    "new_empty_strided": (LIKE_TENSOR, (2, 3), (1, 2)),
    "new_tensor": (LIKE_TENSOR, [1, 2]),
    "normal": (0.0, 1.0, (4,)),
    "randint": (1, 7, (4,)),
    "randint_like": (LIKE_TENSOR, 7),
    "randperm": (5,),
    **dict.fromkeys(["tensor", "as_tensor", "asarray"], ([1, 2],)),
    **dict.fromkeys(["linspace", "logspace"], (0, 2, 3)),
    **dict.fromkeys(["tril_indices", "triu_indices"], (3, 3)),
    **dict.fromkeys(["empty", "zeros", "ones", "rand", "randn"], (2, 3)),
    **dict.fromkeys(["empty_like", "zeros_like", "ones_like", "rand_like", "randn_like"], (LIKE_TENSOR,)),
    **dict.fromkeys(["new_empty", "new_zeros", "new_ones"], (LIKE_TENSOR, (2,))),
}
FACTORIES = {
    name: operator
    for name, operator in (registry.methods | registry.functions).items()
    if getattr(operator, "factory", False)
}
FIELDS = {"dtype": ctensor.float64, "layout": ctensor.strided, "device": ctensor.device("cpu"), "requires_grad": True}
FIELD_SUBSETS = [dict(subset) for size in range(5) for subset in itertools.combinations(FIELDS.items(), size)]


def get_outcome(name, *args, **kwargs):
    ctensor.manual_seed(0)
    try:
        result = FACTORIES[name](*args, **kwargs)
    except RuntimeError as error:  # integers cannot require grad
        return str(error)
    values = None if "empty" in name else result.tolist()
    return (
        result.shape,
        result.stride(),
        result.dtype,
        result.layout,
        result.device,
        result.requires_grad,
        result.is_leaf,
        values,
    )


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "zeros").write_bytes(bytes(16))
    return FACTORY_ARGUMENTS | {"from_file": (str(tmp_path / "zeros"),)}


@pytest.mark.parametrize("name", [*FACTORY_ARGUMENTS, "from_file"])
def test_options_match_keyword_arguments(name, arguments):
    for fields in FIELD_SUBSETS:
        expected = get_outcome(name, *arguments[name], **fields)
        assert get_outcome(name, *arguments[name], TensorOptions(**fields)) == expected
        assert get_outcome(name, *arguments[name], options=TensorOptions(**fields)) == expected


@pytest.mark.parametrize("name", [*FACTORY_ARGUMENTS, "from_file"])
def test_factory_applies_every_field(name, arguments):
    with ctensor.device("cuda:100"):  # this device does not exist, so the call succeeds only if the options apply
        result = FACTORIES[name](*arguments[name], TensorOptions(**FIELDS))
    assert {field: getattr(result, field) for field in FIELDS} == FIELDS
    assert result.is_leaf


def test_options_select_sparse_layout():
    options = TensorOptions(ctensor.sparse_coo, ctensor.float64)
    for result in (ctensor.zeros((2, 3), options), ctensor.zeros(2, 3).to(options)):
        assert result.options() == options.device("cpu")
        assert result.to(TensorOptions(ctensor.strided)).tolist() == [[0.0] * 3] * 2


def test_unset_fields_follow_defaults():
    options = TensorOptions()
    assert [getattr(options, field)() for field in FIELDS] == [
        ctensor.float32,
        ctensor.strided,
        FIELDS["device"],
        False,
    ]
    ctensor.set_default_dtype(ctensor.float64)
    assert ctensor.zeros(1, options).dtype is options.dtype() is ctensor.float64
    assert ctensor.arange(2, options).dtype is ctensor.int64
    ctensor.set_default_device("cuda:1")
    assert options.device() == ctensor.device("cuda", 1)


def test_options_are_immutable_values():
    default_options = TensorOptions()
    custom_options = (
        default_options.dtype(ctensor.int8).device("cuda", 1).layout(ctensor.sparse_coo).requires_grad(False)
    )
    assert default_options == TensorOptions() != custom_options
    assert len({custom_options, TensorOptions(False, "cuda:1", ctensor.int8, ctensor.sparse_coo)}) == 1
    assert custom_options.dtype(None).device(None).layout(None).requires_grad(None) == default_options
    custom_options.keywords().clear()
    custom_options.__init__()
    assert (
        pickle.loads(pickle.dumps(custom_options)) == copy.deepcopy(custom_options) == custom_options != default_options
    )
    assert "dtype=ctensor.int8, layout=ctensor.strided (default)" in repr(default_options.dtype(ctensor.int8))
    with pytest.raises(AttributeError, match="immutable"):
        custom_options.dtype = ctensor.int16
    with pytest.raises(AttributeError, match="immutable"):
        del custom_options._values


def test_to_applies_options():
    x = ctensor.ones(2, requires_grad=True)
    assert x.options() == TensorOptions(ctensor.float32, ctensor.strided, "cpu")
    assert x.to(x.options()) is x.to(TensorOptions()) is x.to(TensorOptions(requires_grad=True)) is x
    assert x.to(x.options(), copy=True).data_ptr() != x.data_ptr() != x.to(x.options(), False, True).data_ptr()
    converted_tensor = x.to(TensorOptions(ctensor.float64), non_blocking=True)
    (3 * converted_tensor).sum().backward()
    assert (converted_tensor.dtype, x.grad.tolist()) == (ctensor.float64, [3, 3])
    assert not x.to(TensorOptions(requires_grad=False)).requires_grad
    assert x.requires_grad
    tensor_without_grad = ctensor.ones(2)
    assert tensor_without_grad.to(TensorOptions(requires_grad=True)).requires_grad
    assert not tensor_without_grad.requires_grad


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TensorOptions(1.5), "must be a dtype, layout, device or bool"),
        (lambda: TensorOptions(ctensor.int8, dtype=ctensor.int8), "more than one dtype"),
        (lambda: TensorOptions(pin_memory=None), "unexpected keyword argument 'pin_memory'"),
        (lambda: TensorOptions().dtype("float32"), "dtype must be a .*, but got 'float32'"),
        (lambda: TensorOptions().requires_grad(1), "requires_grad must be a bool, but got 1"),
        (lambda: TensorOptions().layout(ctensor.strided, ctensor.strided), "one value"),
        (lambda: ctensor.zeros(1, TensorOptions(ctensor.int8), dtype=ctensor.int16), "more than one dtype"),
        (lambda: ctensor.zeros(1, TensorOptions("cpu"), "cpu"), "more than one device"),
        (lambda: ctensor.zeros(1, options={}), "must be TensorOptions"),
        (lambda: LIKE_TENSOR.to(TensorOptions(ctensor.int8), dtype=ctensor.int16), "one device and one dtype"),
    ],
)
def test_invalid_options_raise_type_error(call, message):
    with pytest.raises(TypeError, match=message):
        call()
