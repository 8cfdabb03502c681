"""Generate a shared object that exports a library's whole C API, and forwards each call to a Python function.

The signatures come from the declarations that nvmath ships, which NVIDIA generates from the library's headers.
"""

import ctypes
import functools
import importlib.util
import inspect
import os
import re
import traceback
from pathlib import Path

from .. import build

DECLARATION_PATTERN = re.compile(r"^cdef ([\w* ]+) _(\w+)\((.*)\) (?:except|noexcept)", re.MULTILINE)
POINTER_TYPEDEF_PATTERN = re.compile(r"ctypedef [\w ]+(?:\* *|\(\*)(\w+)")
SCALAR_TYPES = {
    **dict.fromkeys(["int64_t", "long long", "long long int"], "long"),
    **dict.fromkeys(["size_t", "uint64_t", "cudaStream_t"], "size_t"),
    **{name: name for name in ("float", "double")},
}
CTYPES = {
    **{"int": ctypes.c_int, "long": ctypes.c_long, "size_t": ctypes.c_size_t},
    **{"float": ctypes.c_float, "double": ctypes.c_double},
}
PRELUDE = """
typedef unsigned long size_t;
struct Entry { void *function; size_t is_skipped_when_idle; };
extern "C" bool mock_is_idle(bool is_counted);
extern "C" int dprintf(int, const char *, ...);
extern "C" void abort();
static void *get_function(Entry &entry, const char *name) {
    if (!entry.function) dprintf(2, "mock driver: %s has no mock\\n", name), abort();
    return entry.function;
}
"""

_declarations = {}  # by function name: its shared object, its result type, and the type of each named parameter
_callbacks = []


class LibraryError(Exception):
    """Makes an exported function return a status."""

    def __init__(self, status):
        self.status = int(status)


def require(condition, status):
    """Make the exported function return `status` unless `condition` holds."""
    if not condition:
        raise LibraryError(status)


def _parse_declarations(directory, binding_name):
    """Yield the name, the result type and the parameter types of each function. Pointers have the type size_t."""
    pointer_types = {
        name for path in directory.glob("cycu*.pxd") for name in POINTER_TYPEDEF_PATTERN.findall(path.read_text())
    }

    def convert_type(name):
        name = name.removeprefix("const ").strip()
        return "size_t" if "*" in name or name in pointer_types else SCALAR_TYPES.get(name, "int")

    text = (directory / "_internal" / f"{binding_name}.pxd").read_text()
    for result_type, name, parameter_list in DECLARATION_PATTERN.findall(text):
        parameters = [parameter.rpartition(" ") for parameter in parameter_list.split(", ") if parameter]
        types = {name.split("[")[0]: "size_t" if "[" in name else convert_type(type) for type, _, name in parameters}
        yield name, convert_type(result_type), types


def _generate_function(name, result_type, parameter_types):
    types = list(parameter_types.values())
    parameters = ", ".join(f"{type} a{index}" for index, type in enumerate(types))
    arguments = ", ".join(f"a{index}" for index in range(len(types)))
    versioned_name = re.sub(r"(_64)?$", r"_v2\1", name, count=1)  # cublas_v2.h renames many functions in this way
    return f"""
Entry mock_{name};
extern "C" {result_type} {name}({parameters}) {{
    if (mock_{name}.is_skipped_when_idle && mock_is_idle({int("Set" not in name)})) return 0;
    return (({result_type} (*)({parameters}))get_function(mock_{name}, "{name}"))({arguments});
}}
extern "C" void {versioned_name}() __attribute__((weak, alias("{name}")));"""


@functools.cache
def load_shared_object(library_name, binding_names):
    directory = Path(importlib.util.find_spec("nvmath").origin).parent / "bindings"
    declarations = [entry for name in binding_names for entry in _parse_declarations(directory, name)]
    text = PRELUDE + "".join(_generate_function(*declaration) for declaration in declarations)
    # The bindings look a symbol up globally first, where a CUDA build of PyTorch has put the real library. As
    # dependencies of a deeply bound object, they search that object before the global scope.
    dependencies = [str(path) for name in binding_names for path in directory.glob(f"_internal/{name}.*.so")]
    target = build.BUILD_DIRECTORY / "libraries" / build.compute_digest(text, dependencies) / f"lib{library_name}.so"
    path = build.compile_once(target, text, ["-O0", "-w", "-Wl,--no-as-needed", *dependencies])
    shared_object = ctypes.CDLL(str(path), os.RTLD_DEEPBIND)
    _declarations.update({name: (shared_object, *types) for name, *types in declarations})
    return shared_object


def export(name, *, is_launch=False):
    """Return a decorator that implements the C function `name`, such as "cublasCreate", without a `_v2`.

    The function takes the C parameters in order, with pointers as integers. It returns None for success, or raises
    LibraryError. Any other exception terminates the process. With `is_launch`, the driver's idle mode skips it, and
    counts it as an operation unless it is a setter.
    """
    shared_object, result_type, parameter_types = _declarations[name]

    def decorate(function):
        inspect.signature(function).bind(*parameter_types)

        def call(*args):
            try:
                return function(*args) or 0
            except LibraryError as error:
                return error.status
            except BaseException:
                os.write(2, f"mock driver: {name}: {traceback.format_exc()}".encode())
                os.abort()

        prototype = ctypes.CFUNCTYPE(CTYPES[result_type], *(CTYPES[type] for type in parameter_types.values()))
        _callbacks.append(prototype(call))
        entry = (ctypes.c_size_t * 2).in_dll(shared_object, f"mock_{name}")
        entry[:] = ctypes.cast(_callbacks[-1], ctypes.c_void_p).value, is_launch
        return function

    return decorate
