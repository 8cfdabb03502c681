"""Tensors as arguments of other libraries."""

import pickle
import re

import dask.array
import dask.sizeof
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from PIL import Image

import ctensor
import ctensor.dask
from tests.support.numpy_calls import split_calls
from tests.support.processes import ROOT, get_output, run_python

DATA = np.random.default_rng(0).uniform(1, 9, (8, 6))


def assert_tensor_matches(actual, expected):
    assert isinstance(actual, ctensor.Tensor)
    np.testing.assert_allclose(actual.numpy(), expected, strict=True, atol=1e-12)


def test_arrow_shares_memory():
    tensor = ctensor.arange(5)
    column = pa.Array.from_buffers(pa.int64(), 5, [None, pa.py_buffer(tensor)])
    imported_tensor = ctensor.from_dlpack(column[1:])
    assert (imported_tensor.tolist(), imported_tensor.data_ptr(), imported_tensor.readonly) == (
        [1, 2, 3, 4],
        tensor.data_ptr() + 8,
        True,
    )


def test_pandas_converts_tensors():
    frame = pd.DataFrame(ctensor.tensor(DATA))
    assert frame.equals(pd.DataFrame(DATA))
    assert pd.Series(ctensor.tensor(DATA[0])).equals(pd.Series(DATA[0]))
    assert_tensor_matches(ctensor.tensor(frame), DATA)


def test_pillow_round_trips_pixels():
    planes = ctensor.arange(72, dtype=ctensor.uint8).view(3, 4, 6)
    for pixels in (planes[0], planes.permute(1, 2, 0)):
        assert_tensor_matches(ctensor.tensor(Image.fromarray(pixels)), pixels.numpy())


@pytest.mark.parametrize(
    "call",
    split_calls("""
        x.T; x - x.mean('row'); x.std('row'); x.max('column'); xr.concat([x, x], 'row'); np.exp(x)[1:]; x.min(); x.var()
        x.median('row'); x.prod('row'); x.cumsum('row'); x.cumprod('row'); x.argmax('row'); x.argmin('row')
    """),
)
def test_xarray_matches_numpy(call):
    tensor_array, numpy_array = (xr.DataArray(data, dims=("row", "column")) for data in (ctensor.tensor(DATA), DATA))
    assert_tensor_matches(
        eval(call, globals(), {"x": tensor_array}).data, eval(call, globals(), {"x": numpy_array}).data
    )


DASK_CALLS = """
    (np.exp(x) + 1).T; x - x.mean(axis=0); x.std(axis=1); x.var(); x @ x.T; x.max(axis=0); x.sum(); x.astype('f4')
    np.where(x > 5, x, 0); np.concatenate([x, x]); np.stack([x, x]); x[::-1, [0, 4]]; x.reshape(-1); x.cumsum(axis=0)
    x.min(axis=1); (x > 2).all(axis=1); np.nanmean(x, axis=0); np.clip(x, 2, 3); x.round(1); np.tensordot(x, x, 2)
"""


@pytest.mark.parametrize("call", split_calls(DASK_CALLS))
def test_dask_computes_on_tensor_chunks(call):
    x = dask.array.from_array(ctensor.tensor(DATA), chunks=(4, 3), asarray=False)
    assert_tensor_matches(eval(call, {"np": np, "x": x}).compute(scheduler="sync"), eval(call, {"np": np, "x": DATA}))


@pytest.mark.parametrize("array", [DATA, DATA.T, DATA.astype(">f4"), DATA[:0]])
def test_dask_opens_npy(array, tmp_path):
    np.save(tmp_path / "a.npy", array)
    x = ctensor.dask.from_npy(tmp_path / "a.npy", chunks=3)
    assert_tensor_matches(pickle.loads(pickle.dumps(x)).compute(), array.astype(array.dtype.name))


def test_dask_maps_a_raw_file_chunk_by_chunk(tmp_path):
    path, values = tmp_path / "raw", np.arange(200_001, dtype="i4")
    values.tofile(path)
    x = ctensor.dask.from_file(path, dtype=ctensor.int32, shape=(-1, 4), offset=4, chunks=(20_000, -1))
    assert len(pickle.dumps(x)) < 10_000
    chunk = x.to_delayed()[1, 0].compute(scheduler="sync")
    assert (chunk.readonly, chunk[0, 0].item()) == (True, 80_001)
    assert dask.sizeof.sizeof(chunk) == 320_000
    assert_tensor_matches(x.sum(axis=0).compute(), values[1:].reshape(-1, 4).sum(0))
    values[:9].tofile(path)
    with pytest.raises(RuntimeError, match="now has 36"):
        x.compute()


def test_cluster_example_computes_column_statistics():
    output = get_output(run_python(ROOT / "examples" / "dask_columns.py"))
    means, deviations, _ = np.reshape([float(token) for token in re.findall(r"\d+\.\d*", output)], (3, 4))
    assert [*means, *deviations] == pytest.approx([10, 20, 30, 40, 1, 2, 3, 4], abs=0.03)


def test_operators_accept_tensors_with_dask_arrays():
    tensor = ctensor.tensor(DATA)
    x = dask.array.from_array(tensor, chunks=3, asarray=False)
    assert_tensor_matches((tensor + x * tensor + np.maximum(tensor, x)).compute(), 2 * DATA + DATA**2)


@pytest.mark.parametrize("convert_row", [list, tuple, np.array])
@pytest.mark.parametrize("factory", [ctensor.tensor, ctensor.as_tensor, ctensor.Tensor])
def test_series_of_vectors_converts_by_position(factory, convert_row):
    rows = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
    series = pd.Series(map(convert_row, rows), index=[2, 0, 1])
    assert factory(series).tolist() == rows
    assert factory(series.iloc[2:]).tolist() == rows[2:]


def test_nested_pandas_objects_convert_by_position():
    frame = pd.DataFrame([[1, 2], [3, 4]], index=[7, 8])
    assert ctensor.tensor([frame, frame]).tolist() == [[[1, 2], [3, 4]]] * 2
    assert ctensor.tensor([frame[1], frame[0]]).tolist() == [[2, 4], [1, 3]]
    assert ctensor.tensor(frame.astype(object)).tolist() == [[1, 2], [3, 4]]
