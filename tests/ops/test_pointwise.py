"""Pointwise operators. The tests are parametrized over POINTWISE, so they cover new specs automatically."""

import itertools
import math
import operator

import numpy as np
import pytest
import torch

import ctensor
from ctensor._spec.pointwise import POINTWISE
from tests.ops.helpers import make_derivative_function
from tests.support.layouts import (
    get_edge_values,
    make_broadcastable_shape,
    make_random_shape,
    randomize_layout,
    wrap_array,
)
from tests.support.reference import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    TORCH_DTYPES,
    assert_both_raise,
    assert_matches_torch,
    assert_results_close,
    make_random_array,
    make_tensor,
    to_numpy,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

# The specs supply only names and arities. The operators listed after them dispatch to the private specs.
PUBLIC_SPECS = [spec for spec in POINTWISE if not spec.name.startswith("_")]
ARITY = (
    {spec.name: len(spec.operands.split()) for spec in PUBLIC_SPECS}
    | dict.fromkeys(["round", "square"], 1)
    | dict.fromkeys(["add", "sub", "div", "pow", "clamp_min", "clamp_max"], 2)
    | dict.fromkeys(["clamp", "lerp", "addcmul", "addcdiv"], 3)
)
BINARY_OPERATORS = [name for name, arity in ARITY.items() if arity == 2]
PYTHON_OPERATORS = [spec.python_operator for spec in PUBLIC_SPECS if spec.python_operator] + ["add", "sub", "pow"]
DIVISION_OPERATORS = ["floor_divide", "remainder", "fmod"]


def make_call(name, **kwargs):
    return lambda library, *operands: getattr(library, name)(*operands, **kwargs)


def make_positive_samples(name, dtype, shape=(2, 5)):
    rng = np.random.default_rng(0)
    arrays = [make_random_array(rng, shape, dtype) for _ in range(ARITY[name])]
    return [array if dtype in COMPLEX_DTYPES else (abs(array) + 1).astype(array.dtype) for array in arrays]


def is_supported_by_torch(name, dtype):
    try:
        getattr(torch, name)(*(make_tensor(torch, array) for array in make_positive_samples(name, dtype, (1,))))
    except RuntimeError:
        return False
    return True


def get_supported_dtypes(name, candidates=TORCH_DTYPES):
    return [dtype for dtype in candidates if is_supported_by_torch(name, dtype)]


@pytest.mark.parametrize("name", ARITY)
def test_operator_matches_pytorch_or_raises_for_every_dtype(name):
    for dtype in TORCH_DTYPES:
        arrays = make_positive_samples(name, dtype)
        if is_supported_by_torch(name, dtype):
            assert_matches_torch(make_call(name), *arrays, tolerance=2e-5 if dtype == "complex64" else None)
        else:
            with pytest.raises(RuntimeError, match=name):
                getattr(ctensor, name)(*(make_tensor(ctensor, array) for array in arrays))


@pytest.mark.parametrize("name", ARITY)
def test_operator_variants_return_the_same_result(name):
    arrays = make_positive_samples(name, get_supported_dtypes(name, ["float32", "int32"])[0])
    expected = getattr(torch, name)(*(make_tensor(torch, array) for array in arrays))
    first_operand, *other_operands = (make_tensor(ctensor, array) for array in arrays)
    for alias in (name, *next((spec.aliases for spec in PUBLIC_SPECS if spec.name == name), ())):
        result = getattr(ctensor, alias)(first_operand, *other_operands)
        assert_results_close(result, expected)
        assert_results_close(getattr(first_operand, alias)(*other_operands), expected)
        for out in (result.new_empty(0), result.new_empty(5, 2).T):
            assert getattr(ctensor, alias)(first_operand, *other_operands, out=out) is out
            assert_results_close(out, expected)
        assert hasattr(first_operand, f"{alias}_") >= hasattr(torch.Tensor, f"{alias}_")
        if hasattr(first_operand, f"{alias}_"):
            target = first_operand.clone()
            assert getattr(target, f"{alias}_")(*other_operands) is target
            assert_results_close(target, expected.to(make_tensor(torch, arrays[0]).dtype))


@pytest.mark.parametrize("python_operator", PYTHON_OPERATORS)
def test_python_operators_match_pytorch(python_operator):
    function = getattr(operator, f"__{python_operator}__")
    a, b = np.array([5, -7, 9]), np.array([1, 2, 3])
    if python_operator in ("neg", "abs", "invert"):
        assert_matches_torch(lambda _, x: function(x), a)
        return
    assert_matches_torch(lambda _, x, y: [function(x, y), function(x, 2), function(3, y)], a, b)
    # An ndarray promotes as in NumPy.
    expected = function(torch.tensor(a), b if python_operator == "truediv" else torch.tensor(b))
    assert_results_close(function(a, ctensor.tensor(b)), expected)
    assert_results_close(function(ctensor.tensor(a), b), expected)
    if in_place_function := getattr(operator, f"__i{python_operator}__", None):
        assert_matches_torch(
            lambda _, x, y: [in_place_function(x, y) is x, x], a / 1 if python_operator == "truediv" else a, b
        )


@pytest.mark.parametrize("name", [name for name, arity in ARITY.items() if arity < 3])
@pytest.mark.each_instruction_set
def test_operator_matches_pytorch_for_edge_values(name):
    for dtype in get_supported_dtypes(name, ["bool", *INTEGER_DTYPES, *FLOAT_DTYPES]):
        x = y = get_edge_values(dtype)
        # PyTorch traps on the minimum integer divided by -1, and is inexact for huge quotients.
        if name in DIVISION_OPERATORS:
            y = x[(x != 0) & (x != -1)] if dtype in INTEGER_DTYPES else x[~(abs(x) < 0.25) | (x == 0)]
            x = x if dtype in INTEGER_DTYPES else x[~(abs(x) > 1000) | np.isinf(x)]
        if name in ("gcd", "lcm", "sinc"):  # PyTorch overflows in an intermediate result
            x = y = x[~(abs(x.astype(float)) > 8) | np.isinf(x)]
        if name in ("copysign", "signbit") and dtype == "bfloat16":  # converting to bfloat16 sets the sign bit of a NaN
            x = y = x[1:]
        assert_matches_torch(make_call(name), *(x[:, None], y)[: ARITY[name]])


@pytest.mark.parametrize(
    "name", [name for name in ARITY if ARITY[name] == 1 and is_supported_by_torch(name, "float64")]
)
def test_operator_matches_pytorch_in_sign_of_zero(name):
    actual, expected = (to_numpy(getattr(library, name)(library.tensor([0.0, -0.0]))) for library in (ctensor, torch))
    assert np.signbit(actual).tolist() == np.signbit(expected).tolist()


@pytest.mark.parametrize("name", BINARY_OPERATORS)
def test_tensor_promotion_matches_pytorch(name):
    rng = np.random.default_rng(0)
    for left_dtype, right_dtype in itertools.product(get_supported_dtypes(name), repeat=2):
        if left_dtype != "float16" or right_dtype not in COMPLEX_DTYPES:  # PyTorch would promote these to complex32
            for shape in ((), (1,)):
                a, b = np.array([1, 2, 3]), np.full(shape, 2)
                assert_matches_torch(
                    make_call(name),
                    a.astype(make_random_array(rng, 1, left_dtype).dtype),
                    b.astype(make_random_array(rng, 1, right_dtype).dtype),
                )


@pytest.mark.parametrize("name", ["add", "mul", "div", "pow", "eq"])
@pytest.mark.parametrize("default_dtype", ["float32", "float64"])
def test_scalar_promotion_matches_pytorch(name, default_dtype):
    for library in (ctensor, torch):
        library.set_default_dtype(getattr(library, default_dtype))
    for dtype, scalar in itertools.product(TORCH_DTYPES, [True, 2, 3, 0.5, -0.5, -1.0, 2.5, 1j]):
        if (dtype, scalar) != ("float16", 1j):
            assert_matches_torch(
                lambda _, x, scalar=scalar: getattr(x, name)(scalar), make_positive_samples(name, dtype)[0]
            )


def test_numpy_scalars_promote_as_python_scalars():
    for scalar, dtype in itertools.product([np.float64(1.5), np.int64(2), np.float16(2), np.True_], ["half", "int8"]):
        actual_tensor, expected_tensor = (
            library.ones(2, dtype=getattr(library, dtype)) for library in (ctensor, torch)
        )
        assert_results_close([scalar * actual_tensor, actual_tensor * scalar], [scalar.item() * expected_tensor] * 2)


def test_ndarray_operand_preserves_the_gradient():
    x = ctensor.ones(2, requires_grad=True)
    (np.array([2.0, 3.0]) * x).sum().backward()
    assert x.grad.tolist() == [2, 3]


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_wide_unsigned_types_match_numpy(dtype):
    numpy_names = {"sub": "subtract", "mul": "multiply", "lt": "less", "ge": "greater_equal", "eq": "equal"}
    shared_names = ["add", "pow", "maximum", "minimum", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"]
    x = get_edge_values(dtype)
    for name in [*numpy_names, *shared_names, *DIVISION_OPERATORS]:
        y = x[1:] if name in DIVISION_OPERATORS else x
        actual = getattr(ctensor, name)(wrap_array(x[:, None]), wrap_array(y))
        np.testing.assert_array_equal(
            actual.numpy(), getattr(np, numpy_names.get(name, name))(x[:, None], y), strict=True
        )


@pytest.mark.parametrize("dtype", INTEGER_DTYPES[1:])
def test_minimum_integer_divided_by_minus_one_wraps(dtype):
    min_value = np.iinfo(dtype).min
    x = wrap_array(np.array([min_value], dtype))
    results = [x // -1, x.div(-1, rounding_mode="trunc"), x % -1, x.fmod(-1)]
    assert [result.item() for result in results] == [min_value, min_value, 0, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_are_exact_for_any_quotient(dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [get_edge_values(dtype), (rng.standard_normal(300) * 2.0 ** rng.integers(-20, 20, 300)).astype(dtype)]
    )
    for name in ("fmod", "remainder"):
        actual = getattr(ctensor, name)(wrap_array(x[:, None]), wrap_array(x))
        np.testing.assert_array_equal(actual.numpy(), getattr(np, name)(x[:, None], x))


@pytest.mark.parametrize("name", ARITY)
def test_strided_operands_match_contiguous_operands_bitwise(name):
    rng = np.random.default_rng(list(name.encode()))
    function = getattr(ctensor, name)
    for max_numel in (40, 300, 5_000, 5_000, 60_000):
        dtype, shape = rng.choice(get_supported_dtypes(name)), make_random_shape(rng, max_numel)
        arrays = [
            make_random_array(rng, make_broadcastable_shape(rng, shape) if k else shape, dtype)
            for k in range(ARITY[name])
        ]
        if name in DIVISION_OPERATORS:
            arrays[1][arrays[1] == 0] = 1
        expected = function(*(wrap_array(np.broadcast_to(array, shape).copy()) for array in arrays))
        operands = [wrap_array(randomize_layout(rng, array)) for array in arrays]
        out = wrap_array(
            randomize_layout(rng, np.zeros(shape, make_random_array(rng, 1, str(expected.dtype).split(".")[1]).dtype))
        )
        results = [function(*operands), function(*operands, out=out)]
        if expected.dtype is operands[0].dtype:
            results.append(function(*operands, out=operands[0]))
        for actual in results:
            np.testing.assert_array_equal(to_numpy(actual), to_numpy(expected), err_msg=f"{dtype} {shape}")


@pytest.mark.parametrize("seed", range(30))
def test_mixed_dtypes_and_layouts_match_numpy(seed):
    rng = np.random.default_rng(seed)
    shape = make_random_shape(rng, 1_000_000 if seed % 10 == 0 else 50_000)
    dtypes = rng.choice([dtype for dtype in ALL_DTYPES if dtype != "uint64"], 2)
    a, b = (
        rng.integers(0, 9, make_broadcastable_shape(rng, shape)).astype(make_random_array(rng, 1, dtype).dtype)
        for dtype in dtypes
    )
    mask = make_random_array(rng, shape, "bool")
    x, y, condition = (wrap_array(randomize_layout(rng, array)) for array in (a, b, mask))
    a, b = a.astype(complex), b.astype(complex)
    np.testing.assert_array_equal(to_numpy(x * y), a * b)
    np.testing.assert_array_equal(to_numpy(x == y), a == b)
    np.testing.assert_array_equal(to_numpy(ctensor.where(condition, x, y)), np.where(mask, a, b))


@pytest.mark.parametrize("dtype", COMPLEX_DTYPES)
def test_complex_product_rounds_identically_at_every_index(dtype):
    x = wrap_array(make_random_array(np.random.default_rng(0), 103, dtype))
    assert (x * x.conj()).imag.tolist() == [0] * 103


def test_result_strides_follow_the_operands():
    x = np.zeros((2, 3, 4, 5), "float32")
    assert_matches_torch(lambda _, x: [(x.permute(2, 0, 3, 1) + 1).stride(), (x.mT * x[0, 0, :, 0]).stride()], x)


REFERENCE_FUNCTIONS = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "xlogy": lambda x, y: x * np.log(y),
    "sinc": lambda x: np.sin((x - np.rint(x)) * PI) * (-1) ** np.rint(x) / x / PI,
}
PI = np.arccos(np.longdouble(-1))
GAMMA_FUNCTIONS = ["lgamma", "digamma"]  # their relative error is unbounded near their roots


@pytest.mark.parametrize("name", GAMMA_FUNCTIONS)
def test_gamma_functions_match_pytorch_over_a_wide_range(name):
    points = np.concatenate([np.linspace(-30.03, 30, 500), np.logspace(-30, 30, 50)])
    assert_matches_torch(make_call(name), points)
    assert_matches_torch(
        lambda library, x: library.autograd.grad(getattr(x.requires_grad_(), name)().sum(), x), points, tolerance=1e-7
    )


@pytest.mark.parametrize("name", ["gcd", "lcm"])
def test_gcd_and_lcm_are_exact_for_large_integers(name):
    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 300))
    assert getattr(ctensor, name)(wrap_array(a), wrap_array(b)).tolist() == list(map(getattr(math, name), a, b))


@pytest.mark.parametrize(
    "name",
    [spec.name for spec in PUBLIC_SPECS if spec.promotion == "float" and spec.name not in GAMMA_FUNCTIONS] + ["pow"],
)
@pytest.mark.parametrize(("dtype", "reference_dtype"), [("float32", "float64"), ("float64", "longdouble")])
@pytest.mark.each_instruction_set
def test_math_functions_are_within_four_ulp(name, dtype, reference_dtype):
    rng = np.random.default_rng(0)
    max_magnitude = -1.05 * math.log(np.finfo(dtype).smallest_subnormal)

    def make_points():
        random_bit_patterns = np.frombuffer(rng.bytes(8000), dtype)
        return np.concatenate(
            [random_bit_patterns, *(rng.uniform(-end, end, 1500).astype(dtype) for end in (1, 4, max_magnitude))]
        )

    arrays = [make_points() for _ in range(ARITY[name])]
    expected = (REFERENCE_FUNCTIONS.get(name) or getattr(np, name))(
        *(array.astype(reference_dtype) for array in arrays)
    )
    actual, rounded_expected = getattr(ctensor, name)(*map(wrap_array, arrays)).numpy(), expected.astype(dtype)
    is_finite = np.isfinite(rounded_expected)
    np.testing.assert_array_equal(actual[~is_finite], rounded_expected[~is_finite])
    assert (abs(actual - expected) / np.spacing(abs(rounded_expected)))[is_finite].max() <= 4


@pytest.mark.parametrize("name", [name for name in ARITY if name != "floor_divide"])
def test_first_and_second_derivatives_match_pytorch(name):
    rng = np.random.default_rng(1)
    for dtype in get_supported_dtypes(name, ["float64", "complex128"]):
        arrays = [make_random_array(rng, shape, dtype) for shape in [(3, 4), (4,), (3, 1)][: ARITY[name]]]
        if dtype == "float64" and name == "acosh":  # PyTorch's gradient is finite outside the domain
            arrays = [abs(arrays[0]) + 1.1]
        assert_matches_torch(make_derivative_function(make_call(name)), *arrays, tolerance=1e-8)
        if hasattr(torch.Tensor, f"{name}_") and (name, dtype) != ("abs", "complex128"):
            expected = make_derivative_function(make_call(name))(
                torch, *(make_tensor(torch, array) for array in arrays)
            )
            differentiate_in_place = make_derivative_function(
                lambda _, x, *other_operands: getattr(x.clone(), f"{name}_")(*other_operands)
            )
            assert_results_close(
                differentiate_in_place(ctensor, *(make_tensor(ctensor, array) for array in arrays)), expected, 1e-8
            )


COMPOSED_FUNCTIONS = {
    "alpha": lambda library, x, y: (
        library.add(x, y, alpha=3) * library.sub(x, y, alpha=0.5) * library.rsub(x, y, alpha=2)
    ),
    "powers": lambda library, x, y: sum((x + 3) ** power for power in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 2.5)) + 2**y,
    "power at zero": lambda library, x, y: x.abs() ** (y.abs() + 2),
    "ties": lambda library, x, y: library.maximum(x, y) + 2 * library.minimum(x, y) + x.relu() + y.abs(),
    "bounds": lambda library, x, y: x.clamp(-1, 1) + y.clamp(min=0) + x.clamp(max=y) + x.clamp(1, -1),
    "where": lambda library, x, y: library.where(x > 0, x, y) + x.where(y > 0, 2.0) + library.where(x > y, 1, y),
    "masked_fill": lambda library, x, y: x.masked_fill(y > 0, 3) + x.masked_fill(y < 0, y[0]),
    "values": lambda library, x, y: x.addcmul(x, y, value=3) + x.addcdiv(x, y + 5, value=-2) + x.lerp(x * y, 0.75),
    "rounding": lambda library, x, y: (x / 7).round(decimals=2) + (x * 70).round(decimals=-2) + y,
    "modes": lambda library, x, y: x.div(y + 2.5, rounding_mode="floor") + x.div(y - 2.5, rounding_mode="trunc"),
    "complex": lambda library, x, y: (x + 1j * y).conj() * y + (y * 1j + 3).sgn(),
}


@pytest.mark.parametrize("name", COMPOSED_FUNCTIONS)
def test_options_and_nondifferentiable_points_match_pytorch(name):
    x, y = np.arange(-2.0, 3)[:, None], np.arange(-2.0, 3)
    assert_matches_torch(COMPOSED_FUNCTIONS[name], x, y)
    assert_matches_torch(make_derivative_function(COMPOSED_FUNCTIONS[name]), x, y, tolerance=1e-8)


@pytest.mark.parametrize("size", [6, 700])
@pytest.mark.parametrize(
    "make_views",
    [
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:, :-1], x[:, 1:]),
        lambda x: (x, x.T),
        lambda x: (x, x[::-1]),
        lambda x: (x, x[0]),
        lambda x: (x, x[1, 1, ...]),
    ],
)
def test_inputs_are_read_before_an_overlapping_output_is_written(make_views, size):
    array = make_random_array(np.random.default_rng(0), (size, size))
    target, source = make_views(array)
    expected = target + source
    ctensor.add(
        wrap_array(target), wrap_array(source), out=wrap_array(target)
    )  # three storages share the array's memory
    np.testing.assert_array_equal(target, expected)


def test_input_with_internal_overlap_is_read_before_writing():
    x = ctensor.zeros(199)
    x.as_strided((100, 100), (1, 1)).add_(1)
    assert x.tolist() == [1] * 199


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.floor_divide_(ctensor.tensor([1, 1, 0])),
        lambda x: x.remainder_(0),
        lambda x: x.add_(0.5),
        lambda x: x.div_(2),
        lambda x: x.add_(ctensor.ones(2, 3, dtype=x.dtype)),
        lambda x: x.pow_(-1),
        lambda x: x.add_(2**70),
        lambda x: ctensor.fmod(x.expand(2, 3), 0, out=x),
        lambda x: ctensor.sin(x.expand(2, 3), out=x),
    ],
)
def test_failed_call_leaves_the_output_unchanged(call):
    x = ctensor.tensor([4, 5, 6])
    with pytest.raises(RuntimeError):
        call(x)
    assert x.tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    "function",
    [
        lambda library: library.ones(2) + library.ones(3),
        lambda library: library.ones(2) + "1",
        lambda library: library.ones(1).expand(3).add_(1),
        lambda library: library.ones(2).bool() - 1,
        lambda library: library.ones(2).int().add(1, alpha=0.5),
        lambda library: library.ones(2).byte().add(1, alpha=300),
        lambda library: library.ones(2).add(1, alpha=library.tensor(2.0, requires_grad=True)),
        lambda library: library.addcmul(*library.ones(3, 2), value=library.tensor(2.0, requires_grad=True)),
        lambda library: library.addcmul(*library.ones(3, 2), value=1j),
        lambda library: library.addcdiv(*library.ones(3, 2), value=library.ones(2)),
        lambda library: library.ones(2).div(2, rounding_mode="up"),
        lambda library: library.ones(2).clamp(),
        lambda library: library.where(library.ones(2), 1, 2),
        lambda library: library.ones(2).masked_fill(library.ones(2).bool(), library.ones(2)),
        lambda library: library.ones(2).masked_fill(library.ones(2).bool(), library.tensor(1j)),
        lambda library: library.ones(2).byte().masked_fill(library.ones(2).bool(), library.tensor(300)),
        lambda library: library.sin(library.ones(2, requires_grad=True), out=library.ones(2)),
        lambda library: library.isclose(library.ones(2), library.ones(2).double()),
        lambda library: library.isclose(library.ones(2), library.ones(2), rtol=math.nan),
    ],
)
def test_pointwise_operators_reject_invalid_input(function):
    assert_both_raise(function)


@pytest.mark.parametrize("dtype", [*INTEGER_DTYPES, "uint16", "uint32", "uint64"])
def test_out_of_range_integer_scalar_keeps_its_value_or_raises(dtype):
    array = get_edge_values(dtype)
    x, elements = wrap_array(array), array.tolist()
    below_minimum, above_maximum = elements[0] - 1, elements[-1] + 1
    for scalar, compare in itertools.product(
        [below_minimum, above_maximum, -(2**70), 2**70], [operator.lt, operator.ge, operator.eq]
    ):
        assert compare(x, scalar).tolist() == [compare(value, scalar) for value in elements]
    assert x.clamp(below_minimum, above_maximum).tolist() == elements
    np.testing.assert_allclose((x / above_maximum).numpy(), [value / above_maximum for value in elements], rtol=1e-6)
    for call in (x.floor_divide, x.remainder, x.clamp_min, x.bitwise_left_shift, lambda n: x.where(x > 0, n)):
        with pytest.raises(RuntimeError, match=f"{above_maximum} cannot be converted"):
            call(above_maximum)


def test_out_of_range_float_scalar_keeps_its_value():
    x = ctensor.tensor([2.0**127, math.inf])
    assert (x / 2.0**130).tolist() == [0.125, math.inf]
    assert (2**130 / x).tolist() == [8, 0]
    assert (x > 1e39).tolist() == (x.half() > 1e5).logical_and(x.isinf()).tolist() == [False, True]
    assert x.clamp(-1e39, 1e39).tolist() == x.tolist()
    assert ctensor.where(x > 0, 1e39, x).tolist() == [math.inf] * 2


def test_conj_physical_is_a_copy():
    x = ctensor.tensor([1 + 2j])
    conjugate = x.conj_physical()
    x.zero_()
    assert conjugate.numpy().tolist() == [1 - 2j]


def test_calls_unsupported_by_pytorch_use_standard_promotion():
    x = ctensor.tensor([1, 3])
    assert_results_close(x.lerp(x.double() * 2, 0.5), torch.tensor([1.5, 4.5]).double())
    assert_results_close(x.maximum(2), torch.tensor([2, 3]))
    assert_results_close(x.half() * 1j, torch.tensor([1j, 3j]))


def test_half_precision_is_rounded_once_into_a_wider_out():
    x = ctensor.tensor([2048.0]).half()
    assert ctensor.add(x, 1, out=ctensor.empty(1)).item() == 2049


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_isclose_allclose_and_equal_match_pytorch(dtype):
    x = get_edge_values(dtype)
    for options in ({}, {"equal_nan": True}, {"rtol": 0.3, "atol": 0}, {"rtol": 0, "atol": 1}):
        assert_matches_torch(make_call("isclose", **options), x[:, None], x)
        assert_matches_torch(make_call("allclose", **options), x, x)
    assert_matches_torch(
        lambda library, x: [library.equal(x, x), library.equal(x[1:], x[1:]), library.equal(x, x[1:]), 3 in x, 4 in x],
        x,
    )
