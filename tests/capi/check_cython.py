"""ctensor.capi and typed memoryviews."""

import weakref

import numpy as np
import pointers
import rows
from expectations import DTYPES, assert_no_leaks, assert_raises, assert_results_close

import ctensor

FLOAT32, FLOAT64 = (pointers.CODES[DTYPES.index(dtype)] for dtype in (ctensor.float32, ctensor.float64))


def check_reading():
    assert_results_close(pointers.CODES, list(range(15)))  # these codes are compiled into users' extensions
    for code, dtype in zip(pointers.CODES, DTYPES, strict=True):
        result = pointers.empty(2, 3, code)
        assert result.dtype is dtype
        assert_results_close(
            pointers.describe(result), ([3, 3], [3, 1], 9, code, dtype.itemsize, -1, True, True, False)
        )
        assert_results_close(pointers.get_address(result[1], code, True), result[1].data_ptr())
    matrix = ctensor.arange(24.0).double().view(4, 6)
    for view in (matrix, matrix.T, matrix[::-1, 1::2], matrix[:1].expand(3, 6), matrix[:, :0]):
        assert_results_close(rows.totals(view), view.sum(1))
    assert_results_close(pointers.describe(ctensor.ones([1] * 64))[0], [1] * 64)
    assert_results_close(pointers.empty(0, 0, FLOAT32).shape, ())


def check_memoryviews():
    matrix = ctensor.ones(3, 2, dtype=ctensor.float64)
    readonly_tensor = ctensor.frombuffer(np.array([2.0, 3.0]).tobytes(), dtype=ctensor.float64)
    rows.scale(matrix.T, readonly_tensor)
    assert_results_close(matrix.tolist(), [[2.0, 3.0]] * 3)
    with assert_raises(BufferError, "read-only"):
        rows.scale(readonly_tensor.view(2, 1), readonly_tensor)
    with assert_raises(ValueError, "dtype mismatch"):
        rows.scale(matrix.T.float(), readonly_tensor)
    with assert_raises(BufferError, "requires grad"):
        rows.scale(matrix.T.requires_grad_(), readonly_tensor)


def check_external_memory_and_errors():
    array = np.arange(6, dtype=np.float32)
    assert_results_close(
        pointers.wrap_alternate_elements(array.ctypes.data, 3, None, False, None).tolist(), [0.0, 2.0, 4.0]
    )
    wrapped_tensor, array_ref = (
        pointers.wrap_alternate_elements(array.ctypes.data, 3, "cpu", True, array),
        weakref.ref(array),
    )
    del array
    assert_results_close(
        [wrapped_tensor.tolist(), wrapped_tensor.readonly, array_ref() is None], [[0.0, 2.0, 4.0], True, False]
    )
    del wrapped_tensor
    assert array_ref() is None
    x, readonly_tensor = ctensor.ones(6), ctensor.frombuffer(bytes(8), dtype=ctensor.float64)

    def run_iteration():
        pointers.wrap_alternate_elements(pointers.get_address(x), 3, None, False, x)
        pointers.describe(rows.totals(readonly_tensor.view(1, 1)))
        for call, error_type, message in [
            (lambda: pointers.describe(None), TypeError, "tensor must be a ctensor.Tensor, but got NoneType"),
            (lambda: pointers.get_address([1]), TypeError, "tensor must be a ctensor.Tensor, but got list"),
            (lambda: pointers.get_address(x, FLOAT64), RuntimeError, "tensor must have dtype ctensor.float64"),
            (lambda: pointers.get_address(readonly_tensor, writable=True), RuntimeError, "read-only"),
            (lambda: pointers.empty(-1, 1, FLOAT32), ValueError, "but got ndim=-1"),
            (lambda: pointers.empty(1, -1, FLOAT32), RuntimeError, "negative"),
            (lambda: pointers.empty(1, 1, -1), ValueError, "dtype code must be in"),
            (lambda: pointers.wrap_alternate_elements(0, 3, None, False, x), ValueError, "null pointer"),
        ]:
            with assert_raises(error_type, message):
                call()

    assert_no_leaks(run_iteration, x, readonly_tensor)
