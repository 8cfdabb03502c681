"""Compile CUDA source with NVRTC."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctensor._codegen import cache
from ctensor.cuda._driver.bindings import INSTALL_HINT, AcceleratorError

# Diagnostic 177 reports unused definitions, which would bury an error in the log.
NVRTC_OPTIONS = (
    "--std=c++17", "--device-as-default-execution-space", "--minimal", "--diag-suppress=177",
    "--ptxas-options=--warn-on-spills",
)  # fmt: skip
ALL_REGISTERS_OPTION = "--define-macro=CT_ALL_REGISTERS=1"


def _call_nvrtc(name: str, *args: Any) -> Any:
    from cuda.bindings import nvrtc

    try:
        status, *results = getattr(nvrtc, name)(*args)
    except RuntimeError as error:
        raise AcceleratorError(f"cannot load NVRTC, the CUDA kernel compiler ({error}); {INSTALL_HINT}") from None
    if status and name != "nvrtcCompileProgram":
        raise AcceleratorError(f"{name} failed with {status.name}")
    return results or status


@functools.cache
def find_headers() -> tuple[str, int]:
    """Return the directory of the CUDA runtime's headers, such as cuda_fp16.h, and their version."""
    from cuda import pathfinder

    if (directory := pathfinder.find_nvidia_header_directory("cudart")) is None:
        raise AcceleratorError(
            f"this kernel needs the headers of nvidia-cuda-runtime, which were not found; {INSTALL_HINT}, "
            "or set CUDA_HOME to a CUDA 13 toolkit"
        )
    text = Path(directory, "cuda_runtime_api.h").read_bytes()
    return directory, int(re.findall(rb"#define\s+CUDART_VERSION\s+(\d+)", text)[0])


@functools.cache
def get_supported_capabilities() -> list[int]:
    """Return the compute capabilities that NVRTC generates code for, in ascending order: 90 stands for 9.0."""
    return sorted(*_call_nvrtc("nvrtcGetSupportedArchs"))


def get_unsupported_reason(capability: int) -> str | None:
    """Return why no kernel can be compiled for a GPU of compute capability `capability`, or None if one can."""
    try:
        oldest_capability = get_supported_capabilities()[0]
    except AcceleratorError as error:
        return str(error)
    if capability >= oldest_capability:
        return None
    return (
        f"the GPU's compute capability must be {oldest_capability / 10} or later for the installed NVRTC, "
        f"but got {capability / 10}"
    )


def _includes_nvidia_headers(source: str) -> bool:
    return "#include <cuda" in source


def compile_source(source: str, capability: int, options: Sequence[str] = (), name: str = "kernel.cu") -> bytes:
    """Compile `source` to a cubin or, for a GPU that NVRTC does not know, to null-terminated PTX.

    A driver that is older than NVRTC rejects its PTX, but the driver of such a GPU is newer.
    """
    if reason := get_unsupported_reason(capability):
        raise AcceleratorError(reason)
    target = max(supported for supported in get_supported_capabilities() if supported <= capability)
    output_kind, architecture = ("CUBIN", f"sm_{target}") if target == capability else ("PTX", f"compute_{target}")
    include_options = [f"--include-path={find_headers()[0]}"] if _includes_nvidia_headers(source) else []
    all_options = [*NVRTC_OPTIONS, f"--gpu-architecture={architecture}", *include_options, *options]
    (program,) = _call_nvrtc("nvrtcCreateProgram", source.encode(), name.encode(), 0, [], [])

    def read_output(kind: str) -> bytes:
        data = bytearray(*_call_nvrtc(f"nvrtcGet{kind}Size", program))
        _call_nvrtc(f"nvrtcGet{kind}", program, data)
        return bytes(data)

    try:
        status = _call_nvrtc("nvrtcCompileProgram", program, len(all_options), [*map(os.fsencode, all_options)])
        log = read_output("ProgramLog").rstrip(b"\0").decode()
        # To fit one more block on a multiprocessor, ptxas spills in a few kernels, which depend on the architecture.
        if "Registers are spilled" in log and ALL_REGISTERS_OPTION not in options:
            return compile_source(source, capability, [*options, ALL_REGISTERS_OPTION], name)
        if status:
            raise AcceleratorError(f"NVRTC cannot compile a kernel for compute capability {capability / 10}:\n{log}")
        return read_output(output_kind)
    finally:
        _call_nvrtc("nvrtcDestroyProgram", program)


def load_or_compile_cubin(source: str, capability: int, options: Sequence[str] = ()) -> bytes:
    """Return the cubin or PTX for `source`, from the disk cache if it is there."""
    versions = _call_nvrtc("nvrtcVersion"), find_headers()[1] if _includes_nvidia_headers(source) else None
    key = cache.compute_key(source, capability, [*NVRTC_OPTIONS, *options], versions)
    cubin = cache.read_entry(key, ".cubin")
    return cubin or cache.write_entry(key, ".cubin", source, compile_source(source, capability, options, f"{key}.cu"))
