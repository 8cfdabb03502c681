"""The C++ compiler flags of the CPU kernels, whether setup.py or `compile` builds them."""

import platform

# Never -ffast-math or -march=native: results keep IEEE semantics, and a wheel runs anywhere.
FLAGS = [
    "-std=c++17", "-g0", "-fwrapv", "-fno-strict-aliasing", "-fvisibility=hidden", "-fno-plt",
    "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-Wno-psabi",
]  # fmt: skip
INSTRUCTION_SETS: dict[str, tuple[int, list[str]]] = {"baseline": (16, [])}  # bytes in a vector, and flags
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = (32, ["-march=x86-64-v3"])
    INSTRUCTION_SETS["avx512"] = (64, ["-march=x86-64-v4", "-mprefer-vector-width=512"])
