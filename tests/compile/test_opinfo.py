"""Every OpInfo call and its derivatives under `compile`, compared with the eager call."""

import contextlib
import zlib

import pytest

import ctensor
from tests.opinfo import CALLS_BY_NAME
from tests.opinfo.calls import (
    VARIANTS,
    compute_gradients,
    get_default_variant,
    list_tensors,
    run_call,
)
from tests.support.fusion import fuse_small_tensors, surround_with_copies
from tests.support.reference import ALL_DTYPES, assert_results_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
UNSUPPORTED_INPUT_ERRORS = (RuntimeError, TypeError, AttributeError, IndexError, ValueError, ZeroDivisionError)


def count_matching_runs(function, *args, **kwargs):
    """Compare `function` under `compile` with an eager call. Return 0 if the eager call does not support the input."""
    with contextlib.ExitStack() as stack:
        try:
            expected = function(*args, **kwargs)
        except UNSUPPORTED_INPUT_ERRORS as error:
            expected = stack.enter_context(pytest.raises(type(error)))
        with fuse_small_tensors():
            actual = ctensor.compile(function)(*args, **kwargs)
        assert_same_results(actual, expected)
        return 1
    return 0


def assert_same_results(actual, expected):
    assert type(actual) is type(expected)
    if not list_tensors(expected):
        assert actual == expected or actual == pytest.approx(expected, nan_ok=True, rel=1e-5)
    for pair in zip(list_tensors(actual), list_tensors(expected), strict=True):
        assert_results_close(*(tensor.to_dense() if getattr(tensor, "is_sparse", False) else tensor for tensor in pair))


@pytest.mark.parametrize("name", CALLS_BY_NAME)
def test_operator_and_derivatives_match_eager(name):
    name_hash, run_count = zlib.crc32(name.encode()), 0
    for index, call in enumerate(CALLS_BY_NAME[name]):
        variant = surround_with_copies(get_default_variant(call))
        dtypes = [dtype for dtype in ALL_DTYPES if getattr(ctensor, dtype).kind in call.kinds]
        for dtype in {"float32", "int64", "complex64", dtypes[(name_hash + index) % len(dtypes)]}.intersection(dtypes):
            run_count += count_matching_runs(run_call, call, ctensor, dtype, variant)
        dtype = "float64" if "float64" in dtypes else dtypes[-1]
        variant = surround_with_copies(VARIANTS[(name_hash + index) % len(VARIANTS)])
        run_count += count_matching_runs(run_call, call, ctensor, dtype, variant, layout=name_hash)
        for order in range(1, call.derivatives + 1):
            count_matching_runs(compute_gradients, call, ctensor, dtype, order, create_graph=False)
    assert run_count
