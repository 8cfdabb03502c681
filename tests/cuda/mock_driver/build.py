"""Run g++, and cache its outputs in build/mock_driver by the hash of their inputs."""

import fcntl
import functools
import hashlib
import importlib.util
import platform
import re
import shutil
import subprocess
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parent
BUILD_DIRECTORY = SOURCE_DIRECTORY.parents[2] / "build" / "mock_driver"

COMMON_FLAGS = [
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-pipe",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    f"-I{SOURCE_DIRECTORY}",
]
# A shadow stack cannot switch fibers. Symbolic binding keeps calls within the mock driver.
LIBRARY_FLAGS = ["-O2", "-Wall", "-fcf-protection=none", "-fno-plt", "-Wl,-Bsymbolic-functions"]
KERNEL_FLAGS = [
    *["-O0", "-w", "-nostdinc", f"-I{SOURCE_DIRECTORY / 'include'}", "-fvisibility=hidden", "-fno-stack-protector"],
    *["-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-fno-asynchronous-unwind-tables"],
    *["-fno-zero-initialized-in-bss", "-fno-math-errno"],
    *["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"],
]
KERNEL_LINK_FLAGS = [
    *["-nostdlib", "-fno-use-linker-plugin", "-lgcc"],
    *(["-fuse-ld=gold"] if shutil.which("ld.gold") else []),
]
KERNEL_NAMESPACE = "namespace ct::kernel {"  # generated sources have only shared headers before this line
DYNAMIC_SHARED_PATTERN = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];")


def compute_digest(*parts):
    return hashlib.sha256(repr((platform.machine(), COMMON_FLAGS, parts)).encode()).hexdigest()[:24]


def compile_once(target, text, options):
    """Compile `text` to `target` unless that exists. The suffix .gch selects a precompiled header."""
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{target}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            temporary_path = Path(f"{target}.partial")
            source_path = target.with_suffix("") if target.suffix == ".gch" else Path(f"{target}.cpp")
            source_path.write_text(text, encoding="utf-8")
            command = ["g++", *COMMON_FLAGS, "-o", temporary_path, source_path, *options]
            result = subprocess.run(command, capture_output=True, encoding="utf-8")
            if result.returncode:
                raise RuntimeError(f"the mock driver could not build {target.name}:\n{result.stderr}")
            temporary_path.rename(target)
    return target


def find_cuda_headers():
    nvidia = importlib.util.find_spec("nvidia")
    for directory in nvidia.submodule_search_locations if nvidia else []:
        if (include := Path(directory, "cu13", "include")).joinpath("cuda.h").exists():
            return include
    raise RuntimeError("the mock driver needs cuda.h: pip install 'nvidia-cuda-runtime==13.*'")


def build_driver():
    """Return the path of the driver library."""
    include = find_cuda_headers()
    sources = sorted([*SOURCE_DIRECTORY.glob("*.cpp"), *SOURCE_DIRECTORY.glob("*.h")])
    directory = BUILD_DIRECTORY / compute_digest(
        LIBRARY_FLAGS, (include / "cuda.h").stat().st_size, *(path.read_bytes() for path in sources)
    )
    # One translation unit, so that the standard headers are parsed once.
    text = "".join(f'#include "{path.name}"\n' for path in sources if path.suffix == ".cpp")
    return compile_once(directory / "libcuda.so.1", text, [*LIBRARY_FLAGS, f"-I{include}", "-Wl,-soname,libcuda.so.1"])


@functools.cache
def precompile_header(text):
    """Return the path by which to include a precompiled header that has prelude.h, then `text`."""
    paths = [SOURCE_DIRECTORY / "prelude.h", SOURCE_DIRECTORY / "kernel.h", *sorted(SOURCE_DIRECTORY.glob("include/*"))]
    compiler_version = subprocess.check_output(["g++", "--version"])
    key = compute_digest(compiler_version, KERNEL_FLAGS, text, *(path.read_bytes() for path in paths))
    target = BUILD_DIRECTORY / "headers" / f"{key}.h.gch"
    return compile_once(target, f'#include "prelude.h"\n{text}', ["-c", *KERNEL_FLAGS]).with_suffix("")


def build_kernel_library(path, entry_points):
    """Return the path of a host build of the CUDA source at `path`, with a `Kernel` for each of `entry_points`."""
    source = DYNAMIC_SHARED_PATTERN.sub(
        r"\1 *\2 = (\1 *)mock_coordinates.dynamic_shared;", path.read_text(encoding="utf-8")
    )
    body_offset = max(source.find(KERNEL_NAMESPACE), 0)
    header_path, body = precompile_header(source[:body_offset]), source[body_offset:]
    first_line = source.count("\n", 0, body_offset) + 1
    key = compute_digest(KERNEL_LINK_FLAGS, header_path.name, body, entry_points)
    entries = (f"MOCK_ENTRY({', '.join(map(str, entry_point))})" for entry_point in entry_points)
    text = "\n".join([f'#include "{header_path}"', f'#line {first_line} "{path}"', body, *entries])
    return compile_once(BUILD_DIRECTORY / "kernels" / f"{key}.so", text, [*KERNEL_FLAGS, *KERNEL_LINK_FLAGS])
