"""The instruction set of the CPU kernels, under PyTorch's name for it."""

from ctensor.cpu import instruction_set


def get_cpu_capability() -> str:
    """Return "AVX512", "AVX2" or "DEFAULT", according to `ctensor.cpu.instruction_set()`."""
    return instruction_set().upper().replace("BASELINE", "DEFAULT")
