"""The built kernels use the vector and FMA instructions of their instruction set, whichever one this machine has."""

import functools
import importlib.util
import platform
import re
import subprocess

import pytest

pytestmark = [
    pytest.mark.skip_asan,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the patterns describe x86-64 instructions"),
]

REGISTERS = {"baseline": "xmm", "avx2": "ymm", "avx512": "zmm"}


@functools.cache
def disassemble_functions(family, instruction_set):
    """Return each function's instructions by its symbol."""
    path = importlib.util.find_spec(f"ctensor.cpu.kernels.{family}_{instruction_set}").origin
    listing = subprocess.check_output(["objdump", "--disassemble", "--no-show-raw-insn", path], text=True)
    return dict(re.findall(r"^\w+ <(\S+)>:\n(.*?)\n$", listing, re.MULTILINE | re.DOTALL))


def find_instructions(family, instruction_set, function_pattern):
    functions = disassemble_functions(family, instruction_set)
    matches = [code for symbol, code in functions.items() if re.search(function_pattern, symbol)]
    assert matches, f"no function in {family}_{instruction_set} matches {function_pattern}"
    return "\n".join(matches)


@pytest.mark.parametrize("instruction_set", ["avx2", "avx512"])
@pytest.mark.parametrize(("dtype_name", "suffix"), [("float32", "ps"), ("float64", "pd")])
@pytest.mark.parametrize(
    ("family", "function"),
    [
        ("matmul", "gemm(_tile)?"),
        ("matmul", "dot(_tile)?"),
        ("sparse_matmul", "csr_matmul"),
        ("depthwise", "convolve_planar"),
        ("depthwise", "correlate_channels_last"),
        ("recurrent", "multiply_panels"),
        ("recurrent", "forward_lstm"),
        ("resample", "combine_float(32|64)"),
        ("grid_sample", "(sample_tiles|sample_plane|sample_pixels_4)"),
        ("attention", "(run_forward_tasks|attend_block|attend_strip|update_softmax)"),
        ("attention", "(run_backward_tasks|differentiate_tile|compute_strip_grads)"),
    ],
)
def test_matmul_kernel_uses_full_width_fma(family, function, dtype_name, suffix, instruction_set):
    code = find_instructions(family, instruction_set, f"_{function}_{dtype_name}")
    assert re.search(rf"vfmadd\d+{suffix} .*%{REGISTERS[instruction_set]}", code)


@pytest.mark.parametrize("instruction_set", REGISTERS)
@pytest.mark.parametrize(
    ("family", "function", "mnemonic"),
    [
        ("matmul", "_gemm(_tile)?_float32", "(mul|fmadd...)ps"),
        ("convolution", "_multiply_tiles_float32_6x2", "(mul|fmadd...)ps"),
        ("convolution", "_transform_input", "(mul|fmadd...)ps"),
        ("pointwise", r"_loop_add_\d+_float32", "addps"),
        ("pointwise", r"_loop_add_\d+_int32", "paddd"),
        ("pointwise", r"_loop_mul_\d+_float64", "mulpd"),
        ("pointwise", r"_loop_sqrt_\d+_float32", "sqrtps"),
        ("pointwise", r"_loop_lt_\d+_float32", r"cmp\w*ps"),
        ("reduce", "_reduce_inner_sum_float32", "addps"),
        ("reduce", "_reduce_outer_sum_float32", "addps"),
        ("softmax", "_(sum_exponentials|run_softmax)_rows_bfloat16", "mulps"),
        ("normalization", "_write_output_columns_float32", "mulps"),
        ("pooling", "_reduce_channels_argmax_float32", "maxps"),
        ("pooling", "_reduce_columns_sum_float32", "addps"),
        ("copy", "_cast_int32_to_float32", "cvtdq2ps"),
        ("random", "_generate_words", r"p(xor|ternlog)\w*"),
    ],
)
def test_kernel_is_vectorized(family, function, mnemonic, instruction_set):
    code = find_instructions(family, instruction_set, function)
    assert re.search(rf"\tv?{mnemonic} .*%{REGISTERS[instruction_set]}", code)


@pytest.mark.parametrize("instruction_set", ["avx2", "avx512"])
def test_pointwise_arithmetic_is_not_contracted(instruction_set):
    """A fused multiply-add would round differently from the baseline kernels."""
    assert "vfm" not in find_instructions("pointwise", instruction_set, r"_loop_+(addcmul|square)_\d+_(float|complex)")
