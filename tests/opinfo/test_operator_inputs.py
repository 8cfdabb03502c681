"""Every operator with a sample call, on inputs that PyTorch cannot check: read-only, unsigned and subclassed."""

import numpy as np
import pytest

import ctensor
from tests.opinfo import CALLS_BY_NAME
from tests.opinfo.calls import build_arguments, get_default_variant
from tests.support.reference import to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
REJECTION_ERRORS = (RuntimeError, TypeError, IndexError, ValueError, ZeroDivisionError)


class TensorSubclass(ctensor.Tensor):
    pass


def map_nested(convert, value):
    if isinstance(value, dict):
        return {key: map_nested(convert, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map_nested(convert, item) for item in value)
    return convert(value) if isinstance(value, ctensor.Tensor) else value


def evaluate_call(call, dtype, convert=lambda tensor: tensor):
    args, kwargs = map_nested(convert, build_arguments(call, ctensor, dtype))
    ctensor.manual_seed(0)
    return call.transform(get_default_variant(call)(ctensor, call.name, args, kwargs))


def iterate_cases(name, dtypes):
    """Yield each call in the first dtype that it accepts, with its result."""
    for call in CALLS_BY_NAME[name]:
        for dtype in (dtype for dtype in dtypes if getattr(ctensor, dtype).kind in call.kinds):
            try:
                expected = evaluate_call(call, dtype)
            except REJECTION_ERRORS:
                continue
            yield call, dtype, map_nested(to_numpy, expected)
            break


def make_readonly(tensor):
    array = tensor.numpy().copy()
    array.flags.writeable = False
    return ctensor.from_numpy(array)


@pytest.mark.parametrize(
    "convert", [make_readonly, lambda tensor: tensor.as_subclass(TensorSubclass)], ids=["read-only", "subclass"]
)
def test_operator_accepts_readonly_and_subclass_inputs(convert):
    compared_count = 0
    for name in (name for name in CALLS_BY_NAME if not name.endswith("_") or name.endswith("__")):
        for call, dtype, expected in iterate_cases(name, ["float32", "int64", "complex64"]):
            if "max_norm" not in call.kwargs:  # max_norm modifies the embedding weight in place
                np.testing.assert_equal(
                    map_nested(to_numpy, evaluate_call(call, dtype, convert)), expected, err_msg=str(call)
                )
                compared_count += 1
    assert compared_count > 700


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_wide_unsigned_dtypes_work_wherever_uint8_does(dtype):
    failures = []
    # Resizing accepts uint8 as an image format, and no other integer dtype.
    for name in (name for name in CALLS_BY_NAME if "interpolate" not in name and "upsample" not in name):
        for call, _, _ in iterate_cases(name, ["uint8"]):
            try:
                evaluate_call(call, dtype)
            except REJECTION_ERRORS as error:
                failures.append(f"{call}: {error}")
    assert failures == []
