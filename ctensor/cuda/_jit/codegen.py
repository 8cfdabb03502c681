"""Generate a kernel's source: the shared headers, type aliases and constants, a template, then the entry point."""

import functools
import re
from collections.abc import Callable, Sequence
from importlib.resources import files

from ctensor._codegen.program import get_value_type
from ctensor._dtype import check_arithmetic_dtype
from ctensor._spec.dtypes import DTYPES, DTypeSpec

_HEADERS = (
    "cuda/kernels/library.h", "_spec/scalar_math.h", "_spec/float8.h", "cuda/kernels/arguments.h",
    "cuda/kernels/common.cuh", "cuda/kernels/integer_math.cuh",
)  # fmt: skip
# NVIDIA's headers add to the compile time, so a kernel includes one only if it may convert vectors to its type.
_DTYPE_HEADERS = {"float16_t": "cuda_fp16.h", "bfloat16_t": "cuda_bf16.h"}
# The headers that a kernel includes only if it names their namespace.
_NAMESPACE_HEADERS = {"_spec/special_math.h": ("special::", "samplers::"), "_spec/samplers.h": ("samplers::",)}
_LAUNCH_BOUNDS = "__launch_bounds__(BLOCK_THREADS, CT_ALL_REGISTERS ? 1 : MIN_BLOCKS)"
_LOCAL_INCLUDE_PATTERN = re.compile(r'^#include "(.+?)".*$', re.MULTILINE)


@functools.cache
def _read_source(path: str) -> str:
    return (files("ctensor") / path).read_text().replace("#pragma once\n", "")


def _expand_includes(source: str, included: set[str]) -> str:
    """Replace each quoted include by that file of cuda/kernels, once, so that the cache key covers all the text."""

    def read_once(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _expand_includes(_read_source(f"cuda/kernels/{match[1]}"), included)

    return _LOCAL_INCLUDE_PATTERN.sub(read_once, source)


def prepend_headers(body: str) -> str:
    """Return the complete source for `body`, the text of one or more kernels."""
    types = set(re.findall(r"^using \w+ = (\w+);$", body, re.MULTILINE))
    converts_vectors = "cast_vector" in body or "store_vector" in body
    includes = [f"#include <{header}>" for name, header in _DTYPE_HEADERS.items() if converts_vectors and name in types]
    paths = [*_HEADERS, *(path for path, names in _NAMESPACE_HEADERS.items() if any(name in body for name in names))]
    return "\n".join([*includes, *map(_read_source, paths), body, ""])


def get_storage_type(dtype: DTypeSpec) -> str:
    return "StoredBool" if dtype.kind == "b" else f"{dtype.name}_t"


class KernelTemplate:
    """A file of cuda/kernels, and the names of the compile-time values that the host chooses for it.

    Each name in `dtypes` becomes an alias of a dtype's storage type, or of `void` for the id -1. The name `T` becomes
    the dtype's compute type instead. Each name in `constants` becomes a `constexpr int`. `generate_definitions` takes
    the values by name, and returns further lines to put before the file. It alone sees those that `generator_values`
    names.

    Without `fuse_multiply_add`, only explicit calls of `multiply_add` are fused, so that results round as on the CPU.
    """

    def __init__(
        self,
        file_name: str,
        dtypes: str = "",
        constants: str = "",
        *,
        generator_values: str = "",
        generate_definitions: Callable[[dict[str, int]], list[str]] | None = None,
        fuse_multiply_add: bool = False,
        options: Sequence[str] = (),
    ) -> None:
        self.file_name, self.dtype_names, self.constant_names = file_name, dtypes.split(), constants.split()
        self.value_names = [*self.dtype_names, *self.constant_names, *generator_values.split()]
        self.generate_definitions = generate_definitions
        self.options = (f"--fmad={str(fuse_multiply_add).lower()}", *options)

    def generate_body(self, kernel_name: str, values: Sequence[int], namespace: str = "kernel") -> str:
        """Return the definitions for `values`, the file's text, and an entry point that calls `kernel_name`."""
        named_values = dict(zip(self.value_names, values, strict=True))
        lines = [f"using {name} = {_get_alias_type(name, named_values[name])};" for name in self.dtype_names]
        lines += [f"constexpr int {name} = {named_values[name]};" for name in self.constant_names]
        lines += self.generate_definitions(named_values) if self.generate_definitions else []
        lines += [
            f'#include "{self.file_name}"',
            f'extern "C" __global__ void {_LAUNCH_BOUNDS} {kernel_name}_{namespace}(',
            f"    const __grid_constant__ KernelParameter<decltype({kernel_name})>::type args) {{",
            f"    {kernel_name}(args);",
            "}",
        ]
        return "\n".join([f"namespace ct::{namespace} {{", _expand_includes("\n".join(lines), set()), "}"])

    def generate_source(self, kernel_name: str, values: Sequence[int]) -> str:
        """Return the complete source of a module whose only entry point is `<kernel_name>_kernel`."""
        return prepend_headers(self.generate_body(kernel_name, values))


def _get_alias_type(name: str, dtype_id: int) -> str:
    if dtype_id < 0:
        return "void"
    if name != "T":
        return get_storage_type(DTYPES[dtype_id])
    check_arithmetic_dtype(dtype_id)
    return get_value_type(DTYPES[dtype_id].compute_dtype)
