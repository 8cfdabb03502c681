"""Every operator with a sample call, against PyTorch: its variants, dtypes, layouts and derivatives."""

import contextlib
import operator

import numpy as np
import pytest
import torch

import ctensor
from tests.opinfo import CALLS, CALLS_BY_NAME
from tests.opinfo.calls import (
    VARIANTS,
    build_arguments,
    call_function,
    compute_gradients,
    get_default_variant,
    list_backward_modes,
    list_tensors,
    map_tensors,
    run_call,
)
from tests.opinfo.functional import STRIDE_CALLS
from tests.support.reference import TORCH_DTYPES, assert_results_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
parametrize_operators = pytest.mark.parametrize("name", CALLS_BY_NAME)
TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 1e-4, "complex64": 1e-4}
REJECTION_ERRORS = (RuntimeError, TypeError, AttributeError, IndexError, ValueError)
PERMUTATIONS = {  # the order of the dimensions in memory
    "reversed": lambda dims: dims[::-1],
    "transposed": lambda dims: [*dims[:-2], dims[-1], dims[-2]],
    "batch_second": lambda dims: [1, 0, *dims[2:]],
    "channels_last": lambda dims: [0, *dims[2:], 1],
}


@contextlib.contextmanager
def annotate_failure(*details):
    try:
        yield
    except Exception as error:
        error.add_note(", ".join(map(str, details)))
        raise


def iterate_supported_cases(calls, dtypes, compute):
    """Yield each call and dtype that PyTorch supports, with its result."""
    for call in calls:
        for dtype in dtypes:
            if getattr(ctensor, dtype).kind in call.kinds:
                try:
                    expected = compute(call, dtype)
                except REJECTION_ERRORS:
                    continue
                if getattr(expected, "dtype", None) is not torch.complex32:  # ctensor has no complex32
                    yield call, dtype, expected


@parametrize_operators
def test_operator_matches_pytorch_in_each_dtype_and_layout(name):
    cases = list(
        iterate_supported_cases(CALLS_BY_NAME[name], TORCH_DTYPES, lambda call, dtype: run_call(call, torch, dtype))
    )
    assert {id(call) for call, _, _ in cases} == set(map(id, CALLS_BY_NAME[name])), (
        "PyTorch rejects a call in every dtype"
    )
    for index, (call, dtype, expected) in enumerate(cases):
        for layout in (None,) if call.is_random else (None, index):
            with annotate_failure(call, dtype, layout):
                assert_results_close(run_call(call, ctensor, dtype, layout=layout), expected, TOLERANCES.get(dtype))


@parametrize_operators
def test_operator_variants_match_pytorch(name):
    compared_count = 0
    for variant in VARIANTS:
        cases = iterate_supported_cases(
            CALLS_BY_NAME[name],
            ["float64", "int64", "complex128", "bool"],
            lambda call, dtype, variant=variant: run_call(call, torch, dtype, variant),
        )
        for call, dtype, expected in cases:
            with annotate_failure(call, dtype, variant.__name__):
                assert_results_close(run_call(call, ctensor, dtype, variant), expected)
            compared_count += 1
    assert compared_count


@pytest.mark.parametrize("order", [1, 2])
@parametrize_operators
def test_derivatives_match_pytorch(name, order):
    calls = [call for call in CALLS_BY_NAME[name] if order <= call.derivatives and call.pytorch_differentiates]
    cases = list(
        iterate_supported_cases(
            calls, ["float64", "complex128"], lambda call, dtype: compute_gradients(call, torch, dtype, order)
        )
    )
    compared_ids = {id(call) for call, _, _ in cases}
    assert [call for call in calls if id(call) not in compared_ids] == [], "PyTorch raises in every dtype"
    for index, (call, dtype, expected) in enumerate(cases):
        for create_graph in list_backward_modes(order):
            with annotate_failure(call, dtype, f"create_graph={create_graph}"):
                layout = None if call.is_random else index
                actual = compute_gradients(call, ctensor, dtype, order, create_graph=create_graph, layout=layout)
                assert_results_close(actual, expected, 1e-7)


def test_derivative_check_fails_when_reference_raises(monkeypatch):
    monkeypatch.delattr(torch, "sin")
    with pytest.raises(AssertionError, match="PyTorch raises"):
        test_derivatives_match_pytorch("sin", 1)


@pytest.mark.parametrize(
    "call", [call for call in CALLS if not call.pytorch_differentiates], ids=lambda call: call.name
)
def test_derivatives_that_pytorch_lacks_match_finite_differences(call):
    leaves = []
    args, kwargs = build_arguments(call, ctensor, "float64", leaves=leaves)

    def call_operator(*inputs):
        replacements = dict(zip(map(id, leaves), inputs, strict=True))
        new_args, new_kwargs = map_tensors(lambda tensor: replacements.get(id(tensor), tensor), (args, kwargs))
        return tuple(
            output for output in list_tensors(call_function(ctensor, call.name, new_args, new_kwargs)) if output.numel()
        )

    assert ctensor.autograd.gradcheck(call_operator, leaves)
    assert ctensor.autograd.gradgradcheck(call_operator, leaves)


@pytest.mark.parametrize("order", PERMUTATIONS)
def test_result_is_contiguous_if_pytorch_result_is_contiguous(order):
    def permute_memory(tensor):
        dims = PERMUTATIONS[order](list(range(tensor.ndim))) if tensor.ndim > 1 else range(tensor.ndim)
        return tensor.permute(tuple(dims)).contiguous().permute(np.argsort(dims).tolist())

    def list_contiguity(call, library):
        args, kwargs = map_tensors(permute_memory, build_arguments(call, library, "float32"))
        return [
            output.is_contiguous()
            for output in list_tensors(get_default_variant(call)(library, call.name, args, kwargs))
        ]

    cases = list(
        iterate_supported_cases([*CALLS, *STRIDE_CALLS], ["float32"], lambda call, _: list_contiguity(call, torch))
    )
    assert len(cases) > 700
    assert [
        call for call, _, expected in cases if any(map(operator.lt, list_contiguity(call, ctensor), expected))
    ] == []
