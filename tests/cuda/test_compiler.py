"""Compilation with the real NVRTC, which needs no GPU, and the cubin cache."""

import gc
import importlib
import itertools
import os
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import ctensor
from ctensor._codegen import cache
from ctensor._codegen.program import HEADER_FORMAT, INSTRUCTION_FORMAT, OPCODE_CAST, OPCODE_LOAD
from ctensor._spec.dtypes import BY_NAME, COMPUTE_DTYPES, DTYPES
from ctensor._spec.pointwise import POINTWISE
from ctensor.cuda import _backend
from ctensor.cuda._backend import pointwise
from ctensor.cuda._jit import codegen, compiler, fused_definitions
from ctensor.cuda._jit.launcher import DeviceKernel
from ctensor.cuda._jit.spec_definitions import generate_pointwise_definitions
from tests.cuda.kernel_variants import DTYPE_IDS, POINTWISE_IDS, SMALL_RANK, get_variants_by_kernel
from tests.cuda.mock_driver.cubins import describe_entry_points, get_frame_sizes, list_entry_points
from tests.cuda.support import IS_EXHAUSTIVE, get_script_output

VARIANTS_BY_KERNEL = get_variants_by_kernel()
KERNELS_PER_BATCH = 60
BATCH_OPTIONS = () if IS_EXHAUSTIVE else ("--Ofast-compile=mid",)  # fewer optimization passes halve the compile time
SPILL_OPTIONS = ("--ptxas-options=--warning-as-error",)
# NVIDIA's sine and cosine keep an array on the stack, which only very large arguments use.
TRIGONOMETRIC_PATTERN = re.compile(r"\b(?:sin|cos|tan)\(|samplers::")
MAX_TRIGONOMETRIC_FRAME_BYTES = 64
parametrize_files = pytest.mark.parametrize(
    "file_name", sorted({template.file_name for template, _ in VARIANTS_BY_KERNEL})
)


def generate_expression_body(namespace, spec_id, dtype):
    """Return a kernel that evaluates the expression once, which compiles much faster than the full pointwise loop."""
    values = {"SPEC_ID": spec_id, "COMPUTE_DTYPE_ID": DTYPE_IDS[dtype.name]}
    definitions = "\n".join(generate_pointwise_definitions(values))
    return f"""namespace ct::{namespace} {{
        {definitions}
        #define LOAD(k) , static_cast<const Operand##k*>(input)[k]
        __global__ void evaluate_once(Result0* out, const void* input) {{ evaluate(0, *out CT_INPUTS(LOAD)); }}
    }}"""


def compile_in_batches(bodies, capability, options):
    """Return the stack frame size in bytes of each kernel of `bodies`, by the name of its entry point."""

    def compile_batch(start):
        source = codegen.prepend_headers("\n".join(bodies[start : start + KERNELS_PER_BATCH]))
        return get_frame_sizes(compiler.load_or_compile_cubin(source, capability, options)).items()

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(itertools.chain(*pool.map(compile_batch, range(0, len(bodies), KERNELS_PER_BATCH))))


def generate_bodies(file_name, get_selection):
    """Return, by template, the text of the variants that `get_selection` takes from each kernel's list."""
    bodies = {}
    for (template, name), variants in VARIANTS_BY_KERNEL.items():
        for values in get_selection(variants) if template.file_name == file_name else ():
            namespace = "_".join([f"{name}_variant", *(str(value).replace("-", "minus") for value in values)])
            bodies.setdefault(template, {})[f"{name}_{namespace}"] = template.generate_body(name, values, namespace)
    return bodies


def test_every_expression_compiles():
    pairs = itertools.product(range(len(POINTWISE)), COMPUTE_DTYPES)
    pairs = [(spec_id, dtype) for spec_id, dtype in pairs if POINTWISE[spec_id].get_expression(dtype)]
    assert {spec_id for spec_id, _ in pairs} == set(range(len(POINTWISE)))
    bodies = [generate_expression_body(f"variant{index}", *pair) for index, pair in enumerate(pairs)]
    assert len(compile_in_batches(bodies, 90, [*BATCH_OPTIONS, compiler.ALL_REGISTERS_OPTION])) == len(bodies)


def generate_fused_body(dtype, instructions):
    """Return a kernel for `instructions`: (opcode, result dtype, arguments). Value 0 has `dtype`, and 1 is bool."""
    instructions = [(OPCODE_LOAD, dtype, [1]), (OPCODE_LOAD, BY_NAME["bool"], [2]), *instructions]
    program_bytes = HEADER_FORMAT.pack(-1, 1, 2, len(instructions), b"") + b"".join(
        INSTRUCTION_FORMAT.pack(opcode, DTYPE_IDS[result_dtype.name], len(arguments), bytes(arguments))
        for opcode, result_dtype, arguments in instructions
    )
    template = fused_definitions.POINTWISE_TEMPLATE
    values = dict.fromkeys(template.value_names, 0) | {"OPERAND_COUNT": 3, "STATIC_NDIM": 1, "RANK": 1, "ITEMS": 1}
    values["PROGRAM_ID"] = fused_definitions.register_program(program_bytes)
    return template.generate_body("pointwise_vectors", list(values.values()), f"fused_{dtype.name}")


def test_every_expression_and_cast_parses_in_a_fused_program():
    dtypes, bodies = [dtype for dtype in DTYPES if not dtype.is_float8], []
    for dtype in dtypes:
        instructions = [(OPCODE_CAST, target, [0]) for target in dtypes]
        for spec_id, spec in enumerate(POINTWISE):
            if dtype in COMPUTE_DTYPES and spec.get_expression(dtype):
                result_dtype = {"same": dtype, "bool": BY_NAME["bool"], "real": dtype.real}[spec.result]
                instructions.append((spec_id, result_dtype, [name == "condition" for name in spec.operands.split()]))
        bodies.append(generate_fused_body(dtype, instructions))
    assert compiler.compile_source(codegen.prepend_headers("\n".join(bodies)), 90, ["--fdevice-syntax-only"])


def test_every_kernel_has_variants():
    for module in pkgutil.iter_modules(_backend.__path__):
        importlib.import_module(f"{_backend.__name__}.{module.name}")
    kernels = {(value.template, value.name) for value in gc.get_objects() if type(value) is DeviceKernel}
    assert len(kernels) > 50
    missing_names = sorted(name for _, name in kernels - VARIANTS_BY_KERNEL.keys())
    assert not missing_names, "add these kernels to tests/cuda/kernel_variants.py"


@pytest.mark.skipif(IS_EXHAUSTIVE, reason="the test of spills compiles every variant")
@parametrize_files
def test_sampled_variants_parse(file_name):
    for template, bodies in generate_bodies(file_name, lambda variants: variants[:: -len(variants) // 3]).items():
        source = codegen.prepend_headers("\n".join(bodies.values()))
        assert compiler.compile_source(source, 90, [*template.options, "--fdevice-syntax-only"])


@pytest.mark.parametrize("capability", [80, 90] if IS_EXHAUSTIVE else [90])
@parametrize_files
def test_kernels_use_no_local_memory(file_name, capability):
    """A spill fails the compilation. An array that is indexed at run time shows as a stack frame."""
    for template, bodies in generate_bodies(
        file_name, lambda variants: variants[: None if IS_EXHAUSTIVE else 1]
    ).items():
        frame_sizes = compile_in_batches(list(bodies.values()), capability, [*template.options, *SPILL_OPTIONS])
        assert frame_sizes.keys() == bodies.keys()
        assert not {
            name: size
            for name, size in frame_sizes.items()
            if size > MAX_TRIGONOMETRIC_FRAME_BYTES * bool(TRIGONOMETRIC_PATTERN.search(bodies[name]))
        }


@pytest.mark.parametrize("scalar_dtype_name", ["float64", "complex128"])
def test_tiles_reserve_no_shared_memory_for_a_wide_cpu_scalar(scalar_dtype_name):
    """With 16 items for each thread, a tile of the scalar's dtype would exceed the limit of 48 KiB."""
    dtype_ids = [DTYPE_IDS[name] for name in ("float32", "float32", scalar_dtype_name, "void", "void")]
    values = [*dtype_ids, POINTWISE_IDS["_add"], DTYPE_IDS["float32"], 0, 16, SMALL_RANK]
    cubin = compiler.compile_source(pointwise.TEMPLATE.generate_source("pointwise_tiles", values), 90, BATCH_OPTIONS)
    ((_, thread_count, shared_bytes),) = describe_entry_points(cubin)
    assert shared_bytes == thread_count * (16 + 1) * 4  # one padded tile of float32


def test_spills_and_stack_frames_are_detected():
    source = """extern "C" __global__ void __launch_bounds__(1024) reverse(volatile float* data, int index) {
        float values[100];
        for (int j = 0; j < 100; j++) values[j] = data[j];
        for (int j = 0; j < 100; j++) data[j] = values[INDEX];
    }"""
    with pytest.raises(ctensor.AcceleratorError, match="spill"):
        compiler.compile_source(source.replace("INDEX", "99 - j"), 90, SPILL_OPTIONS)
    cubin = compiler.compile_source(source.replace("INDEX", "index"), 90, SPILL_OPTIONS)
    assert get_frame_sizes(cubin) == {"reverse": 400}


def test_kernel_that_spills_is_compiled_again_with_all_registers():
    source = codegen.prepend_headers("""
    extern "C" __global__ void __launch_bounds__(256, CT_ALL_REGISTERS ? 1 : 8) reverse(volatile float* data) {
        float values[100];
        for (int j = 0; j < 100; j++) values[j] = data[j];
        for (int j = 0; j < 100; j++) data[j] = values[99 - j];
    }""")
    assert get_frame_sizes(compiler.compile_source(source, 90)) == {"reverse": 0}


def test_newer_gpu_gets_ptx(compiler_calls):
    newest_capability = compiler.get_supported_capabilities()[-1]
    for _ in range(2):
        ptx = compiler.load_or_compile_cubin(SOURCE, newest_capability + 10).partition(b"\0")[0]
        assert f".target sm_{newest_capability}\n".encode() in ptx
        assert ptx.rstrip().endswith(b"}")
    assert len(compiler_calls) == 1
    assert compiler.get_unsupported_reason(newest_capability + 10) is None


def test_older_gpu_is_unsupported_with_reason():
    assert compiler.get_unsupported_reason(75) is None
    assert re.search(r"must be 7\.5 or later.*but got 7\.0", compiler.get_unsupported_reason(70))
    with pytest.raises(ctensor.AcceleratorError, match=r"but got 6\.1"):
        compiler.compile_source(SOURCE, 61)


def test_compile_error_includes_log():
    with pytest.raises(ctensor.AcceleratorError, match=r"(?s)capability 9\.0.*invalid_source"):
        compiler.compile_source("invalid_source", 90)


SOURCE = 'extern "C" __global__ void empty_kernel() {}'


@pytest.fixture
def compiler_calls(tmp_path, monkeypatch):
    monkeypatch.setenv("CTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    calls, compile_source = [], compiler.compile_source
    monkeypatch.setattr(compiler, "compile_source", lambda *args: calls.append(args) or compile_source(*args))
    return calls


def test_cache_key_includes_options_and_header_version(compiler_calls, monkeypatch):
    source, (directory, version) = f"#include <cuda_fp16.h>\n{SOURCE}", compiler.find_headers()
    for options in [(), (), ("--fmad=false",)]:
        compiler.load_or_compile_cubin(source, 90, options)
    assert len(compiler_calls) == 2
    monkeypatch.setattr(compiler, "find_headers", lambda: (directory, version + 10))
    compiler.load_or_compile_cubin(source, 90)
    assert len(compiler_calls) == 3


def test_missing_headers_raise_with_install_hint(monkeypatch):
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_header_directory", lambda name: None)
    compiler.find_headers.cache_clear()
    with pytest.raises(ctensor.AcceleratorError, match=r"nvidia-cuda-runtime.*cuda extra"):
        compiler.compile_source("#include <cuda_fp16.h>", 90)


def test_cache_key_includes_source_and_capability(compiler_calls):
    cubin = compiler.load_or_compile_cubin(SOURCE, 90)
    assert (compiler.load_or_compile_cubin(SOURCE, 90), len(compiler_calls)) == (cubin, 1)
    assert compiler.load_or_compile_cubin(SOURCE, 80) != cubin
    assert list_entry_points(compiler.load_or_compile_cubin(SOURCE.replace("empty_kernel", "other"), 90)) == ["other"]


@pytest.mark.parametrize("corrupt_data", [lambda data: b"", lambda data: data[:-99], lambda data: b"x" + data[1:]])
def test_cache_replaces_corrupt_file(compiler_calls, corrupt_data):
    compiler.load_or_compile_cubin(SOURCE, 90)
    (path,) = cache.get_cache_directory().glob("*.cubin")
    path.write_bytes(corrupt_data(path.read_bytes()))
    assert compiler.load_or_compile_cubin(SOURCE, 90) == path.read_bytes()
    assert len(compiler_calls) == 2


def test_compile_succeeds_with_unwritable_cache_directory(compiler_calls):
    cache.get_cache_directory().write_text("a file, not a directory")
    assert list_entry_points(compiler.load_or_compile_cubin(SOURCE, 90)) == ["empty_kernel"]


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o775], ids=oct)
def test_cache_in_shared_directory_uses_private_subdirectory(compiler_calls, mode):
    compiler.load_or_compile_cubin(SOURCE, 90)
    shared_directory = cache.get_cache_directory()
    shared_directory.chmod(mode)
    for _ in range(2):
        compiler.load_or_compile_cubin(SOURCE, 90)
        assert len(compiler_calls) == 2
    private_directory = cache.get_cache_directory()
    assert (private_directory.parent, private_directory.stat().st_mode & 0o777) == (shared_directory, 0o700)

    private_directory.chmod(mode)
    assert list_entry_points(compiler.load_or_compile_cubin(SOURCE, 90)) == ["empty_kernel"]
    assert len(compiler_calls) == 3


def test_cache_replaces_file_that_other_users_can_write(compiler_calls):
    compiler.load_or_compile_cubin(SOURCE, 90)
    (path,) = cache.get_cache_directory().glob("*.cubin")
    path.chmod(0o666)
    for _ in range(2):
        compiler.load_or_compile_cubin(SOURCE, 90)
        assert len(compiler_calls) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to change a directory's owner")
def test_cache_ignores_directory_of_another_user(compiler_calls):
    compiler.load_or_compile_cubin(SOURCE, 90)
    os.chown(cache.get_cache_directory(), 65534, -1)
    compiler.load_or_compile_cubin(SOURCE, 90)
    assert len(compiler_calls) == 2


def test_cache_is_reused_by_second_process(tmp_path):
    script = "print((ctensor.tensor([1, 2], device='cuda') + 4).tolist())"
    # CTENSOR_TEST_DTYPES=all keeps the mock driver from replacing load_or_compile_cubin.
    variables = {"CTENSOR_CACHE_DIR": str(tmp_path), "CTENSOR_TEST_DTYPES": "all"}
    assert get_script_output(script, **variables) == "[5, 6]"
    script_without_compiler = f"from ctensor.cuda._jit import compiler; del compiler.compile_source; {script}"
    assert get_script_output(script_without_compiler, **variables) == "[5, 6]"
