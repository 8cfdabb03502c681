"""Code that is compiled against an old glibc finds the vector math functions of the running one."""

import ctypes
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import ctensor
from ctensor._spec.compiler_flags import FLAGS, INSTRUCTION_SETS

pytestmark = [
    pytest.mark.uninstrumented,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="libmvec is used only on x86-64"),
]

FUNCTION_NAMES = ["erf", "erfc", "log1p", "asinh", "atan2"]
CPP_TYPES = {"float32": "float", "float64": "double"}
ELEMENT_COUNT = 4096
OLD_GLIBC_PRELUDE = """
#include <cmath>
#include <complex>
#include <dlfcn.h>
#undef __GLIBC_MINOR__
#define __GLIBC_MINOR__ 28
#define EXPORT extern "C" __attribute__((visibility("default")))
EXPORT int lookup_count;
int lookup_count;
#define dlsym(...) (lookup_count++, HAS_VECTOR_FUNCTIONS ? dlsym(__VA_ARGS__) : nullptr)
#include "scalar_math.h"
"""


def compile_loops(directory, has_vector_functions):
    source = OLD_GLIBC_PRELUDE
    for name in FUNCTION_NAMES:
        call = f"ct::{name}(a[i], b[i])" if name == "atan2" else f"ct::{name}(a[i])"
        for dtype_name, T in CPP_TYPES.items():
            source += f"""EXPORT void {name}_{dtype_name}({T}* __restrict out, {T}* a, {T}* b) {{
                for (int i = 0; i < {ELEMENT_COUNT}; i++) out[i] = {call};
            }}\n"""
    command = [
        *["g++", "-x", "c++", "-", "-o", directory / "loops.so", "-O3", "-fPIC", "-shared", "-Wl,--gc-sections"],
        *FLAGS,
        *INSTRUCTION_SETS[ctensor.cpu.instruction_set()][1],
        f"-I{Path(ctensor.__file__).with_name('_spec')}",
        f"-DHAS_VECTOR_FUNCTIONS={int(has_vector_functions)}",
    ]
    subprocess.run(command, input=source, text=True, check=True)
    assert "_ZGV" not in subprocess.check_output(["nm", "--dynamic", directory / "loops.so"], text=True)
    return ctypes.CDLL(str(directory / "loops.so"))


@pytest.mark.parametrize("has_vector_functions", [True, False])
def test_old_glibc_build_selects_vector_functions_at_run_time(tmp_path, has_vector_functions):
    library = compile_loops(tmp_path, has_vector_functions)
    for name in FUNCTION_NAMES:
        for dtype_name in CPP_TYPES:
            actual, *operands = np.random.default_rng(0).uniform(-0.9, 3, (3, ELEMENT_COUNT)).astype(dtype_name)
            getattr(library, f"{name}_{dtype_name}")(*(array.ctypes for array in (actual, *operands)))
            operands = operands[: 2 if name == "atan2" else 1]
            expected = getattr(torch, name)(*map(torch.from_numpy, operands))
            np.testing.assert_allclose(actual, expected.numpy(), rtol=8 * np.finfo(dtype_name).eps)
            if has_vector_functions:
                eager_result = getattr(ctensor, name)(*map(ctensor.from_numpy, operands))
                np.testing.assert_array_equal(actual, eager_result.numpy())
    expected_count = len(FUNCTION_NAMES) * len(CPP_TYPES) - 1  # float32 erf is inline
    assert ctypes.c_int.in_dll(library, "lookup_count").value == expected_count
