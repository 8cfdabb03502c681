"""Run the tests under AddressSanitizer with UBSan, and those of the parallel kernels under ThreadSanitizer.

Each run has a copy of the project in build/sanitize, where instrumented modules replace the ordinary ones. Only the
kernels in use are instrumented; CTENSOR_ISA selects others. Unrecognized arguments are passed to pytest.
"""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import ctensor

ROOT = Path(__file__).resolve().parent.parent
COPIED_DIRECTORIES = ["ctensor", "tests", "tools", "docs", "examples", "benchmarks"]
KERNEL_MODULE_PATTERN = rf"cpu\.kernels\.\w+_{ctensor.cpu.instruction_set()}"


@dataclass
class Sanitizer:
    name: str
    flags: str
    runtime: str
    module_pattern: str  # a regular expression for the names of the modules to instrument
    environment: dict[str, str]
    tests: list[str]
    quick_tests: list[str]
    skip_marker: str


def get_test_paths(*names: str) -> list[str]:
    return [f"tests/{name.replace('/', '/test_')}.py" for name in names]


ADDRESS = Sanitizer(
    "address",
    "-fsanitize=address,undefined,float-cast-overflow -fsanitize-recover=address -DCYTHON_USE_FREELISTS=0",
    "libasan.so",
    rf"{KERNEL_MODULE_PATTERN}|(?!cpu\.kernels|cuda)",
    {"PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0:halt_on_error=0:malloc_context_size=8"},
    ["tests"],
    get_test_paths(
        "cpu/allocator", "core/bad_input", "core/tensor", "interop/dlpack", "ops/copying", "ops/indexing", "ops/views"
    ),
    "skip_asan",
)
THREAD = Sanitizer(
    "thread",
    "-fsanitize=thread",
    "libtsan.so",
    # The other modules run only under the GIL.
    rf"{KERNEL_MODULE_PATTERN}|cpu\.(?!kernels)|_backend|_memory_guard|_io\.parallel_read|utils\.data\.columns",
    {
        # ThreadSanitizer cannot observe how the threads of OpenBLAS and of PyTorch synchronize.
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "TSAN_OPTIONS": f"suppressions='{ROOT}/tools/tsan_suppressions.txt'",
    },
    get_test_paths("cpu/threads", "cpu/parallel_kernels", "cpu/allocator", "io/large_record_checksum"),
    [],
    "skip_tsan",
)


def build_instrumented_project(sanitizer: Sanitizer, build_directory: Path) -> Path:
    """Return a fresh copy of the project, with the instrumented modules in it."""
    build_variables = {
        "CTENSOR_BUILD_ONLY": rf"ctensor\.({sanitizer.module_pattern})",
        "CTENSOR_BUILD_FLAGS": f"-Og -g1 -fno-omit-frame-pointer {sanitizer.flags}",
    }
    command = [
        "setup.py",
        "--quiet",
        "build_ext",
        "--build-lib",
        build_directory / "modules",
        "--build-temp",
        build_directory / "objects",
    ]
    subprocess.run([sys.executable, *command], cwd=ROOT, env=os.environ | build_variables, check=True)
    project = create_empty_directory(build_directory / "project")
    for directory in COPIED_DIRECTORIES:
        shutil.copytree(ROOT / directory, project / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for path in [ROOT / "pyproject.toml", *ROOT.glob("*.md")]:
        shutil.copy(path, project)
    shutil.copytree(build_directory / "modules", project, dirs_exist_ok=True)
    return project


def create_empty_directory(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    return directory


def find_library(name: str) -> str:
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


def run_sanitizer(sanitizer: Sanitizer, arguments: list[str]) -> bool:
    build_directory = ROOT / "build" / "sanitize" / sanitizer.name
    project = build_instrumented_project(sanitizer, build_directory)
    report_directory = create_empty_directory(build_directory / "reports")
    environment = os.environ | sanitizer.environment | {"PYTHONPATH": str(project)}
    # A runtime looks for the C++ library's functions as it starts, and Python does not link them.
    environment["LD_PRELOAD"] = f"{find_library(sanitizer.runtime)} {find_library('libstdc++.so')}"
    # Reports go to files, so that one from a child process counts even where its test passes.
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        common_options = f"log_path='{report_directory}/report':allocator_may_return_null=1:print_stacktrace=1"
        environment[name] = f"{common_options}:{sanitizer.environment.get(name, '')}"
    if sanitizer is ADDRESS:
        subprocess.run(
            ["g++", "-shared", "-fPIC", ROOT / "tools/ubsan_log.cpp", "-o", build_directory / "log.so"], check=True
        )
        environment["LD_PRELOAD"] += f" {build_directory / 'log.so'}"
        environment["CTENSOR_UBSAN_LOG"] = str(report_directory / "undefined")
    process = subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=project, env=environment)
    report_texts = [path.read_text(errors="replace") for path in sorted(report_directory.iterdir())]
    print(
        *report_texts,
        f"{sanitizer.name} sanitizer: {len(report_texts)} processes reported errors",
        sep="\n",
        flush=True,
    )
    return process.returncode == 0 and not report_texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--quick", action="store_true", help="run a subset of the tests")
    parser.add_argument("--only", choices=[ADDRESS.name, THREAD.name])
    options, pytest_arguments = parser.parse_known_args()
    results = []
    for sanitizer in (ADDRESS, THREAD):
        tests = sanitizer.quick_tests if options.quick else sanitizer.tests
        if tests and options.only in (None, sanitizer.name):
            selection_arguments = [
                "-o",
                f"testpaths={' '.join(tests)}",
                "-m",
                f"not (uninstrumented or {sanitizer.skip_marker})",
            ]
            results.append(run_sanitizer(sanitizer, [*selection_arguments, *pytest_arguments]))
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
