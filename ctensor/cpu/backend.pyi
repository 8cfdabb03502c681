# Written by tools/make_stubs.py. Do not edit.
from typing import Any

CpuBackend: Any
DRIVERS: Any
TABLE_FAMILIES: Any
driver: Any
family: Any

def instruction_set() -> str:
    """Return the instruction set of the CPU kernels in use: "avx512", "avx2" or "baseline".

    The default is the widest that the processor supports. The CTENSOR_ISA environment variable overrides it."""
