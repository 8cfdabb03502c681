"""NumPy's ufuncs and functions on tensors, compared with the same calls on arrays."""

import collections
import functools
import zlib

import ml_dtypes
import numpy as np
import pytest
import torch

import ctensor
from ctensor._interop.numpy.array_functions import FUNCTION_HANDLERS
from ctensor._interop.numpy.ufuncs import METHOD_HANDLERS
from ctensor.cuda import OutOfMemoryError
from tests.support.numpy_calls import split_calls
from tests.support.reference import ALL_DTYPES

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = [name for name in ALL_DTYPES if name != "bfloat16"]
UFUNCS = sorted({value.__name__ for value in vars(np).values() if isinstance(value, np.ufunc)})
SHAPES = [(), (0,), (1,), (3,), (3, 3), (3, 3), (3, 3), (2, 3), (1, 3), (0, 3), (2, 3, 3), (3, 3, 3)]
SCALARS = [True, 0, 2, -3, 300, 2**63, 2**70, 0.5, -1.0, 1e300, float("nan"), 1j]

# x and y are operands, i holds indices, m is a mask, n is a scalar, d is a dtype and k is an axis.
# These run on ctensor's kernels, and so keep the gradient.
KERNEL_CALLS = """
    sum(x); sum(x, k); sum(x, axis=(0, -1), keepdims=True); sum(x, dtype=d); sum(x, axis=k, dtype=None, out=None)
    prod(x, k); mean(x); mean(x, k, d); nansum(x, k); max(x); min(x, k, keepdims=True); amax(x, axis=(k,)); ptp(x, k)
    var(x); std(x, k); var(x, k, ddof=1, keepdims=True); std(x, dtype=d); cumsum(x); cumsum(x, k, d); cumprod(x, k)
    trace(x); trace(x, 1, k, -1); diff(x); diff(x, 2, k); real(x); ravel(x); swapaxes(x, 0, k); moveaxis(x, k, -1)
    expand_dims(x, k); diagonal(x, 1); tril(x); triu(x, k=1); tile(x, 2); tile(x, (2, 1, 2)); copy(x)
    reshape(x, -1); reshape(x, (-1, 3), order='C'); transpose(x); transpose(x, (k, 1)); matrix_transpose(x)
    squeeze(x); squeeze(x[None], k); broadcast_to(x, (2, 3, 3)); flip(x); flip(x, k); roll(x, 1); roll(x, -2, k)
    roll(x, (1, 2), (0, k)); repeat(x, 2); repeat(x, abs(i), k); concatenate([x, y]); concatenate((x, y, x), axis=k)
    stack([x, y], k); vstack([x, y]); hstack([x, y]); where(m, x, y); where(m, x, n); where(y, n, x); clip(x, n, 2)
    clip(x, None, y); clip(x, y, None); clip(x, -1, y); round(x); round(x, 1); take(x, i); take(x, i, axis=k)
    take(x, 1, k); take(x, [[0], [1]], k); take_along_axis(x, i[None], k); sort(x); sort(x, k, kind='stable')
    sort(x, None); astype(x, d); dot(x, y); outer(x, y); add.reduce(x); multiply.reduce(x, k, d)
    maximum.reduce(x, axis=None, keepdims=True); add.accumulate(x); multiply.accumulate(x, k, dtype=d)
    subtract.outer(x, y); multiply.outer(x, n); add(x, y, dtype=d); exp(x, dtype=d); add(x, [1, 2, 3]); sign(x)
    copyto(z := zeros_like(x), x) or z; add.at(z := copy(x), i, y) or z; add.at(z := copy(x), (i, i), n) or z
    multiply(x, y, out=copy(x), where=m); sum(x, 0, out=zeros_like(x[0])); full_like(y, x)
    exp(x, out=zeros_like(x)); clip(x, max=n); split(x, [1, -1], k)[1]; split(x, 3)[0]; array_split(x, 2, k)[0]
"""
# These dispatch to the lazily loaded linalg, fft and matmul operators.
LAZY_KERNEL_CALLS = """
    inner(x, y); kron(x, y); tensordot(x, y, 1); tensordot(x, y, (k, 0)); einsum('ij,kj->ik', x, y); einsum('ii', x)
    einsum('...i,...i->...', x, y); dot(x, stack([y, y])); linalg.norm(x); linalg.norm(x, 1, k, True)
    linalg.norm(x, axis=k); linalg.inv(add(x, 40 * eye(3))); linalg.det(x); linalg.solve(add(x, 40 * eye(3)), y)
    linalg.cholesky(add(matmul(x, matrix_transpose(x)), 400 * eye(3))); fft.fft(x); fft.ifft(x, 4, k); fft.irfft(x, 4)
    fft.rfft(x, norm='ortho')
"""
OTHER_CALLS = """
    argmax(x); argmin(x, k, keepdims=True); argmax(x, keepdims=True); all(x); any(x, k); argsort(x, k, stable=True)
    nonzero(x); where(x); shape(x); ndim(x); size(x); size(x, k); iscomplexobj(x); imag(x); zeros_like(x, d)
    ones_like(x, shape=(2,)); full_like(x, n); full_like(x, n, d); where(m, n, 2); sum(x, ()); sum(x, [0]); sum(x, True)
    sum(x, where=m); max(x, initial=0); sum(x, k, None, None, True); mean(x, (0, 0)); median(x, k); nanmean(x, k)
    median(x); isposinf(x); isneginf(x); isreal(x); angle(x); sinc(x); nan_to_num(x); nan_to_num(x, nan=2)
    quantile(x, [0.2, 0.5]); average(x, weights=y); count_nonzero(x, k); unique(x, return_counts=True); unique_all(x)
    histogram(x, 3); bincount(i); searchsorted(sort(ravel(x)), y); isin(x, y); isclose(x, y); allclose(x, y)
    array_equal(x, y); pad(x, 1); rot90(x); split(x, [1], k); array_split(x, 2); atleast_2d(x, y); append(x, y)
    broadcast_arrays(x, y); broadcast_to(x, (-1, 3)); meshgrid(x, y); block([[x, y], [y, x]]); select([m], [x], n)
    insert(x, 1, n); delete(x, i); diag(x); gradient(x); interp(x, [0, 1], [2, 3]); convolve(x, y); cov(x); vdot(x, y)
    polyval(x, y); nan_to_num(x); result_type(x, n); can_cast(x, d); concatenate([x, y], axis=None); stack([x, n])
    concatenate([x, y], dtype=d); concatenate(x); reshape(x, -1, order='F'); expand_dims(x, (0, 1)); take(x, m)
    take(x, i, mode='clip'); sort(x, kind='none'); dot(x, n); round(x, -1); diff(x, 0); diff(x, prepend=0)
    apply_along_axis(sum, 0, x); lib.stride_tricks.sliding_window_view(x, 2, k); linalg.slogdet(x)
    linalg.matrix_rank(x); fft.fftshift(x); asarray([1, 2], like=x); ones(2, d, like=x); array2string(x)
    add.reduceat(x, [0, 2]); subtract.reduce(x); maximum.accumulate(x); logical_or.reduce(x, k); divmod(x, y)
    add(x, y, casting='no'); add(x, n, out=x); add(x, y, out=y); less(x, y, out=x); negative(x, x); absolute(x, out=y)
    add(x, y, out=x, where=m); matmul(x, y, out=copy(y)); modf(x, out=(None, y)); cumsum(x[None], k, None, y[None])
    sum(x, k, out=y); clip(x, 0, 1, out=x); concatenate([x[:1], x[1:]], 0, y); copyto(x, y); copyto(x, n)
    copyto(x, y, where=m); put(x, i, y); putmask(x, m, n); place(x, m, [1]); fill_diagonal(x, n); negative.at(x, i)
    put_along_axis(x, i[None], n, k); nan_to_num(x, copy=False); median(x, overwrite_input=True); add.at(x, m, n)
"""


def make_random_operand(rng, shape, dtype, special_values=True):
    values = rng.integers(-3, 4, shape) + rng.integers(0, 4, shape) / 4
    if np.dtype(dtype).kind == "f" and special_values and rng.random() < 0.3:
        values = np.where(rng.random(shape) < 0.3, rng.choice([np.nan, np.inf, -np.inf, -0.0], shape), values)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * (rng.integers(-3, 3, shape) + 0.5)
    array = np.array(abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)
    return (
        array.T.copy().T
        if rng.random() < 0.3
        else array[::-1].copy()[::-1]
        if array.ndim and rng.random() < 0.2
        else array
    )


def make_random_operands(rng, special_values=True):
    shape, dtype = SHAPES[rng.integers(len(SHAPES))], rng.choice([*DTYPES, *["float32", "float64"] * 3])
    other_shape = shape if rng.random() < 0.7 else SHAPES[rng.integers(len(SHAPES))]
    return {
        "x": make_random_operand(rng, shape, dtype, special_values),
        "y": make_random_operand(rng, other_shape, dtype if rng.random() < 0.5 else rng.choice(DTYPES), special_values),
        "i": rng.integers(-2, 3, 3),
        "m": np.array(rng.random(shape) < 0.5),
        "n": SCALARS[rng.integers(len(SCALARS))],
        "d": np.dtype(rng.choice(["int64", "float32", "float64", "complex128"])),
        "k": int(rng.choice([0, 0, 1, -1, -1, 2])),
    }


def evaluate_call(call, operands):
    try:
        return eval(compile_call(call), vars(np) | operands)
    except Exception as error:
        return error


@functools.cache
def compile_call(call):
    return compile(call, call, "eval")


def skip_if_numpy_differs(call):
    """NumPy 2.0 has no `max` in `clip`, gives NaN for a float16 `sinc(0)`, and rejects a large int in `copyto`."""
    if np.lib.NumpyVersion(np.__version__) < "2.1.0" and call in ("clip(x, max=n)", "sinc(x)", "copyto(x, n)"):
        pytest.skip(f"NumPy {np.__version__} differs from later versions for {call}")


def assert_results_close(actual, expected):
    """Compare values. test_numpy_result_types.py checks which results are tensors."""
    if isinstance(actual, ctensor.Size):
        actual = tuple(actual)
    if isinstance(expected, np.ndarray | np.generic) and expected.dtype.name in DTYPES:
        assert isinstance(actual, ctensor.Tensor) or type(actual) is type(expected), repr(actual)
        if isinstance(actual, np.ndarray):
            assert actual.flags.writeable == expected.flags.writeable
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(np.asarray(actual), expected)
        else:
            tolerance = 30 * np.finfo(expected.dtype).eps if expected.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(np.asarray(actual), expected, rtol=tolerance, atol=tolerance)
        return
    assert type(actual) is type(expected), f"{actual!r} is not {expected!r}"
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_results_close(*pair)
    elif not isinstance(expected, Exception):
        np.testing.assert_equal(actual, expected)


def compare_with_numpy(call, trial_count, special_values=True):
    """Assert that results, errors and writes match NumPy's. Return the number of trials that did not raise."""
    result_count = 0
    for trial in range(trial_count):
        arrays, array_copies = (
            make_random_operands(np.random.default_rng([zlib.crc32(call.encode()), trial]), special_values)
            for _ in "ab"
        )
        tensors = {
            name: ctensor.from_numpy(value) if isinstance(value, np.ndarray) else value
            for name, value in array_copies.items()
        }
        initial_arrays = {name: arrays[name].copy() for name in "xy"}
        actual, expected = evaluate_call(call, tensors), evaluate_call(call, arrays)
        try:
            assert_results_close(actual, expected)
            for name, initial_array in initial_arrays.items():
                assert_results_close(tensors[name], arrays[name])
                assert tensors[name]._version or initial_array.tobytes() == arrays[name].tobytes()
                if isinstance(actual, ctensor.Tensor) and not np.shares_memory(expected, arrays[name]):
                    assert not np.shares_memory(actual.numpy(), tensors[name].numpy())
                if isinstance(actual, np.ndarray):
                    assert np.shares_memory(actual, tensors[name].numpy()) == np.shares_memory(expected, arrays[name])
        except AssertionError as error:
            error.add_note(f"np.{call} with {arrays | initial_arrays}")
            raise
        result_count += not isinstance(expected, Exception)
    return result_count


@pytest.mark.parametrize("name", [name for name in UFUNCS if name != "isnat"])
def test_ufuncs_match_numpy(name):
    calls = ["(x)"] if getattr(np, name).nin == 1 else ["(x, y)", "(x, n)", "(n, x)"]
    assert sum(compare_with_numpy(name + call, 25) for call in calls)


@pytest.mark.parametrize("call", split_calls(KERNEL_CALLS) + split_calls(OTHER_CALLS))
def test_functions_match_numpy(call):
    skip_if_numpy_differs(call)
    invalid_calls = (
        "sum(x, [0])",
        "sum(x, True)",
        "mean(x, (0, 0))",
        "broadcast_to(x, (-1, 3))",
        "sort(x, kind='none')",
    )
    assert compare_with_numpy(call, 40) or call in invalid_calls


@pytest.mark.parametrize("call", split_calls(LAZY_KERNEL_CALLS))
def test_linear_algebra_matches_numpy(call):
    assert compare_with_numpy(call, 40, special_values=False)


@pytest.mark.parametrize(
    "call", split_calls(KERNEL_CALLS) + split_calls(LAZY_KERNEL_CALLS) + ["exp(x)", "maximum(x, y)", "matmul(y, x)"]
)
def test_kernel_calls_preserve_gradient(call):
    skip_if_numpy_differs(call)
    rng = np.random.default_rng(0)
    x, y, step = rng.uniform(1, 2, (3, 3, 3))
    operands = {"y": y, "i": np.array([1, 0, 1]), "m": x > 1.5, "n": 1.5, "d": np.float64, "k": 0}
    weights = rng.random(np.shape(evaluate_call(call, operands | {"x": x})))

    def compute_loss(x):
        result = eval(compile_call(call), vars(np) | operands | {"x": x})
        return (result * weights).real.sum()

    leaf = ctensor.tensor(x, requires_grad=True)
    operands["y"] = ctensor.tensor(y)
    compute_loss(leaf).backward()
    operands["y"] = y
    directional_derivative = (compute_loss(x + 1e-6 * step) - compute_loss(x - 1e-6 * step)) / 2e-6
    assert (leaf.grad * step).sum().item() == pytest.approx(directional_derivative, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    "call",
    split_calls(
        "percentile(x, 50); cbrt(x); sum(x, initial=1); unique_all(x); poly(x); add(x, 1, out=ones(3)); put(y, 0, x)"
    ),
)
def test_fallback_raises_instead_of_dropping_gradient(call):
    operands = {"x": ctensor.ones(3, requires_grad=True), "y": ctensor.zeros(3)}
    assert "requires grad" in str(evaluate_call(call, operands))
    assert operands["y"].tolist() == [0, 0, 0]
    with ctensor.no_grad():
        assert not isinstance(evaluate_call(call, operands), Exception)


def test_nondifferentiable_calls_accept_tensor_that_requires_grad():
    x = ctensor.tensor([3.0, 1.0], requires_grad=True)
    assert np.allclose(x, [3, 1]) is True
    assert np.argpartition(x, 0).tolist() == [1, 0]
    with pytest.raises(np.exceptions.AxisError):
        np.sum(x, axis=1)


IN_PLACE_CALLS = """
    add(x, 1, out=x); cbrt(x, x); add.at(x, [0], 1); negative.at(x, [0]); copyto(x, 1); copyto(dst=x, src=1, where=True)
    put(x, 0, 1); putmask(x, x > 0, 1); place(x, x > 0, 1); fill_diagonal(x, 1)
    nan_to_num(x, False); median(x, overwrite_input=True); cumsum(x, 0, None, x); dot(eye(2), eye(2), x)
    flip(x).add_(1); split(x, 2)[1].zero_(); fill_diagonal(rollaxis(x, 1), 1); clip(x, 0, 1, out=(x,))
    putmask(x, mask=x > 0, values=1); concatenate([eye(2)], 0, x); put(a=x, ind=0, v=1)
    place(arr=x, mask=x > 0, vals=1); nan_to_num(x=x, copy=False); fill_diagonal(a=x, val=1)
    put_along_axis(x, eye(2, dtype=int), 1, 0)
"""


@pytest.mark.parametrize("call", split_calls(IN_PLACE_CALLS))
def test_writes_increment_version_and_respect_read_only_memory(call):
    x = ctensor.full((2, 2), 2.0, dtype=ctensor.float64)
    loss = (ctensor.ones(2, requires_grad=True) * x).sum()
    assert not isinstance(evaluate_call(call, {"x": x}), Exception)
    with pytest.raises(RuntimeError, match=r"in.?place"):
        loss.backward()
    readonly_array = np.frombuffer(np.full(4, 2.0).tobytes()).reshape(2, 2)
    assert "read-only" in str(evaluate_call(call, {"x": ctensor.from_numpy(readonly_array)}))
    assert (readonly_array == 2).all()


def test_callback_receives_read_only_array():
    with pytest.raises(ValueError, match="read-only"):
        np.apply_along_axis(lambda row: row.fill(0), 0, ctensor.ones(2, 2))


@pytest.mark.parametrize(
    "expression",
    split_calls("""
        t + a; t - a; t * a; t / a; a / t; t // a; t ** a; t @ a; t.long() / a; t + array(1.0); add(a, t)
        divide(a, t.long()); maximum(a, t); sqrt(t.long()); s * t; t * s; s / t; s < t; s == t; maximum(t, s)
        multiply(t, s); heaviside(s, t)
    """),
)
def test_array_and_scalar_operands_promote_as_with_pytorch(expression):
    operands = {"a": np.array([3, 2**24 + 1]), "s": np.float64(0.1)}
    actual, expected = (
        evaluate_call(expression, operands | {"t": library.tensor([0.1, 2])}) for library in (ctensor, torch)
    )
    assert isinstance(actual, ctensor.Tensor)
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-7, strict=True)


def test_in_place_operators_preserve_target_identity():
    array, tensor = np.ones(2, np.int64), ctensor.ones(2)
    alias = tensor
    tensor *= array
    assert tensor is alias
    assert (array + tensor).dtype is (tensor + array).dtype is ctensor.float64
    array += tensor.long()
    assert type(array) is np.ndarray
    assert array.tolist() == [2, 2]


def test_ndarray_accepts_tensor_index():
    array = np.arange(6).reshape(1, 6)
    for key in ([True], [0], [0, 0], 0, [[True] * 6], True):
        assert array[ctensor.tensor(key)].tolist() == array[np.array(key)].tolist()


def test_dispatch_defers_to_other_array_types():
    class CustomArray:
        def __array_ufunc__(self, *args, **kwargs):
            return "overridden"

        __array_function__ = __array_ufunc__

    tensor = ctensor.ones(2)
    assert np.add(tensor, CustomArray()) == np.concatenate([tensor, CustomArray()]) == "overridden"
    assert np.add(tensor, np.ma.array([1, 2], mask=[0, 1])).mask.tolist() == [False, True]
    assert np.concatenate(collections.deque([tensor, tensor])).tolist() == [1] * 4


def test_bfloat16_matches_ml_dtypes():
    tensor = ctensor.tensor([1.5, 4], dtype=ctensor.bfloat16)
    for call in (np.sqrt, np.sum, np.sort, np.cbrt, lambda x: np.concatenate([x, x]), lambda x: np.add(x, x)):
        actual, expected = call(tensor), call(tensor.numpy())
        assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist())
    assert ctensor.bfloat16 == ml_dtypes.bfloat16 != ctensor.float16


@pytest.mark.parametrize("name", DTYPES)
def test_dtypes_are_interchangeable_with_numpy_dtypes(name):
    dtype, numpy_dtype = getattr(ctensor, name), np.dtype(name)
    assert dtype == numpy_dtype == dtype == numpy_dtype.type
    assert {numpy_dtype: 1}[dtype] == {dtype: 1}[numpy_dtype]
    assert [other for other in DTYPES if dtype == np.dtype(other)] == [name]
    assert all(dtype != other for other in (None, name, object, np.dtype("O"), np.dtype(">f4")))
    if (
        np.lib.NumpyVersion(np.__version__) >= "2.3.0"
    ):  # in earlier versions, NumPy's own float64 dtype equals np.number
        assert dtype != np.number
    assert (dtype.kind, dtype.type, dtype.str, dtype.hasobject) == (
        numpy_dtype.kind,
        numpy_dtype.type,
        numpy_dtype.str,
        False,
    )
    assert np.dtype(dtype) is np.zeros(1, dtype).dtype is numpy_dtype
    byte_tensor = ctensor.zeros(16, dtype=ctensor.uint8)
    for numpy_spec in (numpy_dtype, numpy_dtype.type):
        assert (
            ctensor.ones(1, dtype=numpy_spec).dtype
            is byte_tensor.view(numpy_spec).dtype
            is byte_tensor.astype(numpy_spec).dtype
            is dtype
        )


def test_astype_matches_ndarray_method():
    input = ctensor.arange(6.0).view(2, 3).requires_grad_()
    assert input.astype("f4", copy=False) is input is not input.astype("f4")
    assert input.astype(float).requires_grad
    input_array = input.detach().numpy()
    for order in "KACF":
        for tensor, array in [(input, input_array), (input.T, input_array.T)]:
            assert tensor.astype("i2", order).numpy().strides == array.astype("i2", order).strides
    with pytest.raises(TypeError, match="safe"):
        input.astype(int, casting="safe")
    with pytest.raises(TypeError, match="no dtype"):
        input.astype(object)


def test_real_tensor_has_no_imag():
    assert not hasattr(ctensor.ones(1), "imag")
    with pytest.raises(RuntimeError, match="complex"):
        ctensor.imag(ctensor.ones(1))


def test_array_interface_stays_valid_after_resize():
    class Consumer:
        def __init__(self, tensor):
            self.tensor, self.__array_interface__ = tensor, tensor.__array_interface__

    tensor = ctensor.arange(100)[::-2]
    array = np.asarray(Consumer(tensor))
    assert array.ctypes.data == tensor.data_ptr()
    tensor.untyped_storage().resize_(10**6).fill_(0)
    overwriting_tensors = [ctensor.full((100,), -1) for _ in range(50)]
    assert array.tolist() == list(range(len(overwriting_tensors[0])))[::-2]
    assert np.asarray(Consumer(ctensor.frombuffer(b"a", dtype=ctensor.uint8))).flags.writeable is False
    assert not hasattr(ctensor.ones(1, requires_grad=True), "__array_interface__")


def test_out_with_wrong_shape_raises():
    out = ctensor.zeros(3)
    for call in (np.matmul, np.add):
        with pytest.raises(ValueError):
            call(ctensor.ones(1, 3), ctensor.ones(3), out=out)
    assert out.tolist() == [0, 0, 0]


def create_deferred_error():
    """Return an error like the one that an earlier GPU kernel's invalid index raises in a later call."""
    error = IndexError("index out of bounds")
    error.is_deferred = True
    return error


@pytest.mark.parametrize(
    "create_error", [ctensor.AcceleratorError, OutOfMemoryError, RecursionError, create_deferred_error]
)
def test_handler_failure_does_not_fall_back_to_numpy(create_error, monkeypatch):
    def raise_error(*args, **kwargs):
        raise create_error()

    monkeypatch.setitem(FUNCTION_HANDLERS, np.sum, raise_error)
    monkeypatch.setitem(METHOD_HANDLERS, (np.add, "reduce"), raise_error)
    for function in (np.sum, np.add.reduce):
        with pytest.raises(type(create_error())):
            function(ctensor.ones(2))


@pytest.mark.parametrize("create_error", [ctensor.AcceleratorError, MemoryError, create_deferred_error])
def test_subscript_does_not_retry_after_transient_failure(create_error):
    errors = [create_error()]

    class FailingIndex:
        def __index__(self):
            if errors:
                raise errors.pop()
            return 1

    with pytest.raises(type(errors[0])):
        ctensor.ones(2)[FailingIndex() :]


@pytest.mark.parametrize("function", [np.prod, np.multiply.reduce])
def test_numpy_function_ignores_autocast(function):
    tensor = ctensor.ones(2, 2, dtype=ctensor.bfloat16)
    with ctensor.autocast("cpu"):
        assert function(tensor, 0).dtype is ctensor.bfloat16
        assert tensor.prod(0).dtype is ctensor.float32
