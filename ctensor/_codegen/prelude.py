"""The text that precedes generated C++ for the CPU."""

import functools
from pathlib import Path

_MACROS = """\
#define CT_GENERATED_CODE
#define _GLIBCXX_BITS_SPECFUN_H  // skips most of libstdc++'s <cmath>
#ifdef __clang__
#define CT_VECTORIZE _Pragma("clang loop vectorize(assume_safety)")
#else
#define CT_VECTORIZE _Pragma("GCC ivdep")
#endif
"""


@functools.cache
def get_prelude() -> str:
    """Return the macros that generated code needs, followed by scalar_math.h."""
    return _MACROS + (Path(__file__).parents[1] / "_spec" / "scalar_math.h").read_text()
