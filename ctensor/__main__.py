"""The command line: `python -m ctensor` with `info`, `inspect FILE` or `run SCRIPT`."""

import argparse
import os
import pickle
import platform
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import numpy as np

import ctensor
from ctensor._compat.launcher import run_program
from ctensor._io.placeholders import TensorPlaceholder
from ctensor._io.serialization import read_file
from ctensor._io.unpickling import InertObject, LoadOptions
from ctensor.cuda._driver import bindings

PACKAGES = ("numpy", "isal", "cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-cublas", "nvmath-python", "mpi4py", "torch")
PROCESS_COUNT_OPTIONS = ("--nproc-per-node", "--nproc_per_node")
ENVIRONMENT_VARIABLES = (
    "CTENSOR_ISA",
    "CTENSOR_CACHE_DIR",
    "CUDA_VISIBLE_DEVICES",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
)


def get_package_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def collect_gpu_info() -> Iterator[tuple[str, str]]:
    device_count, unavailable_reason = bindings.initialize_driver()
    if device_count == 0:
        yield "CUDA", f"not available: {unavailable_reason}"
        return
    driver_version = bindings.call_driver("cuDriverGetVersion")
    yield "CUDA", f"driver for {driver_version // 1000}.{driver_version % 1000 // 10}"
    for device_index in range(device_count):
        properties = ctensor.cuda.get_device_properties(device_index)
        capability = f"{properties.major}.{properties.minor}"
        yield (
            f"cuda:{device_index}",
            f"{properties.name}, capability {capability}, {properties.total_memory >> 20:,} MiB",
        )


def collect_system_info() -> Iterator[tuple[str, str]]:
    yield "ctensor", f"{ctensor.__version__} in {ctensor.__path__[0]}"
    yield "Python", f"{platform.python_implementation()} {platform.python_version()}"
    yield "platform", platform.platform()
    yield "instruction set", ctensor.cpu.instruction_set()
    yield "threads", f"{ctensor.get_num_threads()}, with {len(os.sched_getaffinity(0))} cores available"
    blas_config = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    yield "BLAS", f"{blas_config['name']} {blas_config.get('version', '')} (NumPy's)"
    yield from ((package, get_package_version(package)) for package in PACKAGES)
    yield from ((name, repr(os.environ[name])) for name in ENVIRONMENT_VARIABLES if name in os.environ)
    yield from collect_gpu_info()


def print_info() -> None:
    for name, value in collect_system_info():  # flush each line, since a broken driver may terminate the process
        print(f"{name}: {value}", flush=True)


def iterate_named_tensors(root: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of every tensor or array in the nested containers."""
    visited_ids = set()
    stack = [("", root)]
    while stack:
        path, value = stack.pop()
        value = value.contents if isinstance(value, InertObject) else value
        if not isinstance(value, dict | list | tuple):
            if isinstance(value, ctensor.Tensor | np.ndarray | TensorPlaceholder):
                yield path or "(tensor)", value
        elif id(value) not in visited_ids:
            visited_ids.add(id(value))
            items = value.items() if isinstance(value, dict) else enumerate(value)
            stack += reversed([(f"{path}.{key}" if path else str(key), item) for key, item in items])


def print_tensor_table(path: str) -> None:
    tensors = list(iterate_named_tensors(read_file(path, "metadata", LoadOptions("inspect", "cpu"))))
    rows = [("name", "dtype", "shape", "bytes")]
    for name, tensor in tensors:
        # A name comes from the file, so it must not contain terminal control sequences.
        printable_name = name if name.isprintable() else ascii(name)
        if isinstance(tensor, TensorPlaceholder):
            rows.append((printable_name, ascii(type(tensor).torch_name)[1:-1], "?", "?"))
        else:
            rows.append((printable_name, tensor.dtype.name, str(list(tensor.shape)), f"{tensor.nbytes:,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, dtype, shape, nbytes in rows:
        print(f"{name:{widths[0]}}  {dtype:{widths[1]}}  {shape:{widths[2]}}  {nbytes:>{widths[3]}}")
    total_bytes = sum(getattr(tensor, "nbytes", 0) for _, tensor in tensors)
    print(f"{len(tensors)} tensor{'s' * (len(tensors) != 1)}, {total_bytes:,} bytes")


def count_own_arguments() -> int:
    """Return the index in `sys.argv` of the program's first argument. argparse would remove a "--" among those."""
    if sys.argv[1:2] != ["run"]:
        return len(sys.argv)
    index = 2
    while index < len(sys.argv) and sys.argv[index].partition("=")[0] in PROCESS_COUNT_OPTIONS:
        index += 1 if "=" in sys.argv[index] else 2
    return index + 1 + (sys.argv[index : index + 1] in (["-m"], ["-c"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ctensor")
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help="print what a bug report needs").set_defaults(run=lambda arguments: print_info())
    inspect_parser = commands.add_parser("inspect", help="list a file's tensors without reading their data")
    inspect_parser.add_argument("file", help="a .pt, safetensors, .npy or .npz file")
    inspect_parser.set_defaults(run=lambda arguments: print_tensor_table(arguments.file))
    run_parser = commands.add_parser("run", help="run a PyTorch program, with ctensor as torch")
    run_parser.add_argument("-m", action="store_const", dest="kind", const="module", help="the program is a module")
    run_parser.add_argument("-c", action="store_const", dest="kind", const="code", help="the program is source code")
    run_parser.add_argument("program", help="a script, or - for the standard input, followed by its arguments")
    run_parser.set_defaults(kind="script")
    run_parser.add_argument(*PROCESS_COUNT_OPTIONS, type=int, metavar="N", help="start N ranks through mpiexec")
    argument_count = count_own_arguments()
    arguments = parser.parse_args(sys.argv[1:argument_count])
    if "program" in arguments:
        if arguments.kind == "script" and arguments.program != "-" and not os.path.exists(arguments.program):
            parser.exit(2, f"cannot run {arguments.program!r}: no such file\n")
        if arguments.nproc_per_node is not None:
            from ctensor.distributed._launch import execute_ranks

            kind_options = {"script": [], "module": ["-m"], "code": ["-c"]}[arguments.kind]
            try:
                execute_ranks(arguments.nproc_per_node, [*kind_options, *sys.argv[argument_count - 1 :]])
            except (ImportError, OSError, ValueError) as error:
                parser.exit(2, f"{error}\n")
        run_program(arguments.program, sys.argv[argument_count:], arguments.kind)
        return
    try:
        arguments.run(arguments)
    except (OSError, RuntimeError, pickle.UnpicklingError) as error:
        parser.exit(1, f"{str(error).removeprefix('load(): ')}\n")


if __name__ == "__main__":
    main()
