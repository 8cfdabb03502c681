"""The CPU Backend. Importing this module selects the instruction set and sets `_backend.cpu_backend`."""

from ctensor cimport _backend
from ctensor._backend cimport Backend, RandomEngine
from ctensor._device cimport CPU
from ctensor._shape cimport Index
from ctensor._thread_state cimport DEVICE_CPU
from ctensor.cpu.allocator cimport allocate_block, free_block

import importlib
import os

from ctensor.cpu import thread_pool
from ctensor.cpu.random import MT19937Engine

# These families fill `kernel_table`, through which their drivers also call each other's loops. Any other family is one
# template, which registers its kernels and loads on first use.
TABLE_FAMILIES = ("pointwise", "copy", "indexing", "sort", "reduce", "matmul", "random")
DRIVERS = ("pointwise", "copy", "indexing", "streaming_sort", "reduce", "scan", "arange", "matmul")

cdef object wait_for_pool_kernels = thread_pool.wait_for_kernels  # finalizers run after module globals are cleared

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define HAS(feature) (__builtin_cpu_supports(feature) != 0)
    #define HAS_AVX2 (HAS("avx2") && HAS("fma") && HAS("bmi2"))
    #define HAS_AVX512 (HAS_AVX2 && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") && HAS("avx512vl"))
    #else
    #define HAS_AVX2 0
    #define HAS_AVX512 0
    #endif
    """
    bint HAS_AVX2, HAS_AVX512


cdef class CpuBackend(Backend):
    cdef char* allocate(self, Index nbytes) except NULL:
        return allocate_block(nbytes)

    cdef void release(self, char* data, Index nbytes) noexcept:
        free_block(data, nbytes)

    def wait_for_kernels(self) -> None:
        """Wait for other threads' kernels. Call this before resizing or replacing memory that they may be using."""
        wait_for_pool_kernels()

    cdef RandomEngine create_random_engine(self):
        return MT19937Engine()

    cdef int load_kernels(self, str family) except -1:
        try:
            importlib.import_module(f"ctensor.cpu.kernels.{family}_{selected_instruction_set}")
        except ModuleNotFoundError as error:
            if not error.name.endswith(f".{family}_{selected_instruction_set}"):
                raise
            raise ImportError(
                f"the {family} kernels are not built for the {selected_instruction_set} instruction set. "
                "`make build` compiles only the instruction set in use: run it again on this machine, "
                "or set CTENSOR_ISA to one that is built"
            ) from error
        return 0


cdef str select_instruction_set():
    available = ["baseline", "avx2", "avx512"][:1 + HAS_AVX2 + HAS_AVX512]
    name = os.environ.get("CTENSOR_ISA") or available[-1]
    if name not in available:
        raise RuntimeError(f"CTENSOR_ISA must be one of {available} on this processor, but got {name!r}")
    return name


cdef str selected_instruction_set = select_instruction_set()


def instruction_set() -> str:
    """Return the instruction set of the CPU kernels in use: "avx512", "avx2" or "baseline".

    The default is the widest that the processor supports. The CTENSOR_ISA environment variable overrides it.
    """
    return selected_instruction_set


_backend.cpu_backend = CpuBackend()
_backend.cpu_backend.device, _backend.cpu_backend.device_type = CPU, DEVICE_CPU
for family in TABLE_FAMILIES:
    _backend.cpu_backend.load_kernels(family)
for driver in DRIVERS:
    importlib.import_module(f"ctensor.cpu.{driver}")
