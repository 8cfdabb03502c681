"""Every OpInfo call and its derivatives on the GPU, compared with the CPU, which other tests compare with PyTorch.

Each dtype compiles its own kernels, so a call runs in its default dtype and in one more that depends on the
operator. CTENSOR_TEST_DTYPES=all tests every dtype.
"""

import functools
import itertools
import zlib

import numpy as np
import pytest

import ctensor
from tests.cuda.support import IS_EXHAUSTIVE
from tests.opinfo import CALLS_BY_NAME
from tests.opinfo.calls import (
    Sample,
    call_in_place,
    call_with_out,
    compute_gradients,
    get_default_variant,
    list_backward_modes,
    run_call,
)
from tests.support.fusion import surround_with_copies
from tests.support.reference import ALL_DTYPES, get_dtype_name, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
CUDA_OPERATORS = [name for name in CALLS_BY_NAME if any(call.supports_cuda for call in CALLS_BY_NAME[name])]
parametrize_operators = pytest.mark.parametrize("name", CUDA_OPERATORS)
TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 1e-4, "complex64": 1e-4}
UNSUPPORTED_INPUT_ERRORS = (RuntimeError, TypeError, AttributeError, IndexError, ValueError, ZeroDivisionError)


def has_tensor(value):
    return any(map(has_tensor, value)) if isinstance(value, list | tuple) else isinstance(value, Sample | np.ndarray)


def run_on_gpu(call, dtype, layout=None, variant=None):
    """Set a default device only for factories, because it would hide an operator's temporary CPU tensor."""
    if has_tensor([*call.args, *call.kwargs.values()]):
        return run_call(call, ctensor, dtype, variant, device="cuda", layout=layout)

    def call_with_default_device(*arguments):
        with ctensor.device("cuda"):
            return (variant or get_default_variant(call))(*arguments)

    return run_call(call, ctensor, dtype, call_with_default_device)


def assert_matches_cpu(actual, expected, call, dtype):
    description = f"{call}, {dtype}"
    if isinstance(expected, ctensor.Tensor):
        assert (actual.dtype, actual.shape, actual.layout, actual.is_cuda) == (
            expected.dtype,
            expected.shape,
            expected.layout,
            True,
        ), description
        if expected.layout is not ctensor.strided:
            actual, expected = actual.to_dense(), expected.to_dense()
        if call.is_random:
            assert np.isfinite(to_numpy(actual)).all() or not np.isfinite(to_numpy(expected)).all(), description
        elif expected.is_floating_point() or expected.is_complex():
            tolerance = max(TOLERANCES.get(name, 1e-9) for name in (dtype, get_dtype_name(expected)))
            np.testing.assert_allclose(
                to_numpy(actual), to_numpy(expected), rtol=tolerance, atol=tolerance, err_msg=description
            )
        else:
            np.testing.assert_array_equal(to_numpy(actual), to_numpy(expected), err_msg=description)
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_matches_cpu(*pair, call, dtype)
    else:
        assert type(actual) is type(expected), description
        assert actual == expected or actual == pytest.approx(expected, TOLERANCES.get(dtype), nan_ok=True), description


def assert_gradients_match_cpu(actual, expected, call, dtype):
    """Terms can cancel, so the tolerance is relative to the largest element."""
    scales = [max(np.nan_to_num(abs(to_numpy(grad)), posinf=0).max(initial=0), 1) for grad in expected]
    scaled_grads = [
        [grad.detach() / float(scale) for grad, scale in zip(grads, scales, strict=True)]
        for grads in (actual, expected)
    ]
    assert_matches_cpu(*scaled_grads, call, dtype)


def is_supported(call, dtype):
    return call.supports_cuda and getattr(ctensor, dtype).kind in call.kinds


def compute_cpu_results(call, dtypes, compute):
    """Yield (dtype, result) for the first of `dtypes` that the CPU supports, or for all of them if IS_EXHAUSTIVE."""
    for dtype in dtypes:
        if is_supported(call, dtype):
            try:
                expected = compute(call, dtype)
            except UNSUPPORTED_INPUT_ERRORS:
                continue
            yield dtype, expected
            if not IS_EXHAUSTIVE:
                return


def run_on_cpu(call, dtype, variant=None):
    return run_call(call, ctensor, dtype, variant)


def differentiate_on_cpu(call, dtype, order):
    return compute_gradients(call, ctensor, dtype, order)


@parametrize_operators
def test_operator_matches_cpu(name):
    for call in (call for call in CALLS_BY_NAME[name] if call.supports_cuda):
        cases = list(compute_cpu_results(call, ["float32", "int64", "complex64", "bool", "float64"], run_on_cpu))
        assert cases, f"the CPU raises for {call}"
        for dtype, expected in cases:
            assert_matches_cpu(run_on_gpu(call, dtype), expected, call, dtype)
        for variant in (call_in_place, call_with_out):
            for dtype, expected in compute_cpu_results(
                call, [cases[0][0]], functools.partial(run_on_cpu, variant=variant)
            ):
                assert_matches_cpu(run_on_gpu(call, dtype, variant=variant), expected, call, dtype)


@parametrize_operators
def test_operator_matches_cpu_in_other_dtype_and_layout(name):
    name_hash = zlib.crc32(name.encode())
    dtypes = ALL_DTYPES[name_hash % len(ALL_DTYPES) :] + ALL_DTYPES[: name_hash % len(ALL_DTYPES)]
    calls = [call for call in CALLS_BY_NAME[name] if call.supports_cuda]
    for call in calls if IS_EXHAUSTIVE else [calls[name_hash % len(calls)]]:
        cases = list(compute_cpu_results(call, dtypes, run_on_cpu))
        assert cases, f"the CPU raises for {call}"
        for dtype, expected in cases:
            assert_matches_cpu(run_on_gpu(call, dtype, name_hash), expected, call, dtype)


@parametrize_operators
def test_derivatives_match_cpu(name):
    for call in (call for call in CALLS_BY_NAME[name] if call.supports_cuda):
        for order in range(1, call.derivatives + 1):
            cases = list(
                compute_cpu_results(
                    call, ["float32", "complex64"], functools.partial(differentiate_on_cpu, order=order)
                )
            )
            assert cases, f"the CPU raises for derivative {order} of {call}"
            for (dtype, expected), create_graph in itertools.product(cases, list_backward_modes(order)):
                actual = compute_gradients(call, ctensor, dtype, order, create_graph=create_graph, device="cuda")
                assert_gradients_match_cpu(actual, expected, call, dtype)


@pytest.mark.parametrize("name", CUDA_OPERATORS[:: 1 if IS_EXHAUSTIVE else 50])
def test_compiled_operator_and_derivative_match_cpu(name):
    """Each distinct program is a kernel of its own, so the default run takes a sample of the operators."""
    for call in (call for call in CALLS_BY_NAME[name] if call.supports_cuda):
        variant = surround_with_copies(get_default_variant(call))
        for dtype, expected in compute_cpu_results(call, ["float32", "int64", "complex64", "bool"], run_on_cpu):
            assert_matches_cpu(ctensor.compile(run_on_gpu)(call, dtype, variant=variant), expected, call, dtype)
        differentiate = functools.partial(differentiate_on_cpu, order=1)
        for dtype, expected in compute_cpu_results(call, ["float32"] if call.derivatives else [], differentiate):
            actual = ctensor.compile(compute_gradients)(call, ctensor, dtype, 1, create_graph=False, device="cuda")
            assert_gradients_match_cpu(actual, expected, call, dtype)


def test_derivative_check_fails_when_reference_raises(monkeypatch):
    monkeypatch.setattr(ctensor, "sin", lambda: None)
    with pytest.raises(AssertionError, match="the CPU raises"):
        test_derivatives_match_cpu("sin")
