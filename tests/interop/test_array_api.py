"""`ctensor.array_api` against NumPy, which follows the same standard, and under the libraries that use it."""

import array
import functools
import itertools

import einops.array_api
import numpy as np
import pytest

import ctensor
from ctensor import array_api as xp
from ctensor.autograd import gradcheck
from tests.support.processes import get_python_output
from tests.support.reference import make_random_array

DTYPES = list(xp.__array_namespace_info__().dtypes())
SAME_KIND_DTYPE_PAIRS = [
    (dtype_name, other_name)
    for dtype_name, other_name in itertools.product(DTYPES, DTYPES)
    if len(
        {
            np.dtype(name).kind.translate(str.maketrans("uc", "if"))
            for name in (dtype_name, other_name, np.result_type(dtype_name, other_name))
        }
    )
    == 1
]


def assert_matches(actual, expected):
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair)
    else:
        assert isinstance(actual, ctensor.Tensor)
        np.testing.assert_allclose(actual.numpy(force=True), np.asarray(expected), rtol=1e-5, atol=1e-6, strict=True)


def assert_matches_numpy(function, *arrays):
    assert_matches(function(xp, *map(ctensor.tensor, arrays)), function(np, *arrays))


def test_array_namespace_returns_array_api_module():
    x = ctensor.ones(2)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    assert x.to_device(xp.__array_namespace_info__().devices()[0]) is x
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="2030.12")


def test_promotion_uses_dtype_of_0d_array():
    for dtype_name, other_name in SAME_KIND_DTYPE_PAIRS:
        assert_matches_numpy(
            lambda xp, x, y: (xp.add(x, y), xp.where(y == y, y, x)), np.ones(2, dtype_name), np.ones((), other_name)
        )
        dtypes = getattr(xp, dtype_name), getattr(xp, other_name)
        assert xp.result_type(*dtypes).name == np.result_type(dtype_name, other_name).name
        assert xp.can_cast(*dtypes) == np.can_cast(dtype_name, other_name)
    assert xp.result_type(xp.float32, 1j, 1) is xp.complex64
    assert not xp.can_cast(xp.int8, xp.float64)


def test_isdtype_finfo_and_iinfo_follow_standard():
    for name, kind in itertools.product(DTYPES, ["bool", "integral", "numeric", ("real floating", "signed integer")]):
        assert xp.isdtype(getattr(xp, name), kind) == np.isdtype(np.dtype(name), kind)
    assert (xp.finfo(xp.complex64).dtype, xp.finfo(xp.ones(1)).eps) == (xp.float32, 2**-23)
    assert xp.iinfo(xp.uint8) == (8, 255, 0, xp.uint8)


@pytest.mark.parametrize(
    "name", ["all", "any", "count_nonzero", "max", "min", "mean", "prod", "std", "sum", "var", "linalg.vector_norm"]
)
def test_reductions_match_numpy(name):
    rng = np.random.default_rng(0)
    dtypes = ["float32"] if name in ("mean", "std", "var", "linalg.vector_norm") else ["float32", "uint8", "int16"]
    for dtype, axis, keepdims in itertools.product(dtypes, [None, (), -1, (0, 2)], [False, True]):
        actual, expected = (
            functools.reduce(getattr, name.split("."), library)(library.asarray(x), axis=axis, keepdims=keepdims)
            for x in [make_random_array(rng, (2, 3, 2), dtype)]
            for library in (xp, np)
        )
        assert_matches(actual, expected)


ARRAY_FUNCTIONS = [
    lambda xp, x: xp.cumulative_sum(x, axis=0, include_initial=True),
    lambda xp, x: xp.cumulative_prod(x[0]),
    lambda xp, x: xp.var(x, ddof=1),
    lambda xp, x: xp.diff(x, axis=0, n=2, prepend=x),
    lambda xp, x: xp.sort(x, axis=0),
    lambda xp, x: xp.concat([x, x[0]], axis=None),
    lambda xp, x: xp.stack(xp.unstack(x, axis=1), axis=-1),
    lambda xp, x: xp.squeeze(xp.expand_dims(x, axis=(0, -1)), axis=0),
    lambda xp, x: xp.flip(x) + xp.roll(x, 1, axis=(0, 1)) + xp.roll(x, 2),
    lambda xp, x: xp.repeat(x, xp.asarray([2, 0, 1], dtype=xp.uint8), axis=0),
    lambda xp, x: xp.tile(xp.transpose(x), (2, 1, 2)),
    lambda xp, x: xp.take(x, xp.asarray([-1, 0]), axis=1),
    lambda xp, x: xp.take_along_axis(x, xp.argsort(x)),
    lambda xp, x: xp.clip(x, -0.5, x[0] ** 2) + xp.clip(x, None, None),
    lambda xp, x: xp.remainder(x, -0.3) + xp.remainder(5, x) + xp.sign(x) + xp.round(x, 1),
    lambda xp, x: xp.triu(x, k=1) + xp.eye(3, 4, k=-1, dtype=x.dtype),
    lambda xp, x: xp.pad(x, ((1, 0), (2, 1)), constant_values=((1, 2), (3, 4))),
    *(lambda xp, x, mode=mode: xp.pad(x, (4, 1), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    lambda xp, x: xp.vecdot(x * 1j, x[:, :1], axis=-2),
    lambda xp, x: xp.tensordot(x, xp.matrix_transpose(x), axes=1),
    lambda xp, x: xp.linalg.cross(x[:, :3], x[0, 1:]),
    lambda xp, x: xp.linalg.solve(xp.stack([x[:, :3], x[:, 1:], x[:, 1:]]), x[:, :3]),
    lambda xp, x: xp.linalg.trace(x, offset=1) + xp.linalg.matrix_norm(x, ord="nuc", keepdims=True),
    lambda xp, x: xp.fft.irfftn(xp.fft.fftshift(xp.fft.rfft(x, n=6), axes=0), s=(2, 5), axes=(0, 1)),
]


@pytest.mark.parametrize("function", ARRAY_FUNCTIONS)
def test_functions_match_numpy_and_pass_gradcheck(function):
    x = make_random_array(np.random.default_rng(0), (3, 4), "float64")
    assert_matches_numpy(function, x)
    assert gradcheck(functools.partial(function, xp), [ctensor.tensor(x, requires_grad=True)])


def test_special_values_match_numpy():
    assert repr(xp.sign(xp.asarray(complex(-0.0, -0.0))).item()) == "0j"
    x = np.array([np.nan, -0.0, 0.0, 4.0, -4.0])
    assert_matches_numpy(
        lambda xp, x: (xp.sign(x), xp.nextafter(1, x), xp.round(x * (0.3 + 0.7j)), xp.isin(x, [4.0])), x
    )
    assert_matches_numpy(lambda xp, x: [xp.signbit(xp.remainder(x[1:], y)) for y in (2, -2)], x)
    assert_matches_numpy(lambda xp, x: xp.pad(x[1:], 1, "maximum"), x)


@pytest.mark.parametrize("values", [[[3, 1], [3, 0]], [2.0, np.nan, 2.0, np.nan], [1j, 1, 1j, 0], 5, []])
@pytest.mark.parametrize("name", ["unique_all", "unique_counts", "unique_inverse"])
def test_unique_matches_numpy(name, values):
    assert_matches_numpy(lambda xp, x: getattr(xp, name)(x), np.array(values))


def test_creation_functions_match_numpy():
    assert_matches_numpy(
        lambda xp: (xp.arange(3, 0), xp.arange(4), xp.linspace(0, 1, 4, endpoint=False, dtype=xp.float64))
    )
    assert_matches_numpy(lambda xp: xp.meshgrid(xp.arange(2), xp.arange(3)))
    assert xp.arange(0.5, 3, -1).dtype is xp.zeros(2).dtype is xp.float32


def test_copy_argument_controls_memory_sharing():
    x, buffer = ctensor.ones(2, 3), array.array("h", [1, 2])
    assert xp.asarray(x) is xp.astype(x, x.dtype, copy=False) is x
    for copied_tensor in (xp.asarray(x, copy=True), xp.astype(x, x.dtype), xp.reshape(x, (6,), copy=True)):
        assert copied_tensor.data_ptr() != x.data_ptr()
    xp.asarray(buffer, copy=False)[0] = 7
    assert xp.asarray(buffer, dtype=xp.float32).tolist() == [7, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: xp.asarray([1], copy=False),
        lambda x: xp.asarray(x, dtype=xp.int8, copy=False),
        lambda x: xp.reshape(x.T, (6,), copy=False),
        lambda x: xp.squeeze(x, 0),
        lambda x: xp.expand_dims(x, (0, 0)),
        lambda x: xp.broadcast_shapes((2,), (3,)),
        lambda x: xp.cumulative_sum(x),
        lambda x: xp.take(x, xp.arange(1)),
        lambda x: xp.nonzero(x[0, 0]),
        lambda x: xp.vecdot(x, x[:, :1]),
        lambda x: xp.pad(x, -1),
        lambda x: xp.std(x, correction=1, ddof=1),
        lambda x: xp.isdtype(x.dtype, "real"),
        lambda x: x.to_device("cpu", stream=1),
    ],
)
def test_invalid_arguments_raise_value_error(function):
    with pytest.raises(ValueError):
        function(ctensor.ones(2, 3))


def test_clip_and_arange_preserve_precision():
    assert xp.clip(xp.asarray([-1, 2**24 + 1]), 0.0).tolist() == [0, 2**24 + 1]
    assert xp.arange(1e308, 9e307).shape == (0,)


def test_asarray_keeps_axes_of_nested_arrays():
    vector = xp.asarray([1])
    assert xp.asarray([vector, vector]).shape == (2, 1)
    assert xp.asarray([[vector], [vector]], dtype=xp.float64).tolist() == [[[1.0]], [[1.0]]]


def test_float_counts_and_indices_raise():
    x = xp.asarray([0.5, 1.5])
    for call in (lambda: xp.repeat(x, x), lambda: xp.take(x, x), lambda: xp.searchsorted(x, x, sorter=x)):
        with pytest.raises(TypeError, match="must be integers"):
            call()


def test_sum_with_empty_axis_list_reduces_nothing():
    assert xp.sum(xp.ones(2), axis=[]).tolist() == [1, 1]


def test_from_dlpack_requires_dlpack_method():
    with pytest.raises(AttributeError, match="__dlpack__"):
        xp.from_dlpack(3)


def test_einops_matches_numpy():
    array_values = make_random_array(np.random.default_rng(0), (4, 6))
    for name, args, sizes in [
        ("rearrange", ["r (c k) -> k (c r)"], {"k": 2}),
        ("reduce", ["r c -> c", "max"], {}),
        ("repeat", ["r c -> k r c"], {"k": 2}),
    ]:
        actual = getattr(einops.array_api, name)(ctensor.tensor(array_values), *args, **sizes)
        assert_matches(actual, getattr(einops, name)(array_values, *args, **sizes))


CONSUMER_SCRIPT = """
import numpy as np
import sklearn
from scipy import fft, special, stats
from sklearn import decomposition, discriminant_analysis, pipeline, preprocessing

import ctensor

scaled_pca = pipeline.make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(2, svd_solver="full"))
a = np.random.default_rng(0).standard_normal((20, 4))
labels = (a[:, 0] > 0).astype(int)
sklearn.set_config(array_api_dispatch=True)
for function in [
    lambda x, y: special.softmax(x, axis=1),
    lambda x, y: special.erf(x),
    lambda x, y: fft.rfft(x),
    lambda x, y: stats.zscore(x),
    lambda x, y: stats.ttest_ind(x, x + 1).pvalue,
    lambda x, y: scaled_pca.fit_transform(x),
    lambda x, y: discriminant_analysis.LinearDiscriminantAnalysis().fit(x, y).predict_proba(x),
]:
    actual = function(ctensor.tensor(a), ctensor.tensor(labels))
    assert isinstance(actual, ctensor.Tensor)
    np.testing.assert_allclose(actual.numpy(), function(a, labels), atol=1e-12, strict=True)

x = ctensor.tensor(a, requires_grad=True)
(actual,), (expected,) = (ctensor.autograd.grad(p[0, 0], x) for p in (special.softmax(x, axis=1), x.softmax(1)))
assert actual.allclose(expected)
print("passed")
"""


def test_scipy_and_scikit_learn_compute_on_tensors():
    """Run in a subprocess, since SciPy reads SCIPY_ARRAY_API once, at import."""
    assert get_python_output(CONSUMER_SCRIPT, SCIPY_ARRAY_API="1") == "passed"
