"""The CPU's fused kernel, with the existing loops and with generated code."""

import math
import re
import subprocess

import numpy as np
import pytest

import ctensor
from ctensor._codegen import cache, host_compiler
from ctensor._codegen.prelude import get_prelude
from ctensor._codegen.program import get_program_name
from ctensor._spec.dtypes import BY_NAME
from ctensor._spec.pointwise import POINTWISE
from ctensor.cpu import fused
from tests.support.fusion import fuse_small_tensors, list_kernels
from tests.support.layouts import (
    get_edge_values,
    make_broadcastable_shape,
    make_random_shape,
    randomize_layout,
    wrap_array,
)
from tests.support.reference import make_random_array, to_numpy

needs_compiler = pytest.mark.skipif(host_compiler.find_compiler() is None, reason="needs a C++ compiler")


@pytest.fixture(autouse=True)
def use_fresh_plans():
    fused.clear_plans()
    with fuse_small_tensors():
        yield


@pytest.fixture
def without_generated_code(monkeypatch):
    monkeypatch.setattr(host_compiler, "get_library", lambda source, instruction_set: None)


def assert_same_bits(actual, expected):
    """Compare tensors, or tuples of them. All NaNs are equal."""
    for a, e in zip(actual, expected, strict=True) if isinstance(actual, tuple) else [(actual, expected)]:
        assert (a.dtype, a.shape) == (e.dtype, e.shape)
        np.testing.assert_array_equal(to_numpy(a), to_numpy(e))
        assert not a.is_floating_point() or ((a.signbit() == e.signbit()) | a.isnan()).all()


def run_generated(function, *args):
    """Return the result of a compiled call whose last kernel runs generated code."""
    fused.clear_plans()
    previous_threshold = fused.set_compile_threshold(0)
    try:
        ctensor.compile(function)(*args)
        fused.wait_for_compiles()
        result = ctensor.compile(function)(*args)
    finally:
        fused.set_compile_threshold(previous_threshold)
    assert fused.get_last_launch()[1]
    return result


def make_operands(rng, dtype, count, max_numel=60000):
    shape = make_random_shape(rng, max_numel)
    shapes = [shape, *(make_broadcastable_shape(rng, shape) for _ in range(count - 1))]
    return [wrap_array(randomize_layout(rng, make_random_array(rng, shape, dtype))) for shape in shapes]


def compute_two_results(a, b, c):
    shared = (b * b + 1) * c
    return (a - shared).where(a != c, b * 3) + a, shared * a - 2


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16", "int64", "uint8", "complex64"])
def test_loops_match_eager_in_every_layout(without_generated_code, dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        operands = make_operands(rng, dtype, 3)
        assert_same_bits(ctensor.compile(compute_two_results)(*operands), compute_two_results(*operands))


@pytest.mark.each_instruction_set
def test_library_functions_match_eager_in_tails_and_broadcasts(without_generated_code):
    def compute_result(a, b, c):
        return (a * b.sin()).erf() + (c.abs() + 1).log() * (a % b)

    rng = np.random.default_rng(1)
    for _ in range(60):
        operands = make_operands(rng, "float32", 3)
        assert_same_bits(ctensor.compile(compute_result)(*operands), compute_result(*operands))


def test_in_place_update_reads_its_operand_before_writing(without_generated_code):
    def update_in_place(a, b):
        doubled = a * 2
        a.copy_((a + b).abs() * a - doubled)
        return doubled + b

    rng = np.random.default_rng(2)
    for _ in range(40):
        a, b = make_operands(rng, "float32", 2)
        target, expected_target = a.clone(), a.clone()
        assert_same_bits(
            (ctensor.compile(update_in_place)(target, b), target),
            (update_in_place(expected_target, b), expected_target),
        )


@pytest.mark.each_instruction_set
@pytest.mark.parametrize("name, dtype", [
    ("sum", "float32"), ("mean", "float64"), ("nansum", "float32"), ("amax", "float32"), ("amin", "int64"),
    ("sum", "int64"), ("sum", "complex64"), ("sum", "bfloat16"),
])  # fmt: skip
def test_reduction_matches_numpy_for_any_thread_count(without_generated_code, name, dtype):
    rng = np.random.default_rng(3)
    for _ in range(40):
        a, b = make_operands(rng, dtype, 2, 200000)
        dims = tuple(d for d in range(a.ndim) if rng.random() < 0.5) or (int(rng.integers(a.ndim)),)
        compiled = ctensor.compile(lambda a, b, dims: getattr(a * b + a, name)(dims))
        ctensor.set_num_threads(1)
        actual = compiled(a, b, dims)
        ctensor.set_num_threads(3)
        assert_same_bits(compiled(a, b, dims), actual)
        values = to_numpy(a * b + a).astype(complex if dtype == "complex64" else float)
        tolerance = {"float64": 1e-12, "int64": 0, "bfloat16": 2**-8}.get(dtype, 2e-6)
        error = abs(to_numpy(actual) - getattr(np, name)(values, dims))
        assert (error <= tolerance * getattr(np, name)(abs(values), dims)).all()


@pytest.mark.parametrize("shape, dim", [((1 << 22,), 0), ((1 << 20, 3), 0), ((1 << 16, 64), 0), ((3, 1 << 20), 1)])
def test_long_sum_is_pairwise_accurate(shape, dim):
    total = ctensor.compile(lambda x: (x * 0.1).sum(dim))(ctensor.ones(shape))
    np.testing.assert_allclose(to_numpy(total), float(np.float32(0.1)) * shape[dim], rtol=2e-6)


def test_finalizer_can_resize_tensor_during_planning(monkeypatch):
    monkeypatch.setattr(host_compiler, "get_library", lambda *_: resized.append(ctensor.empty(0).resize_(4)))
    resized, x = [], ctensor.randn(5000)
    assert_same_bits(ctensor.compile(lambda x: (x * 2 + 1) * x)(x), (x * 2 + 1) * x)
    assert len(resized) == 1


def test_huge_output_is_complete():
    x = ctensor.arange(5_300_003, dtype=ctensor.float64)[1:]
    assert ctensor.equal(ctensor.compile(lambda x: x * 2 + 1)(x), x * 2 + 1)


@pytest.mark.parametrize("memory_format", [ctensor.contiguous_format, ctensor.channels_last])
@pytest.mark.parametrize("channel_count, size", [(3, 5), (40, 7), (72, 20)])
def test_convolution_epilogue_matches_eager(without_generated_code, memory_format, channel_count, size):
    def compute_result(x, weight, scale, residual):
        return (ctensor.nn.functional.conv2d(x, weight, padding=1) * scale + residual).relu()

    x = ctensor.randn(2, channel_count, size, size).contiguous(memory_format=memory_format)
    args = x, ctensor.randn(channel_count, channel_count, 3, 3), ctensor.randn(channel_count, 1, 1), x.flip(0)
    assert_same_bits(ctensor.compile(compute_result)(*args), compute_result(*args))


def apply_each_operator(specs, selector, *operands):
    """Return the result of operator k where `selector` is k, so that one kernel holds many operators."""
    result = operands[0]
    for index, spec in enumerate(specs):
        names = spec.operands.split()
        first, *others = [x > 0 if name == "condition" else x for name, x in zip(names, operands, strict=False)]
        result = getattr(first, spec.name)(*others).to(result.dtype).where(selector == index, result)
    return result


def test_equal_calls_run_equal_kernels():
    specs = [spec for spec in POINTWISE if spec.get_expression(BY_NAME["float64"]) and spec.cost == 1][:25]
    args = specs, ctensor.zeros(100003, dtype=ctensor.int32), *(wrap_array(np.ones(100003)) for _ in range(4))
    assert len({tuple(list_kernels(ctensor.compile(apply_each_operator), *args)) for _ in range(20)}) == 1


@needs_compiler
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_generated_code_matches_eager_for_every_cheap_operator(dtype):
    specs = [
        spec
        for spec in POINTWISE
        if spec.get_expression(BY_NAME[dtype])
        and spec.cost <= (7 if dtype == "float32" else 1)
        and not (dtype == "int32" and spec.promotion == "float")
    ]
    rng = np.random.default_rng(4)
    values = np.concatenate([get_edge_values(dtype), make_random_array(rng, 30, dtype)])
    operands = [wrap_array(rng.choice(values, 100003)) for _ in range(4)]
    for group in (specs[start : start + 25] for start in range(0, len(specs), 25)):
        selector = ctensor.randint(len(group), (100003,), dtype=ctensor.int32)
        expected = apply_each_operator(group, selector, *operands)
        assert_same_bits(run_generated(apply_each_operator, group, selector, *operands), expected)


@needs_compiler
@pytest.mark.each_instruction_set
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_generated_code_gives_the_bits_of_the_loops(monkeypatch, dtype):
    def compute_result(x, row, column):
        return ((x * row.exp() + column).erf() * x - 0.5).sum(-1)

    rng = np.random.default_rng(5)
    for height, width in [(300, 7), (70, 49), (5, 9001)]:
        args = [wrap_array(make_random_array(rng, shape, dtype)) for shape in [(height, width), width, (height, 1)]]
        actual = run_generated(compute_result, *args)
        with monkeypatch.context() as patch:
            patch.setattr(host_compiler, "get_library", lambda source, instruction_set: None)
            fused.clear_plans()
            assert_same_bits(actual, ctensor.compile(compute_result)(*args))
            assert not fused.get_last_launch()[1]


@needs_compiler
@pytest.mark.each_instruction_set
def test_generated_column_sum_gives_the_bits_of_the_loops(monkeypatch):
    def compute_distances(a, b):
        return (a[:, None] - b[None]).square().sum(-1)

    run_generated(compute_distances, ctensor.randn(40, 9), ctensor.randn(300, 9))
    assert "column_sum" in fused.get_last_launch()[0].source
    cases = [(ctensor.randn(20, length), ctensor.randn(count, length)) for count, length in [(300, 3), (1100, 39)]]
    results = [run_generated(compute_distances, *args) for args in cases]
    monkeypatch.setattr(host_compiler, "get_library", lambda source, instruction_set: None)
    fused.clear_plans()
    for args, actual in zip(cases, results, strict=True):
        assert_same_bits(actual, ctensor.compile(compute_distances)(*args))


@needs_compiler
def test_generated_code_serves_new_sizes_and_scalars():
    def compute_result(x, scale):
        return (x * scale + 1).relu() - x

    run_generated(compute_result, ctensor.randn(5000), 2.0)
    x = ctensor.randn(33, 777)
    assert_same_bits(ctensor.compile(compute_result)(x, -0.3), compute_result(x, -0.3))
    plan, was_compiled = fused.get_last_launch()
    assert was_compiled
    assert get_program_name(plan.program_bytes) == "fused_mul_add_relu_sub"
    assert "relu_float32(" in plan.source


@needs_compiler
@pytest.mark.skipif("avx512" not in host_compiler.INSTRUCTION_SETS, reason="needs x86-64")
def test_generated_code_uses_full_avx512_vectors_without_contraction():
    ctensor.compile(lambda x: (x * x + x).where(x > 0, x))(ctensor.randn(5000))
    command = [*host_compiler.find_compiler(), *host_compiler.get_flags("avx512"), "-S", "-xc++", "-", "-o", "-"]
    source = get_prelude() + fused.get_last_launch()[0].source
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert re.search(r"vmulps.*zmm", assembly)
    assert not re.search(r"vfmadd|\bcall", assembly)


def test_host_compiler_skips_programs_below_threshold_or_of_library_calls(monkeypatch, tmp_path):
    monkeypatch.setenv("CTENSOR_CACHE_DIR", str(tmp_path))
    fused.set_compile_threshold(1e7)
    ctensor.compile(lambda x: (x * 3 - x).abs().sqrt() / 7)(ctensor.randn(20000))
    fused.set_compile_threshold(0)
    ctensor.compile(lambda x: x.sin().lgamma().erf())(ctensor.randn(20000))
    fused.wait_for_compiles()
    fused.set_compile_threshold(math.inf)
    assert list(cache.get_cache_directory().iterdir()) == []
