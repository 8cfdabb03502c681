"""Reduce NVRTC's work for kernels that run on the mock driver, which never executes a cubin's machine code.

The mock driver reads only the entry points, launch bounds and static shared memory sizes of a cubin. So NVRTC generates
code for the first variant of each group that agrees in those, and only parses the others. g++ builds every variant.
"""

import hashlib
import re

from ctensor._codegen import cache
from ctensor.cuda._jit import compiler

from . import build

FAST_OPTIONS = ("--Ofast-compile=min", compiler.ALL_REGISTERS_OPTION)
# The lines that determine a variant's entry point, launch bound, static shared memory and parameter size.
VARIANT_GROUP_PATTERN = re.compile(
    r'^(?:extern "C" __global__|using T =|constexpr int (?:BLOCK_THREADS|ALGORITHM|RANK) =).*$', re.MULTILINE
)
ELF_PADDING = slice(9, 16)  # unused bytes of e_ident

load_or_compile_cubin = compiler.load_or_compile_cubin
group_cubins = {}


def load_mock_cubin(source, capability, options=()):
    """Return the cubin of the variant's group, tagged so that `cubins.find_source` maps it to `source`."""
    if build.KERNEL_NAMESPACE not in source:  # not a kernel that the library launches
        return load_or_compile_cubin(source, capability, options)
    digest = hashlib.sha256(repr((source, capability, options)).encode())
    key = f"mock-{digest.hexdigest()[:32]}"  # never a key of the library, since the machine code is another variant's
    if cached_image := cache.read_entry(key, ".cubin"):
        return cached_image
    group = (capability, *VARIANT_GROUP_PATTERN.findall(source))
    if group not in group_cubins:
        group_cubins[group] = compiler.compile_source(source, capability, [*options, *FAST_OPTIONS])
    elif " pointwise_vectors(" not in source:  # test_compiler.py compiles every pointwise expression and element type
        compiler.compile_source(source, capability, [*options, "--fdevice-syntax-only"])
    image = bytearray(group_cubins[group])
    image[ELF_PADDING] = digest.digest()[ELF_PADDING]
    return cache.write_entry(key, ".cubin", source, bytes(image))


def install():
    compiler.load_or_compile_cubin = load_mock_cubin
