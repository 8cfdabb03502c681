"""The result types of every NumPy function on tensors, compared with those for PyTorch's tensors."""

import collections
import inspect

import numpy as np
import pytest
import torch

import ctensor
from tests.support.numpy_calls import CALLS, NAMESPACE, create_operands, split_calls

pytestmark = pytest.mark.filterwarnings("ignore")

MODULES = [np, np.linalg, np.fft, np.emath, np.lib.stride_tricks, np.polynomial.polynomial]
DATETIME_FUNCTIONS = {np.busday_count, np.busday_offset, np.is_busday, np.datetime_as_string}

# PyTorch raises for the tensor in one position only. The result has the type that the function otherwise returns.
NUMPY_RESULT_WHERE_PYTORCH_RAISES = split_calls("""
    concatenate(x); lexsort(y); percentile(x, u); nanpercentile(x, u); piecewise(u, [m], [1, 2])
    polynomial.polynomial.polygrid2d(u, v, x); take_along_axis(asarray(x), j, 0)
""")
# PyTorch's methods with these names have other semantics, and NumPy returns their results unchanged.
PYTORCH_RESULT_IS_WRONG = {"nonzero(m)": ["tensor"], "size(x)": int}


def find_function(call):
    try:
        return eval(call.partition("(")[0], NAMESPACE)
    except (NameError, AttributeError):
        return None


def get_function(call):
    if call.startswith("polynomial") and np.lib.NumpyVersion(np.__version__) < "2.4.0":
        pytest.skip(f"NumPy {np.__version__} does not dispatch {call}")
    return find_function(call) or pytest.skip(f"NumPy {np.__version__} has no such function")


def evaluate_call(call, convert, tensor_names):
    operands = {name: convert(array) if name in tensor_names else array for name, array in create_operands().items()}
    return eval(call, NAMESPACE | operands)


def get_operand_names(call):
    return [name for name in create_operands() if name in compile(call, call, "eval").co_names]


def describe_type(result):
    if isinstance(result, ctensor.Tensor | torch.Tensor):
        return "tensor"
    return [describe_type(item) for item in result] if isinstance(result, list | tuple) else type(result)


def describe_type_as_tensors(result):
    if isinstance(result, np.ndarray | np.generic):
        return "tensor"
    return [describe_type_as_tensors(item) for item in result] if isinstance(result, list | tuple) else type(result)


def assert_same_values(actual, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_values(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        actual = actual.detach().numpy() if isinstance(actual, ctensor.Tensor) else actual
        np.testing.assert_allclose(actual, expected, atol=1e-12, strict=True)
    else:
        assert actual == expected


def test_calls_cover_every_numpy_function():
    functions = {value for module in MODULES for value in vars(module).values() if type(value) is type(np.sum)}
    public_functions = {function for function in functions if not function.__name__.startswith("_")}
    covered_functions = set(map(find_function, CALLS))
    assert len(public_functions) > 250
    assert {function.__name__ for function in public_functions - covered_functions - DATETIME_FUNCTIONS} == set()


@pytest.mark.parametrize("call", CALLS)
def test_numpy_function_returns_same_types_as_for_pytorch(call):
    """Pass every operand as a tensor, and then each one alone."""
    get_function(call)
    names = get_operand_names(call)
    for tensor_names in {tuple(names), *zip(names)}:
        actual, numpy_result = evaluate_call(call, ctensor.from_numpy, tensor_names), evaluate_call(call, None, ())
        try:
            expected = describe_type(evaluate_call(call, torch.from_numpy, tensor_names))
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError):
            returns_numpy_type = call in NUMPY_RESULT_WHERE_PYTORCH_RAISES
            expected = (describe_type if returns_numpy_type else describe_type_as_tensors)(numpy_result)
        assert describe_type(actual) == PYTORCH_RESULT_IS_WRONG.get(call, expected), tensor_names
        assert_same_values(actual, numpy_result)


@pytest.mark.parametrize("call", CALLS)
def test_numpy_function_keeps_gradient_or_raises(call):
    get_function(call)
    names = [name for name in get_operand_names(call) if create_operands()[name].dtype.kind in "fc"]
    try:
        actual = evaluate_call(call, lambda array: ctensor.tensor(array, requires_grad=True), names)
    except (RuntimeError, BufferError) as error:
        assert "requires grad" in str(error)
        return
    expected = evaluate_call(call, None, ())
    assert_same_values(actual, expected)
    if names and not call.startswith("count_nonzero"):
        assert describe_type(actual) == describe_type_as_tensors(expected)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("call", [call for call in CALLS if call.endswith(")") and "unique_" not in call])
def test_numpy_function_accepts_keyword_arguments(call, requires_grad):
    """Passing every argument by name, where the installed NumPy allows it, changes nothing.

    NumPy's `unique_*` functions reject the keyword that their signatures show.
    """
    function = get_function(call)
    try:
        signature = inspect.signature(function)
    except ValueError:
        pytest.skip(f"NumPy {np.__version__} has no signature for {call}")

    def call_with_keywords(*args, **kwargs):
        keyword_arguments = dict(zip(signature.parameters, args, strict=False))
        if all(
            signature.parameters[name].kind is inspect.Parameter.POSITIONAL_OR_KEYWORD for name in keyword_arguments
        ):
            return function(**keyword_arguments, **kwargs)
        return function(*args, **kwargs)

    def describe_call(callee):
        operands = {
            name: ctensor.tensor(array, requires_grad=requires_grad and array.dtype.kind == "f")
            for name, array in create_operands().items()
        }
        try:
            return repr(eval(f"callee({call.partition('(')[2]}", NAMESPACE | operands | {"callee": callee}))
        except (RuntimeError, BufferError) as error:
            assert requires_grad
            return type(error)

    assert describe_call(call_with_keywords) == describe_call(function)


def test_concatenated_batches_have_ndarray_methods():
    values = np.concatenate([ctensor.tensor([8.0, 2.0]), ctensor.tensor([3.0, 1.0])])
    assert values.std() == pytest.approx(7.25**0.5)
    values.sort()
    assert values.tolist() == [1, 2, 3, 8]
    assert collections.Counter(np.concatenate([ctensor.tensor([2, 1]), ctensor.tensor([1, 1])])) == {1: 3, 2: 1}


@pytest.mark.parametrize("function", [np.ravel, np.atleast_1d, np.fliplr, np.rot90, np.matrix_transpose])
def test_ndarray_view_writes_to_tensor(function):
    tensor = ctensor.zeros(2, 2)
    function(tensor)[...] = 1
    assert tensor.tolist() == [[1, 1], [1, 1]]


def test_result_is_tensor_only_if_ndarray_cannot_represent_it():
    parameter, out = ctensor.nn.Parameter(ctensor.ones(2)), ctensor.empty(4)
    assert np.concatenate([np.ones(2), parameter]).requires_grad
    assert np.sort(ctensor.ones(2, dtype=ctensor.bfloat16)).dtype is ctensor.bfloat16
    with ctensor.no_grad():
        assert type(np.concatenate([parameter, parameter])) is np.ndarray
        assert np.concatenate([parameter, parameter], out=out) is out
        assert np.concatenate([parameter, parameter], 0, out) is out
        assert type(np.concatenate([parameter, parameter], out=out.numpy())) is np.ndarray
