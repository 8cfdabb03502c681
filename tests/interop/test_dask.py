"""Dask arrays of tensors, compared with the same Dask arrays of ndarrays."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster

import ctensor
import ctensor.dask
from tests.support.numpy_calls import split_calls
from tests.support.processes import get_python_output

pytestmark = pytest.mark.filterwarnings("ignore")

# x and y are matrices, c has three dimensions, v is a vector, n has NaNs, and i holds indices.
EXPRESSIONS = split_calls("""
    x / 60; 60 / x; x / y; x // 7; x % 7; x * 0.5; x + 1j; x ** 2; x ** 0.5; 2 ** (x % 5); -x; +x; abs(x); x - y
    x @ y.T; x * np.float64(0.1); np.float64(0.1) * x; np.int64(3) + x; np.float64(2.1) < x; x == np.float32(3); x > 2.5
    x != y; x + np.ones(6); np.ones(6, 'i8') * x; x + x.sum(); x - x.mean(); x / x.max(); x * n; x + i[:6]; divmod(x, 3)
    (x > 2) & (y < 9); ~(x > 2); (x > 2) + (y > 2); (x > 2) * 1.5; x << 1; x ^ 3; x // 0; x + da.ones(6); np.exp(x)
    np.sqrt(x); np.log1p(x); np.maximum(x, y); np.hypot(x, 3); np.cbrt(x); np.sign(x); np.modf(x); np.frexp(x)
    np.isnan(n); np.floor(x); np.add.outer(v, v); x.real; x.imag; x.conj(); da.angle(x); da.isreal(x); da.iscomplex(x)
    x.round(1); x.clip(2, 9); x.clip(2.5, None); da.fix(x); da.sinc(x); da.i0(v); da.nan_to_num(n); da.isclose(x, y)
    da.allclose(x, y); da.isnull(n); x.astype('f4'); x.astype('i2'); x.astype(bool); x.astype('U3'); x.astype(object)
    x.astype('>f4'); x.astype('i8').astype('datetime64[s]'); x.astype('f4').view('u1'); x.astype('f4').view('i4', 'F')
    x.sum(); x.sum(0); x.sum(1, dtype='f8', keepdims=True); x.prod(0); x.mean(); x.mean(0); x.std(); x.var(1, ddof=1)
    x.max(); x.min(0); x.argmax(); x.argmin(0); x.argmax(1); x.any(); x.all(0); x.moment(3); x.trace(); da.ptp(x, 0)
    (x > 3).sum(); (x > 3).mean(0); da.count_nonzero(x, 0); da.average(x, 0, weights=y + 1); da.median(x, 0)
    da.nanmax(n); da.nanmin(n, 0); da.nanmax(x, 1); da.nansum(n); da.nanmean(n, 0); da.nanstd(n); da.nanvar(x, 0)
    da.nanprod(n, 0); da.nanargmax(n); da.nanargmin(n, 0); da.nanmedian(n, 0); da.nancumsum(n, 0); da.nancumprod(n, 1)
    da.percentile(v, [10, 50]); da.percentile(v, 50); da.percentile(v, 30, method='nearest'); da.quantile(x, 0.3, 0)
    da.nanquantile(n, [0.2, 0.5], 1); da.nanpercentile(n, 20, axis=1); x.cumsum(0); x.cumprod(1); da.cumsum(x)
    x.cumsum(0, method='blelloch'); x.topk(2); x.argtopk(-2, 0); da.diff(x); da.ediff1d(v); da.gradient(x, axis=0)
    x.mean(axis=()); x.std(axis=()); x.sum(axis=()); x.max(axis=()); (x > 2) ** 2; x * np.timedelta64(1, 's')
    x[x > 5].max(); x[x > 5].mean(); v[v > 10].min(); x[:0].sum(0); v[v > 10].sum(); x[1]; x[1, 2]; x[::-1, 1::2]
    x[:, [4, 0, 0]]; x[None, ..., 2]; x[[5, 1]]; x[np.arange(8) > 2]; x[x[:, 0] > 3]; v[i]; x[:, i[:3]]; x[i[0]]
    c[0, :, [1, 0]]; c[:, 1, [1, 0]]; x[np.array([1, 0], 'u1')]; v[i.astype('u1')]; x.blocks[1, 0]
    x.vindex[[0, 7, 3], [1, 2, 5]]; c.vindex[:, [0, 3], [1, 0]]; c.vindex[[0, 2], :, [1, 0]]
    x.vindex[[[0], [5]], [1, 2]]; da.take(x, [3, 1], 1); da.compress([True, False, True], x, 0); da.extract(x > 4, x)
    da.choose(i % 2, [v, -v]); assign_copy(x, 0, 1); assign_copy(x, np.s_[1:3, ::2], y[:2, :3])
    assign_copy(x, x > 5, 0); assign_copy(x, [1, 5], 2.5); assign_copy(c, np.s_[0, :, [1, 0]], 7)
    assign_copy(v, v > 9, 9); assign_copy(x, np.s_[::-1], np.arange(6)); x.T; c.transpose(2, 0, 1); c.swapaxes(0, 2)
    da.moveaxis(c, 0, 2); da.rollaxis(c, 2); x.reshape(-1); x.reshape(2, 4, 6); x.ravel(); x[:1].squeeze()
    da.expand_dims(x, 1); da.broadcast_to(v, (2, 8)); da.atleast_3d(x); da.flip(x, 0); da.rot90(x); da.roll(x, 3, 0)
    x.repeat(2, 0); da.tile(v, 2); da.tril(x); da.triu(x, 1); da.diag(v); da.diagonal(x); x.rechunk((8, 1))
    x.rechunk(-1); x.rechunk(2).sum(0); x.shuffle([[1, 0, 7], [2, 3, 4, 5, 6]], 0); x.copy(); da.concatenate([x, y])
    da.concatenate([x, n], 1); da.stack([x, y], 1); da.block([[x, y]]); da.vstack([v, v])
    da.concatenate([x, da.ones((2, 6))]); da.insert(x, 1, 0, 0); da.delete(x, 1, 0); da.append(v, v); da.meshgrid(v, v)
    da.pad(x, 1); da.pad(x, 2, 'edge'); da.pad(x, 1, 'reflect'); da.pad(x, 1, 'mean'); da.pad(x, 1, 'linear_ramp')
    da.where(x > 5, x, 0.5); da.where(x > 5); da.nonzero(x); da.argwhere(x > 5); da.flatnonzero(v)
    da.select([x > 5], [y]); da.unique(x); da.unique(v, return_counts=True, return_inverse=True); da.isin(x, [2, 3])
    da.union1d(v, v); da.bincount(i); da.bincount(i, v, 7); da.digitize(x, [2, 5]); da.searchsorted(da.arange(9), v)
    da.histogram(x, 4, (0, 20)); da.histogram(v, [0, 5, 30], weights=v, density=True)
    da.histogram2d(v, v, 2, [[0, 20]] * 2); da.piecewise(v, [v > 5], [1, 2]); da.unravel_index(i, (3, 3))
    da.ravel_multi_index(da.stack([i, i]), (7, 7)); x.dot(y.T); da.tensordot(x, y, 2); da.einsum('ij,kj', x, y)
    da.outer(v, v); da.vdot(v, v); da.cov(x); da.corrcoef(x); da.linalg.norm(x); da.linalg.norm(x, 1, 0)
    da.linalg.svd(x.rechunk((4, 6)))[1]; da.linalg.qr(x.rechunk((4, 6))); da.linalg.inv(square)
    da.linalg.solve(square, v[:6].rechunk(3)); da.linalg.cholesky(square); da.linalg.lu(square)
    da.linalg.lstsq(x.rechunk((4, 6)), v.rechunk(4)); da.fft.fft(x.rechunk((3, 6))); da.fft.rfft2(x.rechunk(-1))
    da.fft.fftshift(x); da.coarsen(np.sum, x, {1: 2}); da.coarsen(np.mean, x, {0: 2})
    da.apply_along_axis(np.sort, 0, x); da.apply_over_axes(da.sum, c, [0])
    da.apply_gufunc(lambda a: np.mean(a, -1), '(i)->()', x.rechunk((3, 6))); x.map_blocks(lambda block: block / 3)
    x.map_blocks(np.sort); x.map_overlap(lambda block: block * 2, 1, 'reflect'); x.map_overlap(np.cumsum, 1, 0, axis=0)
    da.lib.stride_tricks.sliding_window_view(v, 3).mean(1); da.zeros_like(x); da.ones_like(x) / 3; da.full_like(x, 2)
    da.asarray(x, 'f8'); da.ma.masked_greater(x, 5).sum(0); da.ma.filled(da.ma.masked_invalid(n), 0); x.persist() / 60
    store_to_ndarray(x); np.asarray(x / 60); float(x.sum().real)
""")
OTHER_DTYPES = ["float32", "uint8", "float32", "bool", "complex64", "float16"]


def assign_copy(array, key, value):
    array = array.copy()
    array[key] = value
    return array


def store_to_ndarray(array):
    array.store(target := np.zeros(array.shape, array.dtype))
    return target


def create_arrays(dtype):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(1, 20, (2, 8, 6))
    arrays = {"x": x, "y": y, "c": x.reshape(3, 4, 4), "v": y[:, 0], "square": np.diag(x[0]) + 50 * np.eye(6) + 1}
    arrays = {name: array.astype(dtype) for name, array in arrays.items()}
    return arrays | {"n": np.where(x > 15, np.nan, y).astype("f4"), "i": rng.integers(0, 6, 8)}


def evaluate_expression(expression, dtype, convert):
    """Return the declared dtype and the computed value of each result, or the exception."""
    arrays = {name: da.from_array(convert(array), chunks=3) for name, array in create_arrays(dtype).items()}
    try:
        with dask.config.set(scheduler="sync"):
            results = eval(
                expression,
                {"np": np, "da": da, "assign_copy": assign_copy, "store_to_ndarray": store_to_ndarray} | arrays,
            )
            results = results if isinstance(results, tuple | list) else [results]
            return [(getattr(result, "dtype", None), dask.compute(result)[0]) for result in results]
    except Exception as error:
        return error


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_dask_array_has_numpy_dtype_and_values(expression):
    """Each expression runs in int64, and in one other dtype if NumPy accepts that."""
    other_dtype = OTHER_DTYPES[EXPRESSIONS.index(expression) % len(OTHER_DTYPES)]
    assert_same_results(expression, "int64", evaluate_expression(expression, "int64", np.asarray))
    if not isinstance(expected := evaluate_expression(expression, other_dtype, np.asarray), Exception):
        assert_same_results(expression, other_dtype, expected)


def assert_same_results(expression, dtype, expected):
    actual = evaluate_expression(expression, dtype, ctensor.tensor)
    if isinstance(actual, Exception):
        raise actual
    for (declared_dtype, value), (expected_declared_dtype, expected_value) in zip(actual, expected, strict=True):
        value, expected_value = np.asarray(value), np.asarray(expected_value)
        assert (declared_dtype, value.dtype) == (expected_declared_dtype, expected_value.dtype)
        if value.dtype.kind in "fc":
            tolerance = 3e-2 if dtype == "float16" else 1e-4
            np.testing.assert_allclose(value, expected_value, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(value, expected_value, strict=True)


@pytest.fixture
def timestamps(tmp_path):
    """Return integers that float32 cannot distinguish, as an ndarray and as a Dask array of a file."""
    array = 1_700_000_000 + np.arange(4000).reshape(200, 20)
    np.save(tmp_path / "timestamps.npy", array)
    return array, ctensor.dask.from_npy(tmp_path / "timestamps.npy", chunks=(50, -1))


def test_compute_returns_plain_tensor(timestamps):
    array, x = timestamps
    for result, expected in zip(dask.compute(x / 60, x[0] / 60), (array / 60, array[0] / 60), strict=True):
        assert type(result) is ctensor.Tensor
        np.testing.assert_array_equal(result.numpy(), expected, strict=True)


def test_map_blocks_passes_tensors_with_pytorch_methods(timestamps):
    def transform_block(block):
        scores = (block % 7).float().transpose(0, 1).softmax(dim=0).transpose(0, 1)
        return ctensor.nn.functional.normalize(scores, dim=1) * block.size(1)

    array, x = timestamps
    result, expected = x.map_blocks(transform_block), transform_block(ctensor.tensor(array))
    assert (x.dtype, result.dtype) == ("int64", "float32")
    ctensor.testing.assert_close(result.compute(), expected)


def test_from_array_needs_no_import_of_ctensor_dask():
    script = """
import ctensor, dask.array
x = dask.array.from_array(1_700_000_000 + ctensor.arange(4), chunks=2, name=False) / 4
print(x.dtype, x.compute().tolist())
"""
    assert get_python_output(script) == f"float64 {[425_000_000 + index / 4 for index in range(4)]}"


def test_cluster_rechunks_and_reduces(timestamps, tmp_path):
    def compute_all(x, method):
        rechunked_array = x.rechunk((-1, 5), method=method) / 60
        return dask.compute(
            rechunked_array, da.nanmax(x, 0), da.percentile(x[:, 0], [25, 50]), x.vindex[[0, 199], [3, 1]]
        )

    array, x = timestamps
    expected = compute_all(da.from_array(array, x.chunks), "tasks")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        actual = compute_all(x, "p2p")
    for result, expected_result in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(result), expected_result, strict=True)
